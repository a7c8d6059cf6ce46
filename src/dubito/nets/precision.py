"""Keeping dubito's own networks in float32, whatever default the program has set."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FACTORIES = (torch.empty, torch.zeros, torch.ones)


class _Float32(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES and kwargs.get("dtype") is None:
            kwargs = kwargs | {"dtype": torch.float32}
        return func(*args, **kwargs)


def float32_layers() -> AbstractContextManager[Any]:
    """Within it, new layers are float32. Unlike torch's default, this touches no other thread."""
    return nullcontext() if torch.get_default_dtype() == torch.float32 else _Float32()
