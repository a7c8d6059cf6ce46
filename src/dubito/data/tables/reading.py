"""What a column holds, and its values.

A column holds numbers, booleans, dates or text. Numbers and dates that are written out have a
*form*: a decimal mark, or the order of a date. Some cells read either way, as 1,234 does.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dubito.data.tables import cells, zones
from dubito.errors import DubitoError

NUMBERS, BOOLEANS, DATES, TEXT = "numbers", "booleans", "dates", "text"
FORMS = {NUMBERS: (".", ","), DATES: ("dmy", "mdy", "ymd"), BOOLEANS: ("",), TEXT: ("",)}

EXACT = 2**53
"""From here on, a float cannot tell one whole number from the next."""

NOT_ONE, TWO_WAYS = "is not one", "reads in two ways"
NO_CENTURY, NO_DATE = "could be in either century", "looks like a stand-in for no date"
NO_ZONE = "has no time zone, as others have"

_PROBE = 200
_YEAR = 365.2425 * 86400
_PADDED = re.compile(r"0\d+")
_WHOLE = re.compile(r"[+-]?\d+(?:\.0)?")
# These are no dates at all or, for pandas 2, out of its range.
_NO_DATE = re.compile(r"^(?:0000-|00[/.]00|0001-|9999-)|[/.](?:0001|9999)\b")
_THREE_PLACES = re.compile(r"-?\d+\.\d{3}")
_TYPED = {"f": NUMBERS, "i": NUMBERS, "u": NUMBERS, "m": NUMBERS, "b": BOOLEANS, "M": DATES}


class CellError(DubitoError):
    """A cell that cannot be read, and `why`. A file's reader words it anew."""

    def __init__(self, column: str, row: int, cell: str, holds: str, why: str) -> None:
        self.column, self.row, self.cell, self.holds, self.why = column, row, cell, holds, why
        if (holds, why) == (DATES, TWO_WAYS):
            short = re.match(r"\d\d\D\d\d?\D\d\d(?!\d)", cell)
            why = f"could be {'year first, ' if short else ''}day first or month first"
        self.fault = f"{cell[:60]!r} {why}"
        convert = "pandas.to_datetime" if holds == DATES else "pandas.to_numeric"
        cure = f"Convert the column with {convert}, or train with it as astype('category')"
        cure = {NO_DATE: "Replace it with NaT", NO_ZONE: "Give it its zone"}.get(why, cure)
        super().__init__(
            f"X's column {column!r} holds {holds}, but {self.fault} (row {row}). {cure}."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return DubitoError, self.args


@dataclass(frozen=True, eq=False)
class Cells:
    """One column as it was given, beginning at row `start` of its table."""

    name: str
    given: pd.Series
    start: int = 0
    missing: Collection[str] = cells.MISSING
    written: Collection[str] | None = None
    """In a sheet, the cells that are text. The others are its own numbers, and read one way."""

    def holds(self) -> str:
        """What the cells are. A few strays among many numbers or dates do not make them text."""
        if self._typed:
            compact = self.given.dtype.kind in "iu" and self._all_compact_dates()
            return DATES if compact else TEXT if self._long_codes() else self._typed
        if self.declared or not self._texts:
            return TEXT
        probe = self._texts[:_PROBE]
        if cells.are_booleans(probe):
            return BOOLEANS
        for holds in (DATES, NUMBERS):
            if min(self._faults(holds).values()) > len(probe) / 2:
                continue
            if holds == NUMBERS and (self._padded_codes() or self._long_codes()):
                return TEXT
            read = ~np.isnan(self._reading(holds, self._likely(holds)[0]))
            # Cells in two forms are still numbers or dates, and get an error when they are read.
            for form in () if read.all() else FORMS[holds]:
                read |= ~np.isnan(self._reading(holds, form))
            if holds == DATES and not read.all():
                read |= [bool(_NO_DATE.search(text)) for text in self._texts]
            if read.all() or (read.sum() > 10 and read[self._codes[self._codes >= 0]].mean() > 0.9):
                return holds
        return TEXT

    def forms(self, holds: str) -> tuple[str, ...]:
        """The forms that read the most cells. Nothing, if the form makes no difference."""
        if self._typed or holds in (TEXT, BOOLEANS):
            return ()
        if len(likely := self._likely(holds)) == 1:
            return (likely[0],)
        faults = {form: np.isnan(self._reading(holds, form)).sum() for form in likely}
        best = [form for form in likely if faults[form] == min(faults.values())]
        if len(best) > 1 and not self._two_ways(holds, best).any():
            return ()
        if len(best) > 1 and best[-1] == "ymd":
            # 31/01/24 could be in 2031, but days taken for years scatter the dates.
            spans = [np.ptp(v[~np.isnan(v)]) for v in (self._reading(holds, f) for f in best)]
            best = best[:-1] if spans[-1] > 1.5 * min(spans[:-1]) else best
        return tuple(best)

    def read(self, holds: str, form: str | None = None) -> pd.Series:
        """The values, as floats, booleans, dates or text, with NaN or None where missing."""
        if holds == TEXT:
            codes, texts = self.as_texts()
            text = pd.Series(np.array([*texts, None], object)[codes], dtype=object)
            # A level such as "NA" must outlast a second reading.
            return text.astype("category") if self.declared and texts != self._texts else text
        values = self.as_floats(holds, form)
        if holds == DATES:
            times, zone = pd.Series((values * 1e6).round().astype("datetime64[us]")), self._zone()
            return times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)
        if holds == BOOLEANS and np.isin(values[~np.isnan(values)], (0, 1)).all():
            return pd.Series(values).astype("boolean")
        return pd.Series(values)

    def as_texts(self) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the distinct texts, or -1 if it has none; and those texts."""
        return cells.distinct(self.given, {""}) if self.declared else self._distinct

    def settled(self, holds: str, usual: str | None = None) -> str | None:
        """The form that the cells show, or else the `usual` one. An error if that is needed."""
        if not (forms := self.forms(holds)):
            return usual
        if usual and (usual in forms or self._reads_all(holds, usual)):
            return usual
        if len(forms) > 1:
            raise self._error(self._two_ways(holds, forms), holds, TWO_WAYS)
        return forms[0]

    def check_form(self, holds: str, form: str, remembered: bool = False) -> None:
        """Refuse a form that was only presumed, if the cells speak against it."""
        if len(forms := self.forms(holds)) < 2:
            return
        doubtful, values = self._two_ways(holds, forms), self._reading(holds, form)
        if holds == DATES:
            # The first of each month, or the first twelve days of each January?
            months = pd.DatetimeIndex(values[doubtful].astype("datetime64[s]")).month
            odd = not remembered and len(months) > 2 and months.nunique() == 1
        else:
            # 1.020 beside 976, or as a price, is more likely a thousand than a fraction.
            fraction, rest = np.median(abs(values[doubtful])), abs(values[~doubtful])
            money = not remembered and bool({*cells.units(self._texts)} - {"", "%"})
            odd = form in self._texts[doubtful.argmax()] and (
                money or (rest >= max(100, 10 * fraction)).any()
            )
        if odd and pd.api.types.infer_dtype(self.given) not in ("floating", "decimal"):
            raise self._error(doubtful, holds, TWO_WAYS)

    def check_dates(self, dates: pd.Series) -> None:
        """Refuse a stand-in such as 9999-12-31: the turn of a year, far from the other dates."""
        dates = dates.dt.tz_localize(None)
        if not len(days := pd.DatetimeIndex(dates.dropna().unique())):
            return
        times = cells.seconds(days.to_series())
        turn = (100 * days.month + days.day).isin([101, 1230, 1231])
        usual = times if turn.all() else times[~turn]
        reach = max(10 * np.ptp(usual), 25 * _YEAR)
        far = turn & (abs(times - np.median(usual)) > reach) & (len(usual) > 5)
        if (far := far | (days.year >= 2999) | (days.year == 1)).any():
            row = int(dates.isin(days[far]).argmax())
            cell = cells.spell(self.given.iloc[row])
            raise CellError(self.name, self.start + row, cell, DATES, NO_DATE)

    @property
    def declared(self) -> bool:
        """Whether its type says that it holds categories."""
        return isinstance(self.given.dtype, pd.CategoricalDtype)

    def long(self) -> bool:
        """Whether these are whole numbers, some with more digits than a float keeps."""
        if self._typed:
            return self.given.dtype.kind in "iu" and bool((self._magnitudes() >= EXACT).any())
        if max(map(len, self._texts), default=0) < 16:
            return False
        return all(map(_WHOLE.fullmatch, self._texts)) and bool(self._magnitudes().max() >= EXACT)

    def whole(self) -> bool:
        """Whether these are integers with none missing, by their type or as they are written."""
        if self._typed:
            return self.given.dtype.kind in "iu" and not self.given.hasnans
        return bool((self._codes >= 0).all()) and all(map(str.isdigit, self._texts))

    def as_floats(self, holds: str, form: str | None) -> np.ndarray:
        """The values of anything but text, with NaN where missing. Dates are in seconds."""
        kind, form = self.given.dtype.kind, form or FORMS[holds][0]
        if isinstance(self.given.dtype, np.dtype) and kind in "fiu" and holds != DATES:
            return np.asarray(self.given.array, float)
        if kind == "c":
            raise DubitoError(f"Complex data not supported: make X's column {self.name!r} real.")
        if kind == "m":
            return self.given.dt.total_seconds().to_numpy(float, na_value=np.nan)
        if kind == "M" and holds == DATES:
            return cells.seconds(self.given)
        if kind in "fiub" and holds != DATES:
            return self.given.to_numpy(float, na_value=np.nan)
        values = self._reading(holds, form)
        if np.isnan(values).any():
            values = np.where(np.isnan(values), self._stand_ins(holds), values)
        if np.isnan(values).any():
            raise self._error(np.isnan(values), holds, NOT_ONE)
        if holds == NUMBERS:
            self._check_units(values)
        elif holds == DATES and ":" not in form and (values >= 65 * _YEAR).any():
            # Born in 1968, or due in 2068? Two digits are sure only from 69 around to 34.
            earlier = self._reading(holds, f"{form}:1935") < values
            if earlier.any():
                raise self._error(earlier, holds, NO_CENTURY)
        return np.append(values, np.nan)[self._codes]

    def _zone(self) -> Any:
        """That of the dates, by their type or as they are written."""
        if self.given.dtype.kind == "M":
            return pd.to_datetime(self.given.dropna().iloc[:1].astype(object)).dt.tz
        offsets = zones.offsets_in(self._texts)
        if np.isnan(offsets).any() and np.nan_to_num(offsets).any():
            raise self._error(np.isnan(offsets), DATES, NO_ZONE)
        return zones.zone_for(offsets)

    def _check_units(self, values: np.ndarray) -> None:
        units = np.array(cells.units(self._texts))
        # A bare number may be in the column's currency, but 5 beside 5% is on another scale.
        if len(units) and (counts := (values != 0) & ((units != "") | ("%" in units))).any():
            first = int(counts.argmax())
            if (other := counts & (units != units[first])).any():
                raise self._error(other, NUMBERS, f"is not in the unit of {self._texts[first]!r}")

    def _stand_ins(self, holds: str) -> np.ndarray | float:
        """Values for cells of another kind that mean the same, as 1 does for true."""
        if holds == DATES:
            return cells.from_serials(self._texts)
        if holds == NUMBERS:
            return cells.to_booleans(self._texts) if cells.are_booleans(self._texts) else np.nan
        numbers = cells.to_numbers(self._texts, ".")
        return np.where(np.isin(numbers, (0, 1)), numbers, np.nan)

    def _error(self, faulty: np.ndarray, holds: str, why: str) -> CellError:
        place = int(faulty.argmax())
        row = self.start + int((self._codes == place).argmax())
        return CellError(self.name, row, self._texts[place], holds, why)

    def _two_ways(self, holds: str, forms: Sequence[str]) -> np.ndarray:
        """Which of the distinct cells depend on the form."""
        first, *others = (self._reading(holds, form) for form in forms)
        return np.any([(first != o) & ~(np.isnan(first) & np.isnan(o)) for o in others], axis=0)

    def _reads_all(self, holds: str, form: str) -> bool:
        return not any(np.isnan(self._reading(holds, form, most)).any() for most in (_PROBE, None))

    def _reading(self, holds: str, form: str, most: int | None = None) -> np.ndarray:
        """The value of each of the first distinct cells in that form, or NaN."""
        texts = self._texts[:most]
        if (key := (holds, form, len(texts))) not in self._parsed:
            if self.written is not None and holds == NUMBERS:
                own = {t for t in texts if t not in self.written and _THREE_PLACES.fullmatch(t)}
                texts = [f"{text}0" if text in own else text for text in texts]
            self._parsed[key] = _parse(texts, holds, form)
        return self._parsed[key]

    def _faults(self, holds: str) -> dict[str, int]:
        """How many of the first cells each form cannot read."""
        return {f: int(np.isnan(self._reading(holds, f, _PROBE)).sum()) for f in FORMS[holds]}

    def _likely(self, holds: str) -> list[str]:
        """The forms that do best on the first cells. Reading all in a wrong one is slow."""
        faults = self._faults(holds)
        return [form for form, count in faults.items() if count == min(faults.values())]

    def _padded_codes(self) -> bool:
        """007 would not survive being a number. A rare 07 among numbers of any width is one."""
        padded = sum(bool(_PADDED.fullmatch(text)) for text in self._texts if text[0] == "0")
        return padded > (0 if len({*map(len, self._texts)}) == 1 else len(self._texts) / 20)

    def _long_codes(self) -> bool:
        """Whether floats would merge these whole numbers, or they are long and often repeat."""
        if not self.long():
            return False
        sizes = self._magnitudes()
        merged = len(np.unique(sizes[sizes >= EXACT])) < (sizes >= EXACT).sum()
        return merged or (np.median(sizes) >= EXACT and 2 * len(sizes) <= self.given.count())

    def _magnitudes(self) -> np.ndarray:
        """The size of each distinct whole number, as a float."""
        return abs(np.array(self.given.dropna().unique() if self._typed else self._texts, float))

    def _all_compact_dates(self) -> bool:
        if not self.given.between(19000101, 20991231).all():
            return False
        return not np.isnan(cells.to_dates(self._texts, "dmy")).any()

    @property
    def _typed(self) -> str | None:
        return NUMBERS if self.given.dtype.kind == "c" else _TYPED.get(self.given.dtype.kind)

    @cached_property
    def _parsed(self) -> dict[tuple[str, str, int], np.ndarray]:
        return {}

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, list[str]]:
        return cells.distinct(self.given, self.missing)

    @property
    def _codes(self) -> np.ndarray:
        return self._distinct[0]

    @property
    def _texts(self) -> list[str]:
        return self._distinct[1]


def _parse(texts: list[str], holds: str, form: str) -> np.ndarray:
    if holds == BOOLEANS:
        return cells.to_booleans(texts)
    return cells.to_dates(texts, form) if holds == DATES else cells.to_numbers(texts, form)
