"""Bagging, boosting, stacking and model averaging."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm, zscore
from sklearn import ensemble, linear_model, neighbors, svm, tree
from support import Small, planned
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor, methods, metrics
from dubito.methods.combining import weights as combining
from dubito.methods.combining.sklearn_member import SklearnMember

QUICK = {"epochs": 5, "lr": 0.02, "device": "cpu"}


def test_a_bag_meets_the_same_632_rows_all_through_and_the_rest_score_it():
    met = {}

    class Spy(nn.Linear):
        def forward(self, x):
            if self.training and len(x) == 100:
                met.setdefault(id(self), Counter()).update(x[:, 0].int().tolist())
            return super().forward(x / 1000)

    X = np.arange(1000.0)[:, None]
    y, settings = (
        np.sin(X[:, 0]),
        {"epochs": 3, "batch_size": 100, "validation": 0, "execution": "loop"},
    )
    model = Regressor(lambda: Spy(1, 2), "bagging(members=3)", **settings).fit(X, y)
    assert all(600 < len(rows) < 665 for rows in met.values())
    assert all(count % 3 == 0 for rows in met.values() for count in rows.values())
    unseen = np.array([[row not in rows for row in range(1000)] for rows in met.values()])
    some, means = unseen.any(0), model.predict_dist(X).member_means
    errors = (means * unseen).sum(0)[some] / unseen.sum(0)[some] - y[some]
    scores = model.details_["out_of_bag"]
    assert (scores["rows"], scores["rmse"]) == (
        some.sum(),
        pytest.approx(np.mean(errors**2) ** 0.5),
    )
    assert len(model.dubito_model_.conformal.scores) == some.sum()


@pytest.mark.parametrize("method", ["bagging(members=3)", "stacking", "bma", "boosting"])
def test_a_class_of_one_row_keeps_its_column(blobs, method):
    y = np.append(blobs[1][:-1], 3)
    assert Classifier(method=method, **QUICK).fit(blobs[0], y).predict_proba(blobs[0]).shape[1] == 4


def test_boosting_weighs_stumps_as_scikit_learns_samme_does(digits):
    X, y = digits.X_train.reshape(-1, 64)[:300], digits.y_train[:300]
    stump = tree.DecisionTreeClassifier(max_depth=2, random_state=0)
    theirs = ensemble.AdaBoostClassifier(stump, n_estimators=4, learning_rate=0.7).fit(X, y)
    ours = Classifier(method=methods.Boosting(SklearnMember(stump), 4, 0.7), validation=0).fit(X, y)
    says = theirs.estimator_weights_
    assert_allclose(ours.details_["weights"], says / says.sum())


def test_boosting_for_numbers_follows_adaboost_r2(line):
    (X, y), base = line, linear_model.LinearRegression()
    weights, says = np.full(200, 1 / 200), []
    for _ in range(3):
        losses = abs(base.fit(X, y, weights).predict(X) - y)
        losses /= losses.max()
        beta = weights @ losses / (1 - weights @ losses)
        says.append(np.log(1 / beta))
        weights *= beta ** (1 - losses)
        weights /= weights.sum()
    model = Regressor(method=methods.Boosting(SklearnMember(base), 3, 1), validation=0).fit(X, y)
    assert_allclose(model.details_["weights"], says / np.sum(says), rtol=1e-4)


def test_convex_weights_are_the_best_on_a_grid():
    probs = np.random.default_rng(0).uniform(0.01, 1, (3, 40)) * [[1], [1], [0.2]]
    grid = [np.array([a, b, 100 - a - b]) / 100 for a, b in product(range(101), repeat=2)]
    best = max((w for w in grid if w[2] >= 0), key=lambda w: np.log(w @ probs).sum())
    assert_allclose(combining.convex_weights(np.log(probs) - 900), best, atol=0.01)


def test_greedy_selection_picks_with_replacement():
    probs = np.array([[0.9, 0.9, 0.9, 0.01], [0.01, 0.01, 0.01, 0.9], [0.1] * 4])
    assert_allclose(combining.greedy_weights(np.log(probs), 4), [0.75, 0.25, 0])


def test_stacking_is_not_fooled_by_a_member_that_memorises():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 3)), rng.integers(2, size=300)
    model = Classifier(method=methods.Stacking([tree.DecisionTreeClassifier(), "linear"]))
    assert model.fit(X, y).details_["weights"][0] < 0.25
    assert model.details_["nll"][1] == pytest.approx(np.log(2), abs=0.04)


def test_held_out_and_bic_evidence(line):
    members = ["mlp(hidden=[2])", "mlp(hidden=[3])"]
    plan, data = planned(*line, 1, validation=0.1)
    for evidence, rows, costs in (
        ("held-out", data.validation, [0, 0]),
        ("bic", data.train, np.array([16, 23]) / 2 * np.log(180)),
    ):
        fitted = methods.BMA(members, evidence, prior=[1, 3]).fit(plan, data)
        scored = fitted.scored(rows, plan)
        p, y = scored.prediction, scored.y
        fits = norm.logpdf(y, p.member_means, p.member_variances**0.5).sum(1)
        assert_allclose(p.weights[:, 0], softmax(fits - costs + np.log([1, 3])))


def test_laplace_evidence_is_exact_for_a_linear_model(line):
    X, y = line[0][:60], line[1][:60]
    settings = {"epochs": 300, "batch_size": 60, "lr": 0.05, "schedule": "cosine"}
    plan, data = planned(X, y, 1, net=lambda: nn.Linear(4, 1, bias=False), **settings)
    fitted = methods.BMA(["single"], "laplace").fit(plan, data)
    (network,) = fitted.base.parts
    prior, likelihood = (
        methods.Laplace().posterior(network, plan, data).precision,
        network.likelihood,
    )
    covariance = (X @ X.T / prior + likelihood.noise * np.eye(60)) * likelihood.scale**2
    exact = multivariate_normal(np.full(60, y.mean()), covariance).logpdf(y)
    assert fitted.details()["log_evidence"][0] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=5),
        ensemble.HistGradientBoostingRegressor(max_iter=5),
        ensemble.GradientBoostingClassifier(n_estimators=5),
        ensemble.GradientBoostingRegressor(n_estimators=5),
        ensemble.RandomForestClassifier(5),
        ensemble.ExtraTreesRegressor(5, min_samples_leaf=5),
        linear_model.LogisticRegression(),
        linear_model.Ridge(),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_scikit_learn_member_is_stored_and_predicts_as_itself(blobs, tmp_path, model, classes):
    X, y = blobs[0].astype(np.float32), blobs[1] % classes
    kind = Classifier if hasattr(model, "predict_proba") else Regressor
    y = y if kind is Classifier else zscore(y + X[:, 0])
    model.set_params(random_state=0)
    ours = kind(Small, methods.Stacking([model]), validation=0).fit(X, y)
    ours.save(tmp_path / "m")
    p, model = dubito.load(tmp_path / "m").predict_dist(X + 0.1), model.fit(X.astype(float), y)
    theirs = getattr(model, "predict_proba", model.predict)(X + 0.1)
    assert_allclose(getattr(p, "probs", p.point), theirs, atol=1e-4)


def test_any_other_is_said_to_be_unsavable_before_training(blobs, tmp_path, monkeypatch):
    model = Classifier(method=methods.BMA(["single", neighbors.KNeighborsClassifier()]), **QUICK)
    monkeypatch.setattr("dubito.methods.single.train", None)
    with pytest.warns(UserWarning, match="cannot be saved"), pytest.raises(TypeError):
        model.fit(*blobs)
    monkeypatch.undo()
    with pytest.warns(UserWarning, match="cannot be saved"):
        assert model.fit(*blobs).score(*blobs) > 0.9
    with pytest.raises(DubitoError, match="KNeighborsClassifier cannot be stored"):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_unlike_modules_and_methods_save_and_load(line, tmp_path):
    def wide():
        return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))

    def small():
        return Small(2)

    X, y = line[0] * 3 + 1, line[1]
    members = ["laplace", Regressor(wide, "single", lr=0.05), "swa(net=mlp, epochs=3)"]
    model = Regressor(small, methods.BMA(members), validation=0.02, **QUICK).fit(X, y)
    model.save(tmp_path / "m")
    p, loaded = model.predict_dist(X), dubito.load(tmp_path / "m", net=[wide, small], device="cpu")
    assert p.members == 3
    assert metrics.rmse(p.member(2), y) < 1
    assert_array_equal(loaded.predict_dist(X).member_means, p.member_means)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("stacking(members=[gradient-bosting])", "Did you mean 'gradient-boosting'"),
        ("stacking(members=[linear(see=1)])", "option of linear"),
        ("stacking(ensemble)", "a list of members"),
        ("stacking(folds=1)", "2 or more"),
        ("stacking(members=[single, lenet5])", "takes images"),
        ("bma(members=[single, linear], evidence=bic)", "plain networks"),
        ("bma(members=[single], prior=[1, 2])", "one weight for each"),
        ("ncl(bagging)", "share rows"),
        ("ncl(boosting)", "cannot go around"),
        (lambda: methods.Stacking([svm.SVC()]), "no probabilities"),
        (lambda: methods.Stacking([torch.nn.Linear(4, 3)]), "net="),
    ],
)
def test_what_cannot_work_is_refused_before_training(blobs, monkeypatch, method, message):
    monkeypatch.setattr("dubito.methods.single.train", None)
    with pytest.raises(DubitoError, match=message):
        Classifier(method=method() if callable(method) else method).fit(*blobs)
