from types import SimpleNamespace

import numpy as np

from dubito import Regressor
from dubito.methods.blend.selection import worthwhile


def test_a_family_with_a_negligible_share_goes_and_the_rest_are_mixed_again():
    def mix(parts):
        return SimpleNamespace(shares=np.array(parts) / sum(parts))

    names, found = worthwhile({"networks": 0.6, "forest": 0.01, "boosting": 0.2}, mix)
    assert (names, found.shares.round(2).tolist()) == (("networks", "boosting"), [0.75, 0.25])


def test_networks_that_add_little_are_kept_for_one_division(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = Regressor(method="blend(folds=2, repeats=3, others=[forest])", epochs=1, lr=1e-6)
    every = model.fit(X, X[:, 0]).predict_dist(X)
    monkeypatch.setattr("dubito.methods.blend.selection._FEWEST_ROWS", 100)
    few = model.fit(X, X[:, 0]).predict_dist(X)
    assert model.details_["shares"]["networks"] < 0.3
    assert few.members == every.members - 4
    np.testing.assert_allclose(few.member_means[:2], every.member_means[:2])
