"""A predictive distribution as users get it: in NumPy. Its maths is in its `Distribution`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dubito.arrays import to_tensor
from dubito.errors import DubitoError, check_count, check_number
from dubito.uncertainty import given
from dubito.uncertainty.distribution import Distribution, in_parts
from dubito.uncertainty.likelihoods.categorical import ClassMixture
from dubito.uncertainty.likelihoods.several_mixtures import target_columns

# As many as pandas shows of a long table.
_ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """A predictive distribution for each row: a weighted mixture of members.

    `total`, `aleatoric` and `epistemic` are entropies in nats for classes, and variances for
    numbers. Indexing selects rows.

    Examples
    --------
    >>> p = Prediction.from_gaussians([[0.0], [2.0]], [[1.0], [9.0]])
    >>> p.aleatoric, p.epistemic, p.total
    (array([5.]), array([1.]), array([6.]))
    """

    _mixture: Any

    @staticmethod
    def from_probs(probs: Any, *, weights: Any = None, classes: Any = None) -> ClassPrediction:
        """From probabilities, (members, rows, classes) or (rows, classes).

        Parameters
        ----------
        probs : array_like
            They must sum to 1 over the last axis.
        weights : array_like or None
            The members' shares, (members,) or (members, rows). None is equal shares.
        classes : array_like or None
            The names of the columns. With None, labels are column numbers.
        """
        return ClassPrediction(given.from_probs(probs, weights, classes))

    @staticmethod
    def from_logits(logits: Any, *, weights: Any = None, classes: Any = None) -> ClassPrediction:
        """From logits or log probabilities; otherwise as `from_probs`.

        Parameters
        ----------
        logits : array_like
            (members, rows, classes) or (rows, classes).
        weights : array_like or None
            The members' shares, (members,) or (members, rows). None is equal shares.
        classes : array_like or None
            The names of the columns. With None, labels are column numbers.
        """
        return ClassPrediction(given.from_logits(logits, weights, classes))

    @staticmethod
    def from_gaussians(means: Any, variances: Any, *, weights: Any = None) -> RegressionPrediction:
        """From each member's mean and variance, (members, rows) or (rows,).

        Parameters
        ----------
        means : array_like
            In the target's units.
        variances : array_like or float
            One for each mean, or one for all; above 0.
        weights : array_like or None
            The members' shares, (members,) or (members, rows). None is equal shares.
        """
        return RegressionPrediction(given.from_gaussians(means, variances, weights))

    @property
    def weights(self) -> np.ndarray:
        """(members, rows): each member's share. Each row's weights sum to one."""
        return self._mixture.weights.numpy()

    @property
    def members(self) -> int:
        """How many members the mixture has."""
        return self._mixture.members

    @property
    def point(self) -> np.ndarray:
        """(rows,): the likeliest class, or the mean."""
        return self._point.copy()

    @property
    def aleatoric(self) -> np.ndarray:
        """(rows,): the uncertainty that each member sees in the data, averaged."""
        return self._uncertainty[0]

    @property
    def epistemic(self) -> np.ndarray:
        """(rows,): the uncertainty from members disagreeing."""
        return self._uncertainty[1].copy()

    @property
    def total(self) -> np.ndarray:
        """(rows,): aleatoric plus epistemic."""
        return self._total.copy()

    def log_prob(self, y: Any) -> np.ndarray:
        """(rows,): the mixture's log probability, or log density, of each target.

        Parameters
        ----------
        y : array_like
            A target for each row.
        """
        return self._computed(lambda part, y: part.log_prob(y), y)

    def member_log_prob(self, y: Any) -> np.ndarray:
        """(members, rows): as `log_prob`, for each member alone.

        Parameters
        ----------
        y : array_like
            A target for each row.
        """
        return self._computed(lambda part, y: part.member_log_prob(y).T, y).T

    def member(self, index: int) -> Self:
        """One member's prediction.

        Parameters
        ----------
        index : int
            Which member, from 0.
        """
        return type(self)(self._mixture.member(index))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self._mixture[_row_index(rows, len(self))])

    def __len__(self) -> int:
        return len(self._mixture)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} rows, {self.members} members>"

    def _repr_html_(self) -> str:
        """For a notebook: its first rows, as a table."""
        first = self[:_ROWS_SHOWN]
        table = pd.DataFrame(first._columns()).to_html() if len(first) else ""  # noqa: SLF001
        return f"{table}<p>{len(self):,} rows, {self.members} members</p>"

    def _columns(self) -> dict[str, np.ndarray]:
        return {"aleatoric": self.aleatoric, "epistemic": self.epistemic}

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        return self._computed(lambda part: torch.stack(part.uncertainty(), 1)).T.copy()

    @cached_property
    def _total(self) -> np.ndarray:
        return self._computed(lambda part: part.total_uncertainty())

    @cached_property
    def _point(self) -> np.ndarray:
        return self._computed(lambda part: part.point())

    def _computed(self, compute: Callable[..., Any], *y: Any) -> np.ndarray:
        return in_parts(self._mixture, compute, *y)


class ClassPrediction(Prediction):
    """A mixture of categorical distributions."""

    @property
    def classes(self) -> np.ndarray:
        """(classes,): the label of each column."""
        return self._mixture.classes

    @property
    def member_log_probs(self) -> np.ndarray:
        """(members, rows, classes): each member's log probabilities."""
        return self._mixture.member_log_probs.numpy()

    @cached_property
    def probs(self) -> np.ndarray:
        """(rows, classes), in the order of `classes`."""
        return self._computed(lambda part: part.probs)

    @property
    def confidence(self) -> np.ndarray:
        """(rows,): the probability of the likeliest class."""
        return self.probs.max(-1)

    def _columns(self) -> dict[str, np.ndarray]:
        return {"prediction": self.point, "confidence": self.confidence} | super()._columns()


class RegressionPrediction(Prediction):
    """A mixture of distributions over one number, in the target's units.

    From an estimator, `cdf`, `quantile`, `interval` and `sample` are calibrated on held-out rows.
    """

    @property
    def member_means(self) -> np.ndarray:
        """(members, rows): each member's mean."""
        return self._mixture.member_moments()[0].numpy()

    @property
    def member_variances(self) -> np.ndarray:
        """(members, rows): each member's variance."""
        return self._mixture.member_moments()[1].numpy()

    @cached_property
    def mean(self) -> np.ndarray:
        """(rows,): the mixture's mean."""
        return self._computed(lambda part: part.mean)

    @property
    def std(self) -> np.ndarray:
        """(rows,): the mixture's standard deviation."""
        return np.sqrt(self.total)

    def cdf(self, y: Any) -> np.ndarray:
        """(rows,): the probability of a value up to each target, or up to one number.

        Parameters
        ----------
        y : array_like or float
            A value for each row, or one for all.
        """
        y = np.full(len(self), y) if np.isscalar(y) else y
        return self._computed(lambda part, y: part.predictive.cdf(y), y)

    def quantile(self, q: float) -> np.ndarray:
        """(rows,): the least value at which each row's `cdf` reaches `q`.

        Parameters
        ----------
        q : float
            A probability, above 0 and below 1.
        """
        check_number("q", q, 0, 1, "()")
        return self._computed(lambda part: part.predictive.quantile(q))

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds `level` of each row's distribution: (lower, upper).

        Parameters
        ----------
        level : float
            A probability, above 0 and below 1.
        """
        check_number("level", level, 0, 1, "()")
        lower, upper = self._computed(
            lambda part: torch.stack(part.predictive.interval(level), 1)
        ).T
        return lower, upper

    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        """(n, rows): independent draws from each row's distribution.

        Parameters
        ----------
        n : int
            How many draws each row gets.
        random_state : int, Generator or None
            A seed or a NumPy generator. None gives new draws each time.
        """
        check_count("n", n)
        rng = np.random.default_rng(random_state)
        return self._computed(lambda part: part.predictive.sample(n, rng).T).T

    def _columns(self) -> dict[str, np.ndarray]:
        lower, upper = self.interval(0.9)
        own = {"prediction": self.mean, "std": self.std, "5%": lower, "95%": upper}
        return own | super()._columns()


def _of_each_target(name: str) -> Any:
    """A property that gives each target's own of that name, along a last axis."""
    return property(lambda self: self._each(attrgetter(name)))


class SeveralPredictions(Prediction):
    """A prediction for each of several targets. Every array has a last axis for them.

    The exception is `log_prob`, which is their sum. `mean`, `std`, `cdf`, `quantile`, `interval`
    and `sample` are for numbers, and `probs` and `confidence` for labels.
    """

    weights = _of_each_target("weights")
    aleatoric = _of_each_target("aleatoric")
    epistemic = _of_each_target("epistemic")
    mean = _of_each_target("mean")
    std = _of_each_target("std")
    member_means = _of_each_target("member_means")
    member_variances = _of_each_target("member_variances")
    confidence = _of_each_target("confidence")

    @cached_property
    def _parts(self) -> list[Any]:
        return [prediction_of(self._mixture.padded(part)) for part in self._mixture.parts]

    def _columns(self) -> dict[str, np.ndarray]:
        return {
            f"{target}_{name}": column
            for target, part in zip(self._mixture.names, self._parts, strict=True)
            for name, column in part._columns().items()  # noqa: SLF001
        }

    def _each(self, get: Callable[[Any], np.ndarray]) -> np.ndarray:
        return np.stack([get(part) for part in self._parts], -1)

    @property
    def probs(self) -> np.ndarray:
        """(rows, targets): the probability of each one's second class, such as 1 or "yes"."""
        return self._each(lambda part: part.probs[:, 1])

    def cdf(self, y: Any) -> np.ndarray:
        if np.ndim(y) == 0:
            return self._each(lambda part: part.cdf(y))
        pairs = zip(self._parts, target_columns(y, self._mixture.names).T, strict=True)
        return np.stack([part.cdf(column) for part, column in pairs], 1)

    def quantile(self, q: float) -> np.ndarray:
        return self._each(lambda part: part.quantile(q))

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._each(lambda part: np.stack(part.interval(level)))
        return lower, upper

    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        rng = np.random.default_rng(random_state)
        return self._each(lambda part: part.sample(n, rng))


def prediction_of(predicted: Distribution) -> Prediction:
    """A distribution as users get it."""
    if predicted.marginals:
        return SeveralPredictions(predicted)
    is_of_classes = isinstance(predicted, ClassMixture)
    return ClassPrediction(predicted) if is_of_classes else RegressionPrediction(predicted)


def distribution_of(p: Prediction) -> Distribution:
    """The tensors behind a prediction. As a method, this would be public for ever."""
    if not isinstance(found := p._mixture, Distribution):  # noqa: SLF001
        raise DubitoError(
            "That takes one answer for each row, and this prediction has one for each pixel or "
            "word. Give its model to dubito.evaluate, or use a metric such as nll."
        )
    return found


def _row_index(rows: Any, count: int) -> slice | Tensor:
    """NumPy's ways to pick rows, as torch takes them."""
    if isinstance(rows, slice):
        return rows if (rows.step or 1) > 0 else torch.tensor(range(count)[rows], dtype=torch.int64)
    index = np.atleast_1d(rows)
    return to_tensor(index.astype(np.int64) if index.dtype.kind in "iu" else index)
