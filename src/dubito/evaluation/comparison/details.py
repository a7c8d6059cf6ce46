"""From a prediction to what the report draws for one cell."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd

from dubito import metrics
from dubito.core.dictionary import keys_of
from dubito.data.embedding import item_of
from dubito.data.images import as_images
from dubito.data.items import are_items
from dubito.data.sources import open_source
from dubito.evaluation.examples import png, shown
from dubito.evaluation.figures import as_text, figures_for
from dubito.uncertainty.prediction import Prediction

_EXAMPLES = 6
_BINS, _SIDE = 20, 64
_RISK_POINTS = 50


def detail(
    p: Prediction, X: Any, y: Any, gated: bool = False, weight: Any = None
) -> dict[str, Any]:
    """What the report draws, as plain JSON. If `gated`, the weights are a gate's."""
    first = slice(0, _EXAMPLES)
    truths = [None] * len(p[first]) if y is None else y[first]
    X = X if hasattr(X, "ndim") else next(open_source(X, dictionaries=True).chunks())[0]
    pairs = zip(_inputs(getattr(X, "iloc", X)[first]), truths, strict=True)
    found: dict[str, Any] = {
        "inputs": [each | {"truth": as_text(truth)} for each, truth in pairs],
        "answers": _answers(p[first], None if y is None else y[first]),
    }
    return found | curves(p, y, gated, weight)


def curves(p: Prediction, y: Any, gated: bool, weight: Any) -> dict[str, Any]:
    """The same without the examples."""
    spread, top = figures_for(p).spread(p)
    counts, edges = np.histogram(spread.clip(0, top), _BINS, (0, top), weights=weight)
    found = {"histogram": (counts / counts.sum()).tolist(), "edges": edges.tolist()}
    if y is None:
        return found
    answered, risk = metrics.risk_coverage(p, y, sample_weight=weight)
    shares = np.arange(1, _RISK_POINTS + 1) / _RISK_POINTS
    found["risk"] = risk[answered.searchsorted(shares - 1e-12)].tolist()
    return found | figures_for(p).calibration_detail(p, y, gated, weight)


def _answers(p: Prediction, y: Any) -> list[dict[str, Any]]:
    sureness, wrong = figures_for(p).verdicts(p, y)
    answers = zip(p.point, sureness, wrong, strict=True)
    return [{"value": as_text(v), "sureness": s, "wrong": bool(w)} for v, s, w in answers]


def _inputs(X: Any) -> list[dict[str, str]]:
    if X.ndim == 4 or (X.ndim == 3 and X.dtype == np.uint8):
        return [{"png": png(image, _SIDE), "text": ""} for image in as_images(X)]
    if are_items(X) or (
        isinstance(X, pd.DataFrame) and X.shape[1] == 1 and X.dtypes.iloc[0].kind == "O"
    ):
        items = [shown(cell, _SIDE, 60) for cell in np.asarray(X, object).ravel()]
        return [each | {"text": textwrap.fill(each["text"], 20)} for each in items]
    if keys := keys_of(X):
        X = pd.DataFrame(
            {key: [" ".join(f"{v:g}" for v in row.flat[:6]) for row in X[key]] for key in keys}
        )
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.reshape(len(X), -1))
    more = "\n…" if frame.shape[1] > 4 else ""
    rows = frame.iloc[:, :4].to_dict("records")
    lines = [
        [f"{str(k)[:14]}: {str(as_text(item_of(v)))[:14]}" for k, v in row.items()] for row in rows
    ]
    return [{"png": "", "text": "\n".join(each) + more} for each in lines]
