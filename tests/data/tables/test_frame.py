import datetime
import decimal
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.data.tables.frame import Frame
from dubito.data.tables.leaks import LeakWarning, find_leaks
from dubito.errors import ColumnWarning

QUICK = {"method": "single", "epochs": 15, "lr": 0.01}
ROWS = 300


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(50, 10, ROWS)),
            "town": rng.choice(["Oslo", "Bern", "007"], ROWS),
            "new": rng.random(ROWS) < 0.5,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, ROWS), "D"),
        }
    )
    effects = [X["size"].isna(), X.town == "007", X.new, X.sold.dt.day_of_week >= 5]
    return X, 3.0 * sum(effects) + X["size"].fillna(50) / 10 + rng.normal(0, 0.2, ROWS)


@pytest.fixture(scope="module")
def model(shop):
    return Regressor(**QUICK).fit(*shop)


def encoded(train, new=None):
    train = pd.DataFrame({"x": train})
    return Frame.of(train).encode(train if new is None else pd.DataFrame({"x": new})).numpy()


def test_every_kind_of_column_is_learned_from_and_stored(shop, model, tmp_path):
    assert model.score(*shop) > 0.9
    kinds = [text.split(",")[0] for text in model.columns_.values()]
    assert kinds == ["number", "category", "boolean", "date"]
    assert (model.n_features_in_, list(model.feature_names_in_)) == (4, list(shop[0]))
    model.save(tmp_path / "m")
    assert_array_equal(dubito.load(tmp_path / "m").predict(shop[0]), model.predict(shop[0]))


def test_types_and_spellings_make_no_difference(shop, model):
    X = shop[0]
    spelled = pd.DataFrame(
        {
            "size": X["size"].map(lambda size: f" {size!r}".replace(".", ",").replace("nan", "?")),
            "town": X.town + " ",
            "new": X.new.map({True: "Yes", False: "no"}),
            "sold": X.sold.dt.strftime("%d/%m/%Y"),
        }
    )
    typed = X.convert_dtypes().assign(town=X.town.astype("category"), sold=X.sold.dt.date)
    expected = Frame.of(X).encode(X)
    for other in (spelled, typed, X.astype(object)):
        assert_array_equal(Frame.of(other).encode(other), expected)
        assert_allclose(model.predict(other), model.predict(X))
    assert_allclose(model.predict(X.to_numpy()), model.predict(X))
    row = int(np.argmax((X.sold.dt.day < 12) & (X.sold.dt.day != X.sold.dt.month)))
    assert_array_equal(Frame.of(spelled).encode(spelled[row : row + 1]), expected[row : row + 1])
    with pytest.raises(DubitoError, match="day first or month first"):
        model.predict(spelled[row : row + 1])


@pytest.mark.parametrize(
    ("name", "values", "reading"),
    [
        ("n", np.arange(ROWS), "set aside: an identifier"),
        ("n", np.random.default_rng(0).permutation(3 * ROWS)[:ROWS], "set aside: an identifier"),
        ("year", 1700 + np.arange(ROWS), "number"),
        ("price", np.random.default_rng(0).permutation(10**6)[:ROWS], "number"),
        ("userId", np.random.default_rng(0).permutation(10**6)[:ROWS], "set aside: an identifier"),
        ("store_id", np.arange(ROWS) % 7, "category, 7 levels"),
        ("paid", np.arange(ROWS) % 7, "number"),
        ("key", [f"k{i}" for i in range(ROWS)], "set aside: an identifier"),
        ("note", [f"it was seen {i} times" for i in range(ROWS)], "set aside: free text"),
        ("one", [3.5] * ROWS, "set aside: constant"),
        ("none", [None, "NA"] * 150, "set aside: empty"),
        ("tick", [None, "x"] * 150, "category"),
        ("zip", ["01234", "98765"] * 150, "category"),
        ("state", ["F", "N"] * 150, "category"),
        ("id", np.arange(ROWS, dtype=float), "set aside: an identifier"),
        ("id", pd.array(range(ROWS), "Float64"), "number"),
        ("Unnamed: 0", np.arange(ROWS) % 60, "set aside: an identifier"),
        ("doors", ["2", "4", "5more"] * 100, "category"),
        ("day", [20200131, 20210615] * 150, "date, 2020-01-31 to 2021-06-15"),
        ("at", [datetime.time(9, 30), datetime.time(17)] * 150, "time of day, 09:30:00"),
        ("cost", [decimal.Decimal("1.5"), 2] * 150, "number, 1.5 to 2"),
        ("wait", pd.to_timedelta([1, 2] * 150, "min"), "number, 60 to 120"),
        ("tags", [["a"], ["b", "c"]] * 150, "category"),
    ],
)
def test_what_a_column_is_taken_for(shop, name, values, reading):
    assert Frame.of(shop[0].assign(**{name: values})).describe()[name].startswith(reading)


def test_a_column_that_is_set_aside_is_named_and_not_needed(shop, model):
    with pytest.warns(ColumnWarning, match="'id' is an identifier"):
        wider = Regressor(**QUICK).fit(shop[0].assign(id=range(ROWS)), shop[1])
    assert_array_equal(wider.predict(shop[0]), model.predict(shop[0]))
    assert encoded(np.arange(50)).shape == (50, 1)
    with pytest.raises(DubitoError, match="No column is left"):
        encoded([1, 1, 1])


def test_columns_with_no_names_go_by_their_labels_or_else_their_order(shop):
    X = shop[0].set_axis(range(4), axis=1)
    frame = Frame.of(X)
    for other in (X.iloc[:, ::-1], shop[0]):
        assert_array_equal(frame.encode(other), frame.encode(X))


def test_a_stray_word_among_numbers_is_named():
    with pytest.raises(DubitoError, match=r"'1O' is not one \(row 40\)"):
        encoded([*map(str, range(40)), "1O"])


def test_outliers_and_wild_values_are_harmless():
    x = np.random.default_rng(0).normal(size=1000)
    assert encoded(np.append(x, 1e12))[:-1].std() > 0.5
    wild = encoded(x, [-np.inf, -1e308, -50, 0, 50, 1e6])[:, 0]
    assert abs(wild).max() == 12
    assert (np.diff(wild[1:]) > 0).all()


def test_rare_levels_are_pooled_and_unseen_ones_reported(shop, model, monkeypatch):
    levels = [f"c{i}" for i in range(150) for _ in range(200 - i)]
    x = encoded(levels, ["c0", "C0", "c149", "new"])
    assert x.shape[1] == 101
    assert x.argmax(1).tolist() == [0, 0, 100, 100]
    monkeypatch.setattr("dubito.data.tables.choosing._MOST_VALUES", 20 * len(levels))
    assert encoded(levels, ["c0"]).shape[1] == 20
    with pytest.warns(ColumnWarning, match="'town' has a category unseen .* 2 rows: 'Rome'"):
        assert np.isfinite(model.predict(shop[0][:2].assign(town="Rome"))).all()


@pytest.mark.parametrize(
    ("extra", "found"),
    [
        (lambda X, y: {}, []),
        (lambda X, y: {"near": y + np.random.default_rng(0).normal(size=ROWS)}, []),
        (lambda X, y: {"tax": np.exp(y)}, [("tax",)]),
        (lambda X, y: {"a": y - 7 * np.sin(X.index), "b": np.sin(X.index)}, [("a", "b")]),
        (lambda X, y: {"a": y / (1 + X.index % 5), "b": 1 + X.index % 5}, [("a", "b")]),
    ],
)
def test_leaks_of_a_number(shop, extra, found):
    X = shop[0].assign(**extra(*shop))
    assert [
        leak.columns for leak in find_leaks(Frame.of(X), X, shop[1].values, "regression")
    ] == found


def test_a_leak_of_a_class_warns(shop):
    X, y = shop[0], shop[1] > shop[1].median()
    with warnings.catch_warnings(action="error"):
        Classifier(method="single", epochs=1).fit(X, y)
    for leak in (shop[1], y.map({True: "paid", False: None})):
        with pytest.warns(LeakWarning, match="'later' alone"):
            Classifier(method="single", epochs=1).fit(X.assign(later=leak), y)
