"""How a wrapped model's rows are described, for drift and for the model of its errors.

Nothing is downloaded for that: texts are read as n-grams, and images as thumbnails.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dubito.data import items
from dubito.data.embedded import LONE_NAMES, EmbeddedColumn, EmbeddedFrame, cells_of
from dubito.data.embedding import Embedder, Embedding, text_of
from dubito.data.frames import select
from dubito.data.image_files import grey_range_of, survey
from dubito.data.inputs import Images, Inputs, recognise
from dubito.data.sources import InMemory
from dubito.data.tables.columns import Number
from dubito.data.tables.frame import Frame
from dubito.data.tables.media import find_media
from dubito.data.tables.reading import NUMBERS, Cells
from dubito.errors import DubitoError, listed
from dubito.nets.backbones.base import TEXTS, Backbone
from dubito.nets.backbones.ngrams import WIDTH_ALONE, WIDTH_IN_A_TABLE, NGrams

_THUMBNAIL = 64
# A wider array of numbers is read as a whole, since reading column by column would take long.
_MOST_COLUMNS = 500


def described(rows: Any, predictions: Sequence[str] = ()) -> tuple[Inputs, Any]:
    """The inputs that suit opened rows, and the rows with any features found.

    The columns of `predictions` are numbers, whatever they look like.
    """
    if items.are_items(rows):
        if items.kind_of(rows) == TEXTS:
            return through(_n_grams(rows, WIDTH_ALONE), rows, Embedder())
        images = Images(survey(rows).shape(_THUMBNAIL), grey_range=grey_range_of(rows))
        return images.learn([rows]), rows
    is_wide = rows.shape[1] > _MOST_COLUMNS and isinstance(rows, np.ndarray)
    if rows.ndim > 2 or (is_wide and rows.dtype.kind in "fiub" and np.isfinite(rows).all()):
        return recognise(rows, None, False).learn(x for x, _ in InMemory(rows).chunks()), rows
    table = pd.DataFrame(rows)
    return _of_table(table.set_axis([*map(str, table.columns)], axis=1), predictions)


def through(backbone: Backbone, rows: Any, how: Embedder) -> tuple[Inputs, pd.DataFrame]:
    """As `described`, for texts or images that this backbone reads."""
    name = LONE_NAMES[backbone.takes]
    if isinstance(rows, pd.DataFrame):
        label = media_column(rows, backbone.takes)
        name, rows = str(label), rows[label].to_numpy(object)
    cells = how(backbone, cells_of(rows, backbone.takes))
    column = EmbeddedColumn.of(name, cells, backbone, alone=True)
    inputs = EmbeddedFrame.over(Frame((0,)), (name,), [column])
    return inputs, pd.DataFrame({name: cells}, dtype=object)


def media_column(table: pd.DataFrame, takes: str) -> Any:
    """The label of the one column that holds such texts or images."""
    found = [
        label for label, column in table.items() if any(isinstance(c, Embedding) for c in column)
    ]
    if not found and table.shape[1] > 1:
        media = find_media(table, eager=True)[1]
        found = [label for label in table if media.get(str(label)) == takes]
    if len(found := found if table.shape[1] > 1 else list(table)) != 1:
        raise DubitoError(
            f"The model reads one column of {takes}, and X has {listed(table.columns)}. Give that "
            "column alone."
        )
    return found[0]


def _of_table(table: pd.DataFrame, predictions: Sequence[str]) -> tuple[Inputs, pd.DataFrame]:
    plain, media = find_media(table, eager=False)
    texts = [name for name, takes in media.items() if takes == TEXTS]
    if not (plain.used or texts or predictions):
        plain = Frame.of(table)  # It takes what is left, or says why nothing is.
    forced = []
    for name, column in select(table, tuple(predictions)).items():
        given = Cells(name, column.infer_objects())
        forced.append(Number.of(name, given.read(NUMBERS, given.settled(NUMBERS, "."))))
    plain = plain.using([*plain.used, *forced])
    if not texts:
        return plain, table
    table, columns = table.copy(deep=False), []
    for name in texts:
        cells = table[name].to_numpy(object)
        backbone = _n_grams(cells, WIDTH_IN_A_TABLE if plain.used else WIDTH_ALONE)
        table[name] = pd.Series(cells := Embedder()(backbone, cells), table.index, object)
        columns.append(EmbeddedColumn.of(name, cells, backbone, alone=not plain.used))
    aside = {name: why for name, why in plain.aside.items() if name not in texts}
    return EmbeddedFrame.over(replace(plain, aside=aside), plain.names, columns), table


def _n_grams(cells: np.ndarray, width: int) -> NGrams:
    return NGrams.of([text_of(cell) for cell in cells if not items.is_blank(cell)], width)
