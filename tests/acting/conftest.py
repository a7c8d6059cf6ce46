import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from dubito import Classifier, Regressor


@pytest.fixture(scope="session")
def loans():
    """About one in six defaults."""

    def draw(rows, seed=0, debt=0.0):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"debt": rng.normal(debt, 1, rows), "noise": rng.normal(size=rows)})
        X["town"], X["branch"] = rng.choice(["Bern", "Oslo"], rows), "main"
        chance = expit(2 * X["debt"] + (X["town"] == "Oslo") - 3)
        return X, pd.Series(np.where(rng.random(rows) < chance, "yes", "no"), name="defaults")

    return draw


@pytest.fixture(scope="session")
def lender(loans):
    clf = Classifier("mlp(hidden=[16])", "ensemble(members=2)", epochs=15, lr=0.01, validation=0.5)
    with pytest.warns(UserWarning, match="branch"):
        return clf.fit(*loans(6000))


@pytest.fixture(scope="session")
def shops():
    """Sales rise, and vary more, in the warm months."""

    def draw(start, days, seed=0):
        rng = np.random.default_rng(seed)
        dates = pd.date_range(start, periods=days).repeat(4)
        warmth = -np.cos(2 * np.pi * dates.dayofyear / 365) + rng.normal(0, 0.2, len(dates))
        X = pd.DataFrame({"when": dates, "Monat": dates.month_name(), "warmth": warmth})
        X["price"], X["idle"] = rng.normal(size=(2, len(X)))
        return X, 3 * X["warmth"] - 2 * X["price"] + rng.normal(0, np.exp(0.7 * warmth))

    return draw


@pytest.fixture(scope="session")
def seller(shops):
    reg = Regressor("mlp(hidden=[32])", "ensemble(members=2)", epochs=25, lr=0.01, validation=0.3)
    return reg.fit(*shops("2021-01-01", 730))
