"""A time means the same moment with its zone and on the training rows' clock, or is refused."""

import json

import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import dubito
from dubito import DubitoError, Regressor
from dubito.data.tables.frame import Frame

ZONE = "America/Los_Angeles"
YEAR = pd.Series(pd.date_range("2024-01-01", periods=60, freq="149h", tz=ZONE), name="when")
SUMMER = YEAR[20:40]


def seconds(trained, given):
    frame = Frame.of(pd.DataFrame({"when": trained}))
    return frame.encode_with_values(pd.DataFrame({"when": given}))[1][:, 0].numpy()


def naive(times):
    return times.dt.tz_localize(None)


@pytest.mark.parametrize(
    "form",
    [
        naive,
        lambda times: naive(times).astype(str),
        lambda times: times.astype(str),
        lambda times: times.astype(object),
        lambda times: times.dt.tz_convert("Asia/Kolkata"),
        lambda times: times.astype(pd.ArrowDtype(pa.timestamp("us", ZONE))),
    ],
)
def test_every_form_is_the_same_moment(form):
    assert_array_equal(seconds(YEAR, form(YEAR)), [each.timestamp() for each in YEAR])


def test_a_written_offset_is_remembered():
    assert_array_equal(seconds(SUMMER.astype(str), naive(SUMMER)), seconds(SUMMER, SUMMER))


def test_a_zone_is_no_matter_where_the_clock_is_the_same_or_only_days_count():
    assert_array_equal(
        *(seconds(naive(YEAR), t) for t in (naive(YEAR).dt.tz_localize("UTC"), naive(YEAR)))
    )
    days = YEAR.dt.normalize()
    assert_array_equal(seconds(naive(days), days), seconds(naive(days), naive(days)))


def test_an_hour_that_the_clock_shows_twice_or_never():
    found = seconds(YEAR, ["2024-11-03 01:30", "2024-03-10 02:30"])
    assert_array_equal(
        found, [pd.Timestamp(t).timestamp() for t in ("2024-11-03 08:30Z", "2024-03-10 10:00Z")]
    )


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (naive(YEAR), YEAR, f"are in {ZONE}, but had no zone in training"),
        (naive(YEAR), YEAR.astype(str), "had no zone in training"),
        (YEAR.astype(str), naive(YEAR), "were in several time zones in training"),
        (YEAR, ["2024-05-01 10:00+02:00", "2024-05-01 11:00"], "has no time zone, as others have"),
    ],
)
def test_a_moment_in_doubt_is_refused(trained, given, message):
    with pytest.raises(DubitoError, match=message):
        seconds(trained, given)


def test_the_zone_outlasts_other_libraries_a_file_and_an_export(tmp_path):
    X = YEAR.to_frame()
    reg = Regressor(method="single", epochs=2).fit(pl.from_pandas(X), YEAR.dt.hour / 7)
    assert reg.columns_["when"] == f"date, 2024-01-01 to 2025-01-01, in {ZONE}"
    reg.save(tmp_path / "m")
    for rows in (naive(YEAR).to_frame(), pa.table(X), X.to_dict("records")):
        assert_array_equal(dubito.load(tmp_path / "m").predict(rows), reg.predict(X))
    dubito.export(reg, tmp_path / "m.onnx")
    about = json.loads(onnx.load(tmp_path / "m.onnx").metadata_props[0].value)
    assert about["zones"] == {"when": ZONE}
