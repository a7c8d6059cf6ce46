"""Augmentations that move a mask with its image."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dubito.core.plan import Augment, JointAugment
from dubito.data.transforms.augment import NAMED
from dubito.errors import DubitoError
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.likelihoods.dense import IGNORED


def joint(augment: Any) -> JointAugment:
    """What `augment=` names, as a function from (x, y, generator) to (x, y)."""
    if augment in NAMED.values():
        return _Moving(augment)
    try:
        inspect.signature(augment).bind("x", "y", "generator")
    except TypeError:
        raise DubitoError(
            "A crop or a flip must move the targets too. Make augment a function from (x, y, "
            "generator) to (x, y), or name one such as 'crop-flip'."
        ) from None
    return augment


@checkpoint_tag("Moving")
@dataclass(frozen=True)
class _Moving:
    """Moves a channel of the pixels' own numbers along. Padding has none, and so no target."""

    augment: Augment

    def __call__(self, x: Tensor, y: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        if x.ndim != 4 or x.shape[2:] != y.shape[1:]:
            raise DubitoError("This augment needs images of (rows, channels, height, width).")
        numbers = torch.arange(1, y[0].numel() + 1, device=x.device, dtype=torch.float32)
        channel = numbers.view(y.shape[1:]).expand_as(y)[:, None]
        moved = self.augment(torch.cat([x.float(), channel], 1), generator)
        sources = moved[:, -1].long()
        targets = y.flatten(1).gather(1, (sources.flatten(1) - 1).clamp(min=0)).view_as(y)
        none = math.nan if y.is_floating_point() else IGNORED
        return moved[:, :-1].to(x.dtype), targets.masked_fill(sources == 0, none)
