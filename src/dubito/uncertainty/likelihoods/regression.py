"""What every likelihood for a number shares. `gaussian.py` shows what is left to write."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import finite_numbers, moments, time_unit, to_floats
from dubito.errors import DubitoError
from dubito.storage.records import OPTIONAL
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood, describe_returned, logits_of
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture
from dubito.uncertainty.likelihoods.regression_mixture import RegressionMixture
from dubito.uncertainty.likelihoods.wild import wild_values

_CONSTANT_SCALE = 1e-3


@dataclass(frozen=True)
class RegressionLikelihood(Likelihood):
    """Networks learn the target less `centre`, over `scale`. Their first output locates it."""

    centre: float = 0.0
    scale: float = 1.0
    unit: str | None = field(default=None, kw_only=True, metadata=OPTIONAL)
    """The type of targets that are times, which are predicted as counts of its unit."""

    task = RegressionMixture.task

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        numbers = finite_numbers(y)
        centre, variance = moments(numbers, weight)
        # A constant has no scale, so whatever a network adds to it is made negligible.
        scale = math.sqrt(variance) if np.ptp(numbers) else _CONSTANT_SCALE * (abs(centre) or 1e-6)
        return cls(centre, scale, unit=time_unit(y))

    @classmethod
    def wild(cls, y: np.ndarray) -> np.ndarray:
        return wild_values(finite_numbers(y))

    def as_trained(self, y: np.ndarray) -> np.ndarray:
        return to_floats(y, "y", self.unit) if self.unit else y

    def summary(self, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, ...]:
        return moments(to_floats(y, "y", self.unit), weight)

    def baseline(self, summary: Sequence[float], rows: int) -> Distribution:
        mean, variance = summary
        ones = torch.ones(1, rows, dtype=torch.float64)
        return NormalMixture(ones, ones * mean, ones * (variance or 1))

    def encode(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy((to_floats(y, "y", self.unit) - self.centre) / self.scale).float()

    def decode(self, y: Tensor) -> np.ndarray:
        return self.in_target_units(y).numpy()

    def in_target_units(self, encoded: Tensor) -> Tensor:
        """The reverse of `encode`, in float64."""
        return encoded.double() * self.scale + self.centre

    def as_numbers(self, y: Tensor) -> Tensor:
        return y[:, None]

    def outputs_for(self, means: Tensor) -> Tensor:
        """The first output, as a network would give it for these means of encoded targets."""
        return means

    def means_of(self, first_outputs: Tensor) -> Tensor:
        """The reverse of `outputs_for`."""
        return first_outputs

    def __str__(self) -> str:
        """As `likelihood=` takes it."""
        return self.kind

    def unscaled(self) -> Self:
        return replace(self, centre=0.0, scale=1.0)

    def read(self, returned: Any) -> Tensor:
        if (outputs := side_by_side(returned, [self.width])) is None:
            raise DubitoError(
                f"The network returned {describe_returned(returned)}. "
                f"Make it return outputs of shape (rows, {self.width})."
            )
        return outputs

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs[..., :1]

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        return (point_outputs - point_outputs.mean(0)).square().mean(1)

    def output_scales(self, predicted: Any) -> dict[str, Tensor]:
        # Rounding grows with the size of the networks' outputs, however sure they are.
        size = predicted.std + (predicted.member_moments()[0] - self.centre).abs().amax(0) / 10
        variance = size * predicted.std
        return {"prediction": size, "aleatoric": variance, "epistemic": variance}


def side_by_side(returned: Any, widths: Collection[int]) -> Tensor | None:
    """(rows, width) from that, or from one tensor for each output; None for any other width."""
    returned = logits_of(returned)
    if isinstance(returned, Tensor) and any(returned.shape[1:] == (width,) for width in widths):
        return returned
    parts = returned if isinstance(returned, tuple | list) else [returned]
    single = (isinstance(part, Tensor) and part.shape[1:] in ((), (1,)) for part in parts)
    if len(parts) in widths and all(single):
        return torch.stack([part.reshape(-1) for part in parts], -1)
    return None
