"""What the graph gives, which for dense targets has axes for the positions."""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from dubito.core.tensor_batch import InputBatch, tensors_in
from dubito.model.model import Model
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.maps import interpolated

Shaping = Callable[[Tensor], Tensor]


def answered(model: Model, x: InputBatch, values: Tensor | None) -> tuple[Distribution, Shaping]:
    """The model's answer, and what puts each tensor that follows from it in its final shape.

    Masks are of the size of the pixels that go in, or with a backbone of their size in training.
    """
    predicted, dense = model.judged(x, model.signs_of(values)), model.dense
    if not dense:
        return predicted, lambda each: each
    first = next(iter(tensors_in(x)))
    rows, size = first.shape[0], [-1]
    if dense.of_images:
        size = [*map(int, first.shape[2:] if first.ndim == 4 else dense.size)]
        if size != [*map(int, predicted.grid or ())]:
            predicted = interpolated(predicted, tuple(size), np.arange(math.prod(size)))
    return predicted, lambda each: each.reshape(rows, *size, *map(int, each.shape[1:]))
