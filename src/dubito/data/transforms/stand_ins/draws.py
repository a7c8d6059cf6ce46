"""What the stand-ins for images share. Each draw is for every row of a batch x."""

import math

import torch
from torch import Generator, Tensor


def uniform(x: Tensor, rng: Generator, *shape: int) -> Tensor:
    return torch.rand(len(x), *shape, generator=rng, device=x.device, dtype=x.dtype)


def normal(x: Tensor, rng: Generator, *shape: int) -> Tensor:
    return torch.randn(len(x), *shape, generator=rng, device=x.device, dtype=x.dtype)


def severities(x: Tensor, rng: Generator) -> Tensor:
    return uniform(x, rng, 1, 1, 1)


def norm_of(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=(1, 2, 3), keepdim=True) + 1e-12


def within(changed: Tensor, x: Tensor) -> Tensor:
    return changed.clamp(*x.aminmax())


def paint(x: Tensor, rng: Generator) -> Tensor:
    """(rows, channels, 1, 1): often the darkest or the brightest, and half of the time grey."""
    grey, kind = uniform(x, rng, 2, 1, 1, 1).unbind(1)
    colour = 2 * grey - 0.5 + 0.3 * normal(x, rng, x.shape[1], 1, 1) * (kind < 0.5)
    return torch.lerp(*x.aminmax(), colour.clamp(0, 1))


def blotches(x: Tensor, rng: Generator, count: int = 1) -> Tensor:
    """(rows, count, height, width): noise of deviation 1, from specks to streaks and clouds."""
    height, width = x.shape[2:]
    angle, size, streaks = uniform(x, rng, 3, 1, 1, 1).unbind(1)
    along, across = frequencies(x, angle)
    squares = (8 ** streaks.square() * along) ** 2 + across**2
    length = 0.7 * math.pi * (max(height, width) / 3) ** size
    gains = (squares > 0) / (1 + squares * length**2) ** 2
    white = normal(x, rng, count, height, width)
    field = torch.fft.irfft2(torch.fft.rfft2(white) * gains, (height, width))
    return field / (field.square().mean((2, 3), keepdim=True).sqrt() + 1e-12)


def frequencies(x: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Those of `rfft2`, along and across a direction that is given in half turns."""
    down = torch.fft.fftfreq(x.shape[2], device=x.device, dtype=x.dtype)[:, None]
    right = torch.fft.rfftfreq(x.shape[3], device=x.device, dtype=x.dtype)
    sin, cos = (math.pi * angle).sin(), (math.pi * angle).cos()
    return down * sin + right * cos, down * cos - right * sin


def places(x: Tensor) -> tuple[Tensor, ...]:
    """(height, width) twice: each pixel's centre, down and across, between -1 and 1."""
    lines = [(2 * torch.arange(n, device=x.device, dtype=x.dtype) + 1) / n - 1 for n in x.shape[2:]]
    return torch.meshgrid(lines, indexing="ij")
