"""What `calibrate` learns of another library's model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import norm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss

import dubito
from dubito import DubitoError


def coverage(model, X, y, level=0.9):
    lower, upper = model.predict_interval(X, level)
    return np.mean((lower <= y) & (y <= upper))


def first_column(X):
    return np.asarray(X)[:, 0].astype(float)


def test_the_points_stay_the_models_own_and_the_intervals_follow_the_noise(reg, line_model, rents):
    X, y = rents(4000, 2)
    assert_array_equal(reg.predict(X), line_model.predict(X))
    lower, upper = reg.predict_interval(X)
    assert np.median(abs((upper - lower) / (2 * norm.ppf(0.95) * X["size"]) - 1)) < 0.12
    for rows in (X["size"] < 2, X["size"] > 4):
        assert coverage(reg, X[rows], y[rows]) == pytest.approx(0.9, abs=0.04)
    p = reg.predict_dist(X)
    assert np.mean(y <= p.quantile(0.8)) == pytest.approx(0.8, abs=0.025)
    assert_allclose(p.cdf(p.quantile(0.8)), 0.8, atol=1e-6)
    assert_allclose(reg.decide(X, costs={"under": 4})["decision"], p.quantile(0.8))
    rmse = np.sqrt(np.mean((p.mean - y) ** 2))
    assert reg.estimate(X)["estimate"]["rmse"] == pytest.approx(rmse, rel=0.07)
    assert_allclose(reg.predict_interval(X[5:6]), [lower[5:6], upper[5:6]])


def test_intervals_go_where_a_biased_models_errors_lie():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = X[:, 0] + 3 * (X[:, 1] > 0) + 0.3 * rng.normal(size=2000)
    model = dubito.wrap(first_column, "regression").calibrate(X[:1000], y[:1000])
    lower, upper = model.predict_interval(X[1000:])
    assert np.median(upper - lower) < 1.3 * 2 * norm.ppf(0.95) * 0.3
    assert coverage(model, X[1000:], y[1000:]) > 0.87
    assert model.predict_dist([[0, 1]]).std == pytest.approx(3, rel=0.1)


def test_an_amount_gets_no_interval_below_zero_and_a_far_row_a_wider_one():
    rng = np.random.default_rng(0)
    X = rng.uniform(0.1, 3, size=(600, 1))
    model = dubito.wrap(first_column, "regression").calibrate(X, rng.poisson(X[:, 0]))
    lower, upper = model.predict_interval([[0.1], [3], [9]])
    assert lower[0] == 0
    assert model.predict_dist([[0.1]]).cdf(-0.5) == 0
    assert upper[2] - lower[2] > 2 * (upper[1] - lower[1])


@pytest.mark.parametrize("rows", [9, 30, 70])
def test_few_rows_still_cover(rows):
    found = []
    for rng in map(np.random.default_rng, range(12)):
        X = rng.normal(size=(rows + 300, 2))
        y = X[:, 0] + rng.normal(size=len(X))
        model = dubito.wrap(first_column, "regression").calibrate(X[:rows], y[:rows])
        found.append(coverage(model, X[rows:], y[rows:]))
    assert 0.86 < np.mean(found) < 0.97


def test_class_weights_are_undone(clf, balanced_model, defaults):
    X, y, chance = defaults(5000, 2)
    assert abs(balanced_model.predict_proba(X)[:, 1] - chance).mean() > 0.2
    assert abs(clf.predict_proba(X)[:, 1] - chance).mean() < 0.015
    sets = clf.predict_set(X, 0.95, by_class=True)
    assert sets[y == "yes", 1].mean() == pytest.approx(0.95, abs=0.03)
    assert clf.estimate(X)["estimate"]["accuracy"] == pytest.approx(clf.score(X, y), abs=0.015)


def test_a_forests_votes_do_as_well_as_by_scikit_learn(defaults, piped):
    forest = RandomForestClassifier(20, class_weight="balanced", random_state=0)
    forest, rows, (X, y, _) = (
        piped(forest).fit(*defaults(600)[:2]),
        defaults(1500, 1),
        defaults(4000, 2),
    )
    peer = CalibratedClassifierCV(FrozenEstimator(forest)).fit(*rows[:2])
    own = dubito.wrap(forest).calibrate(*rows[:2])
    assert log_loss(y, own.predict_proba(X)) < 1.005 * log_loss(y, peer.predict_proba(X))


def test_shifted_shares_of_several_classes_are_found():
    rng, shares = np.random.default_rng(0), np.array([0.7, 0.2, 0.08, 0.02])
    y = rng.choice(4, 3000, p=shares)
    X = rng.normal(size=(3000, 4)) + 1.5 * np.eye(4)[y]
    model = dubito.wrap(lambda rows: softmax(4 * rows, 1)).calibrate(X, y)
    assert abs(model.predict_proba(X) - softmax(1.5 * X + np.log(shares), 1)).mean() < 0.01


def test_the_members_of_a_list_disagree(rents):
    X, y = rents(400)
    truth = [lambda X, k=k: 103 + 20 * X["size"] + k * X["age"] for k in (-1, 3)]
    model = dubito.wrap(truth, "regression", weights=[3, 1]).calibrate(X, y)
    p = model.predict_dist(X)
    assert_allclose(p.member_means, [each(X) for each in truth])
    assert_allclose(p.mean, 103 + 20 * X["size"])
    assert_allclose(p.epistemic, 3 * X["age"] ** 2, atol=1e-9)


def visits(people, seed):
    """The model misses how much each person differs."""
    rng, who = np.random.default_rng(seed), np.arange(people).repeat(12)
    X = pd.DataFrame({"dose": rng.normal(size=len(who)), "patient": [f"p{seed}-{i}" for i in who]})
    return X, X["dose"] + rng.normal(size=people)[who] + 0.2 * rng.normal(size=len(who))


@pytest.mark.filterwarnings("ignore:Column 'patient'")
@pytest.mark.parametrize("groups", [None, "patient"])
def test_new_subjects_are_covered(groups):
    model = dubito.wrap(first_column, "regression").calibrate(*visits(40, 0), groups=groups)
    assert 0.85 < coverage(model, *visits(300, 1)) < 0.99
    if groups is None:
        known, new = (
            np.median(np.diff(model.predict_interval(visits(40, s)[0]), axis=0)) for s in (0, 1)
        )
        assert known < 0.7 * new


@pytest.mark.parametrize("time", [None, "day"])
def test_later_rows_are_covered_as_the_model_ages(time):
    rng, days = np.random.default_rng(0), np.arange(900)
    X = pd.DataFrame({"x": rng.normal(size=900), "day": pd.to_datetime(days, unit="D")})
    y = X["x"] + days / 150 + 0.3 * rng.normal(size=900)
    model = dubito.wrap(lambda X: X["x"], "regression").calibrate(X[:600], y[:600], time=time)
    assert coverage(model, X[600:], y[600:]) > 0.87
    assert_array_equal(model.predict(X[600:]), X["x"][600:])
    blind = dubito.wrap(lambda X: X["x"], "regression").calibrate(X[:600], y[:600], time=False)
    assert coverage(blind, X[600:], y[600:]) < 0.5


def test_copies_do_not_flatter_the_model_of_the_errors():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 4))
    y = X[:, 0] + rng.normal(size=1100)
    copied = np.arange(100).repeat(10)
    model = dubito.wrap(first_column, "regression").calibrate(X[copied], y[copied])
    assert coverage(model, X[100:], y[100:]) > 0.85


@pytest.mark.filterwarnings("ignore:Column 'size' is missing")
def test_a_blank_that_the_model_fills_in_gets_the_doubt_that_it_costs(rents):
    model = dubito.wrap(lambda X: 103 + 20 * X["size"].fillna(3), "regression")
    X, y = rents(1000, 2)
    blank = X.assign(size=np.nan)
    assert coverage(model.calibrate(*rents(600)), blank, y) == pytest.approx(0.9, abs=0.05)
    assert_array_equal(model.predict(blank), 163)


def test_weights_count_rows_and_a_wild_label_is_left_out(line_model, rents):
    X, y = rents(300)
    plain = dubito.wrap(line_model).calibrate(X[:200], y[:200]).predict_table(X)
    weighted = dubito.wrap(line_model).calibrate(X, y, sample_weight=1.0 * (X.index < 200))
    assert weighted.held_out_["rmse"] == pytest.approx(
        np.sqrt(np.mean((plain["prediction"] - y)[:200] ** 2))
    )
    with pytest.warns(UserWarning, match="the calibration"):
        wild = dubito.wrap(line_model).calibrate(X, y.mask(X.index == 7, -99999))
    assert wild.held_out_["rmse"] < 4


def test_updates_follow_a_drift(line_model, rents):
    model = dubito.wrap(line_model).calibrate(*rents(300))
    (X, y), (X_new, y_new) = rents(500, 1), rents(1000, 2)
    assert coverage(model, X_new, y_new + 8) < 0.5
    assert coverage(model.update(X, y + 8), X_new, y_new + 8) > 0.85
    assert coverage(model.calibrate(X, y - 8), X_new, y_new - 8) > 0.85


def test_classes_in_the_wrong_order_are_refused(balanced_model, defaults):
    X, y, chance = defaults(500)
    with pytest.raises(DubitoError, match="another order"):
        dubito.wrap(columns="p", classes=["yes", "no"]).calibrate(X.assign(p=chance), y)
    with pytest.raises(DubitoError, match="in their own order"):
        dubito.wrap(balanced_model, classes=["yes", "no"])
    with pytest.raises(DubitoError, match=r"classes=\[...\] with your names"):
        dubito.wrap(balanced_model).calibrate(X, y == "yes")
