from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dubito import Regressor
from dubito.likelihoods.gaussian import Gaussian
from dubito.methods.blend.selection import worthwhile


class Average:
    """Stands in for a mix: shares that are given, and an NLL that each family lowers."""

    def __init__(self, parts):
        total = sum(share for share, _ in parts)
        self.shares = [share / total for share, _ in parts]

    def __call__(self, parts):
        mean = (2 * (1 - sum(gain for _, gain in parts))) ** 0.5
        return Gaussian().from_moments(torch.full((1, 1), mean).double(), torch.ones(1, 1).double())


@pytest.mark.parametrize(
    ("rows", "parts", "kept"),
    [
        (100, {"forest": (0.01, 0), "boosting": (0.1, 0)}, ["boosting"]),
        (5000, {"forest": (0.1, 0.001), "boosting": (0.1, 0.01)}, ["boosting"]),
        (5000, {"forest": (0.1, 0.002), "boosting": (0.05, 0.002)}, ["forest"]),
        (5000, {"forest": (0.3, 0), "linear": (0.05, 0)}, ["forest", "linear"]),
    ],
)
def test_a_costly_family_stays_only_if_it_helps(rows, parts, kept):
    tested = SimpleNamespace(y=torch.zeros(rows), targets=torch.zeros(1), weight=None)
    names, mix = worthwhile({"networks": (0.6, 0)} | parts, Average, tested)
    assert names == ("networks", *kept)
    assert len(mix.shares) == len(names)


def test_networks_that_add_little_are_kept_for_one_division(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = Regressor(method="blend(folds=2, repeats=3, others=[forest])", epochs=1, lr=1e-6)
    every = model.fit(X, X[:, 0]).predict_dist(X)
    monkeypatch.setattr("dubito.methods.blend.selection._FEWEST_ROWS", 100)
    few = model.fit(X, X[:, 0]).predict_dist(X)
    assert model.details_["shares"]["networks"] < 0.3
    assert few.members == every.members - 4
    np.testing.assert_allclose(few.member_means[:2], every.member_means[:2])
