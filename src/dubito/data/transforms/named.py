"""Random changes to inputs, by name, for members to train on or to be made from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.expression import Call, parse, to_string
from dubito.core.rows import Rows
from dubito.data.transforms.augment import NAMED
from dubito.errors import DubitoError, check_choice, check_number
from dubito.storage.identity import checkpoint_tag
from dubito.storage.records import Record
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.dense import Dense


class _RowDraws(NamedTuple):
    """Draws on the generator's own device, for each of `rows`, to be used on `x`."""

    generator: torch.Generator
    rows: int
    x: Tensor

    def draw(self, kind: Callable[..., Tensor], *shape: int) -> Tensor:
        size, device = (self.rows, *shape), self.generator.device
        return kind(size, generator=self.generator, device=device, dtype=torch.float32).to(self.x)

    def share(self) -> Tensor:
        """One number in [0, 1) for each image."""
        return self.draw(torch.rand, 1, 1, 1)


def _noise(x: Tensor, strength: Any, rng: _RowDraws) -> Tensor:
    return x + strength * rng.draw(torch.randn, *x.shape[1:])


def _contrast(x: Tensor, strength: float, rng: _RowDraws) -> Tensor:
    return x + strength * (2 * rng.share() - 1) * (x - x.mean((1, 2, 3), keepdim=True))


def _blur(x: Tensor, strength: float, rng: _RowDraws) -> Tensor:
    blurred = F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
    return x + strength * rng.share() * (blurred - x)


def _erase(x: Tensor, strength: float, rng: _RowDraws) -> Tensor:
    def near(side: int) -> Tensor:
        places = (torch.arange(side, device=x.device).float() + 0.5) / side
        return (places - rng.share()).abs() < strength / 2

    return x.masked_fill(near(x.shape[2]).transpose(2, 3) & near(x.shape[3]), 0)


def _zoom(x: Tensor, strength: float, rng: _RowDraws) -> Tensor:
    factors = 1 + strength * (2 * rng.share()[:, 0] - 1)
    matrices = (factors * torch.eye(2, 3).to(x)).expand(x.shape[0], 2, 3)
    grid = F.affine_grid(matrices, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, align_corners=False)


# Each with its usual strength.
_SCALED: dict[str, tuple[Callable[[Tensor, Any, _RowDraws], Tensor], float]] = {
    "noise": (_noise, 0.1),
    "contrast": (_contrast, 0.3),
    "blur": (_blur, 0.5),
    "erase": (_erase, 0.4),
    "zoom": (_zoom, 0.15),
}


@checkpoint_tag("Transform")
@dataclass(frozen=True, eq=False)
class Transform(Record, kind="transform", holds_rows=False):
    """An augmentation that a string such as "noise(0.2)" names."""

    name: str
    strength: float | None = None
    spread: Tensor | None = None
    """What noise is measured in: the standard deviation of each column, or else of all values."""

    @classmethod
    def named(cls, text: Any) -> Transform:
        if not isinstance(text, str):
            raise DubitoError(f"An augmentation is a name such as 'noise(0.2)'; got {text!r}.")
        name, args, options = parse(text)
        check_choice("augmentation", name, [*_SCALED, *NAMED])
        if options or len(args) > (1 if name in _SCALED else 0):
            form = f"{name} or {name}(0.2)" if name in _SCALED else f"{name} alone"
            raise DubitoError(f"Cannot read the augmentation {text!r}. Write {form}.")
        for strength in args:
            check_number(f"The strength of {name}", strength, 0, math.inf if name == "noise" else 1)
        return cls(name, *args)

    def __str__(self) -> str:
        return to_string(Call(self.name, () if self.strength is None else (self.strength,), {}))

    def keeps(self, likelihood: Likelihood) -> bool:
        """Whether the targets still hold after it. A mask does not, once its pixels have moved."""
        return not (isinstance(likelihood, Dense) and (self.name in NAMED or self.name == "zoom"))

    def suited_to(self, rows: Rows, likelihood: Likelihood) -> Transform:
        """The same for these rows, or an error if it cannot apply to them."""
        spec = rows.spec
        if not self.keeps(likelihood):
            raise DubitoError(
                f"{self} would move the pixels from their masks. Use noise, blur, contrast or "
                "erase here. The estimator's augment= crops and flips the masks too."
            )
        if not spec.is_continuous:
            raise DubitoError(f"The inputs are indices, which {self} cannot change.")
        if self.name == "noise":
            most = max(2**22 // math.prod(spec.shape), 2)
            x = rows.thinned(most).head(most)
            return replace(self, spread=x.std(0 if spec.is_table else None, correction=0))
        if not spec.is_image:
            raise DubitoError(
                f"{self} is for images, but the rows have shape {spec.shape}. "
                "Use noise, or pass X as (rows, channels, height, width)."
            )
        return self

    def __call__(self, x: Tensor, generator: torch.Generator, alike: bool = False) -> Tensor:
        """Change each row at random; if `alike`, every row in the same way."""
        if self.name in NAMED:
            return NAMED[self.name](x, generator, alike)
        change, usual = _SCALED[self.name]
        strength = usual if self.strength is None else self.strength
        scaled = strength if self.spread is None else strength * self.spread.to(x)
        return change(x, scaled, _RowDraws(generator, 1 if alike else len(x), x))


def as_listed(given: Any) -> tuple[Any, ...]:
    """One augmentation or a list of them, as a tuple."""
    if isinstance(given, tuple | list) and not given:
        raise DubitoError("The list of augmentations is empty. Name some, or leave it out.")
    return tuple(given) if isinstance(given, tuple | list) else (given,)
