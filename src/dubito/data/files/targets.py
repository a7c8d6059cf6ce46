"""The target of a file: which task it asks for, and its labels as they are written."""

import re

import numpy as np
import pandas as pd

from dubito.data.files.options import MOST_CLASSES, Say
from dubito.data.files.table import TableFile
from dubito.data.tables import cells
from dubito.data.tables.choosing import unread_amount
from dubito.data.tables.reading import NUMBERS, TEXT
from dubito.errors import DubitoError, counted, listed

CLASSIFICATION, REGRESSION = "classification", "regression"
HOLDS = {CLASSIFICATION: TEXT, REGRESSION: NUMBERS}
"""What a target's cells are read as."""


def infer_task(numbers: pd.Series | None) -> tuple[str, str]:
    """The task, for a target's values if they are numbers, and the reason if it may be wrong."""
    if numbers is None:
        return CLASSIFICATION, ""
    values = np.unique(numbers.dropna())
    if not np.isfinite(values).all() or (values % 1).any():
        return REGRESSION, ""
    numbered = 0 < len(values) <= 20 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    task = CLASSIFICATION if len(values) <= 5 or numbered else REGRESSION
    return task, f"the target has {counted(len(values), 'distinct whole number')}"


def shared_task(targets: dict[str, pd.Series]) -> tuple[str, str]:
    """For several targets, which are all yes/no labels or all numbers."""
    texts = [name for name, y in targets.items() if y.dtype.kind != "f"]
    many = [name for name, y in targets.items() if y.nunique() > 2]
    if not many:
        return CLASSIFICATION, "" if texts else "each target has two values"
    if not texts:
        return REGRESSION, ""
    raise DubitoError(
        f"Several targets must be all numbers or all yes/no labels, but {texts[0]!r} holds text "
        f"and {many[0]!r} has more than two values. Fit a model for each."
    )


def check_no_amounts(name: str, texts: pd.Series) -> None:
    """Refuse to infer classes from what looks like amounts."""
    classes = list(texts.dropna().unique())
    cell = unread_amount(classes)
    if cell and len(classes) > (5 if re.search(r"\d", cell) else 20):
        raise DubitoError(
            f"The target {name!r} looks like amounts, but {cell!r} is no number. Leave only the "
            "numbers in it, or give --task classification if these are classes."
        )


def totals(y: pd.Series, table: TableFile, lines: np.ndarray, say: Say) -> np.ndarray:
    """Marks a first row whose target is the sum of the rest, or such a row near the end."""
    values, marked = np.nan_to_num(y.to_numpy(float), posinf=0, neginf=0), np.zeros(len(y), bool)
    row = int(abs(values).argmax())
    rest = values[:row] if row else values[1:]
    if 0 < row < len(y) - 10 or np.count_nonzero(rest) < 5:
        return marked
    if abs(values[row]) > 2.1 * abs(rest).max() and np.isclose(values[row], rest.sum(), 1e-3, 0):
        marked[row] = True
        if row:  # A footer may go on with the mean.
            marked[row:] |= np.isclose(values[row:], rest.mean(), 1e-3, 0)
        say(
            f"Left out {counted(marked.sum(), 'row')} from {table.unit} {lines[row]}, whose target "
            "is the total of the others."
        )
    return marked


def as_labels(name: str, texts: pd.Series) -> np.ndarray:
    """Text, or integers where those would be written the same."""
    classes = texts.unique()
    if len(classes) > MOST_CLASSES or len(classes) > max(0.9 * len(texts), 20):
        raise DubitoError(
            f"The target {name!r} has {len(classes):,} different labels in {len(texts):,} rows. "
            f"Classes must repeat, and the limit is {MOST_CLASSES:,}. Choose another target, merge "
            "classes, or give --task regression if these are amounts."
        )
    plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in classes)
    return texts.to_numpy(object).astype(np.int64 if plain else object)


def match_labels(texts: pd.Series, classes: np.ndarray, say: Say) -> np.ndarray:
    """Each label's place among a model's classes, or -1."""
    exact = {cells.spell(label): place for place, label in enumerate(classes.tolist())}
    loose = pd.Series(list(exact.values()), [*map(_loosely, exact)])
    loose = loose[~loose.index.duplicated(keep=False)]
    texts = texts.astype(object)
    counts = texts.value_counts()
    places = {text: exact.get(text, loose.get(_loosely(text), -1)) for text in counts.index}
    if near := [text for text, place in places.items() if place >= 0 and text not in exact]:
        say(f"Took {listed(near)} for {listed(classes[[places[text] for text in near]])}.")
    unknown = counts[[text for text, place in places.items() if place < 0]]
    if unknown.sum() == len(texts):
        raise DubitoError(
            f"The target holds {listed(unknown.index)}, but the model's classes are "
            f"{listed(classes)}. Use the same labels, or give another --target."
        )
    return texts.map(places).to_numpy(np.int64)


def _loosely(label: str) -> str:
    return cells.loosely(label.removesuffix(" 00:00:00"))
