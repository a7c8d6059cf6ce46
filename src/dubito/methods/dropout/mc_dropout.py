"""Monte Carlo dropout.

Dropout stays on at prediction, while batch norm uses its running statistics, and each of the
passes counts as a member. A pass has one mask for all rows, fixed by the seed, so a row's
prediction never depends on its batch.

Source: Gal and Ghahramani 2016 (https://arxiv.org/abs/1506.02142).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.method import Trait
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_count, check_flag, check_number
from dubito.methods.dropout.masks import DroppedInputs, with_dropout, with_passes
from dubito.methods.refinement import Refinement
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.base import HeldOut
from dubito.uncertainty.likelihoods.gaussian import Gaussian

_LENGTH_SCALE = 0.01


@dataclass(frozen=True)
class MCDropout(Refinement):
    """One network with dropout kept on, and its passes as members.

    A network's own dropout is used; one without any gets it after its hidden layers.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    rate : float or None
        The probability of dropping a unit. None keeps the network's own rates; where dropout is
        added, it is 0.5 for LeNet5 and 0.1 otherwise.
    passes : int
        How many passes a prediction takes. Each is a member. With 0, dropout is off then.
    inputs : bool
        Whether the inputs are dropped too. It needs a `rate`.
    precision : float or None
        A noise precision τ, which gives the 2016 form for regression: squared error plus ℓ²(1 −
        rate)/(2Nτ)·‖W‖², with ℓ = 0.01, and a variance of 1/τ, in the target's units, for every
        pass. It needs a `rate`.
    """

    rate: float | None = None
    passes: int = 50
    inputs: bool = False
    precision: float | None = None

    name = "mc-dropout"
    takes_several_targets = True
    base_traits = Trait.POST_HOC

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("passes", self.passes, 0)
        check_flag("inputs", self.inputs)
        if self.rate is not None:
            check_number("rate", self.rate, 0, 1, "()")
        elif self.inputs or self.precision is not None:
            raise DubitoError("With inputs or precision, mc-dropout needs a rate. Try rate=0.05.")
        if self.precision is not None:
            check_number("precision", self.precision, ends="()")

    def prepare(self, plan: Plan, data: Data) -> Plan:
        sample, likelihood = data.train.head(2), plan.likelihood
        net = with_dropout(plan.architecture, self.rate, likelihood.read, sample)
        if self.inputs and not data.inputs.is_continuous:
            raise DubitoError("The inputs are indices, which cannot be dropped. Leave inputs out.")
        if self.rate and self.inputs:
            net = DroppedInputs(net, self.rate)
        if self.rate and self.precision:
            if not isinstance(likelihood, Gaussian):
                raise DubitoError("precision is that of a regression's normal noise. Leave it out.")
            decay = (
                _LENGTH_SCALE**2 * (1 - self.rate) / (2 * data.train.total_weight * self.precision)
            )
            # At unit variance the loss is half the squared error, so the prior is halved too.
            plan = replace(
                plan,
                likelihood=FixedNoise(likelihood.centre, likelihood.scale),
                priors=(*plan.priors, _WeightDecay(decay / 2)),
            )
        return replace(plan, architecture=net)

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Networks:
        if self.precision and isinstance(fixed := networks.likelihood, FixedNoise):
            noise = 1 / (self.precision * fixed.scale**2)
            networks = replace(networks, likelihood=replace(fixed, noise=noise))
        return with_passes(networks, self.passes, data.train.head(2))


@checkpoint_tag("FixedNoise")
@dataclass(frozen=True)
class FixedNoise(Gaussian, kind="fixed-noise", holds_rows=False):
    """Reads the mean alone, and keeps its `noise`."""

    def read(self, returned: Any) -> Tensor:
        return super().read(returned)[:, :1]

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        return self


@checkpoint_tag("_Decay")
@dataclass(frozen=True)
class _WeightDecay:
    strength: float

    def __call__(self, weights: Mapping[str, Tensor]) -> Tensor:
        matrices = [weight for weight in weights.values() if weight.ndim > 2]
        return self.strength * torch.stack([matrix.square().sum() for matrix in matrices])
