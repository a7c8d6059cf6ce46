"""What a model expected of its held-out rows, and what came of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dubito.calibration.counting import effective_count
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.prediction import in_parts
from dubito.likelihoods.scored import Scored
from dubito.storage.records import Record

_DIFFERENT = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes(Record, kind="outcomes"):
    """For one target, with the rows in rising order of their expected error."""

    expected: Tensor
    errors: Tensor
    """1 for a wrong class, or the squared error."""
    positive: Tensor
    """Whether it named the second of two classes."""
    weights: Tensor
    """They add up to as many independent rows as these are worth."""

    @classmethod
    def of(cls, held_out: Scored) -> Outcomes:
        expected, weights = held_out.expected_errors(), held_out.weights
        groups = np.arange(len(weights)) if held_out.group is None else held_out.group
        worth = effective_count(weights, np.unique(groups, return_inverse=True)[1])
        positive = in_parts(held_out.distribution, names_positive)
        values = expected, held_out.errors(), positive, weights * (worth / weights.sum())
        order = expected.argsort(kind="stable")
        return cls(*(torch.from_numpy(each[order]) for each in values))

    @property
    def worth(self) -> float:
        return round(float(self.weights.sum()), 6)

    @property
    def rests_on_weights(self) -> bool:
        """Whether the model did very differently with the rows' weights than without them."""
        weighted, plain = float(self.errors @ self.weights) / self.worth, float(self.errors.mean())
        if not self.positive.any():
            return abs(weighted - plain) > _DIFFERENT * max(weighted, plain)
        # Weights on a class change its precision, even where the accuracy stays.
        errors, weights = self.errors[self.positive], self.weights[self.positive]
        gaps = weighted - plain, float(errors @ weights / weights.sum() - errors.mean())
        return max(map(abs, gaps)) > _DIFFERENT / 2


def names_positive(predicted: Distribution) -> Tensor:
    """(rows,): whether there are two classes, and the second is the likelier."""
    answers = predicted.answers()
    return (answers.argmax(1) == 1) & (answers.shape[1] == 2)
