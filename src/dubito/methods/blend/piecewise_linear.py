"""A piecewise-linear embedding of a table's numbers (Gorishniy, Rubachev and Babenko 2022).

Between each two quantiles of a column, a new input climbs from −½ to ½, so that a network can bend
sharply where the rows are dense. The columns themselves stay, since ramps are flat off their range.
"""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture, Wrapper
from dubito.nets.built_in import BuiltIn
from dubito.storage.identity import checkpoint_tag

_PER_COLUMN, _IN_ALL = 8, 256
_NARROWEST = 1e-3


@checkpoint_tag("Ramped")
@dataclass(frozen=True, eq=False)
class PiecewiseLinear(Wrapper, kind="ramped"):
    """Gives `base` the columns and then the ramps, which are x·weightᵀ + bias, clipped."""

    weight: Tensor
    bias: Tensor

    def create(self, seed: int) -> nn.Module:
        ramps = _PiecewiseLinearEmbedding(self.weight, self.bias)
        return nn.Sequential(OrderedDict(ramps=ramps, net=self.base.create(seed)))

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
        return self, dict(weights)  # The network inside cannot do without the ramps.


def with_piecewise_linear(base: BuiltIn, x: Tensor) -> Architecture:
    """The network with ramps for these standardised rows. Many columns get fewer each, or none."""
    numbers = [index for index, column in enumerate(x.T) if len(column.unique()) > 2]
    count = min(_IN_ALL // max(len(numbers), 1), _PER_COLUMN)
    if not numbers or count < 2:
        return base
    edges = x[:, numbers].quantile(torch.linspace(0, 1, count + 1, dtype=x.dtype), dim=0).T
    middles, widths = (edges[:, 1:] + edges[:, :-1]) / 2, edges.diff()
    kept = widths > _NARROWEST
    if not kept.any():
        return base
    columns = torch.tensor(numbers)[:, None].expand_as(kept)[kept]
    wider = replace(base, shape=(x.shape[1] + len(columns),))
    # A product picks the columns, since that stacks faster than indexing does.
    weight = F.one_hot(columns, x.shape[1]) / widths[kept][:, None]
    return PiecewiseLinear(wider, weight, -(middles / widths)[kept])


@checkpoint_tag("_Ramps")
class _PiecewiseLinearEmbedding(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        # Frozen parameters, unlike buffers, are known to stay equal across members.
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = nn.Parameter(bias, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, F.linear(x, self.weight, self.bias).clamp(-0.5, 0.5)], 1)
