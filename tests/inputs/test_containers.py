"""Every container of a table gives what the pandas frame gives."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.data.sources import open_source
from dubito.methods import Stacking

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(size=40), "town": RNG.choice(["north", "south"], 40)})
X["tags"] = [[int(k), 1] for k in RNG.integers(3, size=40)]
X["where"] = [{"floors": [int(k)]} for k in RNG.integers(3, size=40)]
X["vector"] = RNG.normal(size=(40, 2)).tolist()
Y = X["age"] + RNG.normal(size=40)
QUICK = {"method": "single", "epochs": 2}
CONTAINERS = {
    "records": lambda X: X.to_dict("records"),
    "generator": lambda X: (row for row in X.to_dict("records")),
    "lists": lambda X: X.to_dict("list"),
    "series": lambda X: X.to_dict("series"),
    "record array": lambda X: X.to_records(index=False),
    "arrow": pa.table,
    "arrow's pandas": lambda X: pa.table(X).to_pandas(),
    "arrow types": lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "lazy": lambda X: pl.from_pandas(X).lazy(),
    "dataset": datasets.Dataset.from_pandas,
}
pytestmark = pytest.mark.filterwarnings("ignore::dubito.errors.ColumnWarning")


@pytest.fixture(scope="module")
def fitted():
    return Regressor(**QUICK).fit(X, Y)


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_is_its_table(name, fitted):
    wrap, expected = CONTAINERS[name], fitted.predict(X)
    assert_array_equal(fitted.predict(wrap(X)), expected)
    assert_array_equal(Regressor(**QUICK).fit(wrap(X), Y).predict(X), expected)


def test_every_call_takes_rows_as_dictionaries(fitted):
    rows = X.to_dict("records")
    assert_allclose(fitted.predict(rows[3]), fitted.predict(X)[3:4], rtol=1e-5)
    assert_array_equal(fitted.unfamiliar(rows), fitted.unfamiliar(X))
    assert fitted.explain(rows[:1])["prediction"].equals(fitted.explain(X[:1])["prediction"])
    first, second = (dubito.evaluate(fitted, each, Y).to_frame() for each in (rows, X))
    assert first.equals(second)


def test_lists_that_repeat_are_a_category_and_others_are_named(fitted):
    assert fitted.columns_["tags"] == "category, 3 levels"
    assert fitted.columns_["vector"].startswith("set aside: lists or records")


def test_a_key_that_a_row_lacks_is_a_blank_and_long_numbers_stay_whole():
    table = open_source([{"id": 2**60 + 1}, {"a": 1.5}]).table
    assert (table["id"][0], table.isna().to_numpy().tolist()) == (2**60 + 1, [[0, 1], [1, 0]])


FLAGS = RNG.integers(2, size=(40, 3))


@pytest.mark.parametrize("wrap", [pd.Series, pl.Series, pa.array, lambda y: pd.Series(y).values])
def test_a_column_of_lists_is_several_targets(wrap):
    found, expected = (Classifier(**QUICK).fit(X, y) for y in (wrap(FLAGS.tolist()), FLAGS))
    assert_array_equal(found.predict_proba(X), expected.predict_proba(X))


def test_a_datasets_lists_are_flags_or_classes():
    texts = [f"note {row}" for row in range(40)]
    flagged = datasets.Dataset.from_dict({"text": texts, "labels": FLAGS.tolist()})
    named = datasets.Dataset.from_dict({"text": texts, "labels": [*map(np.flatnonzero, FLAGS)]})
    named = named.cast_column("labels", datasets.List(datasets.ClassLabel(names=[*"abc"])))
    for rows in (flagged, named):
        assert_array_equal(open_source(rows).y, FLAGS)
        assert open_source(rows).table["text"].tolist() == texts


@pytest.mark.filterwarnings("ignore:The rows come from only")
@pytest.mark.parametrize("wrap", [pd.MultiIndex.from_frame, lambda pairs: pairs])
def test_groups_may_be_pairs(wrap):
    subject = np.arange(40) // 2
    pairs = pd.DataFrame({"site": subject // 4, "patient": subject % 4})
    found, expected = (Regressor(**QUICK).fit(X, Y, groups=g) for g in (wrap(pairs), subject))
    assert_array_equal(found.predict(X), expected.predict(X))


def test_infinite_cells_are_counted():
    rows = X[["age"]].assign(ratio=X["age"].mask(X.index < 4, np.inf))
    with pytest.warns(UserWarning, match="'ratio' is infinite in 4 rows"):
        assert Regressor(**QUICK).fit(rows, Y).columns_["ratio"].endswith("; 4 infinite")


def test_a_frozen_model_is_no_member():
    frozen = FrozenEstimator(LogisticRegression().fit(X[["age"]], Y > 0))
    with pytest.raises(DubitoError, match="A member trains from the start"):
        Classifier(method=Stacking([frozen, "linear"])).fit(X, Y > 0)
