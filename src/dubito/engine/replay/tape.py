"""A stand-in for a CUDA graph that runs anywhere.

Like a graph, it keeps the device's calls and the memory that they used. So Python numbers freeze,
and whatever needs the host in the middle of a step is refused.
"""

import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dubito.engine.devices import current_generator, drawing_from

_aten = torch.ops.aten
_READS = frozenset("tolist numpy cpu __array__ __repr__ __format__".split())
# On a GPU these read a status back, or copy their numbers from the host.
_WAITING = frozenset(
    "_linalg_check_errors _linalg_eigh _linalg_svd linalg_eig linalg_lstsq linalg_pinv "
    "linalg_matrix_exp cholesky_solve cholesky_inverse".split()
)
_FROM_NUMBERS = frozenset("tensor as_tensor asarray".split())
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)


class Unreplayable(Exception):
    """Says why, as a clause."""


class _Call(NamedTuple):
    func: Any
    args: Any
    kwargs: Any
    results: list[Any]
    generator: torch.Generator | None
    """The one that stood in for the global generator."""


class Tape:
    """The calls of one run of `step`, which this makes."""

    def __init__(
        self, step: Callable[[], None], generators: Sequence[torch.Generator], keep: bool = True
    ) -> None:
        """The step may draw from those `generators` of its device, and from the global one.

        Without `keep`, this only tries whether the step could be recorded.
        """
        self.calls: list[_Call] = []
        with _NoReading(), _Recording(self.calls if keep else None, generators):
            step()

    @torch.no_grad()
    def replay(self) -> None:
        for func, args, kwargs, results, generator in self.calls:
            with drawing_from(generator) if generator else nullcontext():
                made = tree_leaves(func(*args, **kwargs))
            for old, new in zip(results, made, strict=True):
                if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class _NoReading(TorchFunctionMode):
    """Refuses the reads that a CPU makes with no call to dispatch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _READS:
            raise _refusal("reads a tensor's values")
        # Even one number is copied to a device, though it may stay on the host as an operand.
        placed = name == "new_tensor" or (name in _FROM_NUMBERS and kwargs.get("device"))
        if placed and not isinstance(args[-1] if args else None, Tensor):
            raise _refusal("sends a tensor from the host")
        return func(*args, **kwargs)


class _Recording(TorchDispatchMode):
    def __init__(self, calls: list[_Call] | None, generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        self.calls, self.device = calls, generators[0].device
        self.known = {_identity(generator) for generator in generators}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import its compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._check(func, args)
        given, random = kwargs.get("generator"), torch.Tag.nondeterministic_seeded in func.tags
        standing_in = current_generator() if random and given is None else None
        if (generator := given or standing_in) and _identity(generator) not in self.known:
            raise _refusal("draws from a generator of its own")
        result = func(*args, **kwargs)
        views = func.is_view or torch.Tag.inplace_view in func.tags
        if self.calls is not None and not views:
            # Aliases of the same memory, which a later change of shape leaves as they are.
            call = _Call(func, args, kwargs, tree_leaves(result), standing_in)
            self.calls.append(tree_map_only(Tensor, Tensor.detach, call))
        return result

    def _check(self, func: Any, args: Any) -> None:
        tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor)]
        checks_spread = func.overloadpacket is _aten.normal and isinstance(args[1], Tensor)
        waits = func.overloadpacket.__name__ in _WAITING or checks_spread
        if waits or torch.Tag.data_dependent_output in func.tags:
            raise _refusal("reads a tensor's values")
        if func.overloadpacket in _INDEXING:
            varies = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            varies = torch.Tag.dynamic_output_shape in func.tags
        if varies or any(tensor.is_sparse for tensor in tensors):
            raise _refusal("makes a tensor whose size depends on values")
        made = func.overloadpacket is _aten.lift_fresh
        if any(each.ndim and (made or each.device.type != self.device.type) for each in tensors):
            raise _refusal("sends a tensor from the host")


def _identity(generator: Any) -> int:
    """Dispatch may wrap one generator in a new object."""
    return generator._cdata  # noqa: SLF001


def _refusal(what: str) -> Unreplayable:
    """With the innermost line that is neither torch's nor this file's."""
    skipped = (str(Path(torch.__file__).parent), __file__)
    frame = next(f for f in traceback.extract_stack()[::-1] if not f.filename.startswith(skipped))
    return Unreplayable(f"{frame.name} in {Path(frame.filename).name} {what}")
