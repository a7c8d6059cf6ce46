"""An explanation in a few plain words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

_MOST_CAUSES, _MOST_BLAMED, _CHARACTERS = 3, 5, 40
# A cause is named if it is this share of the largest, and doubt if it adds this share of the whole.
_WORTH_NAMING = 0.2


def in_words(parts: pd.DataFrame) -> str:
    """From what `explain` gives for one row and one target."""
    return " ".join(_sentences(parts)) if len(parts) else ""


def _sentences(parts: pd.DataFrame) -> Iterator[str]:
    parts = parts.fillna({"prediction": 0, "uncertainty": 0})
    sizes = parts["prediction"].abs().to_numpy()
    largest = parts.iloc[(-sizes).argsort(kind="stable")[:_MOST_CAUSES]]
    largest = largest[largest["prediction"].abs() > _WORTH_NAMING * sizes.max()]
    about = f" the chance of {parts['class'].iloc[0]}" if "class" in parts else " the prediction"
    for verb, sign in (("Raising", 1), ("Lowering", -1)):
        causes = largest[sign * largest["prediction"] > 0].to_dict("records")
        if named := [f"{_named(c)} ({amount(c['prediction'], 'class' in c)})" for c in causes]:
            yield f"{verb}{about}: {', '.join(named)}."
            about = " it"
    doubts = parts["uncertainty"].to_numpy()
    if doubts.sum() > 0:
        causes = parts.iloc[(-doubts).argsort(kind="stable")[:_MOST_CAUSES]]
        causes = causes[causes["uncertainty"] > _WORTH_NAMING * doubts.clip(0).sum()]
        if len(causes):
            yield f"Adding doubt: {', '.join(map(_name, causes.to_dict('records')))}."
    if blamed := [*map(_named, parts[parts["unfamiliar"]].to_dict("records"))]:
        more = f" and {len(blamed) - _MOST_BLAMED} more" * (len(blamed) > _MOST_BLAMED)
        yield f"Unlike training: {', '.join(blamed[:_MOST_BLAMED])}{more}."


def amount(change: float, of_a_class: bool) -> str:
    """A signed change in a prediction."""
    if of_a_class:
        return f"{100 * change:+.{int(abs(change) < 0.095)}f} points"
    return f"{change:+,.0f}" if 100 <= abs(change) < 1e12 else f"{change:+.2g}"


def _name(part: dict[Any, Any]) -> str:
    name = _short(part["column"])
    return name if "value" in part else f"'{name}'"


def _named(part: dict[Any, Any]) -> str:
    return f"{_name(part)} = {_short(part['value'])}" if "value" in part else _name(part)


def _short(value: Any) -> str:
    if np.isscalar(missing := pd.isna(value)) and missing:
        return "(missing)"
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, str | int | np.generic):
        return "its image"
    text = " ".join(str(value).split())
    return text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS)
