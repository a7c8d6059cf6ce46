"""Random crops and flips, on a whole batch at once. With `alike`, one draw serves every row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.input_spec import InputSpec
from dubito.core.plan import Augment
from dubito.core.tensor_batch import as_batch
from dubito.errors import DubitoError, check_choice
from dubito.storage.identity import checkpoint_tag


@checkpoint_tag("crop")
def crop(x: Tensor, generator: torch.Generator, alike: bool = False) -> Tensor:
    """Pad by an eighth with zeros, which is 4 pixels of 32, and cut out a window at random."""
    rows, height, width = x.shape[0], int(x.shape[2]), int(x.shape[3])
    pad = max(round(min(height, width) / 8), 1)
    shape = (2, 1 if alike else rows)
    top, left = torch.randint(2 * pad + 1, shape, generator=generator, device=generator.device)
    padded = F.pad(x, [pad] * 4)
    if alike:
        return padded.narrow(2, int(top), height).narrow(3, int(left), width)
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(rows, device=x.device), :, top.to(x.device), left.to(x.device)]


@checkpoint_tag("flip")
def flip(x: Tensor, generator: torch.Generator, alike: bool = False) -> Tensor:
    """Mirror half of the images, left to right."""
    rows, device = 1 if alike else len(x), generator.device
    draws = torch.rand(rows, generator=generator, device=device, dtype=torch.float32)
    return torch.where(draws.to(x.device).view(-1, 1, 1, 1) < 0.5, x.flip(-1), x)


@checkpoint_tag("crop_flip")
def crop_flip(x: Tensor, generator: torch.Generator, alike: bool = False) -> Tensor:
    """Both: the usual recipe for CIFAR."""
    return flip(crop(x, generator, alike), generator, alike)


NAMED: dict[str, Callable[..., Tensor]] = {"crop": crop, "flip": flip, "crop-flip": crop_flip}


def augmentation(augment: Any, spec: InputSpec | None = None) -> Augment | None:
    """What `augment=` names, checked against the rows if they are known."""
    if augment is None or callable(augment):
        return augment
    check_choice("augment", augment, NAMED)
    if spec is not None and not spec.is_image:
        raise DubitoError(
            f"augment={augment!r} is for images, but the rows have shape {spec.shape}. "
            "Leave it out, or pass X as (rows, channels, height, width)."
        )
    return NAMED[augment]


@checkpoint_tag("InTurn")
@dataclass(frozen=True)
class Compose:
    """One augmentation after another. None is passed over."""

    augments: tuple[Augment | None, ...]

    def __call__(self, x: Tensor, generator: torch.Generator) -> Tensor:
        for augment in filter(None, self.augments):
            x = as_batch(augment(x, generator))
        return x
