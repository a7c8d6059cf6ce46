"""A few hundred numbers that say how an image looks, and little of what it shows.

Images of one source have much the same detail at each scale, and much the same tones and colours.
Cameras and pipelines change those, even where a network's features stay ordinary. Each function
gives (rows, features), for images of any size whose pixels vary by about 1.
"""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional as F

_SCALES, _TONES, _GRID = 3, 8, 4
# About a grey level of 255.
_FLOOR = 0.004


def statistics(x: Tensor, low: float, high: float) -> Tensor:
    """All of them. The tones are counted between `low` and `high`."""
    opposed = _opposed(x)
    fine = opposed - _smoothed(opposed)
    centred = opposed - opposed.mean((2, 3), keepdim=True)
    found = [texture(x), _tones((x - low) / (high - low)), _shapes(centred), _shapes(fine)]
    return torch.cat([*found, _layout(opposed, fine)], 1)


def texture(x: Tensor) -> Tensor:
    """The mean levels, and the log sizes of the differences between pixels."""
    x = _opposed(x)
    levels = x.mean((2, 3), keepdim=True)
    found = [levels.flatten(1), *_log_sizes(x - levels)]
    for _ in range(_SCALES):
        x = F.pad(x, [1] * 4, "replicate")
        down, across = _down(x), _across(x)
        for detail in (down, across, _down(down), _across(across), _across(down)):
            found += _log_sizes(detail)
        x = F.avg_pool2d(x[:, :, 1:, 1:], 2)
    return torch.cat(found, 1)


def _tones(x: Tensor) -> Tensor:
    """Each channel's cumulative histogram, with soft steps, and its two ends."""
    x = x.flatten(2)
    scaled = _TONES * x
    shares = [scaled.clamp(k, k + 1).mean(2) - k for k in range(_TONES)]
    return torch.cat([*shares, x.amin(2), x.amax(2)], 1)


def _shapes(deviations: Tensor) -> Tensor:
    """Whatever their size: their skew, their peaks, and how the channels' go together."""
    x = deviations.flatten(2)
    x = x / (x.square().mean(2, keepdim=True).sqrt() + _FLOOR)
    together = [(a * b).mean(1, keepdim=True) for a, b in combinations(x.unbind(1), 2)]
    peaks = (0.1 + torch.cat([x.amax(2), x.amin(2)], 1).abs()).log()
    return torch.cat([(x * x * x).mean(2).asinh(), peaks, *together], 1)


def _layout(opposed: Tensor, fine: Tensor) -> Tensor:
    """Where the light, the detail and the colours are."""
    light = F.adaptive_avg_pool2d(opposed[:, :1], _GRID)
    detail = (F.adaptive_avg_pool2d(fine[:, :1].abs(), _GRID) + 2 * _FLOOR).log()
    colours = F.adaptive_avg_pool2d(opposed, _GRID // 2)[:, 1:]
    return torch.cat([each.flatten(1) for each in (light, detail, colours)], 1)


def _opposed(x: Tensor) -> Tensor:
    """Grey, and how each channel but the last differs from it."""
    if int(x.shape[1]) == 1:
        return x
    grey = x.mean(1, keepdim=True)
    return torch.cat([grey, x[:, :-1] - grey], 1)


def _smoothed(x: Tensor) -> Tensor:
    """The mean of 3×3 pixels."""
    x = F.pad(x, [1] * 4, "replicate")
    x = x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]
    return (x[:, :, :, :-2] + x[:, :, :, 1:-1] + x[:, :, :, 2:]) / 9


def _down(x: Tensor) -> Tensor:
    return x[:, :, 1:] - x[:, :, :-1]


def _across(x: Tensor) -> Tensor:
    return x[:, :, :, 1:] - x[:, :, :, :-1]


def _log_sizes(detail: Tensor) -> list[Tensor]:
    """Two means, since their ratio tells a few edges or specks from an even grain."""
    sizes = detail.abs().mean((2, 3)), detail.square().mean((2, 3)).sqrt()
    return [(size + _FLOOR).log() for size in sizes]
