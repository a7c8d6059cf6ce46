"""The student: a network with one more output, for the epistemic share of its uncertainty."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.core.architecture import Architecture, Wrapper, weights_under
from dubito.core.tensor_batch import InputBatch
from dubito.errors import DubitoError
from dubito.nets.anatomy import final_layers
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import HeldOut, Likelihood, logits_of
from dubito.uncertainty.likelihoods.categorical import Categorical, ClassMixture
from dubito.uncertainty.likelihoods.gaussian import VARIANCE_FLOOR, Gaussian
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture

EXTRA = "epistemic_share"
# A temperature, without which the student would learn nothing of the unlikely classes.
_SOFTENING = 4


@checkpoint_tag("WithUncertaintyHead")
@dataclass(frozen=True, eq=False)
class WithUncertaintyHead(Wrapper, kind="uncertainty-head", holds_rows=False):
    """The network with more `outputs`, from a linear head on what its last `layer` reads."""

    layer: str
    outputs: int

    beyond_networks = "the output for epistemic uncertainty"

    @classmethod
    def of(
        cls, base: Architecture, likelihood: Likelihood, sample: InputBatch, outputs: int
    ) -> Self:
        if not (layers := final_layers(base, likelihood.read, sample)):
            raise DubitoError(
                "distill adds an output beside the network's last linear or convolutional layer, "
                "and it has none. End it with one."
            )
        return cls(base, layers[-1], outputs)

    def create(self, seed: int) -> nn.Module:
        return _Student(self.base.build(seed), self.layer, self.outputs)

    def unwrapped(self, weights: Mapping[str, Tensor]) -> tuple[Architecture, dict[str, Tensor]]:
        return self.base, weights_under("net.", weights)


@checkpoint_tag("_Student")
class _Student(nn.Module):
    def __init__(self, net: nn.Module, layer: str, outputs: int) -> None:
        super().__init__()
        last: Any = net.get_submodule(layer)
        self.net, self.layer, self.is_linear = net, layer, isinstance(last, nn.Linear)
        width = last.in_features if self.is_linear else last.in_channels
        self.head = nn.Linear(width, outputs, dtype=last.weight.dtype)

    def forward(self, x: InputBatch) -> dict[str, Any]:
        seen: list[Tensor] = []
        last = self.net.get_submodule(self.layer)
        with last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            returned = self.net(x)
        features = seen[-1]
        if features.ndim > 2:
            features = (features.movedim(-1, 1) if self.is_linear else features).flatten(2).mean(2)
        return {"logits": logits_of(returned), EXTRA: self.head(features)}


def epistemic_share(teacher: Distribution) -> Tensor:
    """(rows,): of its total uncertainty."""
    aleatoric, epistemic = teacher.uncertainty()
    return (epistemic / (aleatoric + epistemic).clamp(min=1e-300)).clamp(0, 1)


@checkpoint_tag("StudentClasses")
@dataclass(frozen=True, eq=False)
class StudentClasses(Categorical, kind="student-classes", holds_rows=False):
    """Outputs are the logits, and then the logit of the epistemic share of the entropy."""

    def read(self, returned: Any) -> Tensor:
        return torch.cat([super().read(returned), returned[EXTRA]], 1)

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        return super().nll(outputs[..., :-1], y)

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return super().point_outputs(outputs[..., :-1])

    def distribution(self, outputs: Tensor) -> ClassMixture:
        shares = outputs[:, :, -1].double().sigmoid()
        return replace(super().distribution(outputs[:, :, :-1]), epistemic_shares=shares)

    def cross_entropy(self, outputs: Tensor, teacher: Distribution) -> Tensor:
        """(rows,): one student's loss against the teacher, with both softened."""
        wanted = (teacher.answers() / _SOFTENING).softmax(1).to(outputs)
        return _SOFTENING**2 * self.nll(outputs[None] / _SOFTENING, wanted[None])[0]


@checkpoint_tag("StudentGaussian")
@dataclass(frozen=True)
class StudentGaussian(Gaussian, kind="student-gaussian", holds_rows=False):
    """Outputs are a mean, a raw variance in units of `noise`, and the logit of its epistemic share.

    The head gives the variance too, if the network itself has none.
    """

    fixed_variance = None

    def read(self, returned: Any) -> Tensor:
        return torch.cat([super().read(returned), returned[EXTRA]], 1)

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw, _ = outputs.unbind(outputs.ndim - 1)
        return mean, F.softplus(raw) * self.noise + VARIANCE_FLOOR

    def distribution(self, outputs: Tensor) -> NormalMixture:
        found = super().distribution(outputs)
        shares = outputs[:, :, 2].double().sigmoid()
        return replace(found, epistemic_variances=found.variances * shares)

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        return self

    def cross_entropy(self, outputs: Tensor, teacher: Distribution) -> Tensor:
        """(rows,): one student's loss, on average over the teacher's predictions."""
        mean = ((teacher.answers()[:, 0] - self.centre) / self.scale).to(outputs)
        variance = (teacher.total_uncertainty() / self.scale**2).to(outputs)
        return self.nll(outputs, mean) + variance / (2 * self.moments(outputs)[1])
