"""SWAG with a curvature correction. Experimental: it has no published figure to be held to.

Noise in the gradients, not the posterior, sets how far a run roams. Dividing by the curvature
corrects for that: a draw is θ̄ + c·(Dε/√(R − 1))/(τ + F), elementwise. F is the diagonal Fisher
information at θ̄, summed over the rows with labels drawn from the model, and τ damps it.

Source: Maddox et al. 2018.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.core.seeds import generator
from dubito.engine.devices import without_cudnn
from dubito.engine.networks import Networks
from dubito.engine.runner import two_rows
from dubito.errors import check_number
from dubito.methods.weights.batch_norm import with_fresh_batch_norm
from dubito.methods.weights.draws import WeightDraws
from dubito.methods.weights.flat import trainable
from dubito.methods.weights.swag import SWAG, low_rank
from dubito.uncertainty.likelihoods.base import CurvedLikelihood

# Each row costs a backward pass of its own, so F is estimated from this many.
_FISHER_ROWS = 1000
_TRIAL_SAMPLES = 8
# The candidates for c make the draws this many times as wide as the run's own deviations.
_WIDTHS = (0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class SWAGHessian(SWAG):
    """SWAG's draws, shrunk where the loss is steep and widened where it is flat. Experimental.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    start : float or None
        The share of the run after which weights are collected. None is 0.6, or 0 from a trained
        network.
    hold : float
        The factor on the estimator's `lr` while they are collected.
    per_epoch : int or None
        How many times an epoch they are collected. None is once, or often enough to collect 20.
    samples : int
        How many members are drawn.
    rank : int
        How many of the latest deviations from the mean weights are kept; at least 2.
    damping : float or None
        τ, which is added to the Fisher information F before the draws are divided by it. None is
        the mean of F.
    scale : float or None
        c, the factor on each draw's distance from the mean weights. None chooses it on validation
        rows.
    """

    damping: float | None = None
    scale: float | None = None

    name = "swag-hessian"
    takes_dense_targets = False
    supported_likelihoods = (CurvedLikelihood,)
    task_advice = "Use swag."

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (("damping", self.damping), ("scale", self.scale)):
            if value is not None:
                check_number(name, value, ends="()")

    def prepare(self, plan: Plan, data: Data) -> Plan:
        if self.scale is None:
            data.validation_for(f"Without a scale, {self.name}")
        return super().prepare(plan, data)

    def distribution(
        self, mean: Networks, memory: Mapping[str, Tensor], plan: Plan, data: Data
    ) -> WeightDraws:
        information = fisher(
            with_fresh_batch_norm([mean], plan, data), data.train, plan.runtime.device
        )
        deviations = low_rank(memory)
        columns = deviations / ((self.damping or information.mean() + 1e-12) + information)
        if self.scale is not None:
            return WeightDraws(mean, None, self.scale * columns)
        unit = deviations.norm() / columns.norm().clamp(min=1e-30)

        def loss(draws: WeightDraws) -> float:
            held_out = draws.drawn(_TRIAL_SAMPLES, plan, data.train).held_out(plan, data)
            assert held_out is not None
            return -(held_out.log_prob() * held_out.weights).sum()

        return min((WeightDraws(mean, None, width * unit * columns) for width in _WIDTHS), key=loss)


@torch.inference_mode(False)
@torch.enable_grad()
def fisher(member: Networks, rows: Rows, device: torch.device) -> Tensor:
    """The diagonal of the Fisher information, summed over the rows, as a flat vector."""
    (module,), likelihood = member.modules(device), member.likelihood
    assert isinstance(likelihood, CurvedLikelihood)
    weights, rng = list(trainable(module).values()), generator(member.seeds[0], "fisher")
    sample, total = rows.thinned(_FISHER_ROWS), [torch.zeros_like(weight) for weight in weights]
    with without_cudnn(device):
        each = (row for x, _ in sample.chunks(256) for row in x.split(1))
        for row, count in zip(each, sample.weights.tolist(), strict=True):
            outputs = likelihood.read(module(two_rows(member.widened(row.to(device))).clone()))
            outputs = outputs[None, :1].cpu()
            loss = likelihood.nll(outputs, likelihood.sample(outputs.detach(), rng)).sum()
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            for part, gradient in zip(total, gradients, strict=True):
                part += count * gradient.to_dense().square()
    flat = torch.cat([part.flatten() for part in total]).float().cpu()
    return flat * rows.total_weight / sample.total_weight
