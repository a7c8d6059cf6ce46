import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from support import planned
from tiny_backbones import sentences

from dubito import Classifier, DubitoError, Regressor
from dubito.core.seeds import derive
from dubito.methods import Heads


def clouds(rows, seed):
    """Three Gaussian classes, with the probabilities that Bayes' rule gives."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 3
    X = rng.normal(size=(rows, 8)) + 1.5 * np.eye(8)[y]
    odds = np.exp(1.5 * X[:, :3])
    return X, y, odds / odds.sum(1, keepdims=True)


def test_it_comes_close_to_bayes_rule():
    X, _, best = clouds(500, 1)
    found = Classifier(method="heads").fit(*clouds(1500, 0)[:2]).predict_proba(X)
    assert (best * np.log(best / found)).sum(1).mean() < 0.015


def test_a_member_for_a_number_is_a_ridge_regression_without_its_fold(line):
    plan, data = planned(*line, members=1)
    rows = data.train
    folds = data.splitter.folds(rows, 4, derive(plan.seeds[0], "folds"))
    fitted, x = Heads(4).fit(plan, data), rows.x.double().numpy()
    scaled = x / np.sqrt(x.var(0).sum())
    for member, kept in enumerate(folds.kept):
        ridge = RidgeCV(np.logspace(-3, 3, 13)).fit(scaled[kept], rows.y[kept].numpy())
        found = x @ fitted.weight[member].numpy() + fitted.bias[member].numpy()
        assert_allclose(found[:, 0], ridge.predict(scaled), atol=1e-4)


def test_the_variance_is_that_of_unseen_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 80))
    y = X[:, :40].sum(1) / 3 + rng.normal(size=2200)
    p = Regressor(method="heads").fit(X[:200], y[:200]).predict_dist(X[200:])
    assert 0.8 < np.std((y[200:] - p.point) / p.std) < 1.1


def test_rows_that_are_never_wrong_give_no_certainty(blobs):
    X, y = blobs
    X = X + 100 * np.eye(4)[y]
    assert Classifier(method="heads").fit(X, y).predict_proba(10 * X).min() >= 0.99 / 122 / 3


def test_a_class_with_one_row_is_predicted(blobs):
    X, y = np.vstack([blobs[0], [0, 0, 0, 30]]), np.append(blobs[1], 3)
    assert Classifier(method="heads").fit(X, y).predict(X[-1:]) == [3]


def test_what_it_cannot_use_is_refused_or_named(blobs):
    with pytest.raises(DubitoError, match="Wrap 'ensemble'"):
        Classifier(method="bagging(heads)").fit(*blobs)
    with pytest.warns(UserWarning, match="ignores 'epochs'"):
        Classifier(epochs=5).fit(*sentences(30))
