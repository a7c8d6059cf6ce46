"""The format versions of models and checkpoints, and the steps from each to the next."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Migration = Callable[[Any, dict[str, Tensor]], Any]
"""From a file's JSON tree to the tree of the next format. It may add to the tensors."""

MIGRATIONS: dict[str, list[Migration]] = {"model": [], "checkpoint": []}
"""For each kind of file, the step from format 1 to 2, then from 2 to 3, and so on."""


def current_version(what: str) -> int:
    """The format that this release writes."""
    return 1 + len(MIGRATIONS[what])


def upgrade(what: str, version: int, tree: Any, tensors: dict[str, Tensor]) -> Any:
    """The tree of a file in that format, as the current format would have it."""
    if version < 1:
        raise ValueError(f"there is no format {version}")
    for migrate in MIGRATIONS[what][version - 1 :]:
        tree = migrate(tree, tensors)
    return tree
