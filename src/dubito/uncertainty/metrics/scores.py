"""Accuracy, proper scores and the members' diversity."""

from typing import Any

import numpy as np

from dubito.uncertainty.distribution import in_parts
from dubito.uncertainty.metrics.checks import expect, for_each_target, mean
from dubito.uncertainty.prediction import (
    ClassPrediction,
    Prediction,
    RegressionPrediction,
    distribution_of,
)
from dubito.uncertainty.scored import Scored


def errors(p: Prediction, y: Any) -> np.ndarray:
    """(rows,): 1 for a wrong class and 0 for the right one, or the squared error of the mean."""
    return Scored(distribution_of(expect(p, Prediction)), y).errors()


@for_each_target
def nll(p: Prediction, y: Any, *, sample_weight: Any = None) -> float:
    """The mean negative log probability, or density, that the mixture gives the targets; nats.

    Parameters
    ----------
    p : Prediction
        A prediction of classes or numbers.
    y : array_like
        The true targets.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    return -mean(expect(p, Prediction).log_prob(y), sample_weight)


@for_each_target
def accuracy(p: Prediction, y: Any, *, sample_weight: Any = None) -> float:
    """The share of rows whose likeliest class is right.

    Parameters
    ----------
    p : Prediction
        A prediction of classes.
    y : array_like
        The true targets.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    return mean(errors(expect(p, ClassPrediction), y) == 0, sample_weight)


@for_each_target
def brier(p: Prediction, y: Any, *, sample_weight: Any = None) -> float:
    """The mean squared distance from the probabilities to the one-hot label; 0 to 2.

    Parameters
    ----------
    p : Prediction
        A prediction of classes.
    y : array_like
        The true targets.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    p = expect(p, ClassPrediction)
    gaps = p.probs.copy()
    gaps[np.arange(len(p)), distribution_of(p).targets(y).numpy()] -= 1
    return mean((gaps**2).sum(-1), sample_weight)


def disagreement(p: Prediction, *, sample_weight: Any = None) -> float:
    """The share of rows on which two members pick different classes, averaged over pairs.

    The members' weights are ignored. One member gives 0.

    Parameters
    ----------
    p : Prediction
        A prediction of classes.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    p = expect(p, ClassPrediction)
    point_outputs = p.member_log_probs.argmax(-1)
    pairs = p.members * (p.members - 1) / 2
    differing = sum(
        (point_outputs[:index] != member).sum(0) for index, member in enumerate(point_outputs)
    )
    return mean(np.asarray(differing), sample_weight) / pairs if pairs else 0.0


@for_each_target
def oracle_accuracy(p: Prediction, y: Any, *, sample_weight: Any = None) -> float:
    """The accuracy if each row went to the member with the lowest loss on it.

    Parameters
    ----------
    p : Prediction
        A prediction of classes.
    y : array_like
        The true targets.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    p = expect(p, ClassPrediction)
    chosen = p.member_log_probs[p.member_log_prob(y).argmax(0), np.arange(len(p))]
    return mean(chosen.argmax(-1) == distribution_of(p).targets(y).numpy(), sample_weight)


@for_each_target
def rmse(p: Prediction, y: Any, *, sample_weight: Any = None) -> float:
    """The root mean squared error of the mixture's mean.

    Parameters
    ----------
    p : Prediction
        A prediction of numbers.
    y : array_like
        The true targets.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    return float(np.sqrt(mean(errors(expect(p, RegressionPrediction), y), sample_weight)))


@for_each_target
def crps(p: Prediction, y: Any, *, sample_weight: Any = None) -> float:
    """The continuous ranked probability score, in the target's units.

    It is E|X − y| − ½·E|X − X′|: exact for a plain mixture of normals, or else from 100 quantiles.

    Parameters
    ----------
    p : Prediction
        A prediction of numbers.
    y : array_like
        The true targets.
    sample_weight : array_like or None
        How many rows each counts for.
    """
    whole = distribution_of(expect(p, RegressionPrediction))
    return mean(in_parts(whole, lambda part, y: part.predictive.crps(y), y), sample_weight)
