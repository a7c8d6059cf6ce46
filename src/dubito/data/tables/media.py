"""Which columns of a table hold images or free text."""

from dataclasses import replace

import pandas as pd

from dubito.backbones.base import IMAGES, TEXTS
from dubito.data import items
from dubito.data.frames import select
from dubito.data.tables.choosing import FREE_TEXT, IDENTIFIER, mean_words
from dubito.data.tables.frame import Frame


def find_media(table: pd.DataFrame, eager: bool) -> tuple[Frame, dict[str, str]]:
    """The plain columns, with the others set aside; and what each of those others holds.

    Short phrases that never repeat may be names, so they count as text only if nothing else is
    left, or if the caller is `eager`.
    """
    names = tuple(map(str, table.columns))
    table = select(table, tuple(dict.fromkeys(names)))
    probes = {
        name: items.probe(column.iloc[:: 1 + len(table) // 2000].to_numpy(object))
        for name, column in table.items()
        if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)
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
    for name, why in plain.aside.items():
        if why == IDENTIFIER and name not in pictured and probes.get(name):
            lacking = not plain.used and not media
            if (eager or lacking) and mean_words([*map(str, probes[name])]) >= 1.5:
                media[name] = TEXTS
    return replace(plain, names=names, aside=aside), {n: media[n] for n in names if n in media}
