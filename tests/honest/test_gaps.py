"""Blank inputs, and levels that training never showed."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tiny_backbones import sentences

import dubito
from dubito import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")
BLEND = {"method": "blend(folds=3, repeats=1, others=[boosting, linear])", "epochs": 15}
TOWNS = {"Bern": -1.0, "Oslo": 0.0, "Rome": 1.0}


def table(rows, seed):
    """The columns add variances of 9, 1, 0 and 2/3 to a noise of 0.09."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["age", "weight", "height"])
    X["town"] = rng.choice([*TOWNS], rows)
    y = 3 * X["age"] + X["weight"] + X["town"].map(TOWNS) + 0.3 * rng.normal(size=rows)
    return X, y.to_numpy()


@pytest.fixture(scope="module")
def reg():
    return Regressor(**BLEND).fit(*table(900, 0))


@pytest.mark.parametrize(
    ("changes", "lost"),
    [
        ({"age": None}, 9),
        ({"weight": None}, 1),
        ({"height": None}, 0),
        ({"town": None}, 2 / 3),
        ({"town": "Lima"}, 2 / 3),
        ({"age": None, "weight": None, "height": None, "town": None}, 32 / 3),
    ],
)
def test_the_variance_gains_what_is_no_longer_known(reg, misses, changes, lost):
    X, y = table(2000, 1)
    X = X.assign(**changes)
    assert reg.predict_dist(X).total.mean() == pytest.approx(0.09 + lost, rel=0.3)
    assert misses(reg, X, y) == pytest.approx((0.05, 0.05), abs=0.03)


def test_what_several_blanks_cost_adds_up(reg, covered):
    X, y = table(2000, 1)
    X = X.assign(weight=None, town=None)
    assert reg.predict_dist(X).total.mean() == pytest.approx(0.09 + 1 + 2 / 3, rel=0.3)
    assert covered(reg, X, y) == pytest.approx(0.9, abs=0.05)


def test_a_row_of_blanks_gets_the_base_rates(reg):
    X, y = table(900, 0)
    blank = X[:1].mask(X[:1].notna())
    assert reg.predict(blank) == pytest.approx(y.mean())
    assert_allclose(np.ravel(reg.predict_interval(blank)), np.quantile(y, [0.05, 0.95]), atol=0.4)
    clf = Classifier(**BLEND).fit(X, y > 3)
    assert_allclose(clf.predict_proba(blank), [[np.mean(y <= 3), np.mean(y > 3)]])


@pytest.mark.parametrize("settings", [BLEND, {"method": "single", "lr": 0.03, "validation": 0.3}])
def test_classes_are_as_unsure_as_they_should_be(settings, covered):
    (X, y), (X_new, y_new) = table(900, 0), table(2000, 1)
    clf = Classifier(**{"epochs": 15} | settings).fit(X, y > 0)
    p = clf.predict_dist(X_new := X_new.assign(age=None))
    assert p.confidence.mean() == pytest.approx(np.mean(p.point == (y_new > 0)), abs=0.05)
    assert p.epistemic.mean() > 0.2
    assert covered(clf, X_new, y_new > 0) == pytest.approx(0.9, abs=0.04)


def test_a_blank_that_meant_something_in_training_still_does():
    X, y = table(900, 0)
    blank = X["height"] > 0.5
    X, y = X.assign(height=X["height"].mask(blank)), y + 5 * blank
    model = Regressor(**BLEND).fit(X, y)
    p = model.predict_dist(X[blank])
    assert np.mean(p.mean - y[blank]) == pytest.approx(0, abs=0.2)
    assert p.std.mean() < 0.8


def test_blanks_that_training_had_are_covered_too(covered):
    (X, y), (X_new, y_new) = table(900, 0), table(2000, 1)
    model = Regressor(**BLEND).fit(X.assign(age=X["age"].mask(X.index < 70)), y)
    assert covered(model, X_new.assign(age=None), y_new) > 0.83
    assert covered(model, X_new, y_new) == pytest.approx(0.9, abs=0.04)


@pytest.mark.filterwarnings("ignore:X lacks the column")
def test_a_missing_text_counts_as_a_blank(covered):
    texts, labels = sentences(300)
    rng, level = np.random.default_rng(0), 3.0 * pd.factorize(np.array(labels))[0]
    X = pd.DataFrame({"size": rng.normal(size=300), "note": texts})
    y = X["size"] + level + 0.1 * rng.normal(size=300)
    model = Regressor(**BLEND).fit(X[:200], y[:200])
    assert "features from" in model.columns_["note"]
    for rows in (X[200:].assign(note=None), X[200:].drop(columns="note")):
        assert covered(model, rows, y[200:]) > 0.8
    alone = Classifier().fit(texts, labels)
    shares = pd.Series(labels).value_counts(normalize=True).sort_index()
    assert_allclose(alone.predict_proba(["", texts[0]])[0], shares)


@pytest.mark.parametrize("call", ["calibrate", "update"])
def test_what_full_rows_show_of_a_drift_holds_for_blank_ones(reg, covered, call):
    (X, y), (X_new, y_new) = table(600, 2), table(2000, 1)
    model = getattr(copy.copy(reg), call)(X, y + 3)
    assert covered(model, X_new.assign(weight=None), y_new + 3) == pytest.approx(0.9, abs=0.05)


def test_a_constant_that_changes_is_named_and_flagged():
    X, y = table(300, 0)
    X = X.assign(unit="kg", version=1, year=2020)
    model = Regressor(method="single", epochs=2).fit(X, y)
    assert model.unfamiliar(X.assign(unit=" KG", version=1.0, year=2021)).mean() < 0.05
    assert model.unfamiliar(X.drop(columns="unit")).mean() < 0.05
    assert model.unfamiliar(new := X.assign(unit="lb")).all()
    assert list(model.drift(new).query("drifted").index) == ["unit"]
    assert list(model.explain(new[:1]).query("unfamiliar")["column"]) == ["unit"]
    assert "'unit' was always 'kg'" in str(dubito.monitor(model, new).alarms)
