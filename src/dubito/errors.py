"""The error for a user's mistake, and the checks that most often raise it."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


class DubitoError(ValueError):
    """Something the user can mend. The message names the cause and the cure."""


class Diverged(DubitoError):
    """Training has blown up. A study goes on without that method."""


class CheckpointMismatch(DubitoError):
    """A checkpoint comes from another run."""

    def __init__(self, cause: str, cure: str = "choose another checkpoint folder") -> None:
        super().__init__(cause, cure)
        self.cause, self.cure = cause, cure

    def __str__(self) -> str:
        return f"{self.cause} Go back to that run's data and settings to resume it, or {self.cure}."


def check_choice(what: str, value: Any, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of `choices`, and suggest the nearest."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return
    near = get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise DubitoError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DubitoError(f"{name} must be a whole number, {least} or more; got {value!r}.")


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, ends: str = "[)"
) -> None:
    """Refuse anything but a finite number between `low` and `high`; `ends` as in "[0, 1)"."""
    if isinstance(value, Real) and not isinstance(value, bool) and _is_finite(value):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return
    limits = []
    if low > -math.inf:
        limits.append(f" {'at least' if ends[0] == '[' else 'above'} {low:g}")
    if high < math.inf:
        limits.append(f" {'at most' if ends[1] == ']' else 'below'} {high:g}")
    raise DubitoError(f"{name} must be a finite number{' and'.join(limits)}; got {value!r}.")


def _is_finite(value: Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # A whole number beyond any float.
        return False


def check_flag(name: str, value: Any) -> None:
    """Refuse anything but true or false, since the text "no" would count as true."""
    if value not in (True, False):
        raise DubitoError(f"{name} must be true or false; got {value!r}.")


def counted(count: int, thing: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def listed(items: Iterable[Any], most: int = 6) -> str:
    """Spell out the first few items for a message."""
    items = [item.item() if hasattr(item, "item") else item for item in items]
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + rest


class ColumnWarning(UserWarning):
    """A column was set aside, or holds values that training did not."""
