"""Stand-in shifts for images, (rows, channels, height, width), on any scale.

Each row draws its own severity, so one batch runs from hardly changed to past recognition.
"""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from dubito.storage.identity import checkpoint_tag

_WIDEST_BLUR = 1.5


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


@checkpoint_tag("blurs")
def blurs(x: Tensor, rng: Generator) -> Tensor:
    """A Gaussian blur that is longer in one direction. A quarter are sharpened by it instead."""
    height, width = x.shape[2:]
    angle, length, breadth, kind = _uniform(x, rng, 4, 1, 1, 1).unbind(1)
    down = torch.fft.fftfreq(height, device=x.device, dtype=x.dtype)[:, None]
    across = torch.fft.rfftfreq(width, device=x.device, dtype=x.dtype)
    sin, cos = (math.pi * angle).sin(), (math.pi * angle).cos()
    squares = (down * sin + across * cos) ** 2 + (breadth * (down * cos - across * sin)) ** 2
    gains = (-2 * (math.pi * _WIDEST_BLUR * length) ** 2 * squares).exp()
    gains = torch.where(kind < 0.75, gains, 2.5 - 1.5 * gains)
    return _within(torch.fft.irfft2(torch.fft.rfft2(x) * gains, (height, width)), x)


@checkpoint_tag("lighting")
def lighting(x: Tensor, rng: Generator) -> Tensor:
    """Another saturation, contrast, brightness and gamma. Unlike `tones`, it keeps the hues."""
    low, high = x.aminmax()
    saturation, contrast, brightness, gamma = (2 * _uniform(x, rng, 4, 1, 1, 1) - 1).unbind(1)
    unit = (x - low) / (high - low + 1e-12)
    unit = torch.lerp(unit.mean(1, keepdim=True), unit, 1 + 0.9 * saturation)
    unit = torch.lerp(unit.mean((1, 2, 3), keepdim=True), unit, (0.9 * contrast - 0.5).exp())
    return low + (unit + 0.2 * brightness).clamp(0, 1) ** (0.4 * gamma).exp() * (high - low)


@checkpoint_tag("kernels")
def kernels(x: Tensor, rng: Generator) -> Tensor:
    """A random 3×3 filter near the identity, which keeps the image's mean and contrast."""
    weights = 0.7 * _severity(x, rng) * _normal(x, rng, 1, 3, 3)
    mean = x.mean((2, 3), keepdim=True)
    centred = x - mean
    padded = F.pad(centred, [1] * 4, "replicate").transpose(0, 1)
    changed = centred + F.conv2d(padded, weights, groups=len(x)).transpose(0, 1)
    # Without the sign, a filter that sums to less than 0 would give a negative.
    scale = (1 + weights.sum((2, 3), keepdim=True)).sign() * _spread(centred) / _spread(changed)
    return _within(torch.lerp(x, mean + scale * changed, 0.6), x)


@checkpoint_tag("waves")
def waves(x: Tensor, rng: Generator) -> Tensor:
    """A plane wave added to each channel, of any frequency and direction."""
    frequency, angle, phase = (math.pi * _uniform(x, rng, 3, x.shape[1], 1, 1)).unbind(1)
    down, across = (torch.arange(side, device=x.device) for side in x.shape[2:])
    wave = (frequency * (down[:, None] * angle.sin() + across * angle.cos()) + 2 * phase).sin()
    return _within(x + wave * _severity(x, rng) * 0.4 * x.std(), x)


@checkpoint_tag("grain")
def grain(x: Tensor, rng: Generator) -> Tensor:
    """As `noise`, but too weak to hide anything."""
    return torch.lerp(x, noise(x, rng), 0.4)


@checkpoint_tag("zooms")
def zooms(x: Tensor, rng: Generator) -> Tensor:
    """Up to a quarter larger or smaller about the centre, and a little wider or taller."""
    size, aspect = (2 * _uniform(x, rng, 2, 1, 1, 1) - 1).unbind(1)
    down = _stretching(x.shape[2], (0.25 * size - 0.1 * aspect).exp())
    return down @ x @ _stretching(x.shape[3], (0.25 * size + 0.1 * aspect).exp()).mT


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


def _stretching(side: int, steps: Tensor) -> Tensor:
    """Matrices that interpolate a line linearly, at these steps out from its centre."""
    end = (side - 1) / 2
    places = torch.arange(side, device=steps.device, dtype=steps.dtype) - end
    return (1 - ((places[:, None] * steps).clamp(-end, end) - places).abs()).clamp(min=0)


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
