"""Which columns of a table hold images or free text."""

from dataclasses import replace

import pandas as pd

from dubito.data import items
from dubito.data.frames import is_nested, select
from dubito.data.tables.choosing import FEW_LEVELS, FREE_TEXT, IDENTIFIER, MOST_FEATURES, mean_words
from dubito.data.tables.columns import Category
from dubito.data.tables.frame import Frame
from dubito.nets.backbones.base import IMAGES, TEXTS


def find_media(table: pd.DataFrame, eager: bool) -> tuple[Frame, dict[str, str]]:
    """The plain columns, with the others set aside; and what each of those others holds.

    Short phrases may be names, and sentences that repeat may be a category. They count as text
    only if nothing else is left, or if the caller is `eager`.
    """
    names = tuple(map(str, table.columns))
    table = select(table, tuple(dict.fromkeys(names)))
    probes = {
        name: items.probe(column.iloc[:: 1 + len(table) // 2000].to_numpy(object))
        for name, column in table.items()
        if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)
        if not is_nested(column)
    }
    pictured = [name for name, some in probes.items() if items.kind_of(some) == IMAGES]
    images = [name for name in pictured if any(map(items.exists, probes[name]))]
    plain = Frame.of(table.drop(columns=images), may_be_empty=True)
    media, aside = dict.fromkeys(images, IMAGES), plain.aside | dict.fromkeys(images, IMAGES)
    for name, why in plain.aside.items():
        if name in pictured:
            aside[name] = f"paths of images that are not there, such as {str(probes[name][0])!r}"
        elif why == FREE_TEXT:
            media[name] = TEXTS
    levels = {c.name: len(c.levels) for c in plain.used if isinstance(c, Category)}
    words = {n: mean_words([*map(str, some)]) for n, some in probes.items() if some}
    words = {name: count for name, count in words.items() if name not in pictured}
    for name, count in words.items():
        alone = not media and all(column.name == name for column in plain.used)
        if plain.aside.get(name) == IDENTIFIER:
            taken = (eager or alone) and count >= 1.5
        else:
            many = FEW_LEVELS if eager or alone else MOST_FEATURES
            taken = count >= 4 and levels.get(name, 0) > many
        if taken or (eager and len(names) == 1):
            media[name] = TEXTS
    used = tuple(column for column in plain.used if column.name not in media)
    plain = replace(plain, shape=(sum(column.width for column in used),), used=used)
    return replace(plain, names=names, aside=aside), {n: media[n] for n in names if n in media}
