import datetime

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import Small

import dubito
from dubito import Classifier, DubitoError, Regressor, methods, metrics
from dubito.methods.settings import DEFAULTS

QUICK = {"net": "mlp(hidden=[32])", "epochs": 8, "lr": 0.02, "device": "cpu"}


# With no `net`, the default method is the blend. Two folds and few epochs keep it quick.
DEFAULT = {"epochs": 3, "validation": 0.5, "device": "cpu"}


# As for scikit-learn's own stochastic estimators. test_weights.py checks the closed-form parts.
NOT_EXACT = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "A repeated row changes the batches and the folds.",
)


@parametrize_with_checks(
    [kind(**s) for s in (QUICK, DEFAULT) for kind in (Classifier, Regressor)],
    expected_failed_checks=lambda _: NOT_EXACT,
)
def test_scikit_learns_checks(estimator, check, short_searches):
    check(estimator)


def test_those_checks_meet_the_blend(blobs):
    assert Classifier(**DEFAULT).fit(*blobs).method_.startswith("blend(")


def test_the_estimators_defaults_are_those_of_the_command_line_and_studies():
    assert Classifier().get_params() == DEFAULTS


def test_a_grid_search_over_a_pipeline(blobs):
    pipeline = make_pipeline(StandardScaler(), Classifier(Small(), methods.Ensemble(), epochs=5))
    grid = {"classifier__lr": [1e-7, 0.05]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(*blobs)
    assert search.best_params_ == {"classifier__lr": 0.05}


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["007", "7", "=x"]),
        np.array([-5, 10, 2**60]),
        np.array([0.0, 2.0, 1.0]),
        np.array([True, False, True]),
        np.array([1, "1", 2.5], dtype=object),
        np.array(["2020-01-01", "2021-01-01", "2019-05-05"], dtype="datetime64[ns]"),
        np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        pd.Categorical(["low", "high", "mid"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_given(blobs, tmp_path, labels):
    X, y = blobs[0], labels[blobs[1]]
    Classifier(**QUICK).fit(X, y).save(tmp_path / "m")
    model = dubito.load(tmp_path / "m")
    assert (model.predict(X) == np.asarray(y)).mean() > 0.95
    assert model.predict(X).dtype == np.asarray(y).dtype
    assert metrics.accuracy(model.predict_dist(X), y) > 0.95


def test_the_targets_units_do_not_matter(line, short_searches):
    X, y = line
    small, large = (
        Regressor(epochs=3, validation=0.5).fit(X, t).predict_dist(X) for t in (y, 1000 * y + 50)
    )
    assert_allclose(large.std, 1000 * small.std, rtol=1e-4)
    gap = metrics.nll(large, 1000 * y + 50) - metrics.nll(small, y)
    assert gap == pytest.approx(np.log(1000), abs=1e-4)


def test_defaults_learn_noise_that_varies_and_doubt_far_inputs():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 1))
    y = np.sin(3 * X[:, 0]) + np.where(X[:, 0] < 0, 0.1, 0.5) * rng.normal(size=1500)
    p = Regressor(method="ensemble", epochs=60).fit(X, y).predict_dist([[-0.5], [0.5], [5]])
    assert_allclose(np.sqrt(p.aleatoric[:2]), [0.1, 0.5], rtol=0.25)
    assert p.epistemic[2] > 20 * p.epistemic[:2].max()


def test_a_constant_target(line, short_searches):
    p = Regressor(epochs=30).fit(line[0], np.full(200, 0.1)).predict_dist(line[0])
    assert np.isfinite(p.log_prob(np.full(200, 0.1))).all()
    assert (p.std > 0).all()


def test_a_column_of_targets_and_a_single_row(line):
    X, y = line
    with pytest.warns(DataConversionWarning):
        column = Regressor(method="ensemble", epochs=1).fit(X, y[:, None])
    assert_array_equal(
        column.predict(X), Regressor(method="ensemble", epochs=1).fit(X, y).predict(X)
    )
    assert column.predict_dist(X[:1]).std.shape == (1,)


def test_an_earlier_fit_leaves_no_trace_and_a_failed_one_loses_nothing(blobs):
    model = Classifier(method="ensemble", epochs=1).fit(blobs[0][:, :2], blobs[1] > 0).fit(*blobs)
    expected = Classifier(method="ensemble", epochs=1).fit(*blobs).predict_proba(blobs[0])
    with pytest.raises(DubitoError, match="diverged"):
        model.set_params(lr=1e9).fit(*blobs)
    assert_array_equal(model.predict_proba(blobs[0]), expected)


def test_a_missing_duration_is_a_missing_target():
    with pytest.raises(DubitoError, match="y contains NaN"):
        Regressor().fit([[0], [1]], np.array([5, "NaT"], "timedelta64[s]"))


def test_saving_before_fitting(tmp_path):
    with pytest.raises(NotFittedError):
        Classifier().save(tmp_path / "m")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0, 1], [np.inf, 1]], [0, 1], r"infinity \(row 1, column 0\)"),
        ([[0], [1]], [0, np.nan], "y contains NaN"),
        ([[0], [1]], ["a", None], "missing label"),
        ([[0], [1]], ["a", np.nan], "missing label"),
        ([[0], [1]], [0, 1, 0], "X has 2 rows but y has 3"),
        ([[0], [1]], [1, 1], "only one class"),
        ([[0], [1]], [0.5, 1], "Regressor"),
        ([[0], [1]], np.array([0.5, 1], object), "Regressor"),
        ([[0], [1], [2]], [[0, 1], [1, 0], [2, 0]], "must be yes or no"),
        ([0, 1], [0, 1], "Reshape your data"),
        ([[0], [1, 2]], [0, 1], "differ in length"),
        ([["a"], ["b"]], [0, 1], "must hold numbers"),
        (np.zeros((2, 1, 1, 1, 1)), [0, 1], "channels, height, width"),
    ],
)
def test_bad_data(X, y, message):
    with pytest.raises(DubitoError, match=message):
        Classifier().fit(X, y)


@pytest.mark.parametrize(
    "setting",
    [
        {"net": "lenet"},
        {"method": methods.Ensemble},
        {"epochs": 0},
        {"batch_size": 2.5},
        {"optimizer": "lion"},
        {"lr": -1},
        {"momentum": 1},
        {"schedule": "linear"},
        {"clip": 0},
        {"validation": 1},
        {"patience": "never"},
        {"pretrained": True},
        {"execution": "fast"},
        {"random_state": -1},
        {"mixed_precision": "no"},
        {"n_jobs": 0},
        {"checkpoint": True},
    ],
    ids=str,
)
def test_bad_settings_are_named(blobs, setting):
    with pytest.raises(DubitoError, match=next(iter(setting))):
        Classifier(**setting).fit(*blobs)


@pytest.mark.parametrize("method", ["ensemble(members=1000001)", "ensemble(swag(samples=300000))"])
def test_too_many_members_are_refused_at_once(blobs, method):
    with pytest.raises(DubitoError, match="the limit is 1,000,000"):
        Classifier(method=method).fit(*blobs)


def test_running_out_of_memory_says_what_to_change(blobs):
    def greedy(x, generator):
        return x + torch.empty(10**14).sum()

    with pytest.raises(DubitoError, match=r"out of memory.*batch_size") as caught:
        Classifier(method="single", augment=greedy).fit(*blobs)
    assert isinstance(caught.value, torch.OutOfMemoryError)
