"""Stand-in shifts for images, (rows, channels, height, width), on any scale.

Each row draws its own severity, so one batch runs from hardly changed to past recognition.
"""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from dubito.data.transforms.stand_ins.draws import (
    blotches,
    frequencies,
    norm_of,
    normal,
    places,
    severities,
    uniform,
    within,
)
from dubito.storage.identity import checkpoint_tag

_WIDEST_BLUR = 1.5


@checkpoint_tag("filters")
def filters(x: Tensor, rng: Generator) -> Tensor:
    """A random gain for each band of frequencies. It blurs or sharpens, and moves nothing."""
    height, width = x.shape[2:]
    gains = (normal(x, rng, 1, 5, 3) * 2 * severities(x, rng)).exp()
    gains = F.interpolate(
        gains, (height // 2 + 1, width // 2 + 1), mode="bilinear", align_corners=True
    )
    rows = torch.arange(height, device=x.device)
    gains = gains[:, :, torch.minimum(rows, height - rows)]
    mean = x.mean((2, 3), keepdim=True)
    changed = torch.fft.irfft2(torch.fft.rfft2(x - mean) * gains, (height, width))
    return within(mean + changed * norm_of(x - mean) / norm_of(changed), x)


@checkpoint_tag("noise")
def noise(x: Tensor, rng: Generator) -> Tensor:
    """Normal noise on every pixel."""
    return within(x + normal(x, rng, *x.shape[1:]) * severities(x, rng) * x.std(), x)


@checkpoint_tag("blurs")
def blurs(x: Tensor, rng: Generator) -> Tensor:
    """A Gaussian blur that is longer in one direction. A quarter are sharpened by it instead."""
    height, width = x.shape[2:]
    angle, length, breadth, kind = uniform(x, rng, 4, 1, 1, 1).unbind(1)
    along, across = frequencies(x, angle)
    squares = along**2 + (breadth * across) ** 2
    gains = (-2 * (math.pi * _WIDEST_BLUR * length) ** 2 * squares).exp()
    gains = torch.where(kind < 0.75, gains, 2.5 - 1.5 * gains)
    return within(torch.fft.irfft2(torch.fft.rfft2(x) * gains, (height, width)), x)


@checkpoint_tag("kernels")
def kernels(x: Tensor, rng: Generator) -> Tensor:
    """A random 3×3 filter near the identity, which keeps the image's mean and contrast."""
    weights = 0.7 * severities(x, rng) * normal(x, rng, 1, 3, 3)
    mean = x.mean((2, 3), keepdim=True)
    centred = x - mean
    padded = F.pad(centred, [1] * 4, "replicate").transpose(0, 1)
    changed = centred + F.conv2d(padded, weights, groups=len(x)).transpose(0, 1)
    # Without the sign, a filter that sums to less than 0 would give a negative.
    scale = (1 + weights.sum((2, 3), keepdim=True)).sign() * norm_of(centred) / norm_of(changed)
    return within(torch.lerp(x, mean + scale * changed, 0.6), x)


@checkpoint_tag("waves")
def waves(x: Tensor, rng: Generator) -> Tensor:
    """A plane wave added to each channel, of any frequency and direction."""
    frequency, angle, phase = (math.pi * uniform(x, rng, 3, x.shape[1], 1, 1)).unbind(1)
    down, across = (torch.arange(side, device=x.device) for side in x.shape[2:])
    wave = (frequency * (down[:, None] * angle.sin() + across * angle.cos()) + 2 * phase).sin()
    return within(x + wave * severities(x, rng) * 0.4 * x.std(), x)


@checkpoint_tag("grain")
def grain(x: Tensor, rng: Generator) -> Tensor:
    """As `noise`, but too weak to hide anything."""
    return torch.lerp(x, noise(x, rng), 0.4)


@checkpoint_tag("zooms")
def zooms(x: Tensor, rng: Generator) -> Tensor:
    """Up to a quarter larger or smaller about the centre, and a little wider or taller."""
    size, aspect = (2 * uniform(x, rng, 2, 1, 1, 1) - 1).unbind(1)
    down = _stretching(x.shape[2], (0.25 * size - 0.1 * aspect).exp())
    return down @ x @ _stretching(x.shape[3], (0.25 * size + 0.1 * aspect).exp()).mT


@checkpoint_tag("warps")
def warps(x: Tensor, rng: Generator) -> Tensor:
    """Each pixel moved a little, alone or with its neighbours."""
    grid = torch.stack(places(x)[::-1]) + 0.12 * severities(x, rng) * blotches(x, rng, 2)
    return F.grid_sample(x, grid.movedim(1, 3), padding_mode="border", align_corners=False)


@checkpoint_tag("turns")
def turns(x: Tensor, rng: Generator) -> Tensor:
    """Upside down, or if it is square, on its side."""
    if x.shape[2] != x.shape[3]:
        return x.flip(2)
    way = 3 * uniform(x, rng, 1, 1, 1)
    return torch.where(way < 1, x.flip(2), torch.where(way < 2, x.mT, x.mT.flip(2)))


@checkpoint_tag("mixes")
def mixes(x: Tensor, rng: Generator) -> Tensor:
    """Another image laid over this one, up to hiding it."""
    return torch.lerp(x, x.roll(1, 0), 0.8 * severities(x, rng))


@checkpoint_tag("splices")
def splices(x: Tensor, rng: Generator) -> Tensor:
    """Cells of a 3×3 grid taken from two other images, each staying in its place."""
    draws = F.interpolate(uniform(x, rng, 1, 3, 3), x.shape[2:])
    return torch.where(draws < 1 / 3, x, torch.where(draws < 2 / 3, x.roll(1, 0), x.roll(2, 0)))


@checkpoint_tag("patches")
def patches(x: Tensor, rng: Generator) -> Tensor:
    """The cells of a 4×4 grid, shuffled."""
    height, width = (max(side // 4, 1) for side in x.shape[2:])
    cells = F.unfold(x, (height, width), stride=(height, width))
    order = uniform(x, rng, 1, cells.shape[2]).argsort(2).expand_as(cells)
    return F.fold(cells.gather(2, order), x.shape[2:], (height, width), stride=(height, width))


@checkpoint_tag("scrambles")
def scrambles(x: Tensor, rng: Generator) -> Tensor:
    """Random phases for the image's frequencies: its texture and palette, without its shapes."""
    turns = torch.fft.rfft2(normal(x, rng, 1, *x.shape[2:])).sgn()
    shapes = torch.fft.irfft2(torch.fft.rfft2(x - x.mean((2, 3), True)) * turns, x.shape[2:])
    # The image's own values, dealt out in the order of the new shapes' values.
    order = shapes.flatten(2).argsort(2)
    return torch.empty_like(x).flatten(2).scatter(2, order, x.flatten(2).sort(2).values).view_as(x)


def _stretching(side: int, steps: Tensor) -> Tensor:
    """Matrices that interpolate a line linearly, at these steps out from its centre."""
    end = (side - 1) / 2
    offsets = torch.arange(side, device=steps.device, dtype=steps.dtype) - end
    return (1 - ((offsets[:, None] * steps).clamp(-end, end) - offsets).abs()).clamp(min=0)
