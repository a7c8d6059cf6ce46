"""AugMix, the usual baseline for images under corruption.

Each image is blended with several chains of random operations on it, none of which is among the
common corruptions. A member minimises loss(x) + `consistency` · JS(p(x), p(x′), p(x″)), the
Jensen–Shannon divergence between its predictions for the image and for two such blends.

Source: Hendrycks, Mu, Cubuk, Zoph, Gilmer and Lakshminarayanan 2020
(https://arxiv.org/abs/1912.02781).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputKind
from dubito.core.method import Method, Trait
from dubito.core.plan import Plan, Step
from dubito.data.transforms.augment import Compose
from dubito.data.transforms.augmix import AugMixImages
from dubito.errors import DubitoError, check_count, check_number
from dubito.methods.ensembles.ensemble import Ensemble
from dubito.methods.input_space import input_range
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.categorical import Categorical


@dataclass(frozen=True)
class AugMix(Method):
    """An ensemble whose members learn to answer alike for an image and for altered blends of it.

    Parameters
    ----------
    base : Method
        What is trained. `Single()` trains one network.
    severity : float
        The strength of the operations, from 1 to 10.
    width : int
        How many chains of operations a blend has.
    consistency : float
        The weight on the divergence between the answers for an image and for its blends. With 0 the
        members simply train on the blends, at a third of the cost.
    """

    base: Method = field(default=Ensemble())
    severity: float = 3
    width: int = 3
    consistency: float = 12

    name = "augmix"
    takes_dense_targets = False
    base_traits = Trait.GIVES_NETWORKS | Trait.CROSS_FITS
    supported_inputs = frozenset({InputKind.IMAGE})
    supported_likelihoods = (Categorical,)
    task_advice = "It compares class probabilities. Use method='shift-aware'."
    needs_pixels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("severity", self.severity, 1, 10, "[]")
        check_count("width", self.width)
        check_number("consistency", self.consistency)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        if not data.inputs.is_continuous:
            raise DubitoError(f"{self.name} alters pixels, and X holds indices. Pass floats.")
        low, high = (
            end.to(plan.runtime.device).expand(data.inputs.shape) for end in input_range(data.train)
        )
        low, high = low.amin((1, 2), keepdim=True), high.amax((1, 2), keepdim=True)
        blend = AugMixImages(low, (high - low).where(high > low, 1), self.severity, self.width)
        if self.consistency:
            plan = replace(plan, loss=_ConsistencyLoss(plan.loss, blend, self.consistency))
        else:
            plan = replace(plan, augment=Compose((plan.augment, blend)))
        return self.base.fit(plan, data)


@checkpoint_tag("ConsistencyLoss")
@dataclass(frozen=True, eq=False)
class _ConsistencyLoss:
    loss: Callable[[Step], Tensor]
    blend: AugMixImages
    weight: float

    def __call__(self, step: Step) -> Tensor:
        pairs = zip(step.x.detach(), step.generators, strict=True)
        views = torch.stack([self.blend(torch.cat([x, x]), generator) for x, generator in pairs])
        logs = torch.stack([step.outputs, *step.forward(views).chunk(2, 1)]).log_softmax(-1)
        mixture = logs.logsumexp(0) - math.log(len(logs))
        return self.loss(step) + self.weight * (logs.exp() * (logs - mixture)).sum(-1).mean(0)
