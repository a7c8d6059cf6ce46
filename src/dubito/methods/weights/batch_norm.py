"""Batch-norm statistics for weights that no training step has seen."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor, nn

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.seeds import derive, generator, seeded
from dubito.core.tensor_batch import as_batch
from dubito.engine.frozen import frozen_norms, keep_in_evaluation_mode
from dubito.engine.networks import Networks
from dubito.engine.runner import in_mode, set_tensors

# A mean over this many rows is within a hundredth of a standard deviation.
_ROWS = 10_000


@torch.no_grad()
def batch_norm_statistics(member: Networks, plan: Plan, rows: Rows) -> Mapping[str, Tensor]:
    """One member's running means and variances, measured on training batches with dropout off."""
    (seed,), device = member.seeds, plan.runtime.device
    module = member.architecture.build(seed)
    for layer in frozen_norms(module):
        keep_in_evaluation_mode(layer)
    module.train()
    # A layer that the user keeps in evaluation mode keeps its statistics.
    norms = {
        name: layer
        for name, layer in module.named_modules()
        if isinstance(layer, nn.modules.batchnorm._NormBase)
        and layer.track_running_stats
        and layer.training
    }
    if not norms:
        return {}
    set_tensors(in_mode(module.to(device), False), member.weights[0])
    for layer in norms.values():
        layer.train()
    batches = rows.batches(
        [derive(seed, "statistics")], replace(plan, accumulate=1).batch_sizes(len(rows))
    )
    rng, seen = generator(seed, "statistics", device=device), 0
    with seeded(seed, "statistics"):
        for (x,), _, _ in islice(batches, -(-_ROWS // plan.batch_size)):
            seen += len(x)
            for layer in norms.values():
                layer.momentum = len(x) / seen
            module(as_batch(plan.augment(x.to(device), rng)) if plan.augment else x.to(device))
    return {
        f"{name}.{statistic}".lstrip("."): getattr(layer, statistic).cpu()
        for name, layer in norms.items()
        for statistic in ("running_mean", "running_var")
    }


def with_fresh_batch_norm(members: list[Networks], plan: Plan, data: Data) -> Networks:
    """Lone members as one ensemble, each with its batch-norm statistics measured anew."""
    weights = tuple({**m.weights[0], **batch_norm_statistics(m, plan, data.train)} for m in members)
    return replace(members[0], seeds=tuple(m.seeds[0] for m in members), weights=weights)
