"""How a network's outputs describe a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from dubito.storage.records import OPTIONAL, Record
from dubito.uncertainty.distribution import Distribution

HeldOut = tuple[Tensor, Tensor, Tensor]
"""Some rows' outputs (members, rows, width), encoded targets and weights."""

RowLoss = Callable[[Tensor, Tensor], Tensor]
"""As `Head.nll`: from outputs and targets, a loss for each member and row."""


class Head(ABC):
    """All that the training loop needs of the outputs, (members, rows, width)."""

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

    def pooled(self, outputs: Tensor) -> Tensor:
        """The outputs as a likelihood takes them, one set for each member."""
        return outputs


class Likelihood(Head, Record):
    """Everything that differs between tasks, with the `Distribution` that it predicts."""

    task: ClassVar[str]
    """Which estimator it belongs to: "classification" or "regression"."""
    learns_variance: ClassVar[bool] = False
    """Whether an output sets the noise, which can then explain other errors away."""

    @classmethod
    @abstractmethod
    def of(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        """The likelihood that suits these training targets, or an error."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many outputs a built-in network needs."""

    @property
    def components(self) -> int:
        """How many members of a distribution one network gives."""
        return 1

    @property
    def positions(self) -> int:
        """How many targets a row usually has, if they are dense."""
        return 1

    @property
    def labels(self) -> np.ndarray:
        """The classes. A number has none."""
        return np.empty(0)

    @property
    def each_target(self) -> dict[str, Likelihood]:
        """By name, for several targets. A single one has none."""
        return {}

    @abstractmethod
    def encode(self, y: np.ndarray) -> Tensor:
        """Targets as `nll` takes them."""

    @abstractmethod
    def decode(self, y: Tensor) -> np.ndarray:
        """The reverse of `encode`."""

    @abstractmethod
    def as_numbers(self, y: Tensor) -> Tensor:
        """(rows, columns): encoded targets in a form that least squares can be fitted to."""

    @abstractmethod
    def distribution(self, outputs: Tensor) -> Distribution:
        """The equally weighted mixture of these members, in the target's own labels or units."""

    @abstractmethod
    def expected(self, outputs: Tensor) -> Tensor:
        """(..., size): the expected target, as class probabilities or as a mean."""

    @abstractmethod
    def output_scales(self, predicted: Any) -> dict[str, Tensor]:
        """The outputs that an export is checked on, each with the size of its errors, (rows,)."""

    @abstractmethod
    def summary(self, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, ...]:
        """All that a `baseline` needs to know of some targets."""

    @abstractmethod
    def baseline(self, summary: Sequence[float], rows: int) -> Distribution:
        """The best prediction of those targets that is the same for every row."""

    def cautions(self, summary: Sequence[float]) -> list[str]:
        """What a user should know of those targets."""
        return []

    @classmethod
    def wild(cls, y: np.ndarray) -> np.ndarray:
        """(rows,): flags the targets that would wreck the fit to all others."""
        return np.zeros(len(y), bool)

    def check_possible(self, y: np.ndarray) -> None:
        """Refuse more targets to train on, if it gives one of them no probability."""

    def as_trained(self, y: np.ndarray) -> np.ndarray:
        """New targets, in the units of those that it was made from."""
        return y

    def strata(self, y: Tensor) -> Tensor:
        """(rows,): groups of encoded targets that a split keeps in proportion."""
        return torch.zeros(len(y), dtype=torch.int64)

    def unscaled(self) -> Self:
        """The same, for a network whose outputs are already in the target's units."""
        return self

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        """The same, for a module whose returned tensors come from these functions."""
        return self

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        """The same, with anything that the network leaves out estimated from these rows."""
        return self


class CurvedLikelihood(Likelihood):
    """One that also serves the methods that need the loss's curvature, such as Laplace."""

    needs_draws: ClassVar[bool] = False
    """Whether `with_output_variance` has no epistemic uncertainty, so that draws must give it."""

    @abstractmethod
    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """d and u, shaped as the outputs: diag(d) − u·uᵀ is the Hessian of `nll` in the mean."""

    @abstractmethod
    def with_output_variance(self, outputs: Tensor, variances: Tensor) -> Distribution:
        """As `distribution`, for outputs that are themselves normal with these variances."""

    @abstractmethod
    def sample(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        """(members, rows): an encoded target drawn from each prediction."""


@dataclass(frozen=True, eq=False)
class PartsHead(Head):
    """For a network made of like parts that train as one. Outputs are (rows, parts, ...)."""

    base: Likelihood
    own_loss: RowLoss | None = field(default=None, metadata=OPTIONAL)
    """A user's, which then scores each part in place of the likelihood."""

    def part_outputs(self, outputs: Tensor) -> Tensor:
        """(members, rows, parts, width)."""
        return outputs

    def part_nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """(members, rows, parts)."""
        targets = y.repeat_interleave(outputs.shape[2], 1)
        each = (self.own_loss or self.base.nll)(self.part_outputs(outputs).flatten(1, 2), targets)
        return each.view(outputs.shape[:3])

    def read(self, returned: Any) -> Tensor:
        return returned

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return self.base.point_outputs(self.part_outputs(outputs)).mT

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        return torch.stack([self.base.disagreement(parts).mean() for parts in point_outputs])

    def pooled(self, outputs: Tensor) -> Tensor:
        return outputs.mean(2)


def logits_of(returned: Any) -> Any:
    """The `logits` of a mapping or an object that holds some, or else what was returned."""
    if isinstance(returned, Mapping):
        # torchvision's segmenters call them "out".
        return returned.get("logits", returned.get("out", returned))
    return returned if isinstance(returned, Tensor) else getattr(returned, "logits", returned)


def describe_returned(returned: Any) -> str:
    """What a module returned, for a message."""
    returned = logits_of(returned)
    if isinstance(returned, Tensor):
        return f"shape {tuple(returned.shape)}"
    if isinstance(returned, tuple | list):
        return f"a {type(returned).__name__} of {len(returned)}"
    return f"a {type(returned).__name__} that holds no `logits`"
