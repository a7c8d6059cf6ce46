"""Distributions from another tool's outputs, checked. `Prediction.from_*` describe them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.arrays import check_finite, to_column, to_floats, to_tensor
from dubito.errors import DubitoError
from dubito.uncertainty.likelihoods.categorical import ClassMixture
from dubito.uncertainty.likelihoods.normal_mixture import NormalMixture

_SHAPES = "(members, rows, classes) or (rows, classes)"
# Admits half precision, and probabilities that were rounded for a file.
_SLACK = 0.011


def from_probs(probs: Any, weights: Any, classes: Any) -> ClassMixture:
    array = _with_members(probs, "probs", _SHAPES, 3)
    sums = array.sum(-1, keepdims=True)
    if not ((array >= 0).all() and (abs(sums - 1) <= _SLACK).all()):
        raise DubitoError(
            "Probabilities must lie between 0 and 1 and sum to 1 over the last axis. "
            "If these are logits, use Prediction.from_logits."
        )
    return _of_classes(torch.from_numpy(array / sums).log(), weights, classes)


def from_logits(logits: Any, weights: Any, classes: Any) -> ClassMixture:
    array = _with_members(logits, "logits", _SHAPES, 3)
    if not np.isfinite(array.max(-1)).all():
        raise DubitoError("The logits contain NaN or infinity. Check the model's output.")
    if classes is None and _is_a_picture(array):
        raise DubitoError(
            f"logits of shape {array.shape} look like one image's (classes, height, width), "
            "and would be read as (members, rows, classes). Give logits.reshape(classes, -1).T "
            "for a row per pixel. If they are as they should be, name the classes."
        )
    return _of_classes(to_tensor(array).log_softmax(-1), weights, classes)


def from_gaussians(means: Any, variances: Any, weights: Any) -> NormalMixture:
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
    return NormalMixture(_weights(weights, mean.shape), torch.tensor(mean), torch.tensor(variance))


def _of_classes(log_probs: Tensor, weights: Any, classes: Any) -> ClassMixture:
    members, rows, width = log_probs.shape
    if width < 2:
        raise DubitoError("Give one column for each class. For two classes, stack both columns.")
    labels = np.arange(width) if classes is None else to_column(classes)
    if len(set(labels.tolist())) != width or len(labels) != width:
        raise DubitoError(f"classes must name each of the {width} columns once; got {labels}.")
    return ClassMixture(_weights(weights, (members, rows)), log_probs, labels)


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


def _weights(weights: Any, shape: tuple[int, ...]) -> Tensor:
    array = np.ones(shape[0]) if weights is None else to_floats(weights, "weights")
    if array.shape not in (shape[:1], shape):
        raise DubitoError(f"weights must have shape {shape[:1]} or {shape}; got {array.shape}.")
    if not (np.isfinite(array).all() and (array >= 0).all() and (array.sum(0) > 0).all()):
        raise DubitoError("weights must be finite and not negative, with one above 0 in each row.")
    return torch.tensor(np.broadcast_to((array / array.sum(0)).reshape(shape[0], -1), shape))
