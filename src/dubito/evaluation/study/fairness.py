"""Noticing when a method has practised on the very kind of shift that a study scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dubito.core.expression import Call, parse
from dubito.data.transforms.stand_ins import FOR_IMAGES
from dubito.errors import DubitoError

_RESEMBLES = {name: each.resembles for name, each in FOR_IMAGES.items()}
_RESEMBLES |= dict.fromkeys(["crop", "crop-flip"], ("translation",))
_RESEMBLES["augmix"] = ("rotation", "translation")


def cautions(practised: Mapping[str, Sequence[Any]], shifts: Iterable[str]) -> Iterator[str]:
    """A note for each method whose stand-ins or augmentation resemble a scored shift.

    `practised` has, for each, its resolved method and its augmentation, as strings.
    """
    scored = set(shifts)
    for label, strings in practised.items():
        seen = {name: scored.intersection(_RESEMBLES.get(name, ())) for name in _names(strings)}
        if alike := sorted(set().union(*seen.values())):
            used = ", ".join(name for name, resembled in seen.items() if resembled)
            yield f"{label} uses {used}, so for it {', '.join(alike)} is no unseen shift."


def _names(value: Any) -> Iterator[str]:
    """Every name that is called or given as an argument, however deeply."""
    if isinstance(value, Call):
        yield value.name
        yield from _names([*value.args, *value.options.values()])
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _names(part)
    elif isinstance(value, str):
        with suppress(DubitoError):  # An option may be any text.
            yield from _names(parse(value))
