"""The ways that people spell missing values, numbers, booleans and dates."""

import itertools
import math
import re
import unicodedata
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

NO_LABEL = frozenset(
    ["", *"? na n/a n.a. nan nat null <na> \\n #n/a #na #nv #div/0! #value! #ref! #num!".split()]
)
"""What stands for a missing value, in lower case, even among class labels."""
MISSING = NO_LABEL | {
    *"none nil missing n.a n.d. (null) (blank) #name? #null! . - -- --- – —".split()
}

UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
"""A character of a script that puts no spaces between words, as Thai, Khmer and Chinese."""

_TRUE = "true t yes y wahr vrai verdadero vero ja oui".split()
_FALSE = "false f no n falsch faux falso nein non".split()
_BOOLEANS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)

_UNSEEN = {0xA0: " ", 0x202F: " ", 0x200B: None, 0xFEFF: None}
_PLAIN_SIGNS = str.maketrans("−–—－．，％", "----.,%")
_CURRENCY = re.compile(r"(?:US|[RAC])?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł")
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "kr.": "kr"}
_NO_CENTS = re.compile(r"(?<=\d[.,]) ?--?(?=\)?$)")
_GROUPED = r"[1-9]\d{{0,2}}(?P<mark>[{} '’])(?:\d{{2,3}}(?P=mark))*\d{{3}}"
_NUMBER = {
    point: re.compile(
        rf"[+-]?(?:(?:\d+|{_GROUPED.format(group)})(?:[{point}]\d*)?|[{point}]\d+)(?:e[+-]?\d+)?"
        r"|[+-]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for point, group in (".,", ",.")
}
_NOT_BARE = re.compile(r"[^0-9e.,+?-]")
_NOT_PLAIN = {point: re.compile(rf"[^0-9eE+\-\0{point}]") for point in ".,"}

_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?))?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    r"(?:(?P<a>\d\d?)(?:[/-]|\.(?=\d\d\.|\d\.\d{4}))(?P<b>\d\d?)[/.-](?P<year>\d{4}|\d\d)"
    r"|\d{4}[/.-]\d\d?[/.-]\d\d?|(?:19|20)\d\d(?:-\d\d|[01]\d[0-3]\d)"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}[ -]?{_MONTH},?[ -]?|{_MONTH} {_DAY},? )(?P<end>\d{{4}}|\d\d)"
    rf"|{_MONTH}[ -]\d{{4}})(?P<clock>(?:t|,? +){_CLOCK})?",
    re.IGNORECASE,
)
_TIME = re.compile(_CLOCK, re.IGNORECASE)


def spell(value: Any) -> str:
    """One cell as trimmed text. A whole number has no fraction, whatever its type."""
    if isinstance(value, str):
        text = value.strip()
        return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_UNSEEN))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return "" if pd.isna(value) is True else str(_plain(value))


def _plain(value: Any) -> Any:
    """Each library hands over the same list in another type."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return [*map(_plain, value)] if isinstance(value, list) else value


def distinct(column: pd.Series, missing: Collection[str] = MISSING) -> tuple[np.ndarray, list[str]]:
    """The distinct cells as text, and each row's place among them, or -1 where it is missing."""
    if len(column) == 1 and isinstance(cell := column.array[0], str):  # As a server is given.
        blank = (text := spell(cell)).lower() in missing
        return np.array([-blank]), [] if blank else [text]
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists and dicts cannot be hashed.
        codes, values = pd.factorize(np.array([*map(spell, column)], object))
    texts = values.tolist()
    # Most long columns are plain numbers, with nothing to trim and no word for a missing value.
    if pd.api.types.infer_dtype(values) == "string" and not _NOT_BARE.search("".join(texts)):
        blanks = np.array([text in missing for text in texts], bool)
        places = np.append(np.where(blanks, -1, np.cumsum(~blanks) - 1), -1)
        return places[codes], list(itertools.compress(texts, ~blanks))
    cells = [None if (text := spell(v)).lower() in missing else text for v in texts]
    places, values = pd.factorize(np.array([*cells, None], dtype=object))
    return places[codes], values.tolist()


def loosely(text: str) -> str:
    """What is left of a label without its case, width, closing full stop or number's padding."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    if whole := re.fullmatch(r"\+?(-?)0*(\d+)(?:[.,]0{1,2})?", text):
        return whole[1] + whole[2]
    return text


def alike(first: str, second: str) -> bool:
    """Whether two cells may spell one value."""
    pair = [first, second]
    readings = to_booleans(pair), to_numbers(pair, "."), to_numbers(pair, ",")
    values = np.array(readings).T
    return loosely(first) == loosely(second) or bool(np.isin(values[0], values[1]).any())


def are_booleans(cells: list[str]) -> bool:
    """Whether all are. Single letters must be a pair, since F and N may be two categories."""
    words = {cell.lower() for cell in cells}
    letters = {word for word in words if len(word) == 1}
    return words <= _BOOLEANS.keys() and (letters <= {"t", "f"} or letters <= {"y", "n"})


def to_booleans(cells: list[str]) -> np.ndarray:
    """1 and 0, and NaN for a cell that is neither."""
    return np.array([_BOOLEANS.get(cell.lower(), math.nan) for cell in cells], dtype=float)


def to_numbers(cells: list[str], point: str) -> np.ndarray:
    """Numbers with `point` as their decimal mark, and NaN for a cell that is none."""
    joined = "\0".join(cells)
    if cells and not _NOT_PLAIN[point].search(joined) and joined.count("\0") < len(cells):
        try:
            return np.array(joined.replace(",", ".").split("\0"), dtype=float)
        except ValueError:
            pass
    return np.array([_number(cell, point) for cell in cells], dtype=float)


def units(cells: list[str]) -> list[str]:
    """Each number's currency or per cent sign, or "". Nothing, if no cell has one."""
    if not _NOT_BARE.search("".join(cells)):
        return []
    found = [_CURRENCY.search(cell) or re.search("[%％]", cell) for cell in cells]
    return [_SIGNS.get(sign[0], sign[0]) if sign else "" for sign in found] if any(found) else []


def to_dates(cells: list[str], form: str) -> np.ndarray:
    """Seconds since 1970 in UTC, and NaN for a cell that is no date.

    `form` is dmy, mdy or ymd. As in "dmy:1930", it may give the first year that two digits mean.
    """
    order, _, first = form.partition(":")
    if not any(dates := [_year_first(cell, order, int(first or 1969)) for cell in cells]):
        return np.full(len(cells), np.nan)
    texts = pd.Series(dates, dtype=object)
    found = seconds(pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True))
    # The general parser is slow, and would swap a month of 13 with the day.
    rest = np.isnan(found) & texts.str.contains(r"[A-SU-Ya-z,]| \d:", na=False).to_numpy(bool)
    with warnings.catch_warnings(action="ignore"):
        found[rest] = seconds(
            pd.to_datetime(texts[rest], format="mixed", errors="coerce", utc=True)
        )
    return found


def from_serials(cells: list[str]) -> np.ndarray:
    """As `to_dates`, for the day counts that a spreadsheet shows once a date loses its format."""
    days = to_numbers(cells, ".")
    return np.where((days > 10_000) & (days < 80_000), (days - 25_569) * 86_400, np.nan).round()


def looks_like_date(cell: str) -> bool:
    """Whether it has the shape of a date or a time, be it valid or not."""
    return bool(_DATE.fullmatch(cell) or _TIME.fullmatch(cell))


def seconds(dates: pd.Series) -> np.ndarray:
    """Dates as seconds since 1970 in UTC, with NaN for NaT."""
    stamps = pd.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _number(cell: str, point: str) -> float:
    text = " ".join(_CURRENCY.sub(" ", cell).translate(_PLAIN_SIGNS).split())
    text = _NO_CENTS.sub("0", text)  # The dash in "51,-" is no minus.
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1].strip()}"
    elif text.endswith("-"):
        text = f"-{text[:-1].strip()}"
    share = text.endswith("%")
    text = text.removesuffix("%").strip().replace("- ", "-").replace("+ ", "+")
    if not (found := _NUMBER[point].fullmatch(text)):
        return math.nan
    text = text.replace(found["mark"] or " ", "").replace(",", ".")
    if share and text[-1].isdigit() and "e" not in text.lower():
        return float(f"{text}e-2")  # Dividing would round twice.
    return float(text) / (100 if share else 1)


def _year_first(cell: str, order: str, first: int) -> str | None:
    def whole(year: str) -> str:
        return year if len(year) == 4 else str(first + (int(year) - first) % 100)

    cell = " ".join(cell.split())
    if _TIME.fullmatch(cell):
        return f"1970-01-01 {cell}"
    if not (found := _DATE.fullmatch(cell)):
        return None
    if found["end"]:
        return cell[: found.start("end")] + whole(found["end"]) + cell[found.end("end") :]
    if not found["year"]:
        return cell
    parts = dict(zip(order, found.group("a", "b", "year"), strict=True))
    day, month, year = (parts[part] for part in "dmy")
    if int(month) > 12 or len(day) > 2 or len(year) < 2:
        return None
    if order == "mdy" and cell[len(month)] == ".":
        return None
    return f"{whole(year)}-{month:0>2}-{day:0>2}{found['clock'] or ''}"
