"""Members' outputs with their weights, and the uncertainty that follows from them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from scipy.special import entr, log_softmax, ndtr, ndtri

from dubito.arrays import check_finite, class_indices, to_column, to_floats
from dubito.errors import DubitoError, check_number

P = TypeVar("P", bound="Prediction")


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(ABC):
    """A predictive distribution for each row: a weighted mixture of members.

    `total`, `aleatoric` and `epistemic` are entropies in nats for classes, and variances for
    numbers. Indexing selects rows.

    >>> p = Prediction.from_gaussians([[0.0], [2.0]], [[1.0], [9.0]])
    >>> p.aleatoric, p.epistemic, p.total
    (array([5.]), array([1.]), array([6.]))
    """

    weights: np.ndarray
    """(members, rows); each row's weights sum to one."""

    _per_member: ClassVar[tuple[str, ...]]

    @staticmethod
    def from_probs(probs: Any, *, weights: Any = None, classes: Any = None) -> ClassPrediction:
        """From probabilities, (members, rows, classes) or (rows, classes).

        `weights` is (members,) or (members, rows). `classes` names the columns; without it,
        labels are column numbers.
        """
        array = _with_members(probs, "probs", "(members, rows, classes) or (rows, classes)", 3)
        sums = array.sum(-1, keepdims=True)
        # The slack admits half precision and values that were rounded for a file.
        if not ((array >= 0).all() and (abs(sums - 1) <= 0.011).all()):
            raise DubitoError(
                "Probabilities must lie between 0 and 1 and sum to 1 over the last axis. "
                "If these are logits, use Prediction.from_logits."
            )
        with np.errstate(divide="ignore"):
            return _of_classes(np.log(array / sums), weights, classes)

    @staticmethod
    def from_logits(logits: Any, *, weights: Any = None, classes: Any = None) -> ClassPrediction:
        """From logits or log probabilities; otherwise as `from_probs`."""
        array = _with_members(logits, "logits", "(members, rows, classes) or (rows, classes)", 3)
        if not np.isfinite(array.max(-1)).all():
            raise DubitoError("The logits contain NaN or infinity. Check the model's output.")
        return _of_classes(log_softmax(array, axis=-1), weights, classes)

    @staticmethod
    def from_gaussians(means: Any, variances: Any, *, weights: Any = None) -> GaussianPrediction:
        """From each member's mean and variance, (members, rows) or (rows,)."""
        mean = _with_members(means, "means", "(members, rows) or (rows,)", 2)
        variance = to_floats(variances, "variances")
        check_finite(mean.T, "means")
        if variance.ndim and np.atleast_2d(variance).shape != mean.shape:
            raise DubitoError(
                f"means has shape {mean.shape} but variances has {variance.shape}. "
                "Give one variance for each mean, or a single number."
            )
        if not (np.isfinite(variance) & (variance > 0)).all():
            raise DubitoError("Variances must be finite and above 0. Add a small noise variance.")
        variance = np.broadcast_to(variance, mean.shape)
        return GaussianPrediction(_weights(weights, mean.shape), mean.copy(), variance.copy())

    @property
    def members(self) -> int:
        """How many members the mixture has."""
        return len(self.weights)

    @property
    @abstractmethod
    def point(self) -> np.ndarray:
        """(rows,): the likeliest class, or the mean."""

    @property
    @abstractmethod
    def aleatoric(self) -> np.ndarray:
        """(rows,): the uncertainty that each member sees in the data, averaged."""

    @property
    @abstractmethod
    def epistemic(self) -> np.ndarray:
        """(rows,): the uncertainty from members disagreeing."""

    @property
    def total(self) -> np.ndarray:
        """(rows,): aleatoric plus epistemic."""
        return self.aleatoric + self.epistemic

    def log_prob(self, y: Any) -> np.ndarray:
        """(rows,): the mixture's log probability, or log density, of each target."""
        return self._log_mix(self.member_log_prob(y))

    @abstractmethod
    def member_log_prob(self, y: Any) -> np.ndarray:
        """(members, rows): as `log_prob`, for each member alone."""

    def member(self, index: int) -> Self:
        """One member's prediction."""
        alone = self._map(lambda array: array[[index]])
        return replace(alone, weights=np.ones_like(alone.weights))

    def __len__(self) -> int:
        return self.weights.shape[1]

    def __getitem__(self, rows: Any) -> Self:
        rows = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        return self._map(lambda array: array[:, rows])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} rows, {self.members} members>"

    def _map(self, edit: Callable[[np.ndarray], np.ndarray]) -> Self:
        return replace(self, **{name: edit(array) for name, array in self._arrays().items()})

    def _arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in self._per_member}
        return {name: array for name, array in arrays.items() if array is not None}

    def _mix(self, values: Iterable[np.ndarray]) -> np.ndarray:
        """The weighted mean over members, one at a time to keep working memory small."""
        pairs = zip(self.weights, values, strict=True)
        return np.asarray(sum(weight * value for weight, value in pairs))

    def _log_mix(self, logs: np.ndarray) -> np.ndarray:
        total = np.full(logs.shape[1:], -np.inf)
        with np.errstate(divide="ignore"):
            for weight, log in zip(self.weights, logs, strict=True):
                np.logaddexp(total, (log.T + np.log(weight)).T, out=total)
        return total

    def _column(self, y: Any) -> np.ndarray:
        column = to_column(y)
        if len(column) != len(self):
            raise DubitoError(
                f"The prediction has {len(self)} rows but y has {len(column)}. "
                "Give one target for each row."
            )
        return column


@dataclass(frozen=True, eq=False, repr=False)
class ClassPrediction(Prediction):
    """A mixture of categorical distributions."""

    member_log_probs: np.ndarray
    """(members, rows, classes)."""
    classes: np.ndarray

    _per_member = ("weights", "member_log_probs")

    @cached_property
    def probs(self) -> np.ndarray:
        """(rows, classes), in the order of `classes`."""
        return np.minimum(self._mix(np.exp(log).T for log in self.member_log_probs).T, 1, order="C")

    @property
    def confidence(self) -> np.ndarray:
        """(rows,): the probability of the likeliest class."""
        return self.probs.max(-1)

    @property
    def point(self) -> np.ndarray:
        return self.classes[self.probs.argmax(-1)]

    @cached_property
    def total(self) -> np.ndarray:
        return entr(self.probs).sum(-1)

    @cached_property
    def aleatoric(self) -> np.ndarray:
        entropy = self._mix(entr(np.exp(log)).sum(-1) for log in self.member_log_probs)
        # Rounding can lift it a hair above the total.
        return np.minimum(entropy, self.total)

    @property
    def epistemic(self) -> np.ndarray:
        return self.total - self.aleatoric

    def member_log_prob(self, y: Any) -> np.ndarray:
        return self.member_log_probs[:, np.arange(len(self)), self._targets(y)]

    def _targets(self, y: Any) -> np.ndarray:
        return class_indices(self.classes, self._column(y))


@dataclass(frozen=True, eq=False, repr=False)
class GaussianPrediction(Prediction):
    """A mixture of normal distributions, in the target's units."""

    member_means: np.ndarray
    """(members, rows)."""
    member_variances: np.ndarray
    """(members, rows)."""
    _doubts: np.ndarray | None = None
    """The part of each variance that is doubt about that member's own mean."""

    _per_member = ("weights", "member_means", "member_variances", "_doubts")

    @cached_property
    def mean(self) -> np.ndarray:
        """(rows,): the mixture's mean."""
        return self._mix(self.member_means)

    @property
    def std(self) -> np.ndarray:
        """(rows,): the mixture's standard deviation."""
        return np.sqrt(self.total)

    @property
    def point(self) -> np.ndarray:
        return self.mean

    @cached_property
    def aleatoric(self) -> np.ndarray:
        doubts = 0 if self._doubts is None else self._doubts
        return self._mix(self.member_variances - doubts)

    @cached_property
    def epistemic(self) -> np.ndarray:
        spread = self._mix((mean - self.mean) ** 2 for mean in self.member_means)
        return spread if self._doubts is None else spread + self._mix(self._doubts)

    def member_log_prob(self, y: Any) -> np.ndarray:
        squared = (self._targets(y) - self.member_means) ** 2 / self.member_variances
        return -0.5 * (squared + np.log(2 * np.pi * self.member_variances))

    def cdf(self, y: Any) -> np.ndarray:
        """(rows,): the probability of a value below each target."""
        pairs = zip(self.member_means, self.member_variances, strict=True)
        targets = self._targets(y)
        return self._mix(ndtr((targets - mean) / np.sqrt(variance)) for mean, variance in pairs)

    def quantile(self, q: float) -> np.ndarray:
        """(rows,): the value that each row's mixture stays below with probability `q`."""
        check_number("q", q, 0, 1, "()")
        starts = range(0, len(self), 2**16)
        return np.concatenate([self[start : start + 2**16]._solve(q) for start in starts])

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds `level` of each row's mixture: (lower, upper)."""
        check_number("level", level, 0, 1, "()")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def _solve(self, q: float) -> np.ndarray:
        from scipy.optimize.elementwise import find_root

        # In units of each row's own spread, one tolerance suits every scale of target.
        means = (self.member_means - self.mean) / self.std
        stds = np.sqrt(self.member_variances) / self.std

        def excess(z: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return (self.weights[:, rows] * ndtr((z - means[:, rows]) / stds[:, rows])).sum(0) - q

        own = means + stds * ndtri(q)
        bracket = own.min(0) - 0.01, own.max(0) + 0.01
        root = find_root(excess, bracket, args=(np.arange(len(self)),), tolerances={"xatol": 1e-12})
        return self.mean + self.std * root.x

    def _targets(self, y: Any) -> np.ndarray:
        targets = to_floats(self._column(y), "y")
        check_finite(targets, "y")
        return targets


def join_rows(parts: Iterable[P], rows: int | None = None) -> P:
    """Join predictions for consecutive rows. Given the total, only one part is held at a time."""
    if rows is None:
        parts = list(parts)
        rows = sum(map(len, parts))
    whole, start = None, 0
    for part in parts:
        if len(part) == rows:
            return part
        if whole is None:
            whole = part._map(lambda array: np.empty((len(array), rows, *array.shape[2:])))
        for name, array in part._arrays().items():
            getattr(whole, name)[:, start : start + len(part)] = array
        start += len(part)
    assert whole is not None
    return whole


def join_members(parts: Sequence[P], shares: Sequence[float] = ()) -> P:
    """The mixture of predictions for the same rows, in these shares or else in equal ones."""
    shares = shares or [1 / len(parts)] * len(parts)
    each = [part._arrays() for part in parts]
    for own, share in zip(each, shares, strict=True):
        own["weights"] = own["weights"] * share
    arrays = {
        name: np.concatenate([own.get(name, np.zeros_like(own["weights"])) for own in each])
        for name in set().union(*each)
    }
    return replace(parts[0], **arrays)


def _with_members(values: Any, name: str, shapes: str, axes: int) -> np.ndarray:
    array = to_floats(values, name)
    if array.ndim not in (axes - 1, axes) or not array.size:
        raise DubitoError(f"{name} must be {shapes}, and not empty; got shape {array.shape}.")
    return array if array.ndim == axes else array[None]


def _of_classes(log_probs: np.ndarray, weights: Any, classes: Any) -> ClassPrediction:
    width = log_probs.shape[-1]
    if width < 2:
        raise DubitoError("Give one column for each class. For two classes, stack both columns.")
    labels = np.arange(width) if classes is None else to_column(classes)
    if len(set(labels.tolist())) != width or len(labels) != width:
        raise DubitoError(f"classes must name each of the {width} columns once; got {labels}.")
    return ClassPrediction(_weights(weights, log_probs.shape[:2]), log_probs, labels)


def _weights(weights: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.ones(shape[0]) if weights is None else to_floats(weights, "weights")
    if array.shape not in (shape[:1], shape):
        raise DubitoError(f"weights must have shape {shape[:1]} or {shape}; got {array.shape}.")
    if not (np.isfinite(array).all() and (array >= 0).all() and (array.sum(0) > 0).all()):
        raise DubitoError("weights must be finite and not negative, with one above 0 in each row.")
    return np.broadcast_to((array / array.sum(0)).reshape(shape[0], -1), shape)
