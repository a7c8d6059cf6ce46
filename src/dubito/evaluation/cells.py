"""From a prediction to the scores and the figures' data of one cell."""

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
from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction

_EXAMPLES = 6
_BINS = 20
_RISK_POINTS = 50


def scores(p: Prediction, y: Any, known: Prediction) -> dict[str, float]:
    """Every score that applies. Unknown inputs have no `y`, and are set against the `known`."""
    found: dict[str, Any] = {}
    if y is None:
        found = {f.__name__: f(known, p) for f in (metrics.auroc, metrics.aupr, metrics.fpr95)}
    elif isinstance(p, ClassPrediction):
        chosen = (metrics.accuracy, metrics.nll, metrics.ece, metrics.brier, metrics.aurc)
        found = {f.__name__: f(p, y) for f in (*chosen, metrics.oracle_accuracy)}
        alone = [metrics.accuracy(p.member(index), y) for index in range(p.members)]
        found["member_accuracy"] = np.mean(alone)
    else:
        found = {f.__name__: f(p, y) for f in (metrics.rmse, metrics.nll, metrics.crps)}
        found |= {"coverage": metrics.coverage(p, y), "aurc": metrics.aurc(p, y)}
        found["gaussian_nll"] = metrics.nll(Prediction.from_gaussians(p.point, p.total), y)
    if isinstance(p, ClassPrediction):
        found |= {"confidence": p.confidence.mean(), "disagreement": metrics.disagreement(p)}
    else:
        found["width"] = metrics.interval_width(p)
    found |= {"aleatoric": p.aleatoric.mean(), "epistemic": p.epistemic.mean()}
    return {name: float(value) for name, value in found.items()}


def detail(p: Prediction, X: Any, y: Any, gated: bool = False) -> dict[str, Any]:
    """What the report draws, as plain JSON. If `gated`, the weights are a gate's."""
    first = slice(0, _EXAMPLES)
    truths = [None] * len(p[first]) if y is None else y[first]
    X = X if hasattr(X, "ndim") else next(open_source(X).chunks())[0]
    shown = zip(_inputs(getattr(X, "iloc", X)[first]), truths, strict=True)
    found: dict[str, Any] = {
        "inputs": [each | {"truth": _text(truth)} for each, truth in shown],
        "answers": _answers(p[first], None if y is None else y[first]),
    }
    if isinstance(p, ClassPrediction):
        spread, top = p.total, np.log(len(p.classes))
    else:
        spread = np.sqrt(p.total)
        top = np.quantile(spread, 0.99)
    counts, edges = np.histogram(spread.clip(0, top), _BINS, (0, top))
    found |= {"histogram": (counts / len(p)).tolist(), "edges": edges.tolist()}
    if y is None:
        return found
    answered = np.ceil(np.arange(1, _RISK_POINTS + 1) * len(p) / _RISK_POINTS).astype(int)
    found["risk"] = metrics.risk_coverage(p, y)[1][answered - 1].tolist()
    if isinstance(p, GaussianPrediction):
        return found | {"quantiles": metrics.quantile_curve(p, y)[1].tolist()}
    assert isinstance(p, ClassPrediction)
    if gated:
        labels = pd.Series(p._targets(y))
        shares = pd.DataFrame(p.weights.T).groupby(labels).mean()
        found["load"] = {
            "classes": [*map(_text, p.classes[shares.index])],
            "shares": shares.T.to_numpy().tolist(),
        }
    # Sums, not means, so that seeds can be pooled.
    confidence, accuracy, rows = metrics.reliability(p, y, bins=10)
    return found | {
        "reliability": np.nan_to_num([rows, confidence * rows, accuracy * rows]).tolist()
    }


def _answers(p: Prediction, y: Any) -> list[dict[str, Any]]:
    if isinstance(p, GaussianPrediction):
        lower, upper = p.interval(0.9)
        sureness = [f"{low:.4g} to {high:.4g}" for low, high in zip(lower, upper, strict=True)]
        wrong = np.zeros(len(p), bool) if y is None else abs(p.cdf(y) - 0.5) > 0.45
    else:
        assert isinstance(p, ClassPrediction)
        sureness = [f"{confidence:.0%}" for confidence in p.confidence]
        wrong = np.ones(len(p), bool) if y is None else p.point != y
    answers = zip(p.point, sureness, wrong, strict=True)
    return [{"value": _text(v), "sureness": s, "wrong": bool(w)} for v, s, w in answers]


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
    lines = [[f"{str(k)[:14]}: {str(_text(v))[:14]}" for k, v in row.items()] for row in rows]
    return [{"png": "", "text": "\n".join(each) + more} for each in lines]


def _png(image: np.ndarray) -> str:
    low, high = min(image.min(), 0), max(image.max(), 1)
    pixels = ((image - low) / (high - low) * 255).round().astype(np.uint8)
    picture = Image.fromarray(pixels[:3].transpose(1, 2, 0) if len(pixels) >= 3 else pixels[0])
    picture.thumbnail((64, 64))
    picture.save(png := io.BytesIO(), "png")
    return base64.b64encode(png.getvalue()).decode()


def _text(value: Any) -> str | None:
    if value is None:
        return None
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
