"""Stand-in shifts for tables, (rows, columns). Each row draws its own severity."""

import torch
from torch import Generator, Tensor

from dubito.storage.identity import checkpoint_tag


@checkpoint_tag("resampled")
def resampled(x: Tensor, rng: Generator) -> Tensor:
    """Up to half of a row's cells taken from other rows, which breaks the columns' relations."""
    others = x.gather(0, torch.randint(len(x), x.shape, generator=rng, device=x.device))
    return torch.where(_uniform(x, rng, x.shape[1]) < _uniform(x, rng, 1) / 2, others, x)


@checkpoint_tag("noise")
def noise(x: Tensor, rng: Generator) -> Tensor:
    """Normal noise of up to a standard deviation on every number."""
    draws = torch.randn(x.shape, generator=rng, device=x.device, dtype=x.dtype)
    return x + draws * _uniform(x, rng, 1) * spread_of_numbers(x)


@checkpoint_tag("extrapolation")
def extrapolation(x: Tensor, rng: Generator) -> Tensor:
    """A quarter of a row's numbers pushed outwards, by up to four standard deviations."""
    chosen = _uniform(x, rng, x.shape[1]) < max(0.25, 1 / x.shape[1])
    return x + chosen * (x - x.mean(0)).sign() * 4 * _uniform(x, rng, 1) * spread_of_numbers(x)


def _uniform(x: Tensor, rng: Generator, columns: int) -> Tensor:
    return torch.rand(len(x), columns, generator=rng, device=x.device, dtype=x.dtype)


def spread_of_numbers(x: Tensor) -> Tensor:
    """Each column's standard deviation, or 0 for one of two values, such as a category's flag."""
    low, high = x.aminmax(dim=0)
    return x.std(0, correction=0) * ((x > low) & (x < high)).any(0)
