"""Multilayer perceptrons for tables and for images."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from torch import nn

from dubito.errors import check_choice, check_count

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
}


class MLP(nn.Sequential):
    """Linear layers of the `hidden` widths, for rows of `shape` numbers.

    Parameters
    ----------
    shape : int or tuple of int
        How many numbers a row has. A tuple's are multiplied; rows must still come flat.
    outputs : int
        The width of the last layer, such as the number of classes.
    hidden : int or list of int
        The width of each hidden layer.
    activation : str
        "silu", "relu", "gelu" or "tanh".
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        outputs: int,
        hidden: int | Sequence[int] = (128, 128),
        activation: str = "silu",
    ) -> None:
        super().__init__(*_layers(shape, outputs, hidden, activation, normalised=False))


class ImageMLP(nn.Sequential):
    """Flattens an image, then linear layers with batch norm. 240,610 parameters on MNIST.

    Parameters
    ----------
    shape : tuple of int
        An image's (channels, height, width).
    outputs : int
        The width of the last layer, such as the number of classes.
    hidden : int or list of int
        The width of each hidden layer.
    activation : str
        "silu", "relu", "gelu" or "tanh".
    """

    def __init__(
        self,
        shape: Sequence[int] = (1, 28, 28),
        outputs: int = 10,
        hidden: int | Sequence[int] = (200, 200, 200),
        activation: str = "relu",
    ) -> None:
        layers = _layers(shape, outputs, hidden, activation, normalised=True)
        super().__init__(nn.Flatten(), *layers)


def _layers(
    shape: int | Sequence[int],
    outputs: int,
    hidden: int | Sequence[int],
    activation: str,
    normalised: bool,
) -> Iterator[nn.Module]:
    check_choice("activation", activation, _ACTIVATIONS)
    widths = [math.prod(shape) if isinstance(shape, Sequence) else shape]
    for width in hidden if isinstance(hidden, Sequence) else [hidden]:
        check_count("Each hidden width", width)
        widths.append(width)
    for before, after in pairwise(widths):
        yield nn.Linear(before, after)
        if normalised:
            yield nn.BatchNorm1d(after)
        yield _ACTIVATIONS[activation]()
    yield nn.Linear(widths[-1], outputs)
