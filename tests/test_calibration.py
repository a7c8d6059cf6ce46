"""Temperature, conformal sets and intervals, and `calibrate`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import dubito
from dubito import Classifier, DubitoError, Prediction, Regressor
from dubito.arrays import doubles
from dubito.uncertainty.calibration.conformal import Conformal
from dubito.uncertainty.calibration.temperature import best_temperature
from dubito.uncertainty.prediction import distribution_of, prediction_of
from dubito.uncertainty.scored import Scored

QUICK = {"net": "mlp(hidden=[16])", "epochs": 10, "lr": 0.02, "device": "cpu"}


def noisy(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 1))
    return X, X[:, 0] + np.where(X[:, 0] < 0, 0.1, 0.5) * rng.normal(size=rows)


def scored(p, y):
    return Scored(distribution_of(p), y)


def tempered(p, temperature):
    return prediction_of(distribution_of(p).tempered(doubles(temperature)))


def test_the_temperature_of_a_known_case():
    p = Prediction.from_probs([[0.01, 0.99]] * 4)
    assert best_temperature(scored(p, [1, 1, 1, 0])) == pytest.approx(4.183, abs=1e-3)


def test_rows_without_a_mistake_do_not_make_a_model_certain():
    p = Prediction.from_probs([[0.3, 0.7]] * 8)
    assert_allclose(tempered(p, best_temperature(scored(p, [1] * 8))).confidence, 0.9, atol=1e-5)


def test_the_pooled_prediction_is_what_is_tempered():
    rng = np.random.default_rng(0)
    p = Prediction.from_logits(5 * rng.normal(size=(3, 6, 4)), weights=[0.7, 0.3, 0])
    t = np.linspace(0.2, 5, 6)
    assert_allclose(tempered(p, t).probs, softmax(np.log(p.probs) / t[:, None], 1))
    assert_allclose(tempered(p, t).weights.sum(0), 1)
    assert_allclose(tempered(p, 1).epistemic, p.epistemic, atol=1e-12)


def test_a_variance_is_scaled_to_the_mean_squared_z_score():
    one = Prediction.from_gaussians([0, 1, 2], [1, 4, 1])
    assert best_temperature(scored(one, [3, 1, 5])) == pytest.approx(6, rel=1e-5)
    two = tempered(Prediction.from_gaussians([[0], [2]], [[1], [9]]), 4)
    assert_allclose([two.mean, two.aleatoric, two.epistemic], [[1], [20], [4]])


@pytest.mark.parametrize(("rows", "level", "rank"), [(19, 0.9, 18), (9, 0.9, 9), (24, 0.28, 7)])
def test_the_conformal_threshold(rows, level, rank):
    p = Prediction.from_gaussians(np.zeros(rows), 1)
    found = Conformal.of(scored(p, np.arange(rows, 0, -1))).threshold(level)
    assert found == pytest.approx((-rank, rank), abs=1e-3)


@pytest.mark.parametrize(("level", "ranks"), [(0.9, (5, 95)), (0.5, (25, 75)), (0.98, (1, 99))])
def test_with_more_rows_each_tail_has_its_own(level, ranks):
    p = Prediction.from_gaussians(np.zeros(99), 1)
    found = Conformal.of(scored(p, np.arange(99, 0, -1))).threshold(level)
    assert found == pytest.approx(ranks, abs=1e-3)


def test_too_few_rows_for_a_level(line):
    model = Regressor(method="single", validation=0, **QUICK).fit(*line)
    with pytest.raises(DubitoError, match="this model has 0"):
        model.predict_interval(line[0])
    with pytest.raises(DubitoError, match="at least 9 calibration rows, and this model has 5"):
        model.calibrate(line[0][:5], line[1][:5]).predict_interval(line[0])


def test_intervals_cover_and_follow_the_noise_and_calibrate_mends_a_drift(tmp_path):
    model = Regressor(method="single", validation=0.4, **QUICK).fit(*noisy(2000, 0))
    X, y = noisy(4000, 1)
    lower, upper = model.predict_interval(X)
    assert ((lower <= y) & (y <= upper)).mean() == pytest.approx(0.9, abs=0.03)
    assert (upper - lower)[X[:, 0] > 0.2].mean() > 2 * (upper - lower)[X[:, 0] < -0.2].mean()
    before = model.predict(X)
    model.calibrate(X[:800], y[:800] + 1).save(tmp_path / "m")
    lower, upper = dubito.load(tmp_path / "m", device="cpu").predict_interval(X, 0.8)
    assert ((lower <= y + 1) & (y + 1 <= upper)).mean() == pytest.approx(0.8, abs=0.04)
    assert_allclose(model.predict(X), before)


def test_sets_cover_and_are_never_empty():
    (X, y), (X_new, y_new) = noisy(2000, 0), noisy(4000, 1)
    y, y_new = (np.digitize(each, [-0.5, 0, 0.5]) for each in (y, y_new))
    model = Classifier(method="single", validation=0.4, **QUICK).fit(X, y)
    assert model.predict_set(X_new)[np.arange(4000), y_new].mean() == pytest.approx(0.9, abs=0.03)
    assert_array_equal(model.predict_set(X_new, 0.01).sum(1), 1)


def test_calibrating_twice_is_calibrating_once_even_without_a_class(blobs):
    X, y = blobs
    model = Classifier(method="temperature(ensemble)", **QUICK).fit(X, y)
    plain = Classifier(method="ensemble", **QUICK).fit(X, y)
    expected = softmax(np.log(plain.predict_proba(X)) / model.details_["temperature"], 1)
    assert_allclose(model.predict_proba(X), expected)
    for each in (model, plain):
        each.calibrate(X[y > 0] + 0.01, y[y > 0])
    assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    with pytest.raises(DubitoError, match="y holds 7"):
        model.calibrate(X, y + 7)


def test_temperature_without_held_out_rows_is_refused(blobs):
    with pytest.raises(DubitoError, match="validation above 0"):
        Classifier(method="temperature", validation=0).fit(*blobs)
