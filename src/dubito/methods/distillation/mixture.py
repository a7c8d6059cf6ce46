"""A student for a number of any likelihood: a mixture-density network (Bishop 1994).

One distribution of the teacher's family cannot stand for the teacher's mixture, whose tails are
heavier and which may have two modes. So the student gives a few, and learns from draws.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.methods.distillation.student import EXTRA
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.base import logits_of
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood
from dubito.uncertainty.likelihoods.regression_mixture import RegressionMixture

COMPONENTS = 3
# Every third of a row's draws in rising order is kept, which is far steadier than drawing so few.
_DRAWS, _KEPT_DRAWS = 18, 6
# The components start so far apart in their raw dispersions, or they would learn alike.
_APART = 1.5
_DISPERSIONS = torch.linspace(-14, 3, 35)


@checkpoint_tag("StudentMixture")
@dataclass(frozen=True, eq=False, kw_only=True)
class StudentMixture(RegressionLikelihood, kind="student-mixture", holds_rows=False):
    """Outputs are those of `base`; then for each component, how its own differ from those, and the
    logit of its weight; and last the logit of the epistemic share.
    """

    base: RegressionLikelihood
    steps: Tensor
    """(base's outputs,): the units of a component's differences."""
    starts: Tensor
    """(components, 1, base's outputs): what is added to its outputs."""

    learns_variance = True

    @classmethod
    def like(cls, base: RegressionLikelihood, lessons: Tensor) -> StudentMixture:
        """Scaled so that outputs near 0 have about the spread that these `lessons` do."""
        draws, mean, variance = lessons[:, :-2].T[:, None], *lessons[:, -2:].double().T
        centres = base.outputs_for(mean)
        step = (centres - base.outputs_for(mean - variance.sqrt())).median().clamp(1e-4, 1)
        tried = torch.zeros(len(_DISPERSIONS), len(mean), base.width)
        tried[:, :, 0], tried[:, :, 1] = centres, _DISPERSIONS[:, None]
        dispersion = _DISPERSIONS[base.nll(tried, draws).mean((0, 2)).nan_to_num(1e30).argmin()]
        steps, starts = torch.ones(base.width), torch.zeros(COMPONENTS, 1, base.width)
        # Rounded, since a checkpoint knows its run by these.
        steps[0] = float(f"{step:.1g}")
        starts[:, 0, 1] = dispersion + torch.linspace(-_APART, _APART, COMPONENTS)
        return cls(base.centre, base.scale, unit=base.unit, base=base, steps=steps, starts=starts)

    @property
    def width(self) -> int:
        return self.base.width + self.components * (self.base.width + 1) + 1

    @property
    def components(self) -> int:
        return len(self.starts)

    def read(self, returned: Any) -> Tensor:
        own = self.base.read(logits_of(returned))
        return torch.cat([F.pad(own, (0, self.base.width - int(own.shape[1]))), returned[EXTRA]], 1)

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        each, log_weights = self._components(outputs)
        losses = self.base.nll(each, y.flatten().expand(log_weights.shape))
        return -(log_weights - losses).logsumexp(0).view(y.shape)

    def distribution(self, outputs: Tensor) -> RegressionMixture:
        each, log_weights = self._components(outputs := outputs.double())
        weights, shares = log_weights.exp(), outputs[:, :, -1].sigmoid()
        if (members := int(outputs.shape[0])) > 1:
            count = members * self.components
            each, weights = each.reshape(count, -1, self.base.width), weights.reshape(count, -1)
            weights, shares = weights / members, shares.repeat(self.components, 1)
        found = cast(RegressionMixture, self.base.distribution(each))
        return replace(found, weights=weights, epistemic_shares=shares.expand_as(weights))

    def imitation_loss(self, outputs: Tensor, lessons: Tensor) -> Tensor:
        """(rows,), for one student. The mean has a term of its own, as a few draws blur it."""
        each, log_weights = self._components(outputs[None])
        draws, mean, variance = lessons[:, :-2].T[:, None], lessons[:, -2], lessons[:, -1]
        nll = -(log_weights - self.base.nll(each, draws)).logsumexp(1).mean(0)
        error = (log_weights.exp() * self.base.means_of(each[:, :, 0])).sum(0) - mean
        return nll + (1 + error * error / variance).sqrt()

    def _components(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """(components, members × rows, base's outputs), and the logarithms of their weights."""
        count, width = self.components, self.base.width
        shared, own, _ = outputs.flatten(0, 1).split([width, count * (width + 1), 1], 1)
        differences, logits = own.reshape(-1, count, width + 1).transpose(0, 1).split([width, 1], 2)
        steps, starts = self.steps.to(outputs), self.starts.to(outputs)
        return shared + differences * steps + starts, logits[:, :, 0].log_softmax(0)


def lessons_for_numbers(
    likelihood: RegressionLikelihood, teacher: Any, rng: np.random.Generator
) -> Tensor:
    """(rows, draws + 2): some of the teacher's draws, its mean and its variance, all encoded."""
    stride = _DRAWS // _KEPT_DRAWS
    kept = rng.integers(stride, size=(len(teacher), 1)) + stride * np.arange(_KEPT_DRAWS)
    draws = np.take_along_axis(np.sort(teacher.sample(_DRAWS, rng).numpy().T), kept, 1)
    values = np.column_stack([draws, teacher.mean.numpy()])
    variance = teacher.total_uncertainty() / likelihood.scale**2
    encoded = likelihood.encode(values.ravel()).view(values.shape)
    # Rounding may put a draw on a limit that has no probability.
    possible = likelihood.nll(torch.zeros(1, 1, likelihood.width), encoded).isfinite()
    encoded = encoded.where(possible, encoded[:, -1:])
    return torch.cat([encoded, variance.float().clamp(1e-12, 1e30)[:, None]], 1)
