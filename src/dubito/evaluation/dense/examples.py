"""The best, typical and worst rows, as a report shows them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image

from dubito.data.dense.masks import resized
from dubito.data.dense.pictures import IGNORED_COLOUR, colours_of, on_a_scale
from dubito.data.dense.rows import name_of
from dubito.data.sources import InMemory
from dubito.evaluation.examples import encoded_png, shown
from dubito.evaluation.figures import as_text
from dubito.model.dense.tables import pixel_answers
from dubito.model.model import Model
from dubito.uncertainty.distribution import Threshold
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.use.predict.maps import RowAnswer, answers

_IMAGES, _SENTENCES, _SIDE, _MOST_WORDS = 2, 6, 320, 120
# A word is marked if its likeliest tag has less probability than this.
DOUBTFUL = 0.8


class Word(NamedTuple):
    text: str
    answer: str
    truth: str
    """Empty if it is the answer, or ignored."""
    doubtful: bool
    note: str


class Example(NamedTuple):
    name: str
    error: float
    unfamiliar: bool
    pictures: list[str]
    """The image, the truth, the prediction and the doubt, each a PNG in base 64."""
    words: list[Word]
    scales: str = ""
    """What a number's colours run between."""


def examples_of(
    model: Model,
    rows: InMemory,
    targets: Sequence[np.ndarray],
    errors: pd.Series,
    flags: Sequence[bool],
    threshold: Threshold,
) -> dict[str, Any]:
    """By the rows' mean `errors`. No row is shown twice."""
    likelihood = model.dense
    assert likelihood
    count = _IMAGES if likelihood.of_images else _SENTENCES
    rising = errors.sort_values(kind="stable").index.to_numpy()
    middle = max((len(rising) - count) // 2, 0)
    chosen = {"Worst": rising[::-1][:count], "Typical": rising[middle : middle + count]}
    found, seen = dict[str, Any](), set[int]()
    for title, some in (chosen | {"Best": rising[:count]}).items():
        each = []
        for row in (row for row in some.tolist() if row not in seen):
            (answer,) = answers(model, own := rows.take(np.array([row])))
            path = name_of(answer.item)
            example = Example(
                Path(path).name if path else f"row {row + 1}", errors[row], flags[row], [], []
            )
            y = likelihood.encode(targets[row])
            if likelihood.of_images:
                item = own.x[0] if answer.item is None else answer.item
                each.append(_with_pictures(example, likelihood, item, answer, y, threshold))
            else:
                each.append(example._replace(words=_words(likelihood, answer, y, threshold)))
            seen.add(row)
        found |= {title: each} if each else {}
    return found


def _with_pictures(
    example: Example,
    likelihood: Dense,
    item: Any,
    answer: RowAnswer,
    y: torch.Tensor,
    threshold: Threshold,
) -> Example:
    pixels, counted = pixel_answers(answer.map, threshold), likelihood.counted(y).numpy()
    predicted, doubt, scales = pixels["prediction"], pixels["doubt"], ""
    if len(likelihood.labels):
        colours = colours_of(likelihood.labels)
        pictures = [
            colours[y.numpy()],
            colours[predicted],
            on_a_scale(doubt, 0, np.log(likelihood.width), "magma"),
        ]
    else:
        truth = np.zeros(y.shape)
        truth[counted] = likelihood.decode(y)
        low, high = (
            min(truth[counted].min(), predicted.min()),
            max(truth[counted].max(), predicted.max()),
        )
        pictures = [on_a_scale(each, low, high, "viridis") for each in (truth, predicted)]
        pictures.append(on_a_scale(doubt, 0, doubt.max(), "magma"))
        scales = (
            f"targets from {as_text(low)} to {as_text(high)}, doubt up to {as_text(doubt.max())}"
        )
    pictures[0][~counted] = IGNORED_COLOUR
    size = [max(round(side * min(_SIDE / max(y.shape), 1)), 1) for side in y.shape]
    places = resized(np.arange(y.numel()).reshape(y.shape), size)
    small = (Image.fromarray(each.reshape(-1, 3)[places]) for each in pictures)
    encoded = [shown(item, _SIDE, 0)["png"], *(encoded_png(each, _SIDE) for each in small)]
    return example._replace(pictures=encoded, scales=scales)


def _words(
    likelihood: Dense, answer: RowAnswer, y: torch.Tensor, threshold: Threshold
) -> list[Word]:
    counted = likelihood.counted(y)
    shown_places = counted.nonzero()[:, 0] if answer.item is None else torch.arange(len(y))
    shown_places = shown_places[:_MOST_WORDS]
    columns = answer.map.at(shown_places).columns(threshold)
    truths = dict(zip(counted.nonzero()[:, 0].tolist(), likelihood.decode(y), strict=True))
    found = []
    for number, place in enumerate(shown_places.tolist()):
        own, truth = {name: column[number] for name, column in columns.items()}, truths.get(place)
        if "set" in own:
            is_wrong, doubtful = truth != own["prediction"], own["confidence"] < DOUBTFUL
            note = f"{own['confidence']:.0%} sure; possible: {own['set'].replace('|', ', ')}"
        else:
            is_wrong, doubtful = (
                truth is not None and not own["lower"] <= truth <= own["upper"],
                False,
            )
            note = f"{as_text(own['lower'])} to {as_text(own['upper'])}"
        text = f"[{place}]" if answer.item is None else answer.item[place]
        told = str(as_text(truth)) if is_wrong and truth is not None else ""
        found.append(Word(text[:60], str(as_text(own["prediction"])), told, doubtful, note))
    return found
