"""Paths of images in a table's file."""

import os

import pandas as pd

from dubito.data import items
from dubito.nets.backbones.base import IMAGES


def beside(path: str, column: pd.Series) -> pd.Series:
    """The column, with paths of images made to start from the table's folder if they are there."""
    folder = os.path.dirname(os.path.expanduser(path))
    if not folder or column.dtype != object:
        return column
    some = items.probe(column.iloc[:: 1 + len(column) // 2000].to_numpy())
    paths = [os.path.join(folder, cell) for cell in some if isinstance(cell, str)]
    if items.kind_of(paths) != IMAGES or not any(map(items.exists, paths)):
        return column
    joined = (None if items.is_blank(cell) else os.path.join(folder, cell) for cell in column)
    return pd.Series(items.objects(joined), column.index, object)
