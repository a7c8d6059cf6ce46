"""What the targets say about a table's columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dubito import Regressor
from dubito.data.sampling import Sampling
from dubito.methods.settings import Settings
from dubito.model.fitting import prepare
from dubito.uncertainty.likelihoods.gaussian import Gaussian

pytestmark = pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")


def prepared(X, y, **known):
    return prepare(Settings(validation=0), Gaussian, X, y, sampling=Sampling(**known))


def test_whole_numbers_are_categories_only_if_their_order_says_nothing():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(30, size=(900, 3)), columns=["branch", "age", "shoe"])
    y = rng.normal(size=30)[X["branch"]] + np.sin(X["age"] / 5) + 0.3 * rng.normal(size=900)
    read = prepared(X, y).inputs.describe()
    assert [text.split(",")[0] for text in read.values()] == ["category", "number", "number"]
    assert prepared(X.astype("Float64"), y).inputs.describe()["branch"].startswith("number")


@pytest.mark.parametrize("grouped", [False, True])
def test_a_training_row_sees_only_earlier_targets_of_other_groups(grouped):
    rng = np.random.default_rng(0)
    level, time, group = rng.integers(20, size=400), rng.integers(50, size=400), np.arange(400) % 90
    y = rng.normal(size=20)[level] + 0.3 * rng.normal(size=400)
    X = pd.DataFrame({"level": [f"l{each}" for each in level]})
    fit = prepared(X, y, time=time, groups=group if grouped else None)
    # A level's rows of one group, or else of one time, count once together.
    same, unit = level[:, None] == level, group if grouped else time
    seen = same & (time[:, None] > time) & ((group[:, None] != group) | (not grouped))
    seen = seen / (same & (unit[:, None] == unit)).sum(0)
    expected = seen @ ((y - y.mean()) / y.std()) / (seen.sum(1) + fit.inputs.used[0].effects.prior)
    assert_allclose(fit.data.train.x[:, -2], expected, atol=1e-5)


def test_thousands_of_levels_keep_their_meaning_and_a_new_one_widens_the_interval():
    rng = np.random.default_rng(0)
    effects, level = rng.normal(size=1500), np.arange(9000) % 1500
    X = pd.DataFrame({"maker": [f"m{each}" for each in level], "x": rng.normal(size=9000)})
    y = effects[level] + X["x"] + 0.3 * rng.normal(size=9000)
    model = Regressor(method="blend(folds=2, repeats=1, others=[])", epochs=5)
    model.fit(X[:7500], y[:7500])
    error = np.std(model.predict(X[7500:]) - y[7500:])
    assert error < 0.6  # With no knowledge of the levels, it is 1.04.
    assert model.held_out_["rmse"] > error
    lower, upper = model.predict_interval(X[7500:].assign(maker="new"))
    assert y[7500:].between(lower, upper).mean() > 0.86
    assert np.mean(upper - lower) > 1.7 * np.diff(model.predict_interval(X[7500:]), axis=0).mean()
