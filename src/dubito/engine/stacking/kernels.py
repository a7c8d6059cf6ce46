"""What a rule returns, and the two layouts that a stacked tensor can have.

"Stacked" is (members, rows, ...). "Folded" is (rows, members × channels, ...), channels last,
which is what a grouped convolution takes; a run of convolutions, norms, activations and pools
stays folded throughout.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dubito.engine.stacking.trace import Op, Value


class Kernel(NamedTuple):
    """One call for all members. `run` gets the `folded` inputs, then the `stacked` ones.

    Its results are folded if any input is, or if it `folds` them.
    """

    run: Callable[..., Any]
    stacked: Sequence[Value] = ()
    folded: Sequence[Value] = ()
    folds: bool = False


class Site(NamedTuple):
    """An op, and what a rule may know about its surroundings."""

    op: Op
    generators: Sequence[torch.Generator]
    folded: set[int]
    """The slots that are folded at present."""
    shared: set[int]
    """The slots that hold the same values for every member."""

    @property
    def members(self) -> int:
        return len(self.generators)

    def arguments(self, *names: str, **defaults: Any) -> list[Any]:
        """The op's arguments in this order, however they were passed."""
        order = [*names, *defaults]
        given = {**defaults, **dict(zip(order, self.op.args, strict=False)), **self.op.kwargs}
        return [given.get(name) for name in order]


Rule = Callable[[Site], Kernel | None]
"""Gives None for a case that it leaves to `torch.vmap`."""


def fold(x: Tensor) -> Tensor:
    """From stacked to folded."""
    if x.ndim != 5:
        return x.transpose(0, 1).flatten(1, 2)
    folded = x.permute(1, 3, 4, 0, 2).flatten(3).permute(0, 3, 1, 2)
    return folded.to(memory_format=torch.channels_last)


def unfold(x: Tensor, members: int) -> Tensor:
    """From folded to stacked, always as a view."""
    if x.ndim != 4:
        return x.unflatten(1, (members, -1)).transpose(0, 1)
    # By way of the channels-last order, so that the gradient comes back in that layout too.
    return x.permute(0, 2, 3, 1).unflatten(3, (members, -1)).permute(3, 0, 4, 1, 2)


def present(*values: Value | None) -> list[Value]:
    """The optional arguments that were given."""
    return [value for value in values if value is not None]
