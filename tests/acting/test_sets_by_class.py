import copy
import math
from dataclasses import replace

import numpy as np
import pytest

import dubito
from dubito import Classifier, DubitoError


def coverage(clf, X, y, **options):
    sets = clf.predict_set(X, **options)
    return [sets[y == label, place].mean() for place, label in enumerate(clf.classes_)]


def test_the_level_holds_for_the_rare_class(lender, loans):
    X, y = loans(6000, 1)
    assert coverage(lender, X, y)[1] < 0.7
    assert coverage(lender, X, y, by_class=True)[1] == pytest.approx(0.9, abs=0.04)
    assert coverage(lender, X, y, by_class=True)[0] > 0.88


def test_each_threshold_is_its_classs_order_statistic(lender, loans):
    (X, y), (X_new, _) = loans(400, 2), loans(500, 3)
    clf = copy.copy(lender).calibrate(X, y)
    known, new = clf.predict_proba(X), clf.predict_proba(X_new)
    expected = new == new.max(1, keepdims=True)
    for place, label in enumerate(clf.classes_):
        falling = np.sort(known[y == label, place])[::-1]
        least = falling[math.ceil(round((len(falling) + 1) * 0.8, 9)) - 1]
        expected[:, place] |= new[:, place] >= least * math.exp(-1e-4)
    assert (clf.predict_set(X_new, 0.8, by_class=True) == expected).all()


def test_a_class_with_too_few_rows_is_in_every_set(lender, loans):
    X, y = loans(300, 2)
    few = (y == "no") | ((y == "yes").cumsum() <= 4)
    clf = copy.copy(lender).calibrate(X[few], y[few], sample_weight=1 + 29 * (y[few] == "yes"))
    with pytest.warns(UserWarning, match="Every set holds 'yes'.* 9 calibration rows"):
        assert clf.predict_set(X, by_class=True)[:, 1].all()
    with pytest.raises(DubitoError, match="999 calibration rows of a class, and none has over"):
        clf.predict_set(X, 0.999, by_class=True)


def test_it_survives_saving_adapting_and_updating(lender, loans, tmp_path):
    (X, y), (X_new, y_new) = loans(1500, 4, debt=-0.7), loans(30000, 5, debt=-0.7)
    for clf in (copy.copy(lender).adapt(X), copy.copy(lender).update(X, y)):
        clf.save(tmp_path / "model")
        found = coverage(dubito.load(tmp_path / "model"), X_new, y_new, by_class=True)
        assert found == coverage(clf, X_new, y_new, by_class=True)
        assert found[1] > max(0.82, coverage(lender, X_new, y_new, by_class=True)[1])


def test_each_of_several_labels_has_its_own():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    Y = (X + rng.normal(size=X.shape) > [0, 1.8]).astype(int)
    clf = Classifier(method="single", epochs=5, validation=0.6).fit(X[:3000], Y[:3000])
    rare = Y[3000:, 1] == 1
    assert clf.predict_set(X[3000:])[rare, 1, 1].mean() < 0.6
    assert clf.predict_set(X[3000:], by_class=True)[rare, 1, 1].mean() > 0.83


def test_an_older_model_says_what_it_needs(lender, loans):
    clf, model = copy.copy(lender), lender.dubito_model_
    clf.dubito_model_ = replace(model, conformal=replace(model.conformal, classes=None))
    with pytest.raises(DubitoError, match="Calibrate it"):
        clf.predict_set(loans(5)[0], by_class=True)
