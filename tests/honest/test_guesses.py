"""What is guessed about the targets: which are wild, and whether they have limits."""

import numpy as np
import pandas as pd
import pytest

from dubito import Regressor
from dubito.methods.settings import Settings
from dubito.model.fitting import prepare
from dubito.model.likelihood_choice import choose_likelihood
from dubito.uncertainty.likelihoods.gaussian import Gaussian

RNG = np.random.default_rng(0)
X = pd.DataFrame({"severity": RNG.uniform(size=600), "age": RNG.normal(size=600)})
SMALL, BY_CHANCE = RNG.uniform(20, 80, 600), RNG.random(600)


def left_out(X, y, **settings):
    data = prepare(Settings(method="single", **settings), Gaussian, X, y).data
    return len(y) - len(data.train) - len(data.validation)


@pytest.mark.filterwarnings("ignore:Wild target")
@pytest.mark.parametrize(
    ("large", "value", "likelihood", "dropped"),
    [
        (X["severity"] > 0.96, 5000, "auto", False),
        (X["severity"] > 0.99, 5000 + X["age"], "auto", False),
        (X["severity"] > 0.96, 99_999, "auto", False),
        (BY_CHANCE < 0.03, 5000, "auto", False),
        (BY_CHANCE < 0.03, 99_999, "auto", True),
        (BY_CHANCE < 0.03, 65_535, "positive", True),
        (BY_CHANCE < 0.008, 5000, "auto", True),
        (BY_CHANCE < 0.008, 5000, "positive", False),
    ],
)
def test_which_large_targets_stay(large, value, likelihood, dropped):
    y = np.where(large, value, SMALL)
    assert left_out(X, y, likelihood=likelihood) == dropped * large.sum()


def test_one_huge_row_stays_if_its_inputs_are_huge_too():
    area = np.append(SMALL[1:], 9000)
    assert left_out(X.assign(area=area), 3 * area + X["age"]) == 0


def test_calibration_keeps_the_large_targets_that_were_predicted():
    y = np.where(X["severity"] > 0.985, 5000, SMALL)
    rows = X.assign(total=y > 100)
    model = Regressor(method="single", epochs=40, lr=0.03).fit(rows, y)
    assert model.calibrate(rows.assign(age=-X["age"]), y).dubito_model_.conformal.rows == 600


@pytest.mark.parametrize(
    ("y", "name"),
    [
        (30 + 0.13 * np.arange(500), "gaussian"),
        ((30 + 0.16 * np.arange(500)).clip(max=100), "bounded(0.0, 100.0)"),
        (np.repeat([0, 1, 2], [320, 70, 10]), "count"),
        (np.repeat([0, 1], [30, 5]), "count"),
        (np.repeat([1, 2, 3], [320, 70, 10]), "gaussian"),
    ],
)
def test_a_ceiling_needs_a_pile_up_and_rare_counts_are_counts(y, name):
    assert choose_likelihood(y, None)[0] == name
