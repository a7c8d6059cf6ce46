"""The distribution of several targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.arrays import to_column, to_numpy
from dubito.errors import DubitoError, listed
from dubito.uncertainty.distribution import Distribution, RowLosses, Threshold, join_members


@dataclass(frozen=True, eq=False, repr=False)
class SeveralMixtures(Distribution):
    """One mixture for each target. What is (rows, ...) for one is (rows, targets, ...) here.

    Log probabilities and losses are summed over the targets. `weights` are the first target's.
    """

    parts: tuple[Distribution, ...]
    names: tuple[str, ...]

    @property
    def marginals(self) -> tuple[Distribution, ...]:
        return self.parts

    def with_marginals(self, each: Sequence[Distribution]) -> Self:
        return self._edited(each)

    @property
    def task(self) -> str:  # type: ignore[override]
        return self.parts[0].task

    @property
    def members(self) -> int:
        return max(part.members for part in self.parts)

    @property
    def probs(self) -> Tensor:
        """(rows, targets): for labels, the probability of each one's second class."""
        return self._each(lambda part: part.probs[:, 1])

    def _each(self, compute: Callable[..., Tensor], *y: Tensor) -> Tensor:
        pairs = enumerate(self.parts)
        return torch.stack([compute(part, *(each[:, k] for each in y)) for k, part in pairs], 1)

    def _edited(self, parts: Sequence[Distribution]) -> Self:
        return replace(self, weights=parts[0].weights, parts=tuple(parts))

    def _as_array(self, y: Any) -> np.ndarray:
        return target_columns(y, self.names)

    def _targets(self, column: np.ndarray) -> Tensor:
        return torch.stack([p.targets(y) for p, y in zip(self.parts, column.T, strict=True)], 1)

    def member_log_prob(self, y: Tensor) -> Tensor:
        each = [self.padded(part).member_log_prob(y[:, k]) for k, part in enumerate(self.parts)]
        return torch.stack(each).sum(0)

    def log_prob(self, y: Tensor) -> Tensor:
        return self._each(lambda part, y: part.log_prob(y), y).sum(1)

    def errors(self, y: Tensor) -> Tensor:
        return self._each(lambda part, y: part.errors(y), y).mean(1)

    def error_score(self, mean_error: Any) -> Any:  # type: ignore[override]
        return self.parts[0].error_score(mean_error)

    def attack_loss(self, y: Tensor) -> Tensor:
        return self._each(lambda part, y: part.attack_loss(y), y).sum(1)

    def point(self) -> np.ndarray:
        return as_table([part.point() for part in self.parts])

    def answers(self) -> Tensor:
        return torch.cat([part.answers() for part in self.parts], 1)

    def uncertainty(self) -> tuple[Tensor, Tensor]:
        aleatoric, epistemic = zip(*(part.uncertainty() for part in self.parts), strict=True)
        return torch.stack(aleatoric, 1), torch.stack(epistemic, 1)

    def tempered(self, temperature: Any) -> Self:
        each = temperature if isinstance(temperature, tuple) else [temperature] * len(self.parts)
        return self._edited([p.tempered(t) for p, t in zip(self.parts, each, strict=True)])

    def reweighted(self, log_factors: Tensor) -> Self:
        return self._edited([part.reweighted(log_factors) for part in self.parts])

    def row_temperature_loss(self, y: Tensor) -> RowLosses:
        each = [part.row_temperature_loss(y[:, k]) for k, part in enumerate(self.parts)]
        return lambda log_t: torch.stack([loss(log_t) for loss in each]).mean(0)

    @property
    def takes_doubt(self) -> bool:
        return all(part.takes_doubt for part in self.parts)

    def calibrated_by(self, calibration: Any) -> Self:
        pairs = zip(self.parts, calibration.each_target(), strict=True)
        return self._edited([part.calibrated_by(own) for part, own in pairs])

    def conformal_score(self, y: Tensor) -> Tensor:
        raise NotImplementedError("Each target is calibrated on its own.")

    def region(self, threshold: Threshold) -> dict[str, Tensor]:
        return _stacked([part.region(own) for part, own in self._with(threshold)])

    def coverage(self, threshold: Threshold, y: Tensor) -> dict[str, Tensor]:
        pairs = enumerate(self._with(threshold))
        return _stacked([part.coverage(own, y[:, k]) for k, (part, own) in pairs])

    def _summary(self) -> dict[str, Tensor]:
        return {}

    def outputs(self, threshold: Threshold) -> dict[str, Tensor]:
        found = _stacked([part.outputs(own) for part, own in self._with(threshold)])
        return found | {"probabilities": self.probs} if "probabilities" in found else found

    def columns(self, threshold: Threshold) -> dict[str, Any]:
        return {
            f"{target}_{name}": column
            for target, (part, own) in zip(self.names, self._with(threshold), strict=True)
            for name, column in part.columns(own).items()
        }

    def _with(self, threshold: Threshold) -> list[tuple[Distribution, Threshold]]:
        each = threshold if isinstance(threshold, tuple) else [threshold] * len(self.parts)
        return list(zip(self.parts, each, strict=True))

    def padded(self, part: Distribution) -> Distribution:
        """With as many members as any target has: the first ones again, with no weight."""
        places = torch.arange(self.members)
        more = part.map(lambda tensor: tensor[places % part.members])
        return replace(more, weights=more.weights * (places < part.members)[:, None])

    @classmethod
    def joined(cls, parts: Sequence[Self], shares: Sequence[float]) -> Self:
        each = zip(*(part.parts for part in parts), strict=True)
        joined = tuple(join_members(own, shares) for own in each)
        return replace(parts[0], weights=joined[0].weights, parts=joined)

    def member(self, index: int) -> Self:
        return self._edited([self.padded(part).member(index) for part in self.parts])

    def tensors(self) -> dict[str, Tensor]:
        pairs = enumerate(self.parts)
        return {f"{k}.{name}": each for k, part in pairs for name, each in part.tensors().items()}

    def map(self, edit: Callable[[Tensor], Tensor]) -> Self:
        return self._edited([part.map(edit) for part in self.parts])

    def with_room_for(self, other: Self) -> Self:
        pairs = zip(self.parts, other.parts, strict=True)
        return self._edited([part.with_room_for(theirs) for part, theirs in pairs])


def target_columns(y: Any, names: Sequence[str]) -> np.ndarray:
    """(rows, targets), in the order of these names if `y` has them."""
    array, given = to_numpy(y, "y"), [*map(str, getattr(y, "columns", ()))]
    if set(names) <= set(given):
        return array[:, [given.index(name) for name in names]]
    if array.shape[1:] != (len(names),):
        raise DubitoError(
            f"The model has the targets {listed(names)}, but y has shape {array.shape}. Give a "
            "column for each."
        )
    return array


def as_targets_of(names: Sequence[str], y: np.ndarray, given: Any) -> np.ndarray:
    """The targets `y`, read from what was `given`, for a model with these names or with one."""
    if not names:
        return to_column(y)
    named = y.ndim == 2 and hasattr(given, "columns")
    return target_columns(pd.DataFrame(y, columns=given.columns) if named else y, names)


def as_table(columns: Sequence[np.ndarray]) -> np.ndarray:
    """(rows, targets). Labels of unlike types each keep their own."""
    alike = len({column.dtype.kind for column in columns}) == 1
    return np.stack(columns if alike else [column.astype(object) for column in columns], 1)


def _stacked(each: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([outputs[name] for outputs in each], 1) for name in each[0]}
