"""A few hundred numbers that say how an image looks, and little of what it shows.

Images of one source have much the same detail at each scale, and much the same tones and colours.
Cameras and pipelines change those, even where a network's features stay ordinary. Each function
gives (rows, features), for images of any size whose pixels vary by about 1.
"""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional as F

_SCALES, _TONES, _GRID, _LAGS = 3, 8, 4, 3
# About a grey level of 255.
_FLOOR = 0.004


def statistics(x: Tensor, low: float, high: float) -> Tensor:
    """All of them. The tones are counted between `low` and `high`."""
    opposed = _opposed(x)
    fine = opposed - _smoothed(opposed)
    centred, grey = opposed - opposed.mean((2, 3), keepdim=True), opposed[:, :1]
    found = [_texture(opposed), _tones((x - low) / (high - low)), _shapes(centred), _shapes(fine)]
    found += [_layout(opposed, fine), _patchiness(fine[:, :1]), _echoes(fine[:, :1])]
    return torch.cat([*found, _lines(grey), _lines(grey.transpose(2, 3))], 1)


def texture(x: Tensor) -> Tensor:
    """The mean levels, and the log sizes of the differences between pixels."""
    return _texture(_opposed(x))


def _texture(x: Tensor) -> Tensor:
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


def _patchiness(fine: Tensor) -> Tensor:
    """How unevenly the detail is spread: a photograph has some everywhere, and paint has none."""
    local = F.pad(_log(_smoothed(fine.abs())), [0, 1, 0, 1], "replicate")
    mean = local.mean((2, 3), keepdim=True)
    found = [each.abs().mean((2, 3)) for each in (local - mean, _down(local), _across(local))]
    return torch.cat([mean.flatten(1), local.amin((2, 3)), local.amax((2, 3)), *found], 1)


def _echoes(fine: Tensor) -> Tensor:
    """The detail's autocorrelation over a few pixels, on which filters and grids leave a mark."""
    height, width = map(int, fine.shape[2:])
    padded = F.pad(fine, [_LAGS, _LAGS, 0, _LAGS])
    lags = [(i, j) for i in range(_LAGS + 1) for j in range(2 * _LAGS + 1) if i or j > _LAGS]
    found = [(fine * padded[:, :, i : i + height, j : j + width]).mean((2, 3)) for i, j in lags]
    return torch.cat(found, 1) / (fine.square().mean((2, 3)) + _FLOOR**2)


def _lines(grey: Tensor) -> Tensor:
    """How whole rows of pixels step from one to the next, and how flat some of them are."""
    if min(map(int, grey.shape[2:])) < 2:
        return grey[:, 0, 0, :0]
    down = _down(grey)
    step, detail = down.mean(3).abs(), down.abs().mean(3)
    along = _log(_across(grey).abs().mean(3))
    jumps = (along[:, :, 1:] - along[:, :, :-1]).abs()
    sizes = [_log(each) for each in (step.mean(2), step.amax(2), detail.amax(2), detail.amin(2))]
    # Near 1 where every pixel of a row steps the same way.
    even = [(step / (detail + _FLOOR)).mean(2), (step / (detail + 0.1)).amax(2)]
    return torch.cat([*sizes, *even, along.amin(2), along.amax(2), jumps.amax(2), jumps.mean(2)], 1)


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
    return [*map(_log, sizes)]


def _log(size: Tensor) -> Tensor:
    return (size + _FLOOR).log()
