import numpy as np
import pytest

import dubito


@pytest.fixture
def misses():
    """The shares of targets below and above the intervals; for classes, all count as above."""

    def run(model, X, y, level=0.9):
        y = np.asarray(y)
        if isinstance(model, dubito.Classifier):
            places = model.classes_.searchsorted(y)
            return 0, 1 - model.predict_set(X, level)[np.arange(len(y)), places].mean()
        lower, upper = model.predict_interval(X, level)
        return np.mean(y < lower), np.mean(y > upper)

    return run


@pytest.fixture
def covered(misses):
    return lambda *arguments: 1 - sum(misses(*arguments))
