"""A piecewise-linear embedding of a table's numbers (Gorishniy, Rubachev and Babenko 2022).

Between each two quantiles of a column, a new input climbs from −½ to ½, so that a network can bend
sharply where the rows are dense. The columns themselves stay, since ramps are flat off their range.
"""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture, Wrapper
from dubito.core.privacy import quantiles
from dubito.nets.built_in import BuiltIn
from dubito.storage.identity import checkpoint_tag

_PER_COLUMN, _IN_ALL = 8, 256
_NARROWEST = 1e-3


@checkpoint_tag("Ramped")
@dataclass(frozen=True, eq=False)
class PiecewiseLinear(Wrapper, kind="ramped", holds_rows=False):
    """Gives `base` the columns and then the ramps, which are x·weightᵀ + bias, clipped."""

    weight: Tensor
    bias: Tensor

    def create(self, seed: int) -> nn.Module:
        ramps = _PiecewiseLinearEmbedding(self.weight, self.bias)
        return nn.Sequential(OrderedDict(ramps=ramps, net=self.base.create(seed)))

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
        return self, dict(weights)  # The network inside cannot do without the ramps.


def ramps_for(
    x: Tensor, per_column: int, in_all: int, exact: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Each ramp's feature, middle and width, for these standardised rows.

    Many columns get fewer each, or none. `exact` quantiles would give some rows' values away.
    """
    numbers = [index for index, column in enumerate(x.T) if len(column.unique()) > 2]
    count = min(in_all // max(len(numbers), 1), per_column)
    if not numbers or count < 2:
        return torch.zeros(0, dtype=torch.int64), x.new_zeros(0), x.new_zeros(0)
    if exact:
        edges = x[:, numbers].quantile(torch.linspace(0, 1, count + 1, dtype=x.dtype), dim=0).T
    else:
        each = [quantiles(column, count) for column in np.sort(x[:, numbers].T.numpy())]
        edges = torch.from_numpy(np.stack(each)).to(x)
    middles, widths = (edges[:, 1:] + edges[:, :-1]) / 2, edges.diff()
    kept = widths > _NARROWEST
    return torch.tensor(numbers)[:, None].expand_as(kept)[kept], middles[kept], widths[kept]


def with_piecewise_linear(base: BuiltIn, x: Tensor, exact: bool = False) -> Architecture:
    """The network with `ramps_for` these rows."""
    columns, middles, widths = ramps_for(x, _PER_COLUMN, _IN_ALL, exact)
    if not len(columns):
        return base
    wider = replace(base, shape=(x.shape[1] + len(columns),))
    # A product picks the columns, since that stacks faster than indexing does.
    weight = F.one_hot(columns, x.shape[1]) / widths[:, None]
    return PiecewiseLinear(wider, weight, -middles / widths)


@checkpoint_tag("_Ramps")
class _PiecewiseLinearEmbedding(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        # Frozen parameters, unlike buffers, are known to stay equal across members.
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = nn.Parameter(bias, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, F.linear(x, self.weight, self.bias).clamp(-0.5, 0.5)], 1)
