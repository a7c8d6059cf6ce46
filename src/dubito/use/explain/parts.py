"""What a row is made of, and the row with some of that left out."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from dubito.core.predictor import Query
from dubito.data.items import objects
from dubito.data.tables.cells import UNSPACED

Encode = Callable[[np.ndarray], Query]
"""From images or texts to rows that a predictor can read."""

_MOST_PHRASES, _VALUES, _IMAGES_AT_ONCE = 24, 2**22, 8
# A table's row gets about twice this many evaluations, unless that leaves too few backgrounds.
_EFFORT, _FEWEST_BACKGROUNDS = 720, 8
_REGIONS = [
    *("top left", "top", "top right"),
    *("left", "centre", "right"),
    *("bottom left", "bottom", "bottom right"),
]


class Parts(ABC):
    """The players of one row's game."""

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def query(self, present: np.ndarray, backgrounds: np.ndarray) -> Query:
        """One row for each of the masks, (n, parts), with the background at that place."""

    @property
    def backgrounds(self) -> int:
        return 1

    @property
    def pairs(self) -> int:
        """Of permutations, for each background."""
        return 4

    @property
    def step(self) -> int:
        """How many rows to ask of `query` at once."""
        return 256


@dataclass(frozen=True, eq=False)
class Columns(Parts):
    """A column that is left out has a training row's value."""

    columns: Sequence[str]
    owners: Tensor
    """For each feature, the place of its column. One past the last stays as it is."""
    rows: Tensor
    """The row, or one for each of the background's."""
    background: Tensor
    given: tuple[pd.DataFrame, Mapping[str, Sequence[Any]]] | None = None
    """Both as a user would give them, for a predictor that reads those."""

    @property
    def names(self) -> Sequence[str]:
        return self.columns

    def query(self, present: np.ndarray, backgrounds: np.ndarray) -> Query:
        kept = torch.from_numpy(np.pad(present, ((0, 0), (0, 1)), constant_values=True))
        rows = self.rows[backgrounds % len(self.rows)]
        encoded = torch.where(kept[:, self.owners], rows, self.background[backgrounds])
        if self.given is None:
            return Query(encoded)
        table, typical = self.given
        table, mixed = table.iloc[backgrounds % len(table)].reset_index(drop=True), {}
        for name, own in zip(self.columns, present.T, strict=True):
            if name in typical and not own.all():
                others = objects(typical[name])[backgrounds % len(typical[name])]
                mixed[name] = pd.Series(
                    np.where(own, table[name].to_numpy(object), others), dtype=object
                )
        return Query(encoded, table.assign(**mixed))

    @property
    def backgrounds(self) -> int:
        return min(max(_EFFORT // len(self.columns), _FEWEST_BACKGROUNDS), len(self.background))

    @property
    def pairs(self) -> int:
        return max(_EFFORT // (len(self.columns) * self.backgrounds), 1)

    @property
    def step(self) -> int:
        return max(_VALUES // self.rows.shape[1], 1)


@dataclass(frozen=True, eq=False)
class Words(Parts):
    """A word that is left out is dropped. In a long text, neighbours go together."""

    phrases: Sequence[str]
    """Each with the space after it, so that they join to the text."""
    encode: Encode

    @classmethod
    def of(cls, text: str, encode: Encode) -> Words:
        """In a script with no spaces, each character counts as a word, with its marks."""
        starts = [0, *(place for place in range(1, len(text)) if _starts_word(text, place))]
        runs = np.array_split(starts, min(len(starts), _MOST_PHRASES))
        cuts = [*(run[0] for run in runs), len(text)]
        return cls([text[start:stop] for start, stop in pairwise(cuts)], encode)

    @property
    def names(self) -> Sequence[str]:
        return [" ".join(phrase.split()) for phrase in self.phrases]

    def query(self, present: np.ndarray, backgrounds: np.ndarray) -> Query:
        return self.encode(objects("".join(compress(self.phrases, mask)) for mask in present))

    @property
    def step(self) -> int:
        return min(max(_VALUES // sum(map(len, self.phrases)), 1), 256)


def _starts_word(text: str, place: int) -> bool:
    before, here = text[place - 1], text[place]
    if here.isspace() or before.isspace():
        return not here.isspace()
    is_letter = unicodedata.category(here)[0] in "LN"
    return is_letter and bool(UNSPACED.match(here) or UNSPACED.match(before))


@dataclass(frozen=True, eq=False)
class Regions(Parts):
    """A ninth of an image that is left out is painted in the image's mean colour."""

    image: Any
    """A PIL image, or an array (channels, height, width)."""
    encode: Encode

    @property
    def names(self) -> Sequence[str]:
        return _REGIONS

    def query(self, present: np.ndarray, backgrounds: np.ndarray) -> Query:
        picture = isinstance(self.image, Image.Image)
        pixels = np.asarray(self.image.convert("RGB")).transpose(2, 0, 1) if picture else self.image
        down, across = (np.arange(side) * 3 // side for side in pixels.shape[1:])
        fill = pixels.mean((1, 2), keepdims=True).astype(pixels.dtype)
        each = (np.where(mask[3 * down[:, None] + across], pixels, fill) for mask in present)
        return self.encode(
            objects(Image.fromarray(x.transpose(1, 2, 0)) if picture else x for x in each)
        )

    @property
    def step(self) -> int:
        return _IMAGES_AT_ONCE
