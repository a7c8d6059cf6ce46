"""AugMix's images (Hendrycks et al. 2020), for a whole batch at once and with no work on the host.

The nine operations and their strengths are those of the authors' CIFAR code, which uses Pillow.
Like Pillow they work on 256 levels. Four are a table of new levels, and five an affine map.
"""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from dubito.storage.identity import checkpoint_tag

_TONES = ("autocontrast", "equalize", "posterize", "solarize")
OPERATIONS = (*_TONES, "rotate", "shear_x", "shear_y", "translate_x", "translate_y")
_DEEPEST = 3


@checkpoint_tag("AugMixImages")
@dataclass(frozen=True, eq=False)
class AugMixImages:
    """Mixes each image with `width` chains of one to three random operations on it."""

    low: Tensor
    span: Tensor
    """(channels, 1, 1): level 0 is `low`, and level 255 is `low + span`."""
    severity: float
    width: int

    def __call__(self, x: Tensor, generator: Generator) -> Tensor:
        def draw(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, device=x.device, dtype=torch.float32)

        rows, low, span = len(x), self.low.to(x), self.span.to(x)
        chains = ((x - low) / span * 255).float().clamp(0, 255).round().repeat(self.width, 1, 1, 1)
        depths = (draw(len(chains)) * _DEEPEST).floor()
        for depth in range(_DEEPEST):
            choice, strength, side = draw(3, len(chains))
            choice = (choice * len(OPERATIONS)).long().where(depth <= depths, -1)
            strength = (0.1 + strength * (self.severity - 0.1)) / 10
            chains = operate(chains, choice, strength, 1 - 2 * (side < 0.5).float())
        # Normalised exponential draws are uniform on the simplex.
        weights = 1e-12 - (1 - draw(self.width, rows, 1, 1, 1)).log()
        mixed = (chains.unflatten(0, (self.width, rows)) * weights / weights.sum(0)).sum(0)
        return torch.lerp(x, low + span * mixed.to(x) / 255, draw(rows, 1, 1, 1).to(x))


def operate(levels: Tensor, choice: Tensor, strength: Tensor, sign: Tensor) -> Tensor:
    """Each image after its `choice` of the `OPERATIONS`, at a `strength` up to 1; −1 is none."""
    pixels = levels.flatten(2).long()
    toned = _tone_tables(pixels, choice[:, None, None], strength[:, None, None]).gather(2, pixels)
    grid = _grid(choice, strength, sign, *levels.shape[2:])
    return F.grid_sample(toned.view_as(levels), grid, align_corners=False).round()


def _tone_tables(pixels: Tensor, choice: Tensor, strength: Tensor) -> Tensor:
    """(images, channels, 256): what becomes of each level."""
    levels = torch.arange(256, device=pixels.device, dtype=torch.float32)
    darkest, brightest = pixels.aminmax(dim=2, keepdim=True)
    counts = levels.new_zeros(*pixels.shape[:2], 256)
    counts.scatter_add_(2, pixels, levels.new_ones(()).expand_as(pixels))
    step = (pixels.shape[2] - counts.gather(2, brightest)) // 255
    spread, width = brightest - darkest, 2 ** (4 + (4 * strength).floor())
    tables = (
        ((levels - darkest) * 255 // spread.clamp(min=1)).where(spread > 0, levels),
        ((step // 2 + counts.cumsum(2) - counts) // step.clamp(min=1)).where(step > 0, levels),
        levels // width * width,
        levels.where(levels < 256 - (256 * strength).floor(), 255 - levels),
    )
    chosen = levels
    for number, table in enumerate(tables):
        chosen = table.where(choice == number, chosen)
    return chosen.clamp(0, 255)


def _grid(choice: Tensor, strength: Tensor, sign: Tensor, height: int, width: int) -> Tensor:
    """Where each pixel is read from. Rotation is about the centre, and shear about a corner."""

    def amount(operation: str, size: Tensor) -> Tensor:
        return (sign * size * (choice == OPERATIONS.index(operation)))[:, None, None]

    angle = amount("rotate", (30 * strength).floor() * math.pi / 180)
    across = torch.arange(width, device=choice.device, dtype=torch.float32) + 0.5
    down = torch.arange(height, device=choice.device, dtype=torch.float32)[:, None] + 0.5
    x, y = across - width / 2, down - height / 2
    x, y = x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()
    x = x + amount("shear_x", 0.3 * strength) * down
    y = y + amount("shear_y", 0.3 * strength) * across
    x = x + amount("translate_x", (width / 3 * strength).floor())
    y = y + amount("translate_y", (height / 3 * strength).floor())
    return torch.stack([2 * x / width, 2 * y / height], 3)
