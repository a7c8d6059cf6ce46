"""`predict_table` for dense targets: a row for each word, or one for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from dubito.uncertainty.distribution import Distribution, Threshold, rounded
from dubito.uncertainty.maps import Map
from dubito.use.predict.maps import RowAnswer


def word_table(number: int, answer: RowAnswer, threshold: Threshold) -> pd.DataFrame:
    """For one sentence. A module's tokens have no words, only positions."""
    (count,) = answer.map.size
    columns: dict[str, Any] = {"sentence": np.full(count, number), "position": np.arange(count)}
    if answer.item is not None:
        columns["word"] = np.array(answer.item, object)
    columns |= answer.map.at(torch.arange(count)).columns(threshold)
    return pd.DataFrame(columns | {"unfamiliar": np.full(count, answer.unfamiliar)})


def pixel_answers(own: Map, threshold: Threshold) -> dict[str, np.ndarray]:
    """(height, width) each: the `prediction` as a class's place or a mean, and its doubt."""

    def summary(part: Distribution) -> dict[str, Any]:
        outputs = part.outputs(threshold)
        found = {name: outputs[name] for name in ("prediction", "aleatoric", "epistemic")}
        if "set" in outputs:
            size = {"set_size": outputs["set"].sum(1).short()}
        else:
            size = {"width": outputs["upper"] - outputs["lower"]}
        return {"doubt": part.spread()} | found | size

    return own.arrays(summary)


def image_row(pixels: dict[str, np.ndarray], unfamiliar: bool) -> dict[str, Any]:
    """The means of an image's `pixel_answers`."""
    names = [name for name in pixels if name != "prediction"]
    means = rounded(torch.tensor([pixels[name].mean() for name in names], dtype=torch.float64))
    return dict(zip(names, means, strict=True)) | {"unfamiliar": unfamiliar}


def ranked(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """In the images' own order. `rank` is 1 for the one to look at first: unfamiliar images come
    before the others, and then the doubtful before the sure.
    """
    table = pd.DataFrame(rows)
    order = np.lexsort((-table["doubt"], ~table["unfamiliar"]))
    table.insert(0, "rank", order.argsort() + 1)
    return table
