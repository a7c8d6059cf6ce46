"""Ways to move test data away from the training data.

>>> import numpy as np
>>> from dubito import shifts
>>> shifts.Translation().apply(np.eye(3)[None, None], level=1)[0, 0]
array([[0., 0., 1.],
       [1., 0., 0.],
       [0., 1., 0.]], dtype=float32)
"""

from dubito.core import expression
from dubito.errors import DubitoError
from dubito.shifts.base import Shift
from dubito.shifts.geometry import Rotation, Translation
from dubito.shifts.unknown import hold_out_classes

__all__ = ["Rotation", "Shift", "Translation", "hold_out_classes", "names", "parse"]

_LIST: tuple[type[Shift], ...] = (Rotation, Translation)


def names() -> list[str]:
    """The name of every shift."""
    return [shift.name for shift in _LIST]


def parse(shift: str | Shift) -> Shift:
    """The shift that a string such as "rotation(levels=[30, 60])" describes."""
    if isinstance(shift, Shift):
        return shift
    if not isinstance(shift, str):
        raise DubitoError(
            f"A shift is a string such as 'rotation', or an object such as shifts.Rotation(); "
            f"got {shift!r}."
        )
    known = {each.name: each for each in _LIST}
    return expression.construct(expression.parse(shift), "shift", known)
