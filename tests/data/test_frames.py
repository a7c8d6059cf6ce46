"""Frames of any library, with any kind of name, are read by those names."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import Small

import dubito
from dubito import Classifier, DubitoError, Regressor

QUICK = {"method": "single", "epochs": 2, "lr": 0.02, "device": "cpu"}
LIBRARIES = [pl.from_pandas, pa.table, pa.record_batch]


@pytest.mark.parametrize("net", ["mlp", Small])
@pytest.mark.parametrize("convert", LIBRARIES)
def test_another_librarys_frame_gives_what_pandas_does(blobs, net, convert):
    table = pd.DataFrame(blobs[0], columns=[*"abcd"])
    expected = Classifier(net, **QUICK).fit(table, blobs[1]).predict_proba(table)
    model = Classifier(net, **QUICK).fit(convert(table), blobs[1])
    assert_array_equal(model.predict_proba(convert(table[[*"dcba"]])), expected)
    with pytest.raises(DubitoError, match="lacks the column 'd'"):
        model.predict(convert(table.rename(columns={"d": "e"})))


@pytest.mark.parametrize("convert", LIBRARIES)
def test_its_types_and_missing_values_survive(convert):
    table = pd.DataFrame(
        {
            "code": pd.Categorical(["10", "20", None] * 10),
            "count": pd.array([1, None, 7] * 10),
            "flag": pd.array([True, False, None] * 10),
            "day": [datetime.date(2024, 1, 1 + 7 * row % 29) for row in range(30)],
            "moment": pd.date_range("2024", periods=30, freq="7h", tz="Asia/Tokyo")[
                np.arange(30) * 7 % 30
            ],
            "text": ["u", None, "v"] * 10,
        }
    )
    ours, theirs = (
        Classifier(**QUICK).fit(X, np.arange(30) // 15) for X in (table, convert(table))
    )
    assert theirs.columns_ == ours.columns_
    assert_array_equal(ours.predict_proba(convert(table)), ours.predict_proba(table))


@pytest.mark.parametrize("net", ["mlp", Small])
@pytest.mark.parametrize(
    "names",
    [
        range(4),
        [7, 3, 5, 1],
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
        pd.date_range("2024", periods=4),
    ],
    ids=["default", "numbers", "two levels", "dates"],
)
def test_any_kind_of_name(blobs, net, names):
    table = pd.DataFrame(blobs[0], columns=names)
    model = Classifier(net, **QUICK).fit(table, blobs[1])
    assert_array_equal(model.predict_proba(table.iloc[:, ::-1]), model.predict_proba(table))


def test_a_wrapped_module_learns_the_names_when_it_is_calibrated(blobs, tmp_path):
    table, module = pd.DataFrame(blobs[0], columns=[*"abcd"]), Small()
    expected = dubito.wrap(module).calibrate(*blobs).predict_proba(blobs[0])
    dubito.wrap(module).calibrate(table, blobs[1]).save(tmp_path / "m")
    assert_allclose(dubito.load(tmp_path / "m", Small).predict_proba(table[[*"dcba"]]), expected)


@pytest.mark.parametrize("spelling", ["male", "MALE.", "ＭＡＬＥ"])
def test_two_spellings_of_a_category_are_named_in_training_and_matched_later(spelling):
    X = pd.DataFrame({"sex": ["MALE", "FEMALE"] * 10, "grade": [*"aAaa"] * 5})
    other, y = X.replace({"sex": {"MALE": spelling}}), np.arange(20.0)
    model = Regressor("mlp(hidden=[3])", "single", epochs=1, device="cpu").fit(X, y)
    assert_array_equal(model.predict(other), model.predict(X))
    with pytest.warns(UserWarning, match=f"'sex' has both 'MALE' and '{spelling}'") as caught:
        model.fit(pd.concat([X, other[:1]]), np.arange(21.0))
    assert len(caught) == 1
