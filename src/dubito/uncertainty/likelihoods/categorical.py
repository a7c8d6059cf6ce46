"""Classification: outputs are logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import check_finite, class_indices, doubles
from dubito.errors import DubitoError, listed
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import (
    ROUNDING,
    Distribution,
    RowLosses,
    Threshold,
    equal_weights,
    rounded,
    safe_log,
)
from dubito.uncertainty.likelihoods.base import (
    CurvedLikelihood,
    Likelihood,
    describe_returned,
    logits_of,
)

# Stands for minus log 0, and unlike infinity gives no NaN when multiplied by 0.
_NEVER = 1e30
_FEWEST_IN_A_CLASS = 5


@checkpoint_tag("Categorical")
@dataclass(frozen=True, eq=False)
class Categorical(CurvedLikelihood, kind="categorical", holds_rows=False):
    """Outputs are logits, in the order of `classes`."""

    classes: np.ndarray

    task = "classification"
    needs_draws = True

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        check_finite(y, "y")
        if pd.isna(y).any():
            raise DubitoError(
                f"y has a missing label (row {pd.isna(y).argmax()}). Drop the rows without one."
            )
        typed = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
        if typed.dtype.kind == "c" or (typed.dtype.kind == "f" and (typed % 1).any()):
            raise DubitoError(
                "Unknown label type: y holds continuous values. To predict a number use "
                "Regressor; if these are classes, turn them into text. Soft labels need a column "
                "for each class."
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

    @property
    def labels(self) -> np.ndarray:
        return self.classes

    def encode(self, y: np.ndarray) -> Tensor:
        return torch.from_numpy(class_indices(self.classes, y))

    def decode(self, y: Tensor) -> np.ndarray:
        return self.classes[y.numpy()]

    def as_numbers(self, y: Tensor) -> Tensor:
        # Of two classes, one tells all.
        return F.one_hot(y, self.width)[:, int(self.width == 2) :]

    def read(self, returned: Any) -> Tensor:
        if isinstance(returned := logits_of(returned), Tensor):
            if returned.shape[1:] == (self.width,):
                return returned
            if self.width == 2 and returned.shape[1:] in ((), (1,)):
                return F.pad(returned.reshape(-1, 1), (1, 0))
        elif isinstance(returned, tuple | list):
            raise DubitoError(
                f"The network returned {describe_returned(returned)}. Make it return logits "
                "alone, or a mapping that holds them as `logits`."
            )
        raise DubitoError(
            f"The network returned {describe_returned(returned)}, but y has {self.width} classes. "
            f"Make it return logits of shape (rows, {self.width})."
        )

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Soft labels are (members, rows, classes)."""
        # With classes on the middle axis, softmax is vectorised over rows however few they are.
        return F.cross_entropy(outputs.mT, y.mT if y.ndim == 3 else y, reduction="none")

    def distribution(self, outputs: Tensor) -> ClassMixture:
        logs = outputs.double().log_softmax(2)
        return ClassMixture(equal_weights(logs[:, :, 0]), logs, self.classes)

    def summary(self, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, ...]:
        return tuple(np.bincount(class_indices(self.classes, y), weight, self.width).tolist())

    def baseline(self, summary: Sequence[float], rows: int) -> ClassMixture:
        # A class that the rows lacked is rare, and not impossible.
        return self.distribution(doubles(summary).clamp(min=1e-9).log().expand(1, rows, -1))

    def cautions(self, summary: Sequence[float]) -> list[str]:
        if not (rare := self.classes[np.array(summary) < _FEWEST_IN_A_CLASS]).size:
            return []
        return [
            f"There are under {_FEWEST_IN_A_CLASS} rows of {listed(rare)}, too few to learn a "
            "class from or to score it on. Add rows, or merge classes."
        ]

    def output_scales(self, predicted: Any) -> dict[str, Tensor]:
        unit = torch.ones_like(predicted.weights[0])
        return dict.fromkeys(["probabilities", "aleatoric", "epistemic"], unit)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def sample(self, outputs: Tensor, generator: torch.Generator) -> Tensor:
        probs = outputs.softmax(-1).flatten(0, 1)
        return torch.multinomial(probs, 1, generator=generator).view(outputs.shape[:2])

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        probs = outputs.softmax(-1)
        return probs, probs

    def with_output_variance(self, outputs: Tensor, variances: Tensor) -> ClassMixture:
        # The probit approximation to the mean softmax of normal logits.
        return self.distribution(outputs / (1 + math.pi / 8 * variances).sqrt())

    def point_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(-1)

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        differing = torch.stack([(point_outputs != member).sum() for member in point_outputs])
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


@dataclass(frozen=True, eq=False, repr=False)
class ClassMixture(Distribution):
    """A mixture of categorical distributions. A target is the position of its class."""

    member_log_probs: Tensor
    """(members, rows, classes)."""
    classes: np.ndarray
    epistemic_shares: Tensor | None = None
    """The part of each member's entropy that is doubt about that member itself."""

    task = Categorical.task
    main_scores = ("accuracy", "nll", "ece")
    more_scores = ("brier", "aurc", "oracle_accuracy", "member_accuracy")
    unlabelled_scores = ("confidence", "disagreement")

    @cached_property
    def probs(self) -> Tensor:
        """(rows, classes)."""
        return self.mix(self.member_log_probs.exp()).clamp(max=1)

    @cached_property
    def log_probs(self) -> Tensor:
        """(rows, classes), with the digits that `probs` loses near 0."""
        return self.log_mix(self.member_log_probs)

    def _targets(self, column: np.ndarray) -> Tensor:
        return torch.from_numpy(class_indices(self.classes, column))

    def member_log_prob(self, y: Tensor) -> Tensor:
        return self.member_log_probs[:, torch.arange(y.shape[0]), y]

    def errors(self, y: Tensor) -> Tensor:
        return (self.probs.argmax(1) != y).double()

    def expected_errors(self) -> Tensor:
        # One less the confidence would round to 0 for a sure row.
        return self.probs.scatter(1, self.probs.argmax(1, keepdim=True), 0).sum(1)

    @staticmethod
    def error_score(mean_error: Any) -> Any:
        return 1 - mean_error

    def attack_loss(self, y: Tensor) -> Tensor:
        # log(1 − p) rises with the loss, −log p, but keeps a gradient where p rounds to 1.
        return self.log_probs.scatter(1, y[:, None], -torch.inf).logsumexp(1)

    def point(self) -> np.ndarray:
        return self.classes[self.probs.argmax(1).numpy()]

    def answers(self) -> Tensor:
        return self.log_probs

    def expectations(self) -> Tensor:
        return self.probs

    def spread(self) -> Tensor:
        return self.total_uncertainty()

    def matched_to(self, answers: Tensor) -> Self:
        """Reweights the classes within every member, and the members to make up for it."""
        impossible = self.log_probs == -math.inf
        joint = self.member_log_probs + (answers - self.log_probs.masked_fill(impossible, 0))
        gains = joint.logsumexp(2)
        weights = (safe_log(self.weights) + gains).exp()
        return replace(self, weights=weights, member_log_probs=joint - gains.unsqueeze(2))

    def doubted(self, answers: Tensor, variance: Tensor) -> Self:
        moved, aleatoric = self.matched_to(answers), self.uncertainty()[0]
        entropy = moved.mix(_entropy(moved.member_log_probs)).clamp(min=1e-300)
        share = (1 - aleatoric / entropy).clamp(min=0)
        return replace(moved, epistemic_shares=torch.zeros_like(self.weights) + share)

    def normalised(self) -> Self:
        return replace(self, member_log_probs=self.member_log_probs.log_softmax(2))

    def following(self, answers: Tensor) -> Self:
        # Matching could not revive a class that every member rules out.
        return replace(self.member(0), member_log_probs=answers.double()[None])

    def uncertainty(self) -> tuple[Tensor, Tensor]:
        total = self.total_uncertainty()
        each = _entropy(self.member_log_probs)
        each = each if self.epistemic_shares is None else each * (1 - self.epistemic_shares)
        # Rounding can lift it a hair above the total.
        aleatoric = self.mix(each).minimum(total)
        return aleatoric, total - aleatoric

    def total_uncertainty(self) -> Tensor:
        return _entropy(self.log_probs)

    def tempered(self, temperature: float | Tensor) -> Self:
        """Divides the mixture's log probabilities. The members follow, so uncertainties add up."""
        members = self.with_members_tempered(temperature)
        return members.matched_to(_tempered(self.log_probs, temperature))

    def with_members_tempered(self, temperature: float | Tensor) -> Self:
        """Each member at that temperature, with its weight unchanged."""
        return replace(self, member_log_probs=_tempered(self.member_log_probs, temperature))

    def temperature_loss(self, y: Tensor, rows: float) -> RowLosses:
        if self.errors(y).any():
            return self.row_temperature_loss(y)
        # Without a mistake T would fall to 0, so Platt's rule allows for one in n + 2 rows.
        count = len(self.classes)
        return self._cross_entropy(y, smoothing=count / (count - 1) / (rows + 2))

    def row_temperature_loss(self, y: Tensor) -> RowLosses:
        return self._cross_entropy(y, smoothing=0)

    def _cross_entropy(self, y: Tensor, smoothing: float) -> RowLosses:
        logs = self.log_probs.clamp(min=-1e4)
        loss = partial(F.cross_entropy, target=y, reduction="none", label_smoothing=smoothing)
        return lambda log_t: loss(logs / log_t.exp()[..., None])

    def conformal_score(self, y: Tensor) -> Tensor:
        return -self.log_prob(y)

    def region(self, threshold: Threshold) -> dict[str, Tensor]:
        """A set always holds the likeliest class, and any that ties with the threshold."""
        likeliest = self.probs.argmax(1)[:, None] == torch.arange(len(self.classes))
        limits = self._for_each_row(threshold, lambda own: np.broadcast_to(own, len(self.classes)))
        return {"set": (-self.log_probs <= limits + ROUNDING) | likeliest}

    def coverage(self, threshold: Threshold, y: Tensor) -> dict[str, Tensor]:
        inside = self.region(threshold)["set"]
        return {"coverage": inside.gather(1, y[:, None])[:, 0], "set_size": inside.sum(1)}

    def _summary(self) -> dict[str, Tensor]:
        probs = self.probs
        return {"prediction": probs.argmax(1), "confidence": probs.amax(1), "probabilities": probs}

    def columns(self, threshold: Threshold) -> dict[str, Any]:
        outputs, labels = self.outputs(threshold), [str(label) for label in self.classes]
        probs = zip(labels, rounded(outputs["probabilities"]).T, strict=True)
        quoted = np.array([f'"{label}"' if "|" in label else label for label in labels], object)
        return {
            "prediction": self.point(),
            "confidence": rounded(outputs["confidence"]),
            **{f"p_{label}": column for label, column in probs},
            "set": ["|".join(quoted[inside]) for inside in outputs["set"].numpy()],
            **{name: rounded(outputs[name]) for name in ("aleatoric", "epistemic")},
        }


def classes_of(likelihood: Likelihood, y: np.ndarray) -> Tensor | None:
    """A number for each row's class, if the target is one column of classes."""
    return torch.from_numpy(pd.factorize(y)[0]) if isinstance(likelihood, Categorical) else None


def _tempered(logs: Tensor, temperature: float | Tensor) -> Tensor:
    divisor = temperature[..., None] if isinstance(temperature, Tensor) else temperature
    return (logs / divisor).log_softmax(logs.ndim - 1)


def _entropy(logs: Tensor) -> Tensor:
    return (logs.exp() * (-logs).clamp(0, _NEVER)).sum(logs.ndim - 1)
