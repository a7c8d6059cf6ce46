import numpy as np
import onnxruntime
import pandas as pd
import pytest

from dubito import Classifier, Regressor
from dubito.serving.export import writing

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
SIZE = np.exp(X[:, 0] + 0.2 * RNG.normal(size=120))
TARGETS = {"positive": SIZE, "count": SIZE.round(), "bounded(0.5, 2)": SIZE.clip(0.5, 2)}


@pytest.mark.parametrize("method", ["blend(folds=2, repeats=1)", "laplace"])
@pytest.mark.parametrize("likelihood", TARGETS)
def test_each_likelihood(agree, likelihood, method, short_searches):
    model = Regressor(method=method, likelihood=likelihood, epochs=2).fit(X, TARGETS[likelihood])
    agree(model.update(X[:40] + 0.1, TARGETS[likelihood][:40]), X)


def test_several_targets(agree, short_searches):
    agree(Regressor(epochs=2, validation=0.5).fit(X, np.stack([X[:, 1], SIZE], 1)), X)
    agree(Classifier(method="ensemble(members=2)", epochs=2).fit(X, X > 0), X)


@pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")
def test_later_dates_and_new_levels(agree):
    day, shop = np.divmod(np.arange(800), 20)
    rows = pd.DataFrame({"day": pd.to_datetime(day, unit="D"), "shop": shop.astype(str)})
    y = np.random.default_rng(0).normal(size=(40, 20)).cumsum(0).ravel()
    model = Regressor(method="blend(folds=2, repeats=1, others=[])", epochs=2)
    model.fit(rows[:500].astype({"shop": "category"}), y[:500], time="day")
    assert "mean target" in model.columns_["shop"]
    rows = rows.replace("3", "new")
    agree(model, rows, {"dates": 86400.0 * day[:, None], "text": rows[["shop"]].to_numpy(object)})


@pytest.mark.parametrize("rows", [14, 15])
def test_the_default_for_a_table_takes_its_rows_in_pieces(agree, rows, monkeypatch, short_searches):
    monkeypatch.setattr(writing, "_PIECE", 7)
    X = np.random.default_rng(0).normal(size=(80, 3))
    path = agree(Classifier(epochs=2).fit(X, np.where(X[:, 0] > 0, "up", "down")), X[:rows])
    assert onnxruntime.InferenceSession(path).run(["set"], {"x": X[:0]})[0].shape == (0, 2)
