"""Members that begin with the same weights, run so that their first calls are made once.

The first member's forward runs as it is, and its torch calls are noted until one takes a tensor of
that member's own. That is the cut. The other forwards run too, but up to the cut their calls are
answered from the notes. So a module need not be taken apart, and its Python may do what it likes.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from dubito.core.tensor_batch import InputBatch
from dubito.engine.devices import drawing_from
from dubito.engine.runner import Leaf, Read, tensors_of, two_rows
from dubito.engine.stacking.stack import agree
from dubito.engine.stacking.trace import found, is_metadata
from dubito.errors import DubitoError

Forward = Callable[[InputBatch], Tensor]


def run_sharing(forwards: Sequence[Forward], own: Collection[Tensor], x: InputBatch) -> Tensor:
    """(members, rows, width). Each forward copies its input before it writes to it.

    `own` are the first member's tensors that are not the trunk's.
    """
    with _Noting(own) as notes:
        outputs = [forwards[0](x)]
    for forward in forwards[1:]:
        with _Answering(notes):
            outputs.append(forward(x))
    return torch.stack(outputs)


def own_tensors(module: nn.Module, trunk: Collection[str]) -> list[Tensor]:
    return [tensor for name, tensor in tensors_of(module).items() if name not in trunk]


@dataclass(frozen=True)
class _Result:
    """Stands for a tensor that the trunk gave, so that its memory can be freed."""

    number: int


class _Noting(TorchFunctionMode):
    def __init__(self, own: Collection[Tensor]) -> None:
        super().__init__()
        self.own, self.is_cut, self.grad = set(map(id, own)), False, torch.is_grad_enabled()
        self.calls: list[tuple[Any, Any]] = []
        self.results, self.count = WeakIdKeyDictionary(), 0
        self.crossing: dict[_Result, Tensor] = {}
        """Copies of the trunk's results that the head takes, from before it could change them."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        given = found((args, kwargs), Tensor)
        takes_own = not self.own.isdisjoint(map(id, given))
        self.is_cut = self.is_cut or (takes_own and not is_metadata(func))
        if not self.is_cut:
            result = func(*args, **kwargs)
            self.calls.append((func, tree_map_only(Tensor, self._noted, result)))
            return result
        for tensor in given:
            if result := self.results.pop(tensor, None):
                with torch.set_grad_enabled(self.grad):
                    self.crossing[result] = tensor.clone()
        return func(*args, **kwargs)

    def _noted(self, tensor: Tensor) -> _Result:
        self.count += 1
        return self.results.setdefault(tensor, _Result(self.count))


class _Answering(TorchFunctionMode):
    def __init__(self, notes: _Noting) -> None:
        super().__init__()
        self.calls = iter(notes.calls)
        self.crossing = {result: tensor.clone() for result, tensor in notes.crossing.items()}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (noted := next(self.calls, None)) is None:
            return func(*args, **(kwargs or {}))
        if noted[0] != func:
            raise DubitoError(
                "The members cannot share a trunk, since the network's first calls differ from "
                "one member to the next. Take its random choices from torch, or use ensemble."
            )
        # Only the trunk's other calls would read the rest, and they are answered too.
        return tree_map_only(_Result, lambda each: self.crossing.get(each, _NOTHING), noted[1])


_NOTHING = torch.empty(0)


class Branches:
    """Some modules with those tensors in common, as a function of one batch."""

    def __init__(
        self, modules: Sequence[nn.Module], trunk: Collection[str], read: Read, channels_last: bool
    ) -> None:
        self.modules, self.trunk, self.read = modules, trunk, read
        self.channels_last = channels_last

    @classmethod
    def verified(
        cls, modules: Sequence[nn.Module], trunk: Collection[str], read: Read, x: InputBatch
    ) -> "Branches | None":
        """For modules in evaluation mode. None if sharing changes their results on this sample."""
        with torch.no_grad():
            expected = torch.stack([read(module(x.clone())) for module in modules])
            # Convolutions are quicker with the channels last, but a forward's `view` may fail.
            is_image = isinstance(x, Tensor) and x.ndim == 4
            for channels_last in (True, False) if is_image else (False,):
                shared = cls(modules, trunk, read, channels_last)
                with suppress(RuntimeError, DubitoError, LookupError, ValueError):
                    if agree(shared(x), expected):
                        return shared
        return None

    def __call__(self, x: InputBatch) -> Tensor:
        """(members, rows, width)."""
        if self.channels_last:
            x = x.to(memory_format=torch.channels_last)
        forwards = [lambda x, each=each: self.read(each(x.clone())) for each in self.modules]
        return run_sharing(forwards, own_tensors(self.modules[0], self.trunk), x)


class TrunkRunner:
    """The same as a runner, for prediction."""

    def __init__(self, shared: Branches, generator: torch.Generator) -> None:
        self.shared, self.generator, self.members = shared, generator, len(shared.modules)
        self.leaves: list[Leaf] = []

    def __call__(self, x: InputBatch, training: bool) -> Tensor:
        with drawing_from(self.generator):
            return self.shared(two_rows(x[0]))[:, : x.shape[1]]
