"""A predictive distribution as users get it: in NumPy. Its maths is in its `Distribution`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import check_finite, to_floats, to_numpy, to_tensor
from dubito.errors import DubitoError
from dubito.likelihoods.distribution import Distribution

if TYPE_CHECKING:
    from dubito.likelihoods.categorical import ClassPrediction
    from dubito.likelihoods.gaussian import GaussianPrediction

# Working memory stays small however many rows there are.
_CHUNK_VALUES = 2**19


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(ABC):
    """A predictive distribution for each row: a weighted mixture of members.

    `total`, `aleatoric` and `epistemic` are entropies in nats for classes, and variances for
    numbers. Indexing selects rows.

    Parameters
    ----------
    weights : ndarray
        (members, rows): each member's share. Each row's weights sum to one.

    Examples
    --------
    >>> p = Prediction.from_gaussians([[0.0], [2.0]], [[1.0], [9.0]])
    >>> p.aleatoric, p.epistemic, p.total
    (array([5.]), array([1.]), array([6.]))
    """

    weights: np.ndarray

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
        from dubito.likelihoods.categorical import class_prediction

        array = _with_members(probs, "probs", "(members, rows, classes) or (rows, classes)", 3)
        sums = array.sum(-1, keepdims=True)
        # The slack admits half precision and values that were rounded for a file.
        if not ((array >= 0).all() and (abs(sums - 1) <= 0.011).all()):
            raise DubitoError(
                "Probabilities must lie between 0 and 1 and sum to 1 over the last axis. "
                "If these are logits, use Prediction.from_logits."
            )
        with np.errstate(divide="ignore"):
            return class_prediction(
                np.log(array / sums), _weights(weights, array.shape[:2]), classes
            )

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
        from dubito.likelihoods.categorical import class_prediction

        array = _with_members(logits, "logits", "(members, rows, classes) or (rows, classes)", 3)
        if not np.isfinite(array.max(-1)).all():
            raise DubitoError("The logits contain NaN or infinity. Check the model's output.")
        if classes is None and _is_a_picture(array):
            raise DubitoError(
                f"logits of shape {array.shape} look like one image's (classes, height, width), "
                "and would be read as (members, rows, classes). Give logits.reshape(classes, -1).T "
                "for a row per pixel. If they are as they should be, name the classes."
            )
        logs = to_tensor(array).log_softmax(-1).numpy()
        return class_prediction(logs, _weights(weights, array.shape[:2]), classes)

    @staticmethod
    def from_gaussians(means: Any, variances: Any, *, weights: Any = None) -> GaussianPrediction:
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
        from dubito.likelihoods.gaussian import GaussianPrediction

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
        return cast(Self, self._distribution().member(index).to_prediction())

    def __getitem__(self, rows: Any) -> Self:
        return cast(Self, self._distribution()[_row_index(rows, len(self))].to_prediction())

    def __len__(self) -> int:
        return self.weights.shape[1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} rows, {self.members} members>"

    @abstractmethod
    def _distribution(self) -> Distribution:
        """The same, in tensors that share its memory."""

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
        return in_parts(self._distribution(), compute, *y)


def distribution_of(p: Prediction) -> Distribution:
    """The tensors behind a prediction. As a method, this would be public for ever."""
    return p._distribution()  # noqa: SLF001


def in_parts(whole: Distribution, compute: Callable[..., Any], *y: Any) -> np.ndarray:
    """(rows, ...): a function of some rows and any targets of theirs, for all of the rows."""
    targets = [whole.targets(each) for each in y]
    values = max(tensor[:, :1].numel() for tensor in whole.tensors().values())
    size = max(_CHUNK_VALUES // max(values, 1), 1)
    parts = []
    for start in range(0, max(len(whole), 1), size):
        rows = slice(start, start + size)
        parts.append(to_numpy(compute(whole[rows], *(each[rows] for each in targets)), "result"))
    return np.concatenate(parts)


def _row_index(rows: Any, count: int) -> slice | Tensor:
    """NumPy's ways to pick rows, as torch takes them."""
    if isinstance(rows, slice):
        return rows if (rows.step or 1) > 0 else torch.tensor(range(count)[rows], dtype=torch.int64)
    index = np.atleast_1d(rows)
    return to_tensor(index.astype(np.int64) if index.dtype.kind in "iu" else index)


def _with_members(values: Any, name: str, shapes: str, axes: int) -> np.ndarray:
    array = to_floats(values, name)
    if array.ndim not in (axes - 1, axes) or not array.size:
        raise DubitoError(f"{name} must be {shapes}, and not empty; got shape {array.shape}.")
    return array if array.ndim == axes else array[None]


def _is_a_picture(logits: np.ndarray) -> bool:
    """Members agree on a row's classes, and neighbouring classes are unrelated. In an image, it
    is the neighbours on both of those axes that agree.
    """
    if len(logits) < 2 or min(logits.shape[1:]) < 16 or not np.isfinite(logits).all():
        return False
    members, down, across = (np.abs(np.diff(logits, axis=axis)).mean() for axis in range(3))
    return bool(max(down, across) < members / 2)


def _weights(weights: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.ones(shape[0]) if weights is None else to_floats(weights, "weights")
    if array.shape not in (shape[:1], shape):
        raise DubitoError(f"weights must have shape {shape[:1]} or {shape}; got {array.shape}.")
    if not (np.isfinite(array).all() and (array >= 0).all() and (array.sum(0) > 0).all()):
        raise DubitoError("weights must be finite and not negative, with one above 0 in each row.")
    return np.broadcast_to((array / array.sum(0)).reshape(shape[0], -1), shape).copy()
