"""Rows as a report shows them, and the ones that most deserve a look."""

import base64
import io
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from dubito.data.embedding import item_of
from dubito.data.image_files import BrokenImage, as_shown, is_image
from dubito.data.images import as_images
from dubito.data.items import is_blank
from dubito.evaluation.figures import as_text, figures_for
from dubito.uncertainty.scored import Scored

_EXAMPLES, _SIDE, _CHARACTERS = 12, 128, 280
# Of the labels that are called probably wrong, at most so many are only bad luck.
_BY_CHANCE, _UNLIKELY = 0.25, 0.05


class Example(NamedTuple):
    """One row's images and texts, each as a "png" or a "text", with what the model made of it."""

    row: int
    parts: list[dict[str, str]]
    answer: str
    truth: str
    wrong: bool
    flagged: bool
    file: str = ""
    """An image's, with the folder that it is in."""
    suspect: bool = False
    """Whether its label is probably wrong."""


def probably_mislabelled(scored: Scored) -> np.ndarray:
    """(rows,): targets so unlikely that the model would expect far fewer such.

    It is the rule of Benjamini and Hochberg (1995).
    """
    p, figures = scored.prediction, figures_for(scored.prediction)
    rising = np.sort(surprise := figures.surprise(p, scored.y))
    beyond = figures.surprises_by_chance(p, rising) <= _BY_CHANCE * np.arange(1, len(p) + 1)
    return (surprise <= rising[beyond].max(initial=-1)) & (surprise < _UNLIKELY)


def notable(
    X: Any, columns: list[str], scored: Scored, ratios: Any, numbers: np.ndarray
) -> dict[str, list[Example]]:
    """The rows most confidently "wrong", and the most "unfamiliar" by their distance's ratio to
    the limit. `columns` are those of a DataFrame that hold images or texts, and `numbers` the
    rows' places in the user's data.
    """
    p, y = scored.prediction, scored.y
    wrong = np.flatnonzero(figures_for(p).verdicts(p, y)[1])
    chosen = {"wrong": wrong[scored.log_prob()[wrong].argsort(kind="stable")]}
    if ratios is not None:
        chosen["unfamiliar"] = (-ratios).argsort(kind="stable")
    if isinstance(X, pd.DataFrame):
        X = X.set_axis([*map(str, X.columns)], axis=1)
        X = X[[name for name in columns if name in X] or list(X)]

    suspect = probably_mislabelled(scored)

    def example(row: int) -> Example:
        cells = list(X.iloc[row]) if isinstance(X, pd.DataFrame) else [X[row]]
        (sureness,), (mistaken,) = figures_for(p).verdicts(p[row : row + 1], y[row : row + 1])
        answer = f"{as_text(p.point[row])} ({sureness})"
        flagged = ratios is not None and bool(ratios[row] > 1)
        parts = [shown(cell, _SIDE, _CHARACTERS) for cell in cells]
        paths = (Path(c) for c in map(item_of, cells) if isinstance(c, str | Path) and is_image(c))
        file = next(("/".join(path.parts[-2:]) for path in paths), "")
        truth, doubted = str(as_text(y[row])), bool(suspect[row]) and not flagged
        return Example(
            int(numbers[row]), parts, answer, truth, bool(mistaken), flagged, file, doubted
        )

    return {name: [*map(example, rows[:_EXAMPLES])] for name, rows in chosen.items()}


def shown(cell: Any, side: int, characters: int) -> dict[str, str]:
    """An image as a small "png", or else the start of a "text"."""
    item = item_of(cell)
    if isinstance(item, np.ndarray) and item.ndim in (2, 3):
        return {"png": png(as_images(item[None])[0], side), "text": ""}
    if is_image(item):
        with suppress(BrokenImage):
            return {"png": encoded_png(as_shown(item).convert("RGB"), side), "text": ""}
    text = "(missing)" if is_blank(item) else str(item).encode(errors="replace").decode()
    return {"png": "", "text": text[:characters] + "…" * (len(text) > characters)}


def png(image: np.ndarray, side: int) -> str:
    """From floats, (channels, height, width), in base 64."""
    low, high = min(image.min(), 0), max(image.max(), 1)
    pixels = ((image - low) / (high - low) * 255).round().astype(np.uint8)
    return encoded_png(
        Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0]), side
    )


def encoded_png(picture: Image.Image, side: int) -> str:
    picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()
