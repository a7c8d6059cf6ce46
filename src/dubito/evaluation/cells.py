"""From a prediction to what the report draws for one cell."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dubito import metrics
from dubito.core.dictionary import keys_of
from dubito.data.images import as_images
from dubito.data.sources import open_source
from dubito.evaluation.figures import as_text, figures_for
from dubito.likelihoods.prediction import Prediction

_EXAMPLES = 6
_BINS = 20
_RISK_POINTS = 50


def detail(p: Prediction, X: Any, y: Any, gated: bool = False) -> dict[str, Any]:
    """What the report draws, as plain JSON. If `gated`, the weights are a gate's."""
    first = slice(0, _EXAMPLES)
    truths = [None] * len(p[first]) if y is None else y[first]
    X = X if hasattr(X, "ndim") else next(open_source(X).chunks())[0]
    shown = zip(_inputs(getattr(X, "iloc", X)[first]), truths, strict=True)
    found: dict[str, Any] = {
        "inputs": [each | {"truth": as_text(truth)} for each, truth in shown],
        "answers": _answers(p[first], None if y is None else y[first]),
    }
    spread, top = figures_for(p).spread(p)
    counts, edges = np.histogram(spread.clip(0, top), _BINS, (0, top))
    found |= {"histogram": (counts / len(p)).tolist(), "edges": edges.tolist()}
    if y is None:
        return found
    answered = np.ceil(np.arange(1, _RISK_POINTS + 1) * len(p) / _RISK_POINTS).astype(int)
    found["risk"] = metrics.risk_coverage(p, y)[1][answered - 1].tolist()
    return found | figures_for(p).calibration_detail(p, y, gated)


def _answers(p: Prediction, y: Any) -> list[dict[str, Any]]:
    sureness, wrong = figures_for(p).verdicts(p, y)
    answers = zip(p.point, sureness, wrong, strict=True)
    return [{"value": as_text(v), "sureness": s, "wrong": bool(w)} for v, s, w in answers]


def _inputs(X: Any) -> list[dict[str, str]]:
    if X.ndim == 4 or (X.ndim == 3 and X.dtype == np.uint8):
        return [{"png": _png(image), "text": ""} for image in as_images(X)]
    if keys := keys_of(X):
        X = pd.DataFrame(
            {key: [" ".join(f"{v:g}" for v in row.flat[:6]) for row in X[key]] for key in keys}
        )
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.reshape(len(X), -1))
    more = "\n…" if frame.shape[1] > 4 else ""
    rows = frame.iloc[:, :4].to_dict("records")
    lines = [[f"{str(k)[:14]}: {str(as_text(v))[:14]}" for k, v in row.items()] for row in rows]
    return [{"png": "", "text": "\n".join(each) + more} for each in lines]


def _png(image: np.ndarray) -> str:
    low, high = min(image.min(), 0), max(image.max(), 1)
    pixels = ((image - low) / (high - low) * 255).round().astype(np.uint8)
    picture = Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0])
    picture.thumbnail((64, 64))
    picture.save(png := io.BytesIO(), "png")
    return base64.b64encode(png.getvalue()).decode()
