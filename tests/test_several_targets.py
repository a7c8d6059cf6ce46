import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor, metrics

QUICK = {"method": "ensemble(members=2)", "epochs": 15, "lr": 0.02, "validation": 0.4}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(rows, 3)), rng.normal(size=(2, rows))
    visits = rng.poisson(np.exp(1 + X[:, 1] / 2))
    return X, pd.DataFrame({"far": 1e4 + 100 * (X[:, 0] + 0.3 * noise[0]), "visits": visits})


@pytest.mark.parametrize("net", ["mlp(hidden=[16])", lambda: nn.Linear(3, 2)])
def test_each_number_has_its_own_units_and_interval(net):
    model, (X, Y) = Regressor(net, **QUICK | {"lr": 0.05}).fit(*table(800, 0)), table(3000, 1)
    p, (lower, upper) = model.predict_dist(X), model.predict_interval(X)
    assert_allclose(((lower <= Y) & (upper >= Y)).mean(), 0.9, atol=0.04)
    assert_allclose(p.std[:, 0].mean(), 30, rtol=0.2)
    assert_allclose(p.cdf(p.quantile(0.3)), 0.3)
    assert p.sample(4, 0).shape == (4, 3000, 2)
    each = [
        dubito.Prediction.from_gaussians(p.member_means[..., k], p.member_variances[..., k])
        for k in range(2)
    ]
    expected = each[0].log_prob(Y["far"]) + each[1].log_prob(Y["visits"])
    assert_allclose(p.log_prob(Y[["visits", "far"]]), expected)
    assert model.score(X, Y[["visits", "far"]]) == r2_score(Y, model.predict(X))
    assert "Each of the 2 targets is scored on its own" in repr(dubito.evaluate(model, X, Y))
    assert model.held_out_["far_rmse"] > 10 * model.held_out_["visits_rmse"]


def test_the_default_gives_each_target_the_model_that_it_would_get_alone(tmp_path):
    (X, Y), settings = table(120, 0), {"epochs": 3, "validation": 0.5}
    Regressor(**settings).fit(X, Y).save(tmp_path / "m")
    model, alone = dubito.load(tmp_path / "m"), Regressor(**settings).fit(X, Y["visits"])
    assert "count for 'visits'" in model.details_["likelihood"]
    assert_array_equal(np.stack(model.predict_interval(X))[..., 1], alone.predict_interval(X))
    assert_allclose(model.predict(X)[:, 1], alone.predict(X))


def test_several_labels():
    def labelled(rows, seed):
        X, Y = table(rows, seed)
        return X, pd.DataFrame({"a": Y["far"] > 1e4, "b": np.where(Y["visits"] > 3, "yes", "no")})

    model, (X, Y) = Classifier(**QUICK).fit(*labelled(600, 0)), labelled(2000, 1)
    probs, second = model.predict_proba(X), Y.to_numpy() == np.array([True, "yes"], object)
    assert_array_equal(model.predict(X) == Y, (probs > 0.5) == second)
    assert np.mean((probs > 0.5) == second) > 0.8
    expected = -np.log(np.where(second, probs, 1 - probs)).sum(1).mean()
    assert -model.predict_dist(X).log_prob(Y).mean() == pytest.approx(expected)
    assert metrics.accuracy(model.predict_dist(X), Y) == pytest.approx(
        np.mean((probs > 0.5) == second)
    )
    assert model.score(X, Y[["b", "a"]]) == np.mean(((probs > 0.5) == second).all(1))
    sets = model.predict_set(X)
    assert np.where(second, sets[..., 1], sets[..., 0]).mean(0).min() > 0.86


def test_one_hot_labels_get_a_warning(blobs):
    with pytest.warns(UserWarning, match="argmax"):
        Classifier(**QUICK | {"epochs": 1}).fit(blobs[0], np.eye(3)[blobs[1]])


def test_a_mistake_names_its_target():
    X, Y = table(50, 0)
    with pytest.raises(DubitoError, match=r"target 'far'.*whole numbers"):
        Regressor(likelihood="count").fit(X, Y)
    with pytest.raises(DubitoError, match="the targets 'far', 'visits'"):
        Regressor(**QUICK).fit(X, Y).calibrate(X, Y["far"])
