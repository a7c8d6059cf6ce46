"""`core/prediction.py` and `core/tempering.py` in float64 tensors, so that they can be traced.

Nothing here may take `len` of the rows, which a trace would fix.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dubito.likelihoods.base import VARIANCE_FLOOR, Categorical, Gaussian, Likelihood

# Stands for log 0, and unlike minus infinity gives no NaN when multiplied by 0.
_NEVER = -1e30


class Classes(NamedTuple):
    """As `ClassPrediction`."""

    weights: Tensor
    logs: Tensor

    def log_probs(self) -> Tensor:
        return (log(self.weights)[..., None] + self.logs).logsumexp(0)

    def tempered(self, temperature: Tensor) -> Classes:
        """The temperature is (1,) or (rows,)."""
        t = temperature[:, None]
        each = self._replace(logs=(self.logs / t).log_softmax(-1))
        return each.tilted((self.log_probs() / t).log_softmax(-1))

    def tilted(self, target: Tensor) -> Classes:
        joint = self.logs + (target - self.log_probs())
        gains = joint.logsumexp(2)
        return Classes((log(self.weights) + gains).exp(), joint - gains[..., None])

    def outputs(self, threshold: float) -> dict[str, Tensor]:
        """The graph's outputs. The prediction is still the position of a class."""
        logs = self.log_probs()
        probs, total = logs.exp().clamp(max=1), _entropy(logs)
        aleatoric = torch.minimum((self.weights * _entropy(self.logs)).sum(0), total)
        best = probs.argmax(1)
        return {
            "prediction": best,
            "confidence": probs.amax(1),
            "probabilities": probs,
            "set": (-logs <= threshold) | (best[:, None] == torch.arange(int(logs.shape[1]))),
            "aleatoric": aleatoric,
            "epistemic": total - aleatoric,
        }


class Normals(NamedTuple):
    """As `GaussianPrediction`."""

    weights: Tensor
    means: Tensor
    variances: Tensor
    doubts: Tensor

    @classmethod
    def of(cls, means: Tensor, variances: Tensor, likelihood: Gaussian) -> Normals:
        """Equally weighted members, from encoded units."""
        means = means * likelihood.scale + likelihood.centre
        return cls(_equal(means), means, variances * likelihood.scale**2, torch.zeros_like(means))

    def moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, and the aleatoric and epistemic variances."""
        mean = (self.weights * self.means).sum(0)
        aleatoric = (self.weights * (self.variances - self.doubts)).sum(0)
        return mean, aleatoric, (self.weights * ((self.means - mean) ** 2 + self.doubts)).sum(0)

    def tempered(self, temperature: Tensor) -> Normals:
        """The temperature is (1,) or (rows,)."""
        mean = self.moments()[0]
        means = mean + (self.means - mean) * temperature.sqrt()
        return Normals(self.weights, means, self.variances * temperature, self.doubts * temperature)

    def doubted(self, doubt: Tensor) -> Normals:
        """With more epistemic variance in each row."""
        return self._replace(variances=self.variances + doubt, doubts=self.doubts + doubt)

    def outputs(self, threshold: float) -> dict[str, Tensor]:
        """The graph's outputs."""
        mean, aleatoric, epistemic = self.moments()
        std = (aleatoric + epistemic).sqrt()
        return {
            "prediction": mean,
            "std": std,
            "lower": mean - threshold * std,
            "upper": mean + threshold * std,
            "aleatoric": aleatoric,
            "epistemic": epistemic,
        }


Predict = Callable[[Tensor], Any]
"""From encoded rows to `Classes` or `Normals`, whichever the task has."""


def predicted(likelihood: Likelihood, outputs: Tensor) -> Any:
    """As `Likelihood.predict`."""
    outputs = outputs.double()
    if isinstance(likelihood, Categorical):
        logs = outputs.clamp(min=_NEVER).log_softmax(-1)
        return Classes(_equal(logs[:, :, 0]), logs)
    assert isinstance(likelihood, Gaussian)
    means, raw = outputs[:, :, 0], outputs[:, :, -1]
    if outputs.shape[2] == 1:
        return Normals.of(means, torch.zeros_like(means) + likelihood.noise, likelihood)
    # ONNX Runtime has no softplus in float64.
    softplus = raw.clamp(min=0) + (1 + (-raw.abs()).exp()).log()
    return Normals.of(means, softplus + VARIANCE_FLOOR, likelihood)


def joined(parts: Sequence[Any], shares: Sequence[float] = ()) -> Any:
    """As `join_members`."""
    pairs = zip(parts, shares or [1 / len(parts)] * len(parts), strict=True)
    each = [part._replace(weights=part.weights * share) for part, share in pairs]
    return type(parts[0])(*map(torch.cat, zip(*each, strict=True)))


def log(values: Tensor) -> Tensor:
    """The logarithm, kept finite."""
    return values.log().clamp(min=_NEVER)


def doubles(values: Any) -> Tensor:
    """A constant of the graph."""
    return torch.tensor(values, dtype=torch.float64)


def _entropy(logs: Tensor) -> Tensor:
    return -(logs.exp() * logs).sum(logs.ndim - 1)


def _equal(like: Tensor) -> Tensor:
    return torch.ones_like(like) / int(like.shape[0])
