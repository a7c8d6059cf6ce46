"""LeNet5 (LeCun et al. 1998)."""

from collections.abc import Sequence

from torch import nn

from dubito.errors import DubitoError


class LeNet5(nn.Sequential):
    """Two convolutions and three linear layers, with tanh. 61,706 parameters on MNIST.

    Parameters
    ----------
    shape : tuple of int
        An image's (channels, height, width); at least 4×4 pixels.
    outputs : int
        The width of the last layer, such as the number of classes.
    """

    def __init__(self, shape: Sequence[int] = (1, 28, 28), outputs: int = 10) -> None:
        channels, height, width = shape
        if min(height, width) < 4:
            raise DubitoError(
                f"LeNet5 needs images of at least 4×4; got {height}×{width}. Use net='mlp'."
            )
        # A small image would not survive the second convolution unpadded.
        padding = 2 if min(height, width) < 16 else 0
        height, width = ((side // 2 + 2 * padding - 4) // 2 for side in (height, width))
        super().__init__(
            nn.Conv2d(channels, 6, 5, padding=2),
            nn.Tanh(),
            nn.AvgPool2d(2),
            nn.Conv2d(6, 16, 5, padding=padding),
            nn.Tanh(),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(16 * height * width, 120),
            nn.Tanh(),
            nn.Linear(120, 84),
            nn.Tanh(),
            nn.Linear(84, outputs),
        )
