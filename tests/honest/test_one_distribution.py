"""Intervals, quantiles, samples, decisions and reports all come from one distribution."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import dubito
from dubito import Classifier, DubitoError, Regressor, metrics

QUICK = {"net": "mlp(hidden=[8])", "method": "single", "epochs": 10, "lr": 0.03, "validation": 0.5}


def skewed(rows, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    return X, X[:, 0] + rng.exponential(size=rows) + shift


@pytest.fixture(scope="module", params=["fit", "calibrate", "update"])
def model_and_shift(request):
    model = Regressor(**QUICK).fit(*skewed(3000, 0))
    if request.param == "fit":
        return model, 0
    return getattr(model, request.param)(*skewed(1500, 1, 2)), 2


def test_every_answer_agrees_and_holds(model_and_shift, misses):
    model, shift = model_and_shift
    X, y = skewed(4000, 2, shift)
    p, interval = model.predict_dist(X), model.predict_interval(X)
    assert misses(model, X, y) == pytest.approx((0.05, 0.05), abs=0.025)
    assert_array_equal(p.interval(0.9), interval)
    assert_allclose([p.quantile(0.05), p.quantile(0.95)], interval, atol=1e-6)
    assert_allclose(p[5:9].quantile(0.3), p.quantile(0.3)[5:9])
    draws = p[:3].sample(20_000, 0)
    for q in (0.1, 0.333, 0.9):
        assert np.mean(y <= p.quantile(q)) == pytest.approx(q, abs=0.06)  # update keeps 200 rows.
        assert_allclose(p.cdf(p.quantile(q)), q, atol=1e-6)
        assert_allclose((draws <= p.quantile(q)[:3]).mean(0), q, atol=0.015)
    shown = dubito.evaluate(model, X, y).to_frame()["coverage"][0]
    assert shown == metrics.coverage(p, y) == pytest.approx(1 - sum(misses(model, X, y)))
    by_samples = abs(draws - y[:3]).mean() - abs(draws - draws[::-1]).mean() / 2
    assert metrics.crps(p[:3], y[:3]) == pytest.approx(by_samples, rel=0.03)


def test_the_decision_is_the_newsvendors(model_and_shift):
    model, shift = model_and_shift
    X, y = skewed(4000, 2, shift)
    found = model.decide(X, costs={"under": 4, "over": 1})
    assert list(found) == ["decision", "expected_cost"]
    assert_array_equal(found["decision"], model.predict_dist(X).quantile(0.8))
    assert np.mean(found["decision"] - X[:, 0] - shift) == pytest.approx(np.log(5), abs=0.2)
    paid = np.maximum(4 * (y - found["decision"]), found["decision"] - y).mean()
    assert found["expected_cost"].mean() == pytest.approx(paid, rel=0.15)
    report = repr(dubito.evaluate(model, X, y, costs={"under": 4}))
    assert f"decisions cost {paid:,.4g} a row" in report


@pytest.mark.parametrize("costs", [{"under": 0}, {"under": -1}, {"below": 2}, [4, 1]])
def test_costs_that_make_no_sense(model_and_shift, costs):
    with pytest.raises(DubitoError, match="under"):
        model_and_shift[0].decide(np.zeros((1, 2)), costs=costs)


def test_counts_keep_to_whole_numbers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    y = rng.poisson(np.exp(1 + X[:, 0] / 2))
    model = Regressor(**QUICK, likelihood="count").fit(X[:2000], y[:2000])
    p, truth = model.predict_dist(X[2000:]), stats.poisson(np.exp(1 + X[2000:, 0] / 2))
    assert_array_equal(p.sample(3, 0) % 1, 0)
    assert (p.cdf(p.quantile(0.8)) >= 0.8).all()
    assert abs(p.cdf(2) - truth.cdf(2)).mean() < 0.04
    with pytest.warns(UserWarning, match="outside"):
        assert_array_equal([p.cdf(2.5), p.cdf(-1)], [p.cdf(2), np.zeros(2000)])


def test_with_few_rows_the_tails_go_on():
    p = Regressor(**QUICK).fit(*skewed(40, 0)).predict_dist(np.zeros((1, 2)))
    quantiles = [p.quantile(q)[0] for q in (1e-6, 0.001, 0.05, 0.5, 0.95, 0.999, 1 - 1e-6)]
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) > 0.01).all()


def flipped(rows, seed, share):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    return X, (X["a"] + 0.5 * rng.normal(size=rows) > 0) ^ (rng.random(rows) < share * (X["b"] > 0))


def test_max_error_follows_the_labels_of_update():
    model, (X, y) = Classifier(**QUICK).fit(*flipped(3000, 0, 0)), flipped(4000, 1, 0.16)
    model.update(*flipped(20, 2, 0))
    assert model.dubito_model_.outcomes[0].worth == 1520
    before = model.decide(X, max_error=0.14)
    after = model.update(*flipped(2000, 3, 0.16)).decide(X, max_error=0.14)
    assert model.dubito_model_.outcomes[0].worth == pytest.approx(2000, abs=300)
    errors = [(found["decision"] != y)[~found["deferred"]].mean() for found in (before, after)]
    assert errors[1] < 0.14 < errors[0]


def test_labels_of_a_new_class_are_mistakes():
    (X, y), (X_new, y_new) = flipped(1000, 0, 0), flipped(500, 1, 0)
    model = Classifier(**QUICK).fit(X, np.where(y, "yes", "no"))
    labels = np.where(X_new.index < 200, "lost", np.where(y_new, "yes", "no"))
    found, predicted = dubito.monitor(model, X_new, labels), model.predict(X_new)
    actual = found.to_frame()["actual"]["all"]
    assert actual["accuracy"] == pytest.approx(np.mean(predicted == labels))
    assert actual["precision"] == pytest.approx(np.mean(labels[predicted == "yes"] == "yes"))
    assert actual["recall"] == pytest.approx(np.mean(predicted[labels == "yes"] == "yes"))
    assert "Labels show" in str(found.alarms)
    with pytest.raises(DubitoError, match="Use the same labels"):
        dubito.monitor(model, X_new, ["lost"] * 500)
