"""Mean-field variational inference, by Bayes by Backprop.

Each weight is an independent normal, q = N(μ, σ²) with σ = softplus(ρ). Every step draws
w = μ + σ·ε and minimises the mean loss plus KL(q ‖ prior)/N, for N rows. The members are
draws from q.

Source: Blundell et al. 2015 (https://arxiv.org/abs/1505.05424). The prior is one normal, N(0, s²),
not their mixture of two, so the divergence is exact: Σ log(s/σ) + (σ² + μ²)/(2s²) − ½. Every batch
takes an equal part of it, and biases and norms have no distribution.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Wrapper
from dubito.core.data import Data
from dubito.core.fitted import Fitted, pooled
from dubito.core.plan import Plan
from dubito.engine.networks import Networks
from dubito.errors import DubitoError, check_count, check_number
from dubito.methods.refinement import Refinement
from dubito.methods.weights.draws import WeightDraws
from dubito.methods.weights.flat import flat_weights
from dubito.nets.reweighted import Reweighted, matrices, unwrapped
from dubito.storage.identity import checkpoint_tag


@dataclass(frozen=True)
class Variational(Refinement):
    """One network with a normal distribution on each weight, and draws as members.

    Parameters
    ----------
    base : Method
        What trains the network. It must give plain networks, as `single` and `ensemble` do.
    prior_std : float or None
        The prior's standard deviation. None is √(2/inputs) for each layer.
    kl_weight : float or None
        The factor on the divergence from the prior. The published 1 underfits where weights
        outnumber rows, so None is rows/weights, up to 1.
    start : float
        Each weight's standard deviation starts at this share of its layer's √(2/inputs), or of
        `prior_std` if that is smaller.
    samples : int
        How many members are drawn.
    """

    prior_std: float | None = None
    kl_weight: float | None = None
    start: float = 0.1
    samples: int = 30

    name = "variational"
    takes_several_targets = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior_std is not None:
            check_number("prior_std", self.prior_std, ends="()")
        if self.kl_weight is not None:
            check_number("kl_weight", self.kl_weight, ends="()")
        check_number("start", self.start, 0, 1, "(]")
        check_count("samples", self.samples)

    def resolve(self, plan: Plan, data: Data) -> "Variational":
        return replace(self, base=self.base.resolve(plan, data), kl_weight=self._weight(plan, data))

    def prepare(self, plan: Plan, data: Data) -> Plan:
        if plan.optimizer.weight_decay:
            raise DubitoError(
                f"{self.name} has its own prior on the weights, and decay would widen every one "
                "of them. Leave weight_decay out, and lower prior_std instead."
            )
        names, module = matrices(plan.architecture, self.name), plan.architecture.build(0)
        usual = [math.sqrt(2 / module.get_parameter(name)[0].numel()) for name in names]
        stds = tuple(self.prior_std or std for std in usual)
        starts = tuple(self.start * min(pair) for pair in zip(stds, usual, strict=True))
        factor = self._weight(plan, data) / plan.targets_in(data.train)
        return replace(
            plan.using(weight_decay=0.0),
            architecture=_MeanField(plan.architecture, names, starts),
            priors=(*plan.priors, _KLDivergence(names, stds, factor)),
        )

    def finish(self, networks: Networks, plan: Plan, data: Data) -> Fitted:
        assert isinstance(plan.architecture, _MeanField)
        names, posteriors = plan.architecture.names, []
        for mean, weights in zip(unwrapped(networks), networks.weights, strict=True):
            stds = {name: torch.zeros_like(weight) for name, weight in mean.weights[0].items()}
            stds |= {name: F.softplus(weights[f"rho.{index}"]) for index, name in enumerate(names)}
            posterior = WeightDraws(mean, flat_weights(replace(mean, weights=(stds,))), None)
            posteriors.append(posterior.drawn(self.samples, plan, data.train))
        return pooled(posteriors)

    def _weight(self, plan: Plan, data: Data) -> float:
        module = plan.architecture.build(0)
        size = sum(module.get_parameter(n).numel() for n in matrices(plan.architecture, self.name))
        return self.kl_weight or float(f"{min(len(data.train) / size, 1):.2g}")


@checkpoint_tag("_MeanField")
@dataclass(frozen=True, eq=False)
class _MeanField(Wrapper):
    names: tuple[str, ...]
    starts: tuple[float, ...]

    names_weights = True

    def create(self, seed: int) -> nn.Module:
        return _MeanFieldModule(self.base.build(seed), self.names, self.starts)


@checkpoint_tag("_Sampling")
class _MeanFieldModule(Reweighted):
    def __init__(self, net: nn.Module, names: tuple[str, ...], starts: tuple[float, ...]) -> None:
        super().__init__(net, names)
        pairs = zip(self.originals(), starts, strict=True)
        self.rho = nn.ParameterList(torch.full_like(w, math.log(math.expm1(s))) for w, s in pairs)

    def changed(self, index: int, weight: Tensor) -> Tensor:
        if not self.training:
            return weight
        return weight + F.softplus(self.rho[index]) * torch.randn_like(weight)


@checkpoint_tag("_Divergence")
@dataclass(frozen=True)
class _KLDivergence:
    names: tuple[str, ...]
    stds: tuple[float, ...]
    factor: float

    def __call__(self, weights: Mapping[str, Tensor]) -> Tensor:
        costs = []
        for index, (name, std) in enumerate(zip(self.names, self.stds, strict=True)):
            mean, ratio = weights[f"net.{name}"] / std, F.softplus(weights[f"rho.{index}"]) / std
            costs.append(((ratio.square() + mean.square() - 1) / 2 - ratio.log()).sum())
        return self.factor * torch.stack(costs)
