"""New subjects and later dates, which no flag announces."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")
BLEND = {"method": "blend(folds=3, repeats=1, others=[forest])", "epochs": 10}
NETWORKS = {"net": "mlp(hidden=[32])", "epochs": 25, "lr": 0.03}


def people(count, seed, visits=8):
    """Each person's marks give away their level, of variance 1, and say nothing of another's."""
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(count), visits)
    X = pd.DataFrame(rng.normal(size=(count, 3))[who], columns=[*"abc"])
    X = X.assign(dose=rng.normal(size=len(who)), patient=who + 1000 * seed)
    return X, (rng.normal(size=count)[who] + X["dose"] + 0.1 * rng.normal(size=len(who))).values


def walks(step, days=100, shops=30):
    """Random walks, each of whose variance grows by step² a day."""
    rng = np.random.default_rng(0)
    day, shop = np.divmod(np.arange(days * shops), shops)
    X = pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(day, "D")})
    X = X.assign(shop=[f"s{each}" for each in shop], offer=rng.normal(size=len(X)))
    levels = step * rng.normal(size=(days, shops)).cumsum(0).ravel()
    return X, levels + X["offer"].values + 0.2 * rng.normal(size=len(X)), day


@pytest.fixture(scope="module")
def clinic():
    return Regressor(**BLEND).fit(*people(120, 0))


@pytest.fixture(scope="module")
def shops():
    X, y, day = walks(0.2)
    return Regressor(**BLEND).fit(X[day < 60], y[day < 60])


def test_new_subjects_get_the_variance_between_subjects(clinic, covered):
    X, y = people(600, 1, 2)
    assert 0.86 < covered(clinic, X, y) < 0.96
    error = np.sqrt(np.mean((clinic.predict(X) - y) ** 2))
    assert clinic.predict_dist(X).std.mean() == pytest.approx(error, rel=0.2)
    assert clinic.held_out_["new_subjects_rmse"] == pytest.approx(error, rel=0.15)
    assert clinic.held_out_["rmse"] < error / 2
    # From 120 subjects, the estimate varies by about a tenth with the seed.
    assert clinic.estimate(X).loc["rmse", "estimate"] == pytest.approx(error, rel=0.2)


def test_known_subjects_keep_the_answer_that_they_have_with_no_search(clinic):
    X, y = people(120, 0)
    plain = Regressor(**BLEND).fit(X, y, groups=False, time=False)
    assert "new_subjects_rmse" not in plain.held_out_
    assert_array_equal(clinic.predict_interval(X), plain.predict_interval(X))


def test_a_row_is_judged_alike_in_any_batch_and_after_saving(clinic, tmp_path):
    X = pd.concat([people(3, 0, 1)[0], people(3, 1, 1)[0]], ignore_index=True)
    X.loc[[1, 4], "dose"] = np.nan
    clinic.save(tmp_path / "m")
    each = [dubito.load(tmp_path / "m").predict_interval(X[row : row + 1]) for row in range(6)]
    assert_allclose(np.hstack(each), clinic.predict_interval(X), rtol=1e-4)


def test_explanations_add_up_for_a_new_subject_and_blame_the_doubt_on_that(clinic):
    X = people(1, 1, 1)[0]
    found = clinic.explain(X).set_index("column")
    total = found["prediction"].sum() + found["baseline"].iloc[0]
    assert total == pytest.approx(clinic.predict(X)[0], abs=1e-4)
    assert found["uncertainty"].idxmax() == "patient"


def own_module():
    return nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Linear(32, 2))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Classifier, BLEND),
        (Classifier, NETWORKS),
        (Classifier, {"method": "heads"}),
        (Regressor, NETWORKS),
        (Regressor, NETWORKS | {"net": own_module}),
    ],
)
def test_other_methods_cover_new_subjects(kind, settings, covered):
    (X, y), (X_new, y_new) = people(100, 0), people(600, 1, 2)
    if kind is Classifier:
        y, y_new = np.digitize(y, [-0.6, 0.6]), np.digitize(y_new, [-0.6, 0.6])
    if settings.get("method") == "heads":
        X, X_new = (each.astype({"patient": str}) for each in (X, X_new))
    assert 0.85 < covered(kind(**settings).fit(X, y), X_new, y_new) < 0.97


def test_a_subject_with_no_telling_name_is_found_by_its_marks():
    X, y = people(60, 0)
    found = Regressor(**BLEND).fit(X.to_numpy(), y).dubito_model_.signs.subjects
    assert found.column == 4


def test_a_subject_that_does_not_matter_is_left_alone():
    X, _ = people(60, 0)
    assert Regressor(**BLEND).fit(X, X["dose"]).dubito_model_.signs.subjects is None


def test_the_variance_grows_as_the_walks_do(shops, covered):
    X, y, day = walks(0.2)
    for ahead in (10, 38):
        rows = abs(day - 59 - ahead) <= 2
        assert shops.predict_dist(X[rows]).total.mean() == pytest.approx(
            0.04 * ahead + 0.1, rel=0.4
        )
    assert 0.86 < covered(shops, X[day >= 60], y[day >= 60]) < 0.96
    assert shops.held_out_["later_rmse"] > 1.5 * shops.held_out_["rmse"]


def test_where_nothing_drifts_later_rows_are_no_wider():
    X, y, day = walks(0)
    model = Regressor(**BLEND).fit(X[day < 60], y[day < 60])
    lower, upper = model.predict_interval(X[day > 90])
    assert np.mean(upper - lower) == pytest.approx(model.held_out_["width"], rel=0.15)


@pytest.mark.parametrize("time", [None, "date"])
def test_sets_cover_later_rows(time, covered):
    X, y, day = walks(0.2)
    y = np.digitize(y, [-0.7, 0.7])
    model = Classifier(**BLEND).fit(X[day < 60], y[day < 60], time=time)
    assert 0.86 < covered(model, X[day >= 80], y[day >= 80]) < 0.97


def test_days_that_are_numbers_are_found_too(covered):
    X, y, day = walks(0.2)
    X = X.drop(columns="date").assign(day=day)
    model = Regressor(**BLEND).fit(X[day < 60], y[day < 60])
    assert 0.86 < covered(model, X[day >= 60], y[day >= 60]) < 0.97


def test_calibrating_on_later_rows_leaves_the_others_as_they_were(shops, covered):
    X, y, day = walks(0.2)
    y = y + 3 * np.random.default_rng(1).normal(size=len(y))
    recent, rest = (day >= 60) & (day % 2 == 0), (day >= 60) & (day % 2 == 1)
    model = copy.copy(shops).calibrate(X[recent], y[recent])
    assert covered(model, X[rest], y[rest]) == pytest.approx(0.9, abs=0.04)
    assert_array_equal(model.predict_interval(X[:50]), shops.predict_interval(X[:50]))
    with pytest.raises(DubitoError, match="At most 5 of these rows are of one kind"):
        model.calibrate(X[rest][:5], y[rest][:5])


def test_the_estimate_allows_for_how_periods_differed():
    rng, (week, _) = np.random.default_rng(0), np.divmod(np.arange(120 * 40), 40)
    X = pd.DataFrame({"date": pd.Timestamp("2020") + pd.to_timedelta(week, "W")})
    X["offer"] = rng.normal(size=len(X))
    y = X["offer"] + np.exp(0.5 * rng.normal(size=120))[week] * rng.normal(size=len(X))
    model = Regressor(**NETWORKS | {"method": "single", "epochs": 5}).fit(
        X[week < 60], y[week < 60]
    )
    found = dubito.monitor(
        model, X[week >= 60], y[week >= 60], time=[f"week {w}" for w in week[week >= 60]]
    )
    weeks = found.to_frame()
    assert 0.8 <= weeks["actual"].between(weeks["lower"], weeks["upper"]).mean() < 1


def test_each_of_several_targets_has_its_own_doubt():
    (X, y), (X_new, _) = people(100, 0), people(100, 1, 1)
    both = pd.DataFrame({"own": y, "shared": X["dose"] + 0.1 * np.sin(99 * y)})
    model = Regressor(**NETWORKS, method="single").fit(X, both)
    own, shared = model.predict_dist(X_new).std.mean(0)
    assert shared < 0.3 < 0.8 < own
