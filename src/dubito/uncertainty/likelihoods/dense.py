"""A target for each pixel or word: any likelihood, at every position of a row.

Outputs are (rows, *grid, width), and targets (rows, *size). A row's loss is the mean over its
positions, so the loop and the methods still see one loss for each member and row.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import class_indices, to_floats
from dubito.errors import DubitoError
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import HeldOut, Likelihood, describe_returned, logits_of

IGNORED = -1
"""The encoded class of a position that has no target. A number's is NaN."""

# So many positions of each row are enough to follow the members' disagreement in training.
_WATCHED = 16


@checkpoint_tag("Dense")
@dataclass(frozen=True, eq=False)
class Dense(Likelihood, kind="dense", holds_rows=False):
    base: Likelihood
    size: tuple[int, ...]
    """Of a row's targets in training: (height, width), or (words,)."""
    ignore: Any = None
    """The target that stands for none, as None and NaN always do."""

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray | None = None) -> Self:
        raise TypeError("A dense likelihood is made around another.")

    @property
    def task(self) -> str:  # type: ignore[override]
        return self.base.task

    @property
    def learns_variance(self) -> bool:  # type: ignore[override]
        return self.base.learns_variance

    @property
    def width(self) -> int:
        return self.base.width

    @property
    def labels(self) -> np.ndarray:
        return self.base.labels

    @property
    def positions(self) -> int:
        return math.prod(self.size)

    @property
    def of_images(self) -> bool:
        return len(self.size) == 2

    def __str__(self) -> str:
        return str(self.base)

    # Targets

    def encode(self, y: np.ndarray) -> Tensor:
        """In the shape of y, whatever that is."""
        counted = ~is_ignored(y, self.ignore)
        if not len(self.labels):
            encoded = torch.full(y.shape, math.nan, dtype=torch.float32)
            encoded[torch.from_numpy(counted)] = self.base.encode(to_floats(y[counted], "y"))
            return encoded
        codes, labels = pd.factorize(y[counted])
        if self.of_images and y.dtype.kind in "iu" and isinstance(self.labels[0], str):
            # A mask holds the numbers of classes that have names.
            labels = self.labels[class_indices(np.arange(self.width), labels)]
        places = np.full(y.shape, IGNORED, np.int16 if self.width < 2**15 else np.int32)
        places[counted] = self.base.encode(labels).numpy().astype(places.dtype)[codes]
        return torch.from_numpy(places)

    def counted(self, y: Tensor) -> Tensor:
        """Flags the encoded targets that are not ignored."""
        return ~y.isnan() if y.is_floating_point() else y != IGNORED

    def decode(self, y: Tensor) -> np.ndarray:
        """The targets that count, in one column."""
        return self.base.decode(_as_the_base_takes(y[self.counted(y)]))

    def as_numbers(self, y: Tensor) -> Tensor:
        raise DubitoError("That needs one target for each row, and these are dense.")

    def strata(self, y: Tensor) -> Tensor:
        """The rarest class that each row shows, so that every split has some of each."""
        if not len(self.labels):
            return super().strata(y)
        rows = (row.flatten().long() - IGNORED for row in y)
        shown = torch.stack([row.bincount(minlength=self.width + 1)[1:] > 0 for row in rows])
        return shown.sum(0).expand_as(shown).masked_fill(~shown, len(y) + 1).argmin(1)

    def summary(self, y: np.ndarray, weight: np.ndarray | None = None) -> tuple[float, ...]:
        """Of decoded targets, each of which counts once."""
        return self.base.summary(y)

    def baseline(self, summary: Sequence[float], rows: int) -> Distribution:
        return self.base.baseline(summary, rows)

    # Outputs

    def read(self, returned: Any) -> Tensor:
        found = logits_of(returned)
        parts = found if isinstance(found, tuple | list) else [found]
        axes = len(self.size)
        if all(isinstance(part, Tensor) and part.ndim - axes in (1, 2) for part in parts):
            parts = [self._with_width_last(part) for part in parts]
            flat = [part.flatten(0, axes) for part in parts]
            try:
                outputs = self.base.read(flat if len(flat) > 1 else flat[0])
                return outputs.reshape(*parts[0].shape[:-1], outputs.shape[-1])
            except DubitoError:
                pass
        each = f"{self.width} logits" if len(self.labels) else f"{self.width} outputs"
        shape = f"{self.width}, height, width" if self.of_images else f"tokens, {self.width}"
        raise DubitoError(
            f"The network returned {describe_returned(returned)}, but each "
            f"{'pixel' if self.of_images else 'token'} has a target and needs {each}. Make it "
            f"return shape (rows, {shape})."
        )

    def _with_width_last(self, part: Tensor) -> Tensor:
        if part.ndim == len(self.size) + 1:
            return part.unsqueeze(-1)
        # Transformers put the width last, and convolutions put it first.
        fits = (self.width, 1)
        is_last = not self.of_images and (part.shape[2] in fits or part.shape[1] not in fits)
        return part if is_last else part.permute(0, *range(2, part.ndim), 1)

    def at_size(self, outputs: Tensor, size: Sequence[int]) -> Tensor:
        """Members' outputs for targets of that size. An image's may be coarser than its mask."""
        if tuple(outputs.shape[2:-1]) == tuple(size):
            return outputs
        if not self.of_images:
            raise DubitoError(
                f"The network gives {outputs.shape[2]} answers for a row, and y has {size[0]}. "
                "Give a target for each token, with -100 for those that have none."
            )
        images = outputs.flatten(0, 1).movedim(-1, 1)
        images = F.interpolate(images, tuple(size), mode="bilinear")
        return images.movedim(1, -1).unflatten(0, outputs.shape[:2])

    def nll(self, outputs: Tensor, y: Tensor) -> Tensor:
        counted, outputs = self.counted(y), self.at_size(outputs, y.shape[2:])
        # Every likelihood gives these a finite loss, so no NaN reaches the gradient.
        filled = _as_the_base_takes(y.masked_fill(~counted, 0.5 if y.is_floating_point() else 0))
        each = self.base.nll(outputs.flatten(1, -2), filled.flatten(1))
        return mean_over_positions(each.view(y.shape), counted)

    def by_position(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For members that share their rows: the outputs and targets of the positions that count,
        as the `base` takes them, and the row that each is from.
        """
        counted = self.counted(y[0])
        outputs = self.at_size(outputs, y.shape[2:])[:, counted]
        return outputs, _as_the_base_takes(y[:, counted]), counted.nonzero()[:, 0]

    def distribution(self, outputs: Tensor) -> Distribution:
        """With a row for each position."""
        predicted = self.base.distribution(outputs.flatten(1, outputs.ndim - 2))
        return replace(predicted, grid=tuple(outputs.shape[2:-1]))

    def expected(self, outputs: Tensor) -> Tensor:
        return self.base.expected(outputs)

    def point_outputs(self, outputs: Tensor) -> Tensor:
        """(members, some positions, rows)."""
        flat = outputs.flatten(2, -2)
        some = (2 * torch.arange(_WATCHED) + 1) * flat.shape[2] // (2 * _WATCHED)
        return self.base.point_outputs(flat[:, :, some]).mT

    def disagreement(self, point_outputs: Tensor) -> Tensor:
        return self.base.disagreement(point_outputs.flatten(1))

    def output_scales(self, predicted: Any) -> dict[str, Tensor]:
        return self.base.output_scales(predicted)

    def unscaled(self) -> Self:
        return replace(self, base=self.base.unscaled())

    def suited_to(self, endings: Sequence[str]) -> Likelihood:
        return replace(self, base=self.base.suited_to(endings))

    def fit_noise(self, held_out: Iterable[HeldOut]) -> Self:
        def by_position(outputs: Tensor, y: Tensor, weight: Tensor) -> HeldOut:
            outputs, targets, rows = self.by_position(outputs, y[None])
            return outputs, targets[0], weight[rows]

        return replace(self, base=self.base.fit_noise(by_position(*each) for each in held_out))


def is_ignored(y: np.ndarray, ignore: Any) -> np.ndarray:
    """Flags the targets, as a user gives them, that stand for none."""
    none = ~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y)
    if ignore is None or (y.dtype.kind != "O" and isinstance(ignore, str) != (y.dtype.kind == "U")):
        return none
    return none | (y == ignore)


def mean_over_positions(values: Tensor, counted: Tensor) -> Tensor:
    """(members, rows). A row in which nothing counts gets 0."""
    total = values.masked_fill(~counted, 0).flatten(2).sum(2)
    return total / counted.flatten(2).sum(2).clamp(min=1)


def _as_the_base_takes(y: Tensor) -> Tensor:
    return y if y.is_floating_point() else y.long()
