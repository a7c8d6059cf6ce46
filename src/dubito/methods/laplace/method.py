"""The Laplace approximation.

A normal distribution over the weights, centred on the trained ones, with covariance (G + δI)⁻¹.
G is the generalised Gauss-Newton matrix of the training loss, and δ the prior's precision, which
by default maximises the evidence −½(δ‖W‖² + log det(G + δI) − P·log δ). The network is linearised
in those weights, so its outputs are normal too.

Sources: MacKay 1992; Daxberger et al. 2021.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from dubito.calibration.temperature import tilted
from dubito.core.answers import are_means, mixed
from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.plan import Plan
from dubito.core.seeds import generator
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_choice, check_count, check_number
from dubito.likelihoods.base import probit
from dubito.likelihoods.prediction import ClassPrediction, Prediction
from dubito.methods.laplace.curvature import STRUCTURES, Curvature
from dubito.methods.laplace.linearisation import AllWeights, LastLayer, Linearisation
from dubito.methods.refinement import Refinement

# The full matrix is stored and decomposed: 32 MB and a second at the first size, 1 GB at the last.
_QUICK_FULL, _LARGEST_FULL = 2048, 11_000


@dataclass(frozen=True)
class Laplace(Refinement):
    """One trained network, with a normal distribution over its weights.

    `structure` is "full", "kronecker" or "diagonal" over the last layer, or "all-diagonal" over
    every weight; "auto" is full for a small last layer and Kronecker for a large one. For classes,
    `link` is "probit" or "sampled", and the members are `samples` draws. Under probit they are
    tilted so that their mixture is the probit prediction. Regression needs no draws.

    >>> print(Laplace(structure="diagonal", prior_variance=2))
    laplace(structure=diagonal, prior_variance=2)
    """

    structure: str = "auto"
    prior_variance: float | None = None
    link: str = "probit"
    samples: int = 30

    name = "laplace"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("structure", self.structure, ["auto", *STRUCTURES])
        check_choice("link", self.link, ["probit", "sampled"])
        check_count("samples", self.samples)
        if self.prior_variance is not None:
            check_number("prior_variance", self.prior_variance, ends="()")

    @property
    def is_post_hoc(self) -> bool:
        return self.base.is_post_hoc

    def prepare(self, plan: Plan, data: Data) -> Plan:
        self._choose(plan, data)
        return plan

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Fitted:
        return pooled(
            [self.posterior(networks.member(i), plan, data) for i in range(networks.members)]
        )

    def posterior(self, network: Networks, plan: Plan, data: Data) -> Posterior:
        """The approximation for one trained network."""
        linearisation, structure = self._choose(plan, data)
        (module,) = network.modules(device := plan.runtime.device)
        batches = (
            batch
            for x, _ in data.train.chunks(256)
            for batch in linearisation.at(module, network.likelihood, network.widened(x.to(device)))
        )
        curvature = STRUCTURES[structure].of(batches, network.likelihood)
        if self.prior_variance is None:
            precision = best_precision(curvature.spectrum, linearisation.squared_norm(module))
        else:
            precision = 1 / self.prior_variance
        draws = self.samples if network.likelihood.task == "classification" else 0
        return Posterior(network, linearisation, curvature, precision, draws, self.link)

    def _choose(self, plan: Plan, data: Data) -> tuple[Linearisation, str]:
        if self.structure == "all-diagonal":
            return AllWeights(), self.structure
        layer = LastLayer.find(plan.architecture, plan.likelihood, data.train.head(4))
        if self.structure == "full" and layer.size > _LARGEST_FULL:
            raise DubitoError(
                f"The last layer has {layer.size:,} weights, too many for a full covariance. "
                "Use structure=kronecker."
            )
        automatic = "full" if layer.size <= _QUICK_FULL else "kronecker"
        return layer, automatic if self.structure == "auto" else self.structure


def best_precision(spectrum: Tensor, squared_norm: float) -> float:
    """Where the evidence peaks: δ‖W‖² = Σ λ/(λ + δ), over the eigenvalues λ of G."""

    def slope(log_precision: float) -> float:
        precision = np.exp(log_precision)
        return float((spectrum / (spectrum + precision)).sum()) - precision * squared_norm

    low, high = -20.0, 20.0
    if slope(low) <= 0 or slope(high) >= 0:
        return float(np.exp(low if slope(low) <= 0 else high))
    return float(np.exp(brentq(slope, low, high)))


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Fitted, kind="laplace"):
    """A network with its curvature and the prior's precision."""

    network: Networks
    linearisation: Linearisation
    curvature: Curvature
    precision: float
    draws: int
    link: str

    @property
    def members(self) -> int:
        return max(self.draws, 1)

    @property
    def passes(self) -> int:
        return 1

    def complexity(self) -> float:
        """What the log evidence takes from the log likelihood: ½(δ‖W‖² + log det(G/δ + I))."""
        norm = self.linearisation.squared_norm(self.network.modules(torch.device("cpu"))[0])
        volume = float((self.curvature.spectrum / self.precision).log1p().sum())
        return (self.precision * norm + volume) / 2

    def predict(self, x: Tensor) -> Prediction:
        likelihood, (outputs, spread, moved) = self.network.likelihood, self._linearised(x)
        closed = likelihood.blurred(outputs[None], spread[None])
        if not self.draws:
            return closed
        sampled = likelihood.predict(moved.transpose(0, 1))
        assert isinstance(sampled, ClassPrediction)
        assert isinstance(closed, ClassPrediction)
        return sampled if self.link == "sampled" else tilted(sampled, closed.member_log_probs[0])

    def answers(self, x: Tensor) -> Tensor:
        centre = self.network.answers(x)
        if are_means(centre):
            return centre
        whole = isinstance(self.linearisation, AllWeights)
        outputs, spread, moved = self._linearised(x.detach() if whole else x)
        if whole:
            # Its Jacobians give no gradient, so the spread is held constant.
            slope = centre - centre.detach()
            outputs, moved = outputs + slope, moved + slope[:, None]
        if self.draws and self.link == "sampled":
            return mixed(moved.transpose(0, 1).log_softmax(-1))
        return probit(outputs, spread).log_softmax(-1)

    def _linearised(self, x: Tensor) -> tuple[Tensor, ...]:
        """The outputs, their variances, and (rows, draws, width) outputs under the draws."""
        variances = 1 / (self.curvature.spectrum + self.precision)
        if x.device not in self.cache:
            rng = generator(self.network.seeds[0], "laplace")
            noise = torch.randn(self.draws, *variances.shape, generator=rng, dtype=torch.float64)
            offsets = self.curvature.rotate(noise * variances.sqrt())
            self.cache[x.device] = self.network.modules(x.device)[0], offsets
        module, offsets = self.cache[x.device]
        parts = [
            (
                batch.outputs,
                self.curvature.spread(batch, variances),
                batch.moved(offsets).transpose(0, 1),
            )
            for chunk in self.network.widened(x).split(256)
            for batch in self.linearisation.at(module, self.network.likelihood, chunk)
        ]
        return tuple(map(torch.cat, zip(*parts, strict=True)))
