import numpy as np
import pytest


@pytest.fixture
def rows():
    """Three classes, of unequal sizes. The last step of an epoch is a short one."""
    X = np.random.default_rng(0).normal(size=(150, 4)).astype(np.float32)
    return X, (X[:, 0] > 0).astype(int) + (X[:, 1] > 0.5)
