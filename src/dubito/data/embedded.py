"""Images and texts as a backbone's features, alone or as columns of a table."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.core.input_spec import InputSpec
from dubito.data.embedding import Embedder
from dubito.data.frames import select
from dubito.data.images import as_images
from dubito.data.items import are_items, objects
from dubito.data.tables.columns import Column
from dubito.data.tables.frame import Frame
from dubito.data.tables.reading import TEXT
from dubito.errors import DubitoError
from dubito.nets.backbones.base import ARRAYS, IMAGES, TEXTS, WORDS, Backbone

LONE_NAMES = {IMAGES: "image", TEXTS: "text", WORDS: "sentence", ARRAYS: "x"}
"""What the one column is called where X is no table."""

# Beside other columns, an image or a text varies as much as this many of them.
_WORTH_IN_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class EmbeddedColumn(Column, kind="embedded-column", holds_rows=False):
    """A backbone's features, as a direction of length `scale`."""

    backbone: Backbone
    centre: Tensor
    """The mean direction in training, which stands in for a missing value."""
    scale: float
    required: bool = True
    """If not, `auto` took it unasked, so its absence or a broken image gets only a warning."""

    holds = TEXT

    @classmethod
    def of(cls, name: str, cells: np.ndarray, backbone: Backbone, alone: bool) -> Self:
        """From what an `Embedder` gave."""
        present = [cell.features[: backbone.width] for cell in cells if cell is not None]
        if not present:
            raise DubitoError(f"Nothing in {name!r} can be read. Check the {backbone.takes}.")
        some = F.normalize(torch.from_numpy(np.stack(present[:: 1 + len(present) // 10_000])))
        variance = float(some.var(0, correction=0).sum()) or 1.0
        scale = math.sqrt((backbone.width if alone else _WORTH_IN_COLUMNS) / max(variance, 1e-3))
        return cls(name, len(cells) - len(present), backbone, some.mean(0), scale)

    @property
    def width(self) -> int:
        return self.backbone.width

    @property
    def _summary(self) -> str:
        return f"{self.backbone.takes}, as {self.width:,} features from {self.backbone}"

    @property
    def told_blanks(self) -> int:
        return self.missing

    def blank(self) -> Tensor:
        return self.scale * self.centre

    def encode(self, cells: pd.Series) -> Tensor:
        blank = np.zeros(self.width, np.float32)
        raw = np.stack([blank if cell is None else cell.features[: self.width] for cell in cells])
        return self.directions(torch.from_numpy(raw), torch.tensor(cells.isna().tolist()))

    def directions(self, raw: Tensor, absent: Tensor) -> Tensor:
        """From the backbone's features to encoded ones."""
        return self.scale * torch.where(absent[:, None], self.centre, F.normalize(raw))


@dataclass(frozen=True, eq=False)
class EmbeddedFrame(Frame, kind="embedded-frame", holds_rows=False):
    """The features of any plain columns, and then those of the `embedded` ones."""

    embedded: tuple[EmbeddedColumn, ...] = ()

    @classmethod
    def over(cls, plain: Frame, names: tuple[str, ...], embedded: list[EmbeddedColumn]) -> Self:
        width = plain.shape[0] + sum(column.width for column in embedded)
        return cls((width,), "float32", names, plain.used, plain.aside, plain.forms, (*embedded,))

    @property
    def spec(self) -> InputSpec:
        return replace(super().spec, embedded=self.shape[0] - self.plain_width)

    @property
    def every_column(self) -> tuple[Column, ...]:
        return (*self.used, *self.embedded)

    @property
    def backbones(self) -> dict[str, Backbone]:
        return {column.name: column.backbone for column in self.embedded}

    @property
    def lone(self) -> EmbeddedColumn | None:
        """The column, if it is all that the model reads."""
        return self.embedded[0] if len(self.every_column) == 1 else None

    @property
    def reads_images_alone(self) -> bool:
        return self.lone is not None and self.lone.backbone.takes == IMAGES

    def spans(self) -> dict[EmbeddedColumn, tuple[int, int]]:
        """Where each embedded column's features start and stop in an encoded row."""
        ends = self.plain_width + np.cumsum([column.width for column in self.embedded])
        return {c: (int(e) - c.width, int(e)) for c, e in zip(self.embedded, ends, strict=True)}

    def embed(self, chunk: Any, how: Embedder) -> pd.DataFrame:
        table = self._as_table(chunk)
        for column in self.embedded:
            cells = select(table, (column.name,))[column.name].to_numpy(object)
            cells = replace(how, skip_broken=how.skip_broken or not column.required)(
                column.backbone, cells
            )
            table[column.name] = pd.Series(cells, table.index, object)
        return table

    def read(self, chunk: Any, start: int = 0, owner: str = "the model") -> pd.DataFrame:
        table = self.embed(chunk, Embedder()).reset_index(drop=True)
        plain = super().read(table, start, owner) if self.used else None
        return pd.concat([plain, table[[column.name for column in self.embedded]]], axis=1)

    def encode(self, chunk: Any, start: int = 0, owner: str = "the model") -> Tensor:
        return self.encode_with_values(chunk, start, owner)[0]

    def encode_with_values(
        self, chunk: Any, start: int = 0, owner: str = "the model"
    ) -> tuple[Tensor, Tensor]:
        read = self.read(chunk, start, owner)
        numbers = {holds: torch.from_numpy(x) for holds, x in self.as_numbers(read).items()}
        x = self.joined(numbers, [column.encode(read[column.name]) for column in self.embedded])
        return x, self.values(numbers, x)

    def values(self, numbers: Mapping[str, Tensor], x: Tensor) -> Tensor:
        """An image or a text is 0, unless it is missing."""
        each = [super().values(numbers, x)] if self.used else []
        for column, (start, stop) in self.spans().items():
            gaps = (x[:, start:stop] - column.blank()).abs().amax(1, keepdim=True).double()
            each.append(torch.zeros_like(gaps).masked_fill(gaps == 0, math.nan))
        return torch.cat(each, 1)

    def joined(self, numbers: Mapping[str, Tensor], embedded: list[Tensor]) -> Tensor:
        """Encoded rows, from `as_numbers` and each embedded column's `directions`."""
        return torch.cat([self.features(numbers), *embedded] if self.used else embedded, 1)

    def _as_table(self, chunk: Any) -> pd.DataFrame:
        """A new frame, which has each embedded column under its name."""
        lone = self.lone
        if not isinstance(chunk, pd.DataFrame):
            if lone and (chunk.ndim != 2 or lone.backbone.takes == ARRAYS):
                return pd.DataFrame({lone.name: cells_of(chunk, lone.backbone.takes)}, dtype=object)
            self._check_width(chunk.shape, "the model", len(self.names))
            return pd.DataFrame(chunk, columns=self.names)
        table = chunk.set_axis([*map(str, chunk.columns)], axis=1).copy(deep=False)
        if lone and table.shape[1] == 1 and lone.name == LONE_NAMES[lone.backbone.takes]:
            return table.set_axis([lone.name], axis=1)
        for column in self.embedded:
            if not column.required and column.name not in table:
                table[column.name] = None
                warnings.warn(
                    f"X lacks the column {column.name!r}, whose {column.backbone.takes} the model "
                    "reads, so its predictions are less sure. Add it, or fit without it.",
                    stacklevel=2,
                )
        return table


def cells_of(chunk: np.ndarray, takes: str) -> np.ndarray:
    """An array's rows as items."""
    if are_items(chunk):
        return chunk
    if takes == IMAGES and chunk.ndim == 3 and chunk.shape[-1] in (3, 4):
        raise DubitoError(f"X has the shape of one image, {chunk.shape}. Pass X[None].")
    return objects(as_images(chunk) if takes == IMAGES else chunk)
