"""A predictive distribution in float64 tensors, from which everything about a prediction follows.

Gradients pass through it and ONNX export traces it. So wherever a method returns a tensor, it
may not take `len` of the rows, branch on values or go through NumPy.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import to_column, to_numpy
from dubito.errors import DubitoError
from dubito.uncertainty.score_quantiles import ScoreDistribution

D = TypeVar("D", bound="Distribution")

ROUNDING = 1e-4
"""How far a row's conformal score may move with its batch, when a network runs in float32."""

Threshold = Any
"""A number for one score, a tensor with one for each class, a pair for two tails, `KindThresholds`
of those, or a tuple for several targets.
"""

# Working memory stays small however many rows there are.
_CHUNK_VALUES = 2**19

RowLosses = Callable[[Tensor], Tensor]
"""From a log temperature, one number or one for each row, to each row's loss."""


@dataclass(frozen=True, eq=False)
class KindThresholds:
    """A threshold for each kind of row."""

    each: tuple[Threshold, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(ABC):
    """For each row, a weighted mixture of members. Every tensor field begins (members, rows).

    `y` is always a tensor from `targets`.
    """

    weights: Tensor
    """Each row's weights sum to one."""
    kinds: Tensor | None = field(default=None, kw_only=True)
    """Which held-out rows each row is judged by, the same for every member. 0 is ordinary."""
    calibration: ScoreDistribution | None = field(default=None, kw_only=True)
    """The model's, once the distribution is its final answer."""
    grid: tuple[int, ...] | None = field(default=None, kw_only=True)
    """For dense targets, whose every position is a row here: how many an image or a text has."""

    task: ClassVar[str]
    main_scores: ClassVar[tuple[str, ...]]
    """What `dubito fit` prints, by their names in `metrics/table.py`. The first is of `errors`."""
    more_scores: ClassVar[tuple[str, ...]]
    """What a study adds."""
    unlabelled_scores: ClassVar[tuple[str, ...]]
    """What a study can also give for rows that have no target."""

    # Targets

    def targets(self, y: Any) -> Tensor:
        """(rows,): a user's labels or numbers, checked."""
        column = self._as_array(y)
        if len(column) != len(self):
            raise DubitoError(
                f"The prediction has {len(self)} rows but y has {len(column)}. "
                "Give one target for each row."
            )
        return self._targets(column)

    def _as_array(self, y: Any) -> np.ndarray:
        return to_column(y)

    @abstractmethod
    def _targets(self, column: np.ndarray) -> Tensor: ...

    @abstractmethod
    def member_log_prob(self, y: Tensor) -> Tensor:
        """(members, rows): each member's log probability, or log density, of the targets."""

    def log_prob(self, y: Tensor) -> Tensor:
        """(rows,): the mixture's."""
        return self.log_mix(self.member_log_prob(y))

    @abstractmethod
    def errors(self, y: Tensor) -> Tensor:
        """(rows,): how wrong the point prediction is, in a form that can be averaged."""

    def expected_errors(self) -> Tensor:
        """(rows,): the `errors` that it expects itself."""
        return self.total_uncertainty()

    @staticmethod
    @abstractmethod
    def error_score(mean_error: Any) -> Any:
        """The first of the `main_scores`, from a mean of `errors`."""

    @abstractmethod
    def attack_loss(self, y: Tensor) -> Tensor:
        """(rows,): what an attack on the inputs raises."""

    # Summaries

    @abstractmethod
    def point(self) -> np.ndarray:
        """(rows,): the likeliest label, or the mean."""

    @abstractmethod
    def answers(self) -> Tensor:
        """(rows, classes) log probabilities, or (rows, 1) means."""

    def expectations(self) -> Tensor:
        """The same, with plain probabilities."""
        return self.answers()

    def spread(self) -> Tensor:
        """(rows,): the total uncertainty as a person reads it: entropy, or standard deviation."""
        return self.total_uncertainty().sqrt()

    def matched_to(self, answers: Tensor) -> Self:
        """The members, moved so that their mixture has these `answers`."""
        raise NotImplementedError

    def following(self, answers: Tensor) -> Self:
        """One that has these `answers` and their gradient, whatever becomes of the members."""
        return self.matched_to(answers)

    @property
    def takes_doubt(self) -> bool:
        """Whether it has what `doubted` needs."""
        return True

    def best_guess(self) -> tuple[Tensor, Tensor]:
        """The `answers` that its regions lie around, and the uncertainty around those."""
        aleatoric, epistemic = self.uncertainty()
        return self.answers(), aleatoric + epistemic

    def doubted(self, answers: Tensor, variance: Tensor) -> Self:
        """With another `best_guess`. Classes ignore the variance. What it gains is epistemic."""
        raise NotImplementedError

    @abstractmethod
    def uncertainty(self) -> tuple[Tensor, Tensor]:
        """(rows,) twice: aleatoric and epistemic."""

    def total_uncertainty(self) -> Tensor:
        """(rows,): the sum of the two."""
        aleatoric, epistemic = self.uncertainty()
        return aleatoric + epistemic

    # Temperature

    @abstractmethod
    def tempered(self, temperature: float | Tensor) -> Self:
        """Less sure above 1 and surer below, with the same point. One number, or (rows,)."""

    def temperature_loss(self, y: Tensor, rows: float) -> RowLosses:
        """What one temperature is fitted to minimise, for targets that count as so many `rows`."""
        return lambda log_t: -self.tempered(log_t.exp()).log_prob(y)

    def row_temperature_loss(self, y: Tensor) -> RowLosses:
        """What a temperature for each row is fitted to minimise. It is best convex."""
        return self.temperature_loss(y, len(y))

    # Conformal prediction. A threshold may be infinite.

    @abstractmethod
    def conformal_score(self, y: Tensor) -> Tensor:
        """(rows,): how surprising each target is.

        A number has two tails, and gives (rows, 2) instead: where the values below the target
        end, and where those up to it do. The two differ if the target has a probability itself.
        """

    @abstractmethod
    def region(self, threshold: Threshold) -> dict[str, Tensor]:
        """The targets whose score is at most the threshold, as named outputs."""

    @abstractmethod
    def coverage(self, threshold: Threshold, y: Tensor) -> dict[str, Tensor]:
        """(rows,) twice: "coverage", whether the region holds the target, and then its size."""

    @property
    def row_kinds(self) -> Tensor:
        """(rows,)."""
        return (torch.zeros_like(self.weights) if self.kinds is None else self.kinds)[0].long()

    def of_kinds(self, kinds: Tensor) -> Self:
        """With these `row_kinds`."""
        return replace(self, kinds=torch.zeros_like(self.weights) + kinds)

    def calibrated_by(self, calibration: Any) -> Self:
        """As a model's final answer."""
        return replace(self, calibration=calibration)

    def _for_each_row(self, threshold: Threshold, as_array: Callable[[Threshold], Any]) -> Tensor:
        """(rows or 1, size), given a function from one kind's threshold to (size,)."""
        each = threshold.each if isinstance(threshold, KindThresholds) else (threshold,)
        table = torch.from_numpy(np.array([*map(as_array, each)], float))
        return table if len(each) == 1 else table.index_select(0, self.row_kinds)

    # Output

    @abstractmethod
    def _summary(self) -> dict[str, Tensor]:
        """The outputs that need no threshold, with "prediction" first."""

    def outputs(self, threshold: Threshold) -> dict[str, Tensor]:
        """What an exported graph gives."""
        aleatoric, epistemic = self.uncertainty()
        uncertainty = {"aleatoric": aleatoric, "epistemic": epistemic}
        return self._summary() | self.region(threshold) | uncertainty

    @abstractmethod
    def columns(self, threshold: Threshold) -> dict[str, Any]:
        """What `dubito predict` writes: the `outputs`, as columns of text and rounded numbers."""

    # Members and rows

    @property
    def members(self) -> int:
        return int(self.weights.shape[0])

    @property
    def marginals(self) -> tuple[Distribution, ...]:
        """One for each of several targets. A single target has none."""
        return ()

    def with_marginals(self, each: Sequence[Distribution]) -> Distribution:
        """With these in place of its `marginals`, or of itself."""
        return each[0]

    def mix(self, values: Tensor) -> Tensor:
        """The weighted mean of (members, rows, ...) over the members."""
        # Unlike `sum`, this adds in one order whatever the number of rows.
        return (_along(self.weights, values) * values).cumsum(0)[-1]

    def log_mix(self, logs: Tensor) -> Tensor:
        """As `mix`, from logarithms to a logarithm."""
        logs = logs.masked_fill(_along(self.weights == 0, logs), -math.inf)
        # Finite even where every member rules a value out.
        top = logs.detach().amax(0).clamp(min=-1e300)
        return safe_log(self.mix((logs - top).exp())) + top

    def mixed_with(self, *others: Self) -> Self:
        """The equal mixture of this and the others, with all of their members."""
        return join_members([self, *others])

    @classmethod
    def joined(cls, parts: Sequence[Self], shares: Sequence[float]) -> Self:
        """As `join_members`. A field that only some of them have is 0 in the others."""
        pairs = zip(parts, shares, strict=True)
        each = [part.tensors() | {"weights": part.weights * share} for part, share in pairs]
        joined: dict[str, Any] = {}
        for name in dict.fromkeys(name for tensors in each for name in tensors):
            values = [t[name] if name in t else torch.zeros_like(t["weights"]) for t in each]
            joined[name] = torch.cat(values)
        return replace(parts[0], **joined)

    def reweighted(self, log_factors: Tensor) -> Self:
        """With the members' weights in other proportions. The factors are (members, rows)."""
        return replace(self, weights=(safe_log(self.weights) + log_factors).softmax(0))

    def normalised(self) -> Self:
        """A distribution again, after its tensors were averaged over several rows."""
        return self

    def member(self, index: int) -> Self:
        """One member alone."""
        alone = self.map(lambda tensor: tensor[index][None])
        return replace(alone, weights=torch.ones_like(alone.weights), kinds=None, calibration=None)

    def __len__(self) -> int:
        return self.weights.shape[1]

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return self.map(lambda tensor: tensor[:, rows])

    def tensors(self) -> dict[str, Tensor]:
        """The tensor fields by name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def map(self, edit: Callable[[Tensor], Tensor]) -> Self:
        """With every tensor edited alike."""
        edited: dict[str, Any] = {name: edit(tensor) for name, tensor in self.tensors().items()}
        return replace(self, **edited)

    def with_room_for(self, other: Self) -> Self:
        """With 0 in any field that only the other has."""
        lacking = other.tensors().keys() - self.tensors().keys()
        zeros: dict[str, Any] = {name: torch.zeros_like(self.weights) for name in lacking}
        return replace(self, **zeros) if zeros else self


def join_rows(parts: Iterable[D], rows: int | None = None) -> D:
    """Join distributions for consecutive rows. Given the total, one part is held at a time."""
    if rows is None:
        parts = list(parts)
        rows = sum(map(len, parts))
    whole, start = None, 0
    for part in parts:
        if len(part) == rows:
            return part
        if whole is None:
            whole = part.map(lambda tensor: tensor.new_zeros(len(tensor), rows, *tensor.shape[2:]))
        whole = whole.with_room_for(part)
        into = whole.tensors()
        for name, tensor in part.tensors().items():
            into[name][:, start : start + len(part)] = tensor
        start += len(part)
    assert whole is not None
    return whole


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


def join_members(parts: Sequence[D], shares: Sequence[float] = ()) -> D:
    """The mixture of distributions for the same rows, in these shares or else in equal ones."""
    return type(parts[0]).joined(parts, shares if len(shares) else [1 / len(parts)] * len(parts))


def equal_weights(like: Tensor) -> Tensor:
    """For members whose values are `like`, (members, rows)."""
    return torch.ones_like(like) / int(like.shape[0])


def safe_log(values: Tensor) -> Tensor:
    """The logarithm, with a gradient of 0 and not NaN at 0."""
    zero = values == 0
    return values.masked_fill(zero, 1).log().masked_fill(zero, -math.inf)


def rounded(values: Tensor, size: Tensor | None = None) -> np.ndarray:
    """For a column: to eight digits of `size`, or of each value itself."""
    magnitude = np.maximum((values if size is None else size).abs().numpy(), 1e-280)
    places = 7 - np.floor(np.log10(magnitude))
    up, down = 10.0 ** places.clip(0), 10.0 ** (-places).clip(0)
    return np.round(values.numpy() * up / down) * down / up


def _along(weights: Tensor, values: Tensor) -> Tensor:
    """The weights with an axis of 1 for each further axis of the values."""
    for axis in range(weights.ndim, values.ndim):
        weights = weights.unsqueeze(axis)
    return weights
