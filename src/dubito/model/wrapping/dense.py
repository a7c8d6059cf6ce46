"""A Hugging Face tagger or segmenter, whose logits come with each row's features."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from dubito.core.fitted import Fitted
from dubito.data.dense.embedded import frame_for
from dubito.model.dense.training_set import usual_ignored
from dubito.model.model import WRAPPED, Model
from dubito.nets.backbones.classifier import HubClassifier
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.dense import Dense

# They only settle how many rows are predicted at a time.
_USUAL_SIZES = {1: (64,), 2: (256, 256)}


def densely(base: Likelihood, axes: int, ignore: Any) -> Dense:
    """For a model whose training rows are unknown. `ignore` is as `wrap` takes it."""
    if isinstance(ignore, str) and ignore == "auto":
        classes = base.labels.tolist()
        ignore = usual_ignored(set(), axes) if classes else None
        ignore = None if ignore in classes else ignore
    return Dense(base, _USUAL_SIZES[axes], ignore)


def model_of_dense_hub(classifier: HubClassifier, base: Likelihood, ignore: Any) -> Model:
    assert classifier.grid is not None
    likelihood = densely(base, len(classifier.grid) or 1, ignore)
    likelihood = replace(likelihood, size=classifier.grid or likelihood.size)
    inputs = frame_for(classifier, len(classifier.labels), math.prod(classifier.grid))
    fitted = GivenLogits(classifier.width, classifier.grid, likelihood)
    return Model(inputs, likelihood, WRAPPED, fitted)


@dataclass(frozen=True, eq=False, repr=False)
class GivenLogits(Fitted, kind="given-logits", holds_rows=False):
    """They follow the first `start` numbers of an encoded row."""

    start: int
    grid: tuple[int, ...]
    likelihood: Dense

    members = 1

    def forward(self, x: Tensor) -> Distribution:
        shape = 1, x.shape[0], *(self.grid or [-1]), self.likelihood.width
        return self.likelihood.distribution(x[:, self.start :].reshape(shape).cpu())
