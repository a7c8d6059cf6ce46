"""A small U-Net (Ronneberger, Fischer and Brox 2015)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.errors import check_count


class UNet(nn.Module):
    """Gives (rows, outputs, height, width), for images of any size.

    Parameters
    ----------
    shape : tuple of int
        An image's (channels, height, width). Only the channels change the network.
    outputs : int
        How many numbers it gives for each pixel, such as the number of classes.
    width : int
        The channels at full size. Each level below has twice as many, up to eight times that.
    depth : int
        How often the image is halved.
    """

    def __init__(
        self, shape: Sequence[int] = (3, 64, 64), outputs: int = 2, width: int = 12, depth: int = 3
    ) -> None:
        super().__init__()
        check_count("width", width)
        check_count("depth", depth)
        widths = [width * min(2**level, 8) for level in range(depth + 1)]
        self.first = _block(shape[0], width)
        self.down = nn.ModuleList(
            nn.Sequential(_block(above, below, stride=2), _block(below, below))
            for above, below in pairwise(widths)
        )
        levels = list(pairwise(widths))[::-1]
        # Narrowing before enlarging keeps the large feature maps thin.
        self.narrow = nn.ModuleList(nn.Conv2d(below, above, 1) for above, below in levels)
        self.up = nn.ModuleList(_block(2 * above, above) for above, _ in levels)
        self.last = nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.first(x)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for narrow, up in zip(self.narrow, self.up, strict=True):
            beside = levels.pop()
            x = up(torch.cat([beside, F.interpolate(narrow(x), beside.shape[2:])], 1))
        return self.last(x)


def _block(before: int, after: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))
