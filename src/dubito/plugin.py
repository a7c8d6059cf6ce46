"""What a method in another package builds on. `docs/add-a-method.md` shows how."""

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.method import Method
from dubito.core.plan import Plan, Step

__all__ = ["Data", "Fitted", "Method", "Plan", "Step"]
