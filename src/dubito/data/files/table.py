"""A table in a file of any kind, as named columns of cells, a chunk at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from dubito.data.files.heading import fold
from dubito.errors import DubitoError, listed

CHUNK_CELLS = 2**19
UNCALCULATED = "#UNCALCULATED!"
"""A sheet's cell whose formula has no value yet."""


class Chunk(NamedTuple):
    columns: list[np.ndarray] | list[pd.Series]
    """Text as it is written, unless the file has types of its own."""
    lines: np.ndarray


@dataclass(eq=False)
class TableFile:
    """Its `chunks` can be read once."""

    name: str
    names: list[str]
    header: bool
    chunks: Iterator[Chunk]
    separator: str | None = None
    """None for a file that is not text."""
    encoding: str | None = None
    blank: int = 0
    """With no header: how many of the last columns begin empty, and may be no columns at all."""
    units: bool = False
    """Whether a row of units was left out."""
    written: set[str] | None = None
    """In a sheet: those of the cells so far that are text, and might pass for its own numbers."""

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def at(self, line: int) -> str:
        """A place in the file, for a message."""
        return f"{self.name}, {self.unit} {line}"

    def places(self, names: Sequence[str]) -> dict[str, int]:
        """Where those of the columns are that it has. Case and spacing matter only if they must."""
        exact = {name: place for place, name in enumerate(self.names)}
        loose: dict[str, list[int]] = {}
        for name, place in exact.items():
            loose.setdefault(fold(name), []).append(place)
        found = {
            name: [exact[name]] if name in exact else loose.get(fold(name), []) for name in names
        }
        return {name: places[0] for name, places in found.items() if len(places) == 1}

    def twins(self, name: str) -> list[int]:
        """Where the header gives that name again."""
        return [p for p, each in enumerate(self.names) if each == f"{name} (column {p + 1})"]

    def find(self, flag: str, given: str) -> int:
        """The column that a flag gives by its name, by its position from 1, or as "last"."""
        if found := self.places([given]):
            if twins := self.twins(self.names[found[given]]):
                raise DubitoError(
                    f"{self.name} has two columns named {given!r}. Rename one, or give its "
                    f"position: {flag} {found[given] + 1} or {flag} {twins[0] + 1}."
                )
            return found[given]
        position, width = "-1" if given == "last" else given, len(self.names) - self.blank
        if re.fullmatch(r"-?[1-9]\d{0,8}", position) and abs(int(position)) <= width:
            return int(position) - 1 if int(position) > 0 else width + int(position)
        if not self.header:
            raise DubitoError(
                f"{self.name} has no header, so no column is called {given!r}. Give a position "
                f"from 1 to {width}, as in {flag} {width}, or add --header."
            )
        near = [f" Did you mean {name!r}?" for name in get_close_matches(given, self.names, 1)]
        cure = "If that is several columns, give --sep" if width == 1 else f"Give one to {flag}"
        raise DubitoError(
            f"{self.name} has no column {given!r}.{''.join(near)} It has "
            f"{listed((name[:60] for name in self.names), 30)}. {cure}."
        )
