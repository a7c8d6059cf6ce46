"""Unlabelled rows from where a model will be used. They say which stand-ins matter."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from dubito.core.data import Data
from dubito.core.method import Method
from dubito.data.inputs import Inputs
from dubito.data.sources import open_source
from dubito.errors import DubitoError

_MOST_ROWS = 5000


def with_unlabelled(data: Data, X: Any, inputs: Inputs, method: Method) -> Data:
    """The data with some of these rows, or an error if the method would not look at them."""
    if not _uses_unlabelled(method):
        raise DubitoError(
            f"{method} has no stand-in shifts for unlabelled rows to steer. "
            "Use method='shift-aware' or 'select', or leave unlabelled out."
        )
    source, parts, start = open_source(X), [], 0
    step = -(-(source.rows or 1) // _MOST_ROWS)
    for chunk, _ in source.chunks():
        parts.append(inputs.encode(chunk, start)[::step])
        start += len(chunk)
        if start >= step * _MOST_ROWS:
            break
    return replace(data, unlabelled=torch.cat(parts))


def _uses_unlabelled(method: Any) -> bool:
    if not isinstance(method, Method):
        return False
    inner = [getattr(method, field.name) for field in fields(method)]
    return getattr(method, "uses_unlabelled", False) or any(map(_uses_unlabelled, inner))


def density_ratio_weights(parts: Sequence[Tensor], deployed: Tensor) -> Tensor:
    """Weights that sum to one, and make these rows' signals resemble the deployed rows'."""
    signals = torch.cat([*parts])
    both = torch.cat([signals, deployed]).asinh()
    features = torch.cat([both, both.square()], 1).numpy()
    is_deployed = np.arange(len(both)) >= len(signals)
    classifier = LogisticRegression(class_weight="balanced", max_iter=300).fit(
        features, is_deployed
    )
    odds = torch.from_numpy(classifier.decision_function(features[: len(signals)])).softmax(0)
    # Capped, so that a few rows never decide alone.
    capped = odds.clamp(max=float(odds.quantile(0.98)))
    return capped / capped.sum()
