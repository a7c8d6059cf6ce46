"""The Laplace approximation.

A normal distribution over the weights, centred on the trained ones, with covariance (G + δI)⁻¹.
G is the generalised Gauss-Newton matrix of the training loss, and δ the prior's precision, which
by default maximises the evidence −½(δ‖W‖² + log det(G + δI) − P·log δ). The network is linearised
in those weights, so its outputs are normal too.

Sources: MacKay 1992 (https://doi.org/10.1162/neco.1992.4.3.448); Daxberger et al. 2021
(https://arxiv.org/abs/2106.14806).
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import scipy
import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.method import Trait
from dubito.core.plan import Plan
from dubito.core.recording import chunks_of
from dubito.core.seeds import generator
from dubito.core.tensor_batch import InputBatch
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_choice, check_count, check_number
from dubito.methods.laplace.curvature import STRUCTURES, Curvature
from dubito.methods.laplace.linearisation import (
    AllWeights,
    LastLayer,
    Linearisation,
    LinearisedBatch,
)
from dubito.methods.refinement import Refinement
from dubito.uncertainty.distribution import Distribution, join_rows
from dubito.uncertainty.likelihoods.base import CurvedLikelihood

# The full matrix is stored and decomposed: 32 MB and a second at the first size, 1 GB at the last.
_QUICK_FULL, _LARGEST_FULL = 2048, 11_000
_ROWS = 256


@dataclass(frozen=True)
class Laplace(Refinement):
    """One trained network, with a normal distribution over its weights.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    structure : str
        "full", "kronecker" or "diagonal" over the last layer, or "all-diagonal" over every weight.
        "auto" is full for a last layer of up to 2,048 weights, and Kronecker for a larger one.
    prior_variance : float or None
        The variance of the prior on each weight. None maximises the evidence.
    link : str
        For classification: "probit" tilts the draws so that their mixture is the probit prediction,
        and "sampled" leaves them as they are.
    samples : int
        For classification: how many members are drawn. Regression needs no draws.
    """

    structure: str = "auto"
    prior_variance: float | None = None
    link: str = "probit"
    samples: int = 30

    name = "laplace"
    takes_dense_targets = False
    supported_likelihoods = (CurvedLikelihood,)
    base_traits = Trait.POST_HOC

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("structure", self.structure, ["auto", *STRUCTURES])
        check_choice("link", self.link, ["probit", "sampled"])
        check_count("samples", self.samples)
        if self.prior_variance is not None:
            check_number("prior_variance", self.prior_variance, ends="()")

    def ignored_options(self, plan: Plan, data: Data) -> dict[str, str]:
        if cast(CurvedLikelihood, plan.likelihood).needs_draws:
            return {}
        return dict.fromkeys(["link", "samples"], f"{plan.likelihood.task} needs no draws")

    def prepare(self, plan: Plan, data: Data) -> Plan:
        self._choose(plan, data)
        return plan

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Fitted:
        return pooled(
            [self.posterior(networks.member(i), plan, data) for i in range(networks.members)]
        )

    def posterior(self, network: Networks, plan: Plan, data: Data) -> Posterior:
        """The approximation for one trained network."""
        # The base may have wrapped the network, which renames its layers.
        linearisation, structure = self._choose(
            replace(plan, architecture=network.architecture), data
        )
        device, likelihood = plan.runtime.device, cast(CurvedLikelihood, network.likelihood)
        (member,) = network.frozen(device)
        batches = (
            batch
            for x, _ in data.train.chunks(_ROWS)
            for batch in linearisation.at(member, likelihood, network.widened(x.to(device)))
        )
        curvature = STRUCTURES[structure].of(_weighted(batches, data.train.weights), likelihood)
        if self.prior_variance is None:
            precision = best_precision(curvature.spectrum, linearisation.squared_norm(member))
        else:
            precision = 1 / self.prior_variance
        draws = self.samples if likelihood.needs_draws else 0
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


def _weighted(batches: Iterable[LinearisedBatch], weights: Tensor) -> Iterator[LinearisedBatch]:
    for batch in batches:
        rows = len(batch.outputs)
        yield batch._replace(weight=weights[:rows, None])
        weights = weights[rows:]


def best_precision(spectrum: Tensor, squared_norm: float) -> float:
    """Where the evidence peaks: δ‖W‖² = Σ λ/(λ + δ), over the eigenvalues λ of G."""

    def slope(log_precision: float) -> float:
        precision = np.exp(log_precision)
        return float((spectrum / (spectrum + precision)).sum()) - precision * squared_norm

    low, high = -20.0, 20.0
    if slope(low) <= 0 or slope(high) >= 0:
        return float(np.exp(low if slope(low) <= 0 else high))
    return float(np.exp(scipy.optimize.brentq(slope, low, high)))


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Fitted, kind="laplace", holds_rows=False):
    """A network with its curvature and the prior's precision."""

    network: Networks
    linearisation: Linearisation
    curvature: Curvature
    precision: float
    draws: int
    link: str

    beyond_networks = "the Laplace posterior around the weights"

    @property
    def members(self) -> int:
        return max(self.draws, 1)

    passes = 1

    def complexity(self) -> float:
        """What the log evidence takes from the log likelihood: ½(δ‖W‖² + log det(G/δ + I))."""
        norm = self.linearisation.squared_norm(self.network.frozen(torch.device("cpu"))[0])
        volume = float((self.curvature.spectrum / self.precision).log1p().sum())
        return (self.precision * norm + volume) / 2

    def forward(self, x: InputBatch) -> Distribution:
        (member,), x = self.network.frozen(x.device), self.network.widened(x)
        batches = (
            batch
            for chunk in chunks_of(x, _ROWS)
            for batch in self.linearisation.at(member, self.network.likelihood, chunk)
        )
        parts = [self._distribution(batch) for batch in batches]
        return parts[0] if len(parts) == 1 else join_rows(parts)

    def _distribution(self, batch: LinearisedBatch) -> Distribution:
        likelihood = cast(CurvedLikelihood, self.network.likelihood)
        spread = self.curvature.spread(batch, self._variances)
        closed_form = likelihood.with_output_variance(batch.outputs[None], spread[None])
        if not self.draws:
            return closed_form
        sampled = likelihood.distribution(batch.moved(self._offsets))
        return sampled if self.link == "sampled" else sampled.matched_to(closed_form.answers())

    @property
    def _variances(self) -> Tensor:
        """The posterior's, along each eigenvector."""
        return 1 / (self.curvature.spectrum + self.precision)

    @cached_property
    @torch.inference_mode(False)
    def _offsets(self) -> Tensor:
        """Each draw's distance from the trained weights."""
        rng, shape = generator(self.network.seeds[0], "laplace"), self._variances.shape
        noise = torch.randn(self.draws, *shape, generator=rng, dtype=torch.float64)
        return self.curvature.rotate(noise * self._variances.sqrt())
