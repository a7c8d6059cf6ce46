"""What a user says about a file, what a model remembers of one, and the limits on any."""

import codecs
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from dubito.errors import DubitoError, check_count

MOST_COLUMNS = 20_000
MOST_CLASSES = 2_000
LONGEST_CELL = 10_000_000
LONGEST_LINE = 16_000_000
# A packed file may always unpack to this many bytes, and beyond that to this many times its size.
FREE_BYTES, MOST_GROWTH = 2**28, 200

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}

Say = Callable[[str], None]
"""Takes a note for the user."""


@dataclass(frozen=True)
class Options:
    """The flags that settle how a file is read. None leaves it to the file."""

    sep: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None
    skip_broken: bool | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise DubitoError(
                f"--sep takes one character, or one of: {', '.join(SEPARATORS)}; got {self.sep!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise DubitoError(f"--decimal takes '.' or ','; got {self.decimal!r}.")
        if self.dates is not None and not re.fullmatch(r"(dmy|mdy|ymd)(:[12]\d{3})?", self.dates):
            raise DubitoError(f"--dates takes dmy, mdy, ymd or as in dmy:1930; got {self.dates!r}.")
        if self.skip is not None:
            check_count("--skip", self.skip, 0)
        try:
            codecs.lookup(self.encoding or "utf-8")
            "a".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise DubitoError(
                f"Unknown --encoding {self.encoding!r}. Try utf-8, utf-16 or cp1252."
            ) from None

    @property
    def separator(self) -> str | None:
        return None if self.sep is None else {**SEPARATORS, "\\t": "\t"}.get(self.sep, self.sep)

    def warn_unused(
        self, name: str, used: Collection[str], say: Say, target: str | None = None
    ) -> None:
        """Name the flags that were given, and that this kind of file has no use for."""
        given = [k for k, v in {"target": target, **vars(self)}.items() if v is not None]
        if flags := [f"--{key.replace('_', '-')}" for key in given if key not in used]:
            say(f"Warning: ignored {', '.join(flags)}, which cannot apply to {name}.")


def check_growth(name: str, packed: int, unpacked: int) -> None:
    """Refuse a file that unpacks to far more than any table does."""
    if unpacked > max(FREE_BYTES, MOST_GROWTH * packed):
        raise DubitoError(
            f"{name} unpacks to over {FREE_BYTES // 2**20} MB and over {MOST_GROWTH} times its "
            "size, which is the limit. If it is sound, unpack it yourself or save it as CSV."
        )


def check_columns(name: str, columns: int) -> None:
    """Refuse a table that is too wide."""
    if columns > MOST_COLUMNS:
        raise DubitoError(
            f"{name} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Give one row for each example, with fewer columns."
        )
