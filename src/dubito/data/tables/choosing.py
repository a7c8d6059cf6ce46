"""Which columns a model learns from, and as what."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dubito.data.frames import is_nested
from dubito.data.tables import cells
from dubito.data.tables.columns import Boolean, Category, Column, Date, Number
from dubito.data.tables.reading import BOOLEANS, DATES, EXACT, NUMBERS, TEXT, Cells

IDENTIFIER, FREE_TEXT, CONSTANT = "an identifier", "free text", "constant"

NESTED = "lists or records that seldom repeat; give each of their values a column to use them"

MOST_FEATURES = 100
_MOST_LEVELS = 10_000
FEW_LEVELS = 16
# Rows times features: 512 MB, which training holds more than once.
_MOST_VALUES = 2**27

_NAMES_AN_INDEX = re.compile(r"(?i)|#|index|idx|row|n[or]\.?|unnamed: \d+")
_NAMES_AN_ID = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^id[\W_]"
    r"|(?:sample|serial|row|record|case|order|invoice|account|customer)[\W_]?(?:number|no|nr)\.?$)"
    r"|[a-z]I[dD]$"
)
NAMES_A_TIME = re.compile(r"(?i)(?:^|[\W_])(?:year|month|week|day|hour|time|age)s?(?:$|[\W_])")
_CALENDAR = re.compile(
    r"((is|of|the|in|iso|flag|type|name|num|number|no)*"
    r"(year|yr|quarter|season|month|mnth|week|weekend|(work|working|holi)?day|dow|hour|hr|date))+"
    r"(flag|type|name|num|number|no)?"
)
_AMOUNT = re.compile(
    r"(?:[A-Z]{3} |[A-Z][a-z]\.? |[^\w\s]{1,2} ?)?\d+(?:[.,' ]\d{3})*(?:[.,]\d+)?"
    r"(?:\D{1,12}|\W?[a-z]{1,2}[23]| ?[a-z'′]{1,3} ?\d\d? ?[a-z\"″]{1,3})?"
)
_A_DATE = re.compile(
    r"\b(?:\d\d?:\d\d|(?:19|20)\d\d(?:\W\d\d?\W\d|\W?[QW]\d|年)|\d\d?\W+\w+\W+(?:19|20)\d\d\b)"
)


def choose(given: Cells, holds: str, values: pd.Series, counters: bool) -> Column | str:
    """The column, or the reason to set it aside. With `counters`, a row number is a number."""
    name, missing = given.name, int(values.isna().sum())
    if missing == len(values):
        return "empty"
    present = values.dropna()
    if holds == DATES:
        given.check_dates(values)
    elif holds == NUMBERS:
        given.check_form(holds, ".")
    # One value among blanks is a tick box, which does say something.
    if (present == present.iloc[0]).all() and missing < 5:
        return CONSTANT
    if holds == BOOLEANS:
        return Boolean(name, missing)
    if holds == DATES:
        return Date.of(name, values)
    if holds == NUMBERS:
        # Float64 declares a column to be numbers, as the category type declares categories.
        if counters or given.given.dtype == "Float64" or not (present == present.round()).all():
            return Number.of(name, values)
        if not (_NAMES_AN_ID.search(name) or _NAMES_AN_INDEX.fullmatch(name)):
            counts = given.whole() and _counts_rows(name, present)
            return IDENTIFIER if counts else Number.of(name, values)
        if present.abs().max() >= EXACT and not given.long():
            return f"{IDENTIFIER} that lost digits as a float; give it as text or integers"
        values = given.read(TEXT)
        # Tables that were joined repeat their row numbers.
        if _NAMES_AN_INDEX.fullmatch(name) and values.nunique() > FEW_LEVELS:
            return IDENTIFIER
    found = category(name, values, given.declared)
    return NESTED if isinstance(found, str) and is_nested(given.given) else found


def is_calendar(name: str) -> bool:
    """Whether a column is named like a part of the calendar, as `day_of_week` is."""
    return len(name) < 30 and bool(_CALENDAR.fullmatch(re.sub(r"[\W_]", "", name.lower())))


def unread_amount(texts: Sequence[str]) -> str | None:
    """If these distinct cells are mostly amounts, the first that is no number, such as "5 kg"."""
    probe = list(texts[:1000])
    if sum(bool(_AMOUNT.fullmatch(text)) for text in probe) < 0.8 * len(probe):
        return None
    unread = np.isnan(cells.to_numbers(probe, ".")) & np.isnan(cells.to_numbers(probe, ","))
    return probe[unread.argmax()] if unread.any() else None


def within_memory(columns: list[Column], rows: int) -> list[Column]:
    """The same columns, with more levels pooled if the encoded table would be too large."""
    for most in range(MOST_FEATURES, 3, -1):
        columns = [
            replace(each, common=most)
            if isinstance(each, Category) and each.common > most
            else each
            for each in columns
        ]
        if rows * sum(each.width for each in columns) <= _MOST_VALUES:
            break
    return columns


def _counts_rows(name: str, values: pd.Series) -> bool:
    """Whether no number repeats, though measurements so close together would have, many times."""
    repeats = len(values) ** 2 / (2 * np.ptp(values.to_numpy()))
    return repeats > 10 and values.is_unique and not NAMES_A_TIME.search(name)


def _unread(name: str, texts: list[str]) -> str | None:
    """Why text that seldom repeats is of no use, if it looks like numbers or dates."""
    texts = texts[:1000]
    if _NAMES_AN_ID.search(name):
        return None
    if cell := unread_amount(texts):
        return f"numbers with text, as in {cell[:40]!r}; leave only the numbers to use it"
    dated = [text for text in texts if len(text) < 50 and _A_DATE.search(text)]
    if len(dated) >= 0.8 * len(texts):
        cell = texts[np.isnan(cells.to_dates(texts, "dmy")).argmax()]
        return f"dates that cannot be read, as in {cell[:40]!r}; write 2024-01-31 09:30-05:00"
    if all(map(str.isdigit, texts)) and any(text[0] == "0" != text for text in texts):
        return "codes with leading zeros; if they are amounts, give --number or the type Float64"
    return None


def mean_words(texts: Sequence[str]) -> float:
    """Chinese, Japanese and Thai have no spaces, and about two characters to a word."""
    return float(
        np.mean([len(text.split()) + len(cells.UNSPACED.findall(text)) / 2 for text in texts])
    )


def category(name: str, values: pd.Series, declared: bool) -> Category | str:
    """From text. Unless it is `declared` to be one, there may be a reason to set it aside."""
    # Ties go by name, so that the order of the rows does not matter.
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels, rows, once = len(counts), int(counts.sum()), int((counts == 1).sum())
    if not declared:
        if mean_words(counts.index[:1000]) >= 4 and levels > 5 and once >= levels / 2:
            return _unread(name, list(counts.index)) or FREE_TEXT
        if once == rows >= 5 or (levels > FEW_LEVELS and levels > 0.4 * rows):
            return _unread(name, list(counts.index)) or IDENTIFIER
    common = levels if levels <= FEW_LEVELS else max(int((counts >= 3).sum()), 1)
    closed = once <= rows / 2000 and levels <= _MOST_LEVELS
    known = tuple(counts.index[:_MOST_LEVELS])
    return Category(name, len(values) - rows, known, min(common, MOST_FEATURES), closed)
