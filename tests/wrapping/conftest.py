import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import dubito


def _table(rows, rng):
    town = rng.choice(["Bern", "Malmö", "Oslo"], rows)
    return pd.DataFrame(
        {"size": rng.uniform(1, 5, rows), "age": rng.normal(size=rows), "town": town}
    )


@pytest.fixture(scope="session")
def rents():
    """The noise's standard deviation is the size."""

    def draw(rows, seed=0):
        X = _table(rows, rng := np.random.default_rng(seed))
        rent = 100 + 20 * X["size"] + 10 * (X["town"] == "Oslo") + X["size"] * rng.normal(size=rows)
        return X, rent.rename("rent")

    return draw


@pytest.fixture(scope="session")
def defaults():
    """With each row's true chance. About one in eight is yes."""

    def draw(rows, seed=0):
        X = _table(rows, rng := np.random.default_rng(seed))
        chance = expit(1.5 * X["age"] + (X["town"] == "Oslo") - 3)
        return X, pd.Series(np.where(rng.random(rows) < chance, "yes", "no"), name="late"), chance

    return draw


@pytest.fixture(scope="session")
def piped():
    def make(last):
        columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
        return make_pipeline(columns, last)

    return make


@pytest.fixture(scope="session")
def line_model(rents, piped):
    return piped(LinearRegression()).fit(*rents(500))


@pytest.fixture(scope="session")
def balanced_model(defaults, piped):
    return piped(LogisticRegression(class_weight="balanced")).fit(*defaults(2000)[:2])


@pytest.fixture(scope="session")
def reg(line_model, rents):
    return dubito.wrap(line_model).calibrate(*rents(1500, 1))


@pytest.fixture(scope="session")
def clf(balanced_model, defaults):
    return dubito.wrap(balanced_model).calibrate(*defaults(5000, 1)[:2])
