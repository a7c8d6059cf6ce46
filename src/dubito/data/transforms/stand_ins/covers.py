"""Stand-in shifts that paint over part of an image."""

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from dubito.data.transforms.stand_ins.draws import blotches, paint, places, severities, uniform
from dubito.storage.identity import checkpoint_tag

_BOXES = 4


@checkpoint_tag("masks")
def masks(x: Tensor, rng: Generator) -> Tensor:
    """Cells of a 6×6 grid painted over in the image's mean colour."""
    hidden = (uniform(x, rng, 1, 6, 6) < 0.7 * severities(x, rng)).to(x)
    return torch.lerp(x, x.mean((2, 3), keepdim=True), F.interpolate(hidden, x.shape[2:]))


@checkpoint_tag("stains")
def stains(x: Tensor, rng: Generator) -> Tensor:
    """Blotches of one colour laid over the image, with soft or hard edges."""
    hardness, rarity = uniform(x, rng, 2, 1, 1, 1).unbind(1)
    cover = ((blotches(x, rng) - 1.5 * rarity) * 20**hardness).sigmoid()
    opacity = (0.3 + severities(x, rng)).clamp(max=1)
    return torch.lerp(x, paint(x, rng), cover * opacity)


@checkpoint_tag("lines")
def lines(x: Tensor, rng: Generator) -> Tensor:
    """Lines or bands of one colour along the rows or the columns. The more, the fainter."""
    way, breadth, share = uniform(x, rng, 3, 1, 1, 1).unbind(1)

    def draws(side: int) -> Tensor:
        """(rows, 1, 1, side), the same within each band."""
        steps = torch.arange(side, device=x.device) / max(side / 6, 1) ** breadth
        bands = (steps + uniform(x, rng, 1, 1, 1)).long()
        return uniform(x, rng, 1, 1, side + 1).gather(3, bands)

    cover = torch.where(way < 0.5, draws(x.shape[2]).mT, draws(x.shape[3])) < 0.1 + 0.4 * share
    opacity = (1.2 - 2 * share * severities(x, rng)).clamp(0.2, 1)
    return torch.lerp(x, paint(x, rng), cover * opacity)


@checkpoint_tag("boxes")
def boxes(x: Tensor, rng: Generator) -> Tensor:
    """A few solid rectangles of one colour and shape, each on at most an eighth of the image."""
    first, second = (0.06 * 25 ** uniform(x, rng, 2, 1, 1, 1)).unbind(1)
    halves = torch.stack([first, second.minimum(0.12 / first)], 1)
    halves = torch.where(uniform(x, rng, 1, 1, 1, 1) < 0.5, halves, halves.flip(1))
    offsets = torch.stack(places(x))[:, None] - (2 * uniform(x, rng, 2, _BOXES, 1, 1) - 1)
    return torch.where((offsets.abs() < halves).all(1).any(1, keepdim=True), paint(x, rng), x)
