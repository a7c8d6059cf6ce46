"""A weight of 0 drops a row and one of 2 doubles it, wherever no chance is involved."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Prediction, Regressor, metrics
from dubito.methods.blend.kernel import Kernel
from dubito.methods.blend.mix import fit_numbers
from dubito.uncertainty.calibration.counting import evidence
from dubito.uncertainty.prediction import distribution_of
from dubito.uncertainty.scored import Scored

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(60, 2)), np.arange(60) % 3
REPEATED = np.repeat(np.arange(60), WEIGHTS)
NOISY = X[:, 0] + 0.5 * RNG.normal(size=60)
TARGETS = {
    "classes": np.digitize(NOISY, [-0.5, 0.5]),
    "gaussian": NOISY,
    "positive": np.exp(NOISY) * (X[:, 1] > -1),
    "count": np.exp(1 + NOISY).round(),
    "bounded(-1, 1)": NOISY.clip(-1, 1),
}
# With one batch and no rows held out, even training is exact.
WHOLE = {"epochs": 5, "batch_size": 200, "validation": 0, "lr": 0.02}


def estimator(name, **settings):
    settings = {"net": "mlp(hidden=[8])", "method": "ensemble(members=2)"} | WHOLE | settings
    return Classifier(**settings) if name == "classes" else Regressor(likelihood=name, **settings)


def region(model):
    return (model.predict_set if isinstance(model, Classifier) else model.predict_interval)(X, 0.8)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("rows", [X, pd.DataFrame(X).add_prefix("x")], ids=["array", "frame"])
def test_scaling_and_training(name, rows):
    y = TARGETS[name]
    weighted = estimator(name).fit(rows, y, sample_weight=WEIGHTS)
    repeated = estimator(name).fit(getattr(rows, "iloc", rows)[REPEATED], y[REPEATED])
    assert_allclose(*(m.predict_dist(rows).log_prob(y) for m in (weighted, repeated)), atol=1e-3)


@pytest.mark.parametrize("structure", ["kronecker", "full", "diagonal"])
@pytest.mark.parametrize("name", ["classes", "gaussian"])
def test_laplace(name, structure):
    y, method = TARGETS[name], f"laplace(structure={structure}, prior_variance=1)"
    weighted = estimator(name, method=method).fit(X, y, sample_weight=WEIGHTS)
    repeated = estimator(name, method=method).fit(X[REPEATED], y[REPEATED])
    assert_allclose(*(m.predict_dist(X).total for m in (weighted, repeated)), rtol=1e-3)


@pytest.mark.parametrize("name", TARGETS)
def test_calibration_and_evaluation(name):
    y = TARGETS[name]
    weighted = estimator(name).fit(X + 0.1, y).calibrate(X, y, sample_weight=WEIGHTS)
    repeated = estimator(name).fit(X + 0.1, y).calibrate(X[REPEATED], y[REPEATED])
    assert_allclose(weighted.details_["temperature"], repeated.details_["temperature"], 1e-4)
    assert_allclose(region(weighted), region(repeated), 1e-4)
    assert_allclose(weighted.held_out_, repeated.held_out_, 1e-4)
    found = dubito.evaluate(repeated, X, y, sample_weight=WEIGHTS).to_frame()
    expected = dubito.evaluate(repeated, X[REPEATED], y[REPEATED]).to_frame()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "name", "nll accuracy brier ece oracle_accuracy aurc rmse crps coverage".split()
)
def test_metrics(name):
    rng, metric = np.random.default_rng(1), getattr(metrics, name)
    p, y = Prediction.from_logits(rng.normal(size=(2, 60, 3))), TARGETS["classes"]
    if name in ("rmse", "crps", "coverage"):
        p, y = Prediction.from_gaussians(rng.normal(size=(2, 60)), 0.3), NOISY
    assert metric(p, y, sample_weight=WEIGHTS) == pytest.approx(metric(p[REPEATED], y[REPEATED]))


def test_the_mix_of_a_blend():
    parts = [distribution_of(Prediction.from_gaussians(x, 1.0)) for x in X.T]
    # Weights that average 1 leave the prior its share, so the rows of weight 0 stay in.
    weighted = Scored(parts[0], NOISY, WEIGHTS.astype(float))
    assert_array_equal(evidence(weighted), WEIGHTS)
    copies = [part[torch.tensor(REPEATED)] for part in parts]
    repeated = fit_numbers(copies, Scored(copies[0], NOISY[REPEATED]), 1e-6)
    assert_allclose(fit_numbers(parts, weighted, 1e-6).shares, repeated.shares, atol=1e-3)


def test_the_solve_of_a_gaussian_process():
    x, y, weight = map(torch.tensor, (X, NOISY, WEIGHTS.astype(float)))
    kernel, kept = Kernel(torch.ones(2, 2).double(), torch.ones(3).double()), weight > 0
    repeated = kernel.solve(x[REPEATED], y[REPEATED], torch.ones(60).double())
    expected = np.bincount(REPEATED, repeated)[kept]
    assert_allclose(kernel.solve(x[kept], y[kept], weight[kept]), expected)


def test_the_noise_of_a_network_that_gives_only_a_mean():
    model = estimator("gaussian", net=lambda: nn.Linear(2, 1), method="single")
    p = model.fit(X, NOISY, sample_weight=WEIGHTS).predict_dist(X)
    assert_allclose(p.total, np.mean((p.mean - NOISY)[REPEATED] ** 2), 1e-4)


def test_in_the_default_a_weight_of_zero_hides_a_row_and_others_shift_the_answer():
    rows, y = pd.DataFrame({"x": X[:, 0], "w": WEIGHTS}), np.where(WEIGHTS == 0, 1e3, WEIGHTS)
    settings = {"epochs": 10, "validation": 0.5}
    model = Regressor(**settings).fit(rows, y, sample_weight="w")
    kept = Regressor(**settings).fit(rows[WEIGHTS > 0], y[WEIGHTS > 0], sample_weight="w")
    assert_array_equal(model.predict(rows[["x"]]), kept.predict(rows))
    assert model.predict(rows).mean() == pytest.approx(5 / 3, abs=0.1)


def test_a_column_of_weights_also_counts_in_held_out_rows():
    rows = pd.DataFrame({"x": X[:, 0], "w": WEIGHTS})
    model = estimator("gaussian").fit(rows, NOISY + 0.1, sample_weight="w", X_val=rows, y_val=NOISY)
    expected = np.average((model.predict(rows) - NOISY) ** 2, weights=WEIGHTS) ** 0.5
    assert model.held_out_["rmse"] == pytest.approx(expected)
    assert model.calibrate(rows, NOISY, sample_weight="w").held_out_["rmse"] == pytest.approx(
        expected
    )


def test_scikit_learn_routes_weights_and_groups():
    known, y = {"sample_weight": WEIGHTS, "groups": np.arange(60) // 2}, TARGETS["classes"]
    with sklearn.config_context(enable_metadata_routing=True):
        model = estimator("classes", validation=0.3).set_score_request(sample_weight=True)
        model.set_fit_request(sample_weight=True, groups=True)
        pipeline = make_pipeline(FunctionTransformer(), model)
        kept = {"return_estimator": True, "return_indices": True}
        found = cross_validate(pipeline, X, y, cv=GroupKFold(2), params=known, **kept)
    rows = found["indices"]["train"][0]
    model.fit(X[rows], y[rows], **{name: values[rows] for name, values in known.items()})
    assert_array_equal(found["estimator"][0].predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("weights", [-WEIGHTS, 0 * WEIGHTS, WEIGHTS[1:], WEIGHTS * np.nan])
def test_bad_weights(weights):
    with pytest.raises(DubitoError, match="weight"):
        Regressor().fit(X, NOISY, sample_weight=weights)
