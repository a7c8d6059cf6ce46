"""Following a weighted sampler, without learning its class shares.

Rows are drawn by their weights. A network that trains so learns logits that are too high by the
logarithm of each class's weight. So that offset is added to its logits in training, and its own
outputs suit the true shares (Menon et al. 2021). Other outputs have no such offset, and there each
row's loss is divided by its weight.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.seeds import generator
from dubito.uncertainty.likelihoods.categorical import Categorical


def drawn(draws: Tensor, seeds: Sequence[int], samples: Tensor | None) -> Tensor:
    """(seeds, rows): the positions of one epoch, from all rows or from each seed's `samples`."""
    pools = torch.arange(len(draws)).expand(len(seeds), -1) if samples is None else samples
    found = []
    for seed, pool in zip(seeds, pools, strict=False):
        limits = draws[pool].cumsum(0)
        points = torch.rand(len(pool), generator=generator(seed, "draws"), dtype=limits.dtype)
        found.append(pool[torch.searchsorted(limits, points * limits[-1])])
    return torch.stack(found)


def logit_offsets(plan: Plan, rows: Rows) -> Tensor | None:
    """(classes,), if the rows are drawn by weight and the outputs are plain logits."""
    if (draws := rows.info.draws) is None or type(plan.training_head) is not Categorical:
        return None
    # By each class's distinct weights. Those of a site, which all classes share, then cancel.
    logs, y = draws.log(), rows.y.cpu()
    offsets = torch.stack([logs[y == k].unique().mean() for k in range(plan.likelihood.width)])
    return (offsets - offsets.nanmean()).nan_to_num().float()


def loss_factors(plan: Plan, rows: Rows) -> Tensor | None:
    """(rows,), where the rows are drawn by weight and no offset allows for that."""
    if (draws := rows.info.draws) is None or type(plan.training_head) is Categorical:
        return None
    return draws.mean() / draws
