"""Unlabelled rows from where a model will be used. They say which stand-ins matter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubito.core.data import Data
from dubito.core.method import Method
from dubito.data.inputs import Inputs
from dubito.data.sources import open_source
from dubito.errors import DubitoError
from dubito.lazy import sklearn
from dubito.storage.records import walk

_MOST_ROWS = 5000


def with_unlabelled(data: Data, X: Any, inputs: Inputs, method: Method) -> Data:
    """The data with some of these rows, or an error if the method would not look at them."""
    if not any(each.uses_unlabelled for each in walk(method, Method)):
        raise DubitoError(
            f"{method} has no stand-in shifts for unlabelled rows to steer. "
            "Use method='shift-aware' or 'select', or leave unlabelled out."
        )
    source, parts, start = open_source(X, inputs.takes_dictionaries), [], 0
    step = -(-(source.rows or 1) // _MOST_ROWS)
    for chunk, _ in source.chunks():
        parts.append(inputs.encode(chunk, start)[::step])
        start += len(chunk)
        if start >= step * _MOST_ROWS:
            break
    return replace(data, unlabelled=torch.cat(parts))


def density_ratio_weights(parts: Sequence[Tensor], deployed: Tensor) -> Tensor:
    """Weights that sum to one, and make these rows' signals resemble the deployed rows'."""
    signals = torch.cat([*parts])
    both = torch.cat([signals, deployed]).asinh()
    features = torch.cat([both, both.square()], 1).numpy()
    is_deployed = np.arange(len(both)) >= len(signals)
    classifier = sklearn.linear_model.LogisticRegression(class_weight="balanced", max_iter=300).fit(
        features, is_deployed
    )
    odds = torch.from_numpy(classifier.decision_function(features[: len(signals)])).softmax(0)
    # Capped, so that a few rows never decide alone.
    capped = odds.clamp(max=float(odds.quantile(0.98)))
    return capped / capped.sum()
