"""Stand-in shifts for images, (rows, channels, height, width), on any scale.

Each row draws its own severity, so one batch runs from hardly changed to past recognition.
"""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from dubito.storage.identity import checkpoint_tag


@checkpoint_tag("filters")
def filters(x: Tensor, rng: Generator) -> Tensor:
    """A random gain for each band of frequencies. It blurs or sharpens, and moves nothing."""
    height, width = x.shape[2:]
    gains = (_normal(x, rng, 1, 5, 3) * 2 * _severity(x, rng)).exp()
    gains = F.interpolate(
        gains, (height // 2 + 1, width // 2 + 1), mode="bilinear", align_corners=True
    )
    rows = torch.arange(height, device=x.device)
    gains = gains[:, :, torch.minimum(rows, height - rows)]
    mean = x.mean((2, 3), keepdim=True)
    changed = torch.fft.irfft2(torch.fft.rfft2(x - mean) * gains, (height, width))
    return _within(mean + changed * _spread(x - mean) / _spread(changed), x)


@checkpoint_tag("tones")
def tones(x: Tensor, rng: Generator) -> Tensor:
    """Another tone curve, contrast and brightness, a little different for each channel."""
    low, high = x.aminmax()
    unit, severity = (x - low) / (high - low + 1e-12), _severity(x, rng)
    draws = _normal(x, rng, 4, 1, 1).unsqueeze(2) + 0.3 * _normal(x, rng, 4, x.shape[1], 1, 1)
    bend, wave, contrast, brightness = (draws * severity.unsqueeze(1)).unbind(1)
    unit = unit + 0.2 * bend * (math.pi * unit).sin() + 0.1 * wave * (math.tau * unit).sin()
    mean = unit.mean((2, 3), keepdim=True)
    unit = mean + (unit - mean) * (0.7 * contrast - 0.3 * severity).exp() + 0.15 * brightness
    return low + unit.clamp(0, 1) * (high - low)


@checkpoint_tag("noise")
def noise(x: Tensor, rng: Generator) -> Tensor:
    """Normal noise on every pixel."""
    return _within(x + _normal(x, rng, *x.shape[1:]) * _severity(x, rng) * x.std(), x)


@checkpoint_tag("masks")
def masks(x: Tensor, rng: Generator) -> Tensor:
    """Cells of a 6×6 grid painted over in the image's mean colour."""
    hidden = (_uniform(x, rng, 1, 6, 6) < 0.7 * _severity(x, rng)).to(x)
    return torch.lerp(x, x.mean((2, 3), keepdim=True), F.interpolate(hidden, x.shape[2:]))


@checkpoint_tag("mixes")
def mixes(x: Tensor, rng: Generator) -> Tensor:
    """Another image laid over this one, up to hiding it."""
    return torch.lerp(x, x.roll(1, 0), 0.8 * _severity(x, rng))


@checkpoint_tag("splices")
def splices(x: Tensor, rng: Generator) -> Tensor:
    """Cells of a 3×3 grid taken from two other images, each staying in its place."""
    draws = F.interpolate(_uniform(x, rng, 1, 3, 3), x.shape[2:])
    return torch.where(draws < 1 / 3, x, torch.where(draws < 2 / 3, x.roll(1, 0), x.roll(2, 0)))


@checkpoint_tag("patches")
def patches(x: Tensor, rng: Generator) -> Tensor:
    """The cells of a 4×4 grid, shuffled."""
    height, width = (max(side // 4, 1) for side in x.shape[2:])
    cells = F.unfold(x, (height, width), stride=(height, width))
    order = _uniform(x, rng, 1, cells.shape[2]).argsort(2).expand_as(cells)
    return F.fold(cells.gather(2, order), x.shape[2:], (height, width), stride=(height, width))


@checkpoint_tag("scrambles")
def scrambles(x: Tensor, rng: Generator) -> Tensor:
    """Random phases for the image's frequencies: its texture and palette, without its shapes."""
    turns = torch.fft.rfft2(_normal(x, rng, 1, *x.shape[2:])).sgn()
    shapes = torch.fft.irfft2(torch.fft.rfft2(x - x.mean((2, 3), True)) * turns, x.shape[2:])
    # The image's own values, dealt out in the order of the new shapes' values.
    order = shapes.flatten(2).argsort(2)
    return torch.empty_like(x).flatten(2).scatter(2, order, x.flatten(2).sort(2).values).view_as(x)


def _uniform(x: Tensor, rng: Generator, *shape: int) -> Tensor:
    return torch.rand(len(x), *shape, generator=rng, device=x.device, dtype=x.dtype)


def _normal(x: Tensor, rng: Generator, *shape: int) -> Tensor:
    return torch.randn(len(x), *shape, generator=rng, device=x.device, dtype=x.dtype)


def _severity(x: Tensor, rng: Generator) -> Tensor:
    return _uniform(x, rng, 1, 1, 1)


def _spread(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=(1, 2, 3), keepdim=True) + 1e-12


def _within(changed: Tensor, x: Tensor) -> Tensor:
    return changed.clamp(*x.aminmax())
