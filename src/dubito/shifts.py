"""Ways to move test data away from the training data.

>>> import numpy as np
>>> from dubito import shifts
>>> shifts.Translation().apply(np.eye(3)[None, None], level=1)[0, 0]
array([[0., 0., 1.],
       [1., 0., 0.],
       [0., 1., 0.]], dtype=float32)
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from dubito.core import expression
from dubito.data.shifts.base import Shift
from dubito.data.shifts.corrupt import RECIPES
from dubito.data.shifts.corruption import Corruption, all_corruptions
from dubito.data.shifts.fgsm import FGSM
from dubito.data.shifts.geometry import Rotation, Translation
from dubito.data.shifts.unknown import hold_out_classes
from dubito.data.transforms.stand_ins import StandIn
from dubito.errors import DubitoError

__all__ = [
    "FGSM",
    "Corruption",
    "Rotation",
    "Shift",
    "StandIn",
    "Translation",
    "hold_out_classes",
    "names",
    "parse",
]

_KNOWN: dict[str, Callable[..., Shift | list[Shift]]] = {
    "rotation": Rotation,
    "translation": Translation,
    "fgsm": FGSM,
    "corruptions": all_corruptions,
    **{kind: partial(Corruption, kind) for kind in RECIPES},
}


def names() -> list[str]:
    """The name of every shift; "corruptions" stands for the 19 that follow it."""
    return list(_KNOWN)


def parse(shifts: Any) -> list[Shift]:
    """The shifts that a string such as "rotation(levels=[30, 60])", or a list of them, names.

    Parameters
    ----------
    shifts : str, Shift or list
        Objects are kept as they are, and a shift that is given twice counts once.
    """
    if isinstance(shifts, list | tuple):
        return list(dict.fromkeys(shift for each in shifts for shift in parse(each)))
    if isinstance(shifts, str):
        return parse(expression.construct(expression.parse(shifts), "shift", _KNOWN))
    if not isinstance(shifts, Shift):
        raise DubitoError(
            f"A shift is a string such as 'rotation', or an object such as shifts.Rotation(); "
            f"got {shifts!r}."
        )
    return [shifts]
