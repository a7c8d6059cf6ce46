"""scikit-learn, imported on first use: that takes half as long as torch, and predicting seldom
needs it. After a plain `import scipy`, SciPy does the same for its own subpackages.
"""

from importlib import import_module
from typing import Any


class _Sklearn:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"sklearn.{name}")


sklearn = _Sklearn()
