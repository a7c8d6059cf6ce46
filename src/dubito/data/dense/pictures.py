"""Colours for masks and for maps of doubt."""

import colorsys
import re

import numpy as np

IGNORED_COLOUR = (255, 255, 255)

_COLOUR = re.compile(r"#[0-9a-f]{6}")
# Paul Tol's "muted" scheme and two more, which most colour-blind readers can tell apart.
_FIRST = "332288 88ccee 44aa99 117733 999933 ddcc77 cc6677 882255 aa4499 ee7733 bbbbbb 222222"


def are_colours(classes: np.ndarray) -> bool:
    """Whether they were read from masks in colour."""
    return all(_COLOUR.fullmatch(str(label)) for label in classes)


def colours_of(classes: np.ndarray) -> np.ndarray:
    """(classes, 3) in uint8."""
    codes = [label[1:] for label in classes] if are_colours(classes) else _FIRST.split()
    found = [tuple(bytes.fromhex(code)) for code in codes]
    for place in range(len(found), len(classes)):
        # Steps of the golden angle keep neighbouring classes far apart in hue.
        colour = colorsys.hsv_to_rgb(
            place * 0.382 % 1, 0.5 + place % 2 * 0.4, 0.9 - place % 3 * 0.2
        )
        found.append(tuple(round(255 * part) for part in colour))
    return np.array(found[: len(classes)], np.uint8)


def on_a_scale(values: np.ndarray, low: float, high: float, colours: str) -> np.ndarray:
    """(..., 3) in uint8, by one of matplotlib's colour maps."""
    from matplotlib import colormaps  # It takes a while to import.

    return colormaps[colours]((values - low) / (high - low or 1), bytes=True)[..., :3].copy()
