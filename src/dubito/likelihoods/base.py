"""Categorical and Gaussian: every difference between classification and regression."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import check_finite, class_indices, to_floats
from dubito.errors import DubitoError, listed
from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import Record

VARIANCE_FLOOR = 1e-6


class Likelihood(Record, ABC):
    """How a network's outputs, (members, rows, width), describe a target.

    The abstract methods are all that training needs; a likelihood that predicts has the rest too.
    """

    task: ClassVar[str]

    @abstractmethod
    def read(self, returned: Any) -> Tensor:
        """What one module returned, as (rows, width); an error if it cannot be that."""

    @abstractmethod
    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """(members, rows): the negative log likelihood of encoded targets of that shape."""

    @abstractmethod
    def point_outputs(self, outputs: Tensor) -> Tensor:
        """(members, ..., rows): each member's answers."""

    @abstractmethod
    def disagreement(self, point_outputs: Tensor) -> Tensor:
        """(members,): how far each member's answers are from the others', on average."""

    def fit_noise(self, held_out: Iterable[tuple[Tensor, Tensor]]) -> Likelihood:
        """The same, with anything that the network leaves out estimated from (outputs, y)."""
        return self

    @classmethod
    def of(cls, y: np.ndarray) -> Self:
        """The likelihood that suits these training targets."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """How many outputs a built-in network needs."""
        raise NotImplementedError

    def encode(self, y: np.ndarray) -> Tensor:
        """Targets as `nll` takes them."""
        raise NotImplementedError

    def decode(self, y: Tensor) -> np.ndarray:
        """The reverse of `encode`."""
        raise NotImplementedError

    def strata(self, y: Tensor) -> Tensor:
        """(rows,): groups that a validation split keeps in proportion."""
        return torch.zeros(len(y), dtype=torch.int64)

    def unscaled(self) -> Likelihood:
        """The same, for a network whose outputs are already in the target's units."""
        return self

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        """The same, for a module whose returned tensors come from these functions."""
        return self

    def predict(self, outputs: Tensor, weights: Tensor | None = None) -> Prediction:
        """The mixture of these members, in the target's own labels or units."""
        raise NotImplementedError

    def blurred(self, outputs: Tensor, variances: Tensor) -> Prediction:
        """As `predict`, for outputs that are themselves normal with these variances."""
        raise NotImplementedError

    def expected(self, outputs: Tensor) -> Tensor:
        """(..., size): the expected target, as class probabilities or as a mean."""
        raise NotImplementedError

    def sample(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        """(members, rows): an encoded target drawn from each prediction."""
        raise NotImplementedError

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """d and u, shaped as the outputs: diag(d) − u·uᵀ is the Hessian of `nll` in the mean."""
        raise NotImplementedError


@checkpoint_tag("Categorical")
@dataclass(frozen=True, eq=False)
class Categorical(Likelihood, kind="categorical"):
    """Outputs are logits, in the order of `classes`."""

    classes: np.ndarray

    task = "classification"

    @classmethod
    def of(cls, y: np.ndarray) -> Self:
        check_finite(y, "y")
        if pd.isna(y).any():
            raise DubitoError(
                f"y has a missing label (row {pd.isna(y).argmax()}). Drop the rows without one."
            )
        typed = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
        if typed.dtype.kind == "c" or (typed.dtype.kind == "f" and (typed % 1).any()):
            raise DubitoError(
                "Unknown label type: y holds continuous values. To predict a number use "
                "Regressor; if these are classes, turn them into text."
            )
        try:
            classes = np.unique(y)
        except TypeError:
            labels = sorted(pd.unique(y), key=lambda label: (type(label).__name__, str(label)))
            classes = np.fromiter(labels, dtype=object)
        if len(classes) < 2:
            raise DubitoError(
                f"y holds only one class ({listed(classes)}). Add rows of another class."
            )
        return cls(classes)

    @property
    def width(self) -> int:
        return len(self.classes)

    def encode(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy(class_indices(self.classes, y))

    def decode(self, y: Tensor) -> np.ndarray:
        return self.classes[y.numpy()]

    def read(self, returned: Any) -> Tensor:
        if isinstance(returned := logits_of(returned), Tensor):
            if returned.shape[1:] == (self.width,):
                return returned
            if self.width == 2 and returned.shape[1:] in ((), (1,)):
                return F.pad(returned.reshape(-1, 1), (1, 0))
        raise DubitoError(
            f"The network returned {_describe(returned)}, but y has {self.width} classes. "
            f"Make it return logits of shape (rows, {self.width})."
        )

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        # With classes on the middle axis, softmax is vectorised over rows however few they are.
        return F.cross_entropy(outputs.mT, y, reduction="none")

    def predict(self, outputs: Tensor, weights: Tensor | None = None) -> ClassPrediction:
        return Prediction.from_logits(outputs, weights=weights, classes=self.classes)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def sample(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        probs = outputs.softmax(-1).flatten(0, 1)
        return torch.multinomial(probs, 1, generator=generator).view(outputs.shape[:2])

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        probs = outputs.softmax(-1)
        return probs, probs

    def blurred(self, outputs: Tensor, variances: Tensor) -> ClassPrediction:
        return self.predict(probit(outputs, variances))

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(-1)

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        differing = torch.stack([(point_outputs != own).sum() for own in point_outputs])
        return differing / max(point_outputs.numel() - point_outputs.shape[1], 1)

    def strata(self, y: Tensor) -> Tensor:
        return y

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        if endings[0] in ("sigmoid", "softmax"):
            raise DubitoError(
                f"The network ends in a {endings[0]}, but a classifier must return logits. "
                "Remove that last step."
            )
        return self


@checkpoint_tag("Gaussian")
@dataclass(frozen=True)
class Gaussian(Likelihood, kind="gaussian"):
    """Outputs are a mean and a raw variance, for the target less `centre` over `scale`.

    A network that returns only a mean trains on squared error, and `noise` is its variance.
    """

    centre: float = 0.0
    scale: float = 1.0
    noise: float = 1.0

    task = "regression"

    @classmethod
    def of(cls, y: np.ndarray) -> Self:
        y = to_floats(y, "y")
        check_finite(y, "y")
        return cls(float(y.mean()), float(y.std()) if np.ptp(y) else 1.0)

    @property
    def width(self) -> int:
        return 2

    def encode(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy((to_floats(y, "y") - self.centre) / self.scale).float()

    def decode(self, y: Tensor) -> np.ndarray:
        return y.double().numpy() * self.scale + self.centre

    def read(self, returned: Any) -> Tensor:
        returned = logits_of(returned)
        if isinstance(returned, Tensor) and returned.shape[1:] in ((1,), (2,)):
            return returned
        parts = returned if isinstance(returned, tuple | list) else [returned]
        if len(parts) in (1, 2) and all(
            isinstance(part, Tensor) and part.shape[1:] in ((), (1,)) for part in parts
        ):
            return torch.stack([part.reshape(-1) for part in parts], -1)
        raise DubitoError(
            f"The network returned {_describe(returned)}. For regression make it return a mean, "
            "(rows,), or a mean and a raw variance, as a pair or as (rows, 2)."
        )

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance, in encoded units."""
        mean, *raw = outputs.unbind(-1)
        if not raw:
            return mean, torch.full_like(mean, self.noise)
        return mean, F.softplus(raw[0]) + VARIANCE_FLOOR

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        mean, variance = self.moments(outputs)
        error = mean - y
        return 0.5 * (torch.addcdiv(variance.log(), error * error, variance) + _LOG_TAU)

    def predict(self, outputs: Tensor, weights: Tensor | None = None) -> GaussianPrediction:
        mean, variance = self.moments(outputs.double())
        return Prediction.from_gaussians(
            mean * self.scale + self.centre, variance * self.scale**2, weights=weights
        )

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs[..., :1]

    def sample(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        mean, variance = self.moments(outputs)
        return torch.normal(mean, variance.sqrt(), generator=generator)

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        precision = 1 / self.moments(outputs)[1][..., None]
        return F.pad(precision, (0, outputs.shape[-1] - 1)), torch.zeros_like(outputs)

    def blurred(self, outputs: Tensor, variances: Tensor) -> GaussianPrediction:
        p, doubts = self.predict(outputs), variances[..., 0].double().numpy() * self.scale**2
        return replace(p, member_variances=p.member_variances + doubts, _doubts=doubts)

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        return (point_outputs - point_outputs.mean(0)).square().mean(1)

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        if endings[-1] in _POSITIVE and len(endings) == 2:
            raise DubitoError(
                f"The network's variance ends in a {endings[1]}, but it must be raw, since "
                "dubito applies softplus. Remove that last step."
            )
        # A bounded mean could not reach a standardised target.
        if endings[0] in ("sigmoid", "tanh"):
            return self.unscaled()
        return replace(self, centre=0.0) if endings[0] in _POSITIVE else self

    def unscaled(self) -> Gaussian:
        return replace(self, centre=0.0, scale=1.0)

    def fit_noise(self, held_out: Iterable[tuple[Tensor, Tensor]]) -> Gaussian:
        squared, rows = 0.0, 0
        for outputs, y in held_out:
            if outputs.shape[-1] == 2:
                return self
            squared += float((outputs[..., 0].mean(0) - y).double().square().sum())
            rows += len(y)
        return replace(self, noise=squared / rows + VARIANCE_FLOOR)


def logits_of(returned: Any) -> Any:
    """The `logits` of a mapping or an object that holds some, or else what was returned."""
    if isinstance(returned, Mapping):
        return returned.get("logits", returned)
    return returned if isinstance(returned, Tensor) else getattr(returned, "logits", returned)


def probit(logits: Tensor, variances: Tensor) -> Tensor:
    """Logits whose softmax is near the mean softmax of normal ones."""
    return logits / (1 + math.pi / 8 * variances).sqrt()


_POSITIVE = ("softplus", "exp", "relu")
_LOG_TAU = math.log(math.tau)


def _describe(returned: Any) -> str:
    if isinstance(returned, Tensor):
        return f"shape {tuple(returned.shape)}"
    if isinstance(returned, tuple | list):
        return f"a {type(returned).__name__} of {len(returned)}"
    return f"a {type(returned).__name__} that holds no `logits`"
