"""Calibrating another model's probabilities, in its confidence and in its shares of the classes.

A class's new logit is gain × f(p) + offset, where p is its own probability and f is a rising curve
that all classes share. With f = log p and one gain that is temperature scaling, and the offsets
undo class weights or shifted shares (Alexandari, Kundaje and Shrikumar 2020). The curve's other
terms suit forests' votes and naive Bayes, as Platt's sigmoid and beta calibration do (Platt 1999;
Kull, Silva Filho and Flach 2017).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import doubles
from dubito.methods.minimising import minimise
from dubito.model.wrapping.foreign import Correction, Examples, Pairs
from dubito.process import one_blas_thread
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.categorical import ClassMixture

# The curve that changes nothing. Each of its weights has a normal prior of deviation 1 around this.
_UNCHANGED = (1.0, 0.0, 0.0, 0.0)
# What cross-validation chooses among, the simplest first: whether the curve may bend, and the prior
# deviation of the offsets. Many classes with few rows each need a small one.
_CANDIDATES = ((False, 0.0), (False, 4.0), (True, 0.0), (True, 0.5), (True, 4.0))
# Of that deviation, for the logarithm of a gain.
_GAIN_SHARE = 0.1
# Rows times classes. More would take long and change little.
_MOST_VALUES, _ITERATIONS = 2**18, 200


@dataclass(frozen=True, eq=False, repr=False)
class ClassCorrection(Correction, kind="class-correction", holds_rows=False):
    curve: Tensor
    """The weights of the terms of f, none below 0."""
    gains: Tensor
    offsets: Tensor

    @classmethod
    @one_blas_thread()
    def learned(cls, rows: Examples, folds: Pairs) -> tuple[Correction, Distribution]:
        terms, tested = _terms(rows.own.log_probs), np.concatenate([held for _, held in folds])
        weights, every, best = rows.weights[tested], np.arange(len(terms)), None
        for candidate in _CANDIDATES:
            answers = terms[:, :, 0].clone()
            for kept, held in folds:
                answers[held] = cls._likeliest(terms, rows, kept, *candidate).answers_for(
                    terms[held]
                )
            losses = weights * F.nll_loss(answers, rows.y, reduction="none").numpy()[tested]
            if best is None or _is_gain(best[0] - losses):
                best = losses, candidate, answers
        assert best is not None
        _, candidate, answers = best
        return cls._likeliest(terms, rows, every, *candidate), rows.own.matched_to(answers)

    def __call__(self, own: ClassMixture, x: Tensor) -> Distribution:
        return own.matched_to(self.answers_for(_terms(own.log_probs)))

    def answers_for(self, terms: Tensor) -> Tensor:
        return (self.gains * (terms * self.curve).sum(2) + self.offsets).log_softmax(1)

    @classmethod
    def _likeliest(
        cls, terms: Tensor, rows: Examples, among: np.ndarray, bends: bool, freedom: float
    ) -> ClassCorrection:
        classes, size = terms.shape[1:]
        among = np.random.default_rng(0).permutation(among)[: max(_MOST_VALUES // classes, 1000)]
        terms, y, weights = terms[among], rows.y[among], torch.from_numpy(rows.weights[among])
        targets, unchanged = _smoothed(y, classes), doubles(_UNCHANGED)

        def unpacked(free: Tensor) -> ClassCorrection:
            curve, gains, offsets = free.split([size, classes, classes])
            return cls(curve, (_GAIN_SHARE * freedom * bends * gains).exp(), freedom * offsets)

        def loss(free: Tensor) -> Tensor:
            answers = unpacked(free).answers_for(terms)
            each = -(targets * answers).sum(1)
            prior = (free[:size] - unchanged).square().sum() + free[size:].square().sum()
            return each @ weights + prior / 2

        start = np.append(_UNCHANGED, np.zeros(2 * classes))
        bounds: list[tuple[float, float | None]] = [(0.0, None)]
        bounds += [(0.0, None if bends else 0.0)] * (size - 1)
        bounds += [(-10.0, 10.0)] * (2 * classes)
        return unpacked(torch.from_numpy(minimise(loss, start, bounds, maxiter=_ITERATIONS)))


def _smoothed(y: Tensor, classes: int) -> Tensor:
    """(rows, classes). Without a mistake the curve would grow for ever, so about two rows in all
    are taken to be mislabelled. For two classes that is Platt's rule.
    """
    own = F.one_hot(y, classes).double()
    wrong = (2 / classes / (own.sum(0) + 2))[y, None]
    return own * (1 - wrong) + (1 - own) * wrong / (classes - 1)


def _is_gain(savings: np.ndarray) -> bool:
    """Whether they come to half a standard error, so that a tie goes to the simpler."""
    return bool(savings.mean() > savings.std() / np.sqrt(len(savings)) / 2)


def _terms(log_probs: Tensor) -> Tensor:
    """(rows, classes, terms). Each is deaf to smaller probabilities than the one before it is."""
    probs = log_probs.exp()
    return torch.stack([log_probs, (probs + 1e-4).log(), (probs + 0.02).log(), 4 * probs], 2)
