import numpy as np
import pytest

import dubito


@pytest.fixture(scope="session")
def digits():
    return dubito.load_dataset("digits")


@pytest.fixture(scope="session")
def blobs():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 3
    return rng.normal(size=(120, 4)) + 4 * np.eye(4)[y], y


@pytest.fixture(scope="session")
def line():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    return X, X @ [2, -1, 0, 0] + 0.3 * rng.normal(size=200)


@pytest.fixture(autouse=True)
def _no_real_data(tmp_path, monkeypatch):
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("dubito.datasets.locate._SYSTEM", tmp_path / "system")
