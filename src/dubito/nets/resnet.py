"""ResNet-20 for small images (He et al. 2016)."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from dubito.storage.identity import checkpoint_tag


class ResNet20(nn.Sequential):
    """Three stages of three basic blocks, 16, 32 and 64 wide. 269,722 parameters on CIFAR-10.

    Parameters
    ----------
    shape : tuple of int
        An image's (channels, height, width). Only the channels change the network.
    outputs : int
        The width of the last layer, such as the number of classes.
    """

    def __init__(self, shape: Sequence[int] = (3, 32, 32), outputs: int = 10) -> None:
        widths = [16] * 4 + [32] * 3 + [64] * 3
        super().__init__(
            *_convolution(shape[0], 16),
            nn.ReLU(inplace=True),
            *(_Block(before, after) for before, after in pairwise(widths)),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, outputs),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)


@checkpoint_tag("_Block")
class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.added = (after - before) // 2
        self.residual = nn.Sequential(
            *_convolution(before, after, stride=after // before),
            nn.ReLU(inplace=True),
            *_convolution(after, after),
        )
        self.activation = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        change = self.residual(x)
        if self.added:
            # The shortcut has no weights: it subsamples, and pads the channels with zeros.
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added, self.added))
        return self.activation(change + x)


def _convolution(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, padding=1, bias=False), nn.BatchNorm2d(after)]
