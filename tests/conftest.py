import gc
from unittest import mock

import numpy as np
import pytest
import tiny_backbones
import torch

import dubito
from dubito.nets.backbones.base import Encoder


def pytest_configure():
    # As in the command line: the collector would keep going over torch's objects.
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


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
    monkeypatch.setattr("dubito.data.datasets.locate._SYSTEM", tmp_path / "system")


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """The folders of two tiny models, by what they take."""
    return tiny_backbones.write(tmp_path_factory.mktemp("backbones"))


@pytest.fixture(scope="session", autouse=True)
def _no_downloads(request):
    """`auto` gets the tiny backbones, which are built only when a test first asks for one."""

    class Tiny(dict):
        def __missing__(self, takes):
            return str(request.getfixturevalue("backbones")[takes.split()[-1]])

    with mock.patch("dubito.model.backbone_choice.DEFAULTS", Tiny()):
        yield


@pytest.fixture
def short_searches(monkeypatch):
    """For tests that need a blend and not its best fit. All of its code still runs."""
    for name in ("_SEARCH", "_REFINEMENT"):
        monkeypatch.setattr(f"dubito.methods.blend.kernel.{name}", (2, 100, 0.3))
    monkeypatch.setattr("dubito.methods.blend.mix._ITERATIONS", 2)
    monkeypatch.setattr("dubito.methods.blend.teaching._FEWEST_STEPS", 80)
    monkeypatch.setattr("dubito.methods.blend.teaching._STEPS_A_NAT", 0)
    monkeypatch.setattr("dubito.methods.blend.teaching._MOST_MISSED", np.inf)


@pytest.fixture
def passes(monkeypatch):
    """The number of rows in each call of a backbone."""
    seen, real = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: seen.append(len(x)) or real(self, x))
    return seen
