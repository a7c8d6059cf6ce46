"""Where to cut a network into a trunk and a head, from a trial run and its arithmetic."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from dubito.core.architecture import Architecture
from dubito.engine.runner import tensors_of, two_rows
from dubito.engine.stacking.trace import found, is_metadata
from dubito.errors import DubitoError, listed
from dubito.nets.anatomy import trial_module

# From here on, five members take at most half of five networks' arithmetic.
_USUAL_SHARE = 0.625
# Heads of one linear layer would all learn the same weights.
_FEWEST_LAYERS_IN_A_HEAD = 2


class Cut(NamedTuple):
    """Before a layer that has weights and arithmetic, so a norm stays with the layer before it."""

    layer: str
    trunk: tuple[str, ...]
    """The names of the parameters and buffers that are used before it."""
    share: float
    """Of the network's arithmetic, before it."""


def find_cut(architecture: Architecture, sample: Tensor, wanted: str | float | None) -> Cut:
    """Before the submodule of that name, or nearest to that share of the arithmetic."""
    if not (cuts := _possible_cuts(architecture, sample)):
        raise DubitoError(
            "shared-trunk finds no place to cut the network. It needs two layers in turn that "
            "train, in a module that is not scripted. Use method='ensemble'."
        )
    if wanted is None:
        cuts = cuts[: max(len(cuts) + 1 - _FEWEST_LAYERS_IN_A_HEAD, 1)]
        return next((cut for cut in cuts if cut.share >= _USUAL_SHARE), cuts[-1])
    if not isinstance(wanted, str):
        return min(cuts, key=lambda cut: abs(cut.share - wanted))
    if named := [cut for cut in cuts if f"{cut.layer}.".startswith(f"{wanted}.")]:
        return named[0]
    raise DubitoError(
        f"cut={wanted!r} names no part of the network that follows some layer. Name one that "
        f"holds one of {listed([cut.layer for cut in cuts], 12)}."
    )


def _possible_cuts(architecture: Architecture, sample: Tensor) -> list[Cut]:
    with trial_module(architecture, sample) as module, torch.no_grad():
        tensors = tensors_of(module)
        with FlopCounterMode(display=False) as counter, _FirstUses(tensors, counter) as uses:
            module(two_rows(sample[:2]).clone())
    idle = list(uses.unused.values())
    cuts, before, total = [], list[str](), max(counter.get_total_flops(), 1)
    for names, start, end in uses.calls:
        trained = [name for name in names if tensors[name].requires_grad]
        is_layer = end > start or any(tensors[name].ndim > 1 for name in trained)
        if trained and is_layer and (start or any(tensors[n].requires_grad for n in before)):
            cuts.append(Cut(trained[0].rpartition(".")[0] or trained[0], (*before,), start / total))
        # A norm counts its batches only in training, so that buffer goes where its others do.
        owners = {name.rpartition(".")[0] for name in names}
        before += [*names, *(name for name in idle if name.rpartition(".")[0] in owners)]
    return cuts


class _FirstUses(TorchFunctionMode):
    def __init__(self, tensors: dict[str, Tensor], counter: FlopCounterMode) -> None:
        super().__init__()
        self.unused, self.counter = {id(each): name for name, each in tensors.items()}, counter
        self.calls: list[tuple[list[str], int, int]] = []
        """The tensors that a call is the first to take, and the arithmetic before and after it."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        given = [] if is_metadata(func) else found((args, kwargs), Tensor)
        names = [name for each in given if (name := self.unused.pop(id(each), None))]
        start = self.counter.get_total_flops()
        result = func(*args, **(kwargs or {}))
        if names:
            self.calls.append((names, start, self.counter.get_total_flops()))
        return result
