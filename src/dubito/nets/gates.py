"""Gates for a mixture of experts (Petrulionyte 2021)."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from torch import nn

from dubito.errors import DubitoError
from dubito.nets.mlp import ImageMLP
from dubito.storage.identity import checkpoint_tag

SMALLEST_SIDE = 22
"""What three unpadded convolutions and pools leave one pixel of."""


@checkpoint_tag("MLPGate")
class MLPGate(ImageMLP):
    """One hidden layer of 100, with batch norm. 79,205 parameters for five experts on MNIST."""

    def __init__(self, shape: Sequence[int], outputs: int) -> None:
        super().__init__(shape, outputs, hidden=[100])


@checkpoint_tag("ConvGate")
class ConvGate(nn.Sequential):
    """Three small convolutions. 14,277 parameters for five experts on MNIST."""

    def __init__(self, shape: Sequence[int], outputs: int) -> None:
        if len(shape) != 3 or min(shape[1:]) < SMALLEST_SIDE:
            raise DubitoError(
                f"The conv gate needs images of at least {SMALLEST_SIDE}×{SMALLEST_SIDE}; got rows "
                f"of shape {tuple(shape)}. Use gate=mlp or gate=expert."
            )
        features = 32 * ((shape[1] - 14) // 8) * ((shape[2] - 14) // 8)
        super().__init__(
            *_convolutions(shape[0]),
            nn.Flatten(),
            nn.BatchNorm1d(features),
            nn.Linear(features, outputs),
        )


def _convolutions(channels: int) -> Iterator[nn.Module]:
    for before, after in pairwise([channels, 16, 32, 32]):
        yield from (nn.Conv2d(before, after, 3), nn.ReLU(), nn.MaxPool2d(2))
