"""Plans for some of the members, or for some of the rows."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.errors import DubitoError


def per_member(plan: Plan, data: Data, who: str) -> Iterator[tuple[Plan, Data]]:
    """A plan of its own for each member, with that member's rows."""
    if plan.penalty:
        raise DubitoError(f"A diversity penalty cannot go around {who}. Put it inside.")
    data = replace(data, reserved=True)
    for index in range(len(plan.seeds)):
        alone = plan.only(torch.tensor([index]))
        if alone.samples is None:
            yield alone, data
        else:
            yield restricted(replace(alone, samples=None), data, alone.samples[0].sort().values)


def restricted(plan: Plan, data: Data, index: torch.Tensor) -> tuple[Plan, Data]:
    """The plan and the data with only the training rows at these ascending positions."""
    weights = None if plan.row_weights is None else plan.row_weights[:, index]
    return replace(plan, row_weights=weights), replace(
        data, train=data.train.take(index), whole=None
    )
