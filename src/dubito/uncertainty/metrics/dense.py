"""The usual scores of segmentation and of tagging."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dubito.lazy import sklearn
from dubito.uncertainty.scored import Scored

_TAG = re.compile(r"([BIESUL])[-_](.+)")


def confusion_of(
    truth: np.ndarray, predicted: np.ndarray, classes: int, weight: np.ndarray | None = None
) -> np.ndarray:
    """(true, predicted) counts, from the classes' places."""
    pairs = truth.astype(np.int64) * classes + predicted
    return np.bincount(pairs, weight, classes**2).reshape(classes, classes)


def iou_of(confusion: np.ndarray) -> np.ndarray:
    """Each class's intersection over union. One that no target shows has none."""
    hits, true = confusion.diagonal(), confusion.sum(1)
    return np.where(true > 0, hits / np.maximum(true + confusion.sum(0) - hits, 1e-300), np.nan)


def mean_iou(scored: Scored) -> float:
    """Of positions as rows."""
    answers = scored.distribution.answers().numpy()
    truth, classes = scored.targets.numpy(), answers.shape[1]
    return float(np.nanmean(iou_of(confusion_of(truth, answers.argmax(1), classes, scored.weight))))


def auroc_for_mistakes(scored: Scored) -> float:
    """The chance that a wrong position has more entropy than a right one."""
    if len(np.unique(wrong := scored.errors())) < 2:
        return np.nan
    doubts = scored.prediction.total
    return float(sklearn.metrics.roc_auc_score(wrong, doubts, sample_weight=scored.weight))


def mark_entities(tags: Iterable[Any]) -> bool:
    """Whether they are tags such as B-person, I-person and O."""
    texts = {*map(str, tags)} - {"O"}
    return bool(texts) and all(map(_TAG.fullmatch, texts))


def entities_in(tags: Sequence[Any]) -> set[tuple[str, int, int]]:
    """Each one's type, start and end. As in CoNLL's own script, a stray I- begins one."""
    spans: list[list[Any]] = []
    is_open = False
    for place, tag in enumerate(tags):
        if match := _TAG.fullmatch(str(tag)):
            role, kind = match.groups()
            if is_open and role in "IEL" and kind == spans[-1][0]:
                spans[-1][2] = place + 1
            else:
                spans.append([kind, place, place + 1])
        is_open = bool(match) and role in "BI"
    return {(kind, start, end) for kind, start, end in spans}
