import json

import numpy as np
import pandas as pd
import pytest

import dubito
from dubito import DubitoError
from dubito.data.tables.choosing import is_calendar
from dubito.use.monitor.periods import periods_of


def test_the_calendar_alone_raises_no_alarm(seller, shops):
    X, _ = shops("2023-01-01", 365, seed=1)
    found = dubito.monitor(seller, X, time="when")
    assert found.alarms == {}
    assert repr(found) == "No alarm in 12 months."
    july = found.to_dict()["periods"][6]
    assert july["scores"]["rmse"]["lower"] > 1.1 * found.to_dict()["held_out"]["rmse"]
    assert july["drifted"][0]["effect"] > 0.25
    assert {each["column"] for each in july["drifted"] if each["calendar"]} == {"Monat", "warmth"}


def test_drift_is_ranked_by_its_effect_and_only_a_large_one_alarms(seller, shops):
    X, _ = shops("2023-01-01", 90, seed=1)
    X.loc[X["Monat"] != "January", "idle"] = X["idle"].abs().clip(1, 1.5)
    X.loc[X["Monat"] == "March", "price"] = X["price"] / 2 + 0.8
    found = dubito.monitor(seller, X, time="when", period="month")
    (alarm,) = found.alarms.pop("2023-03")
    assert list(found.alarms) == ["2023-03"]
    assert alarm.startswith("'price' has drifted")
    drifted = [each for each in found.to_dict()["periods"][2]["drifted"] if not each["calendar"]]
    assert [each["column"] for each in drifted] == ["price", "idle"]
    assert float(drifted[0]["change"]) == pytest.approx(-1.6, abs=0.3)


def test_unfamiliar_rows_alarm(seller, shops):
    X, _ = shops("2023-01-01", 31, seed=1)
    found = dubito.monitor(seller, X.assign(idle=np.nan))
    assert "cannot be trusted" in found.alarms["all"][0]
    assert "'idle' is missing" in found.alarms["all"][1]
    found = dubito.monitor(seller, X.assign(Monat="Jänner"))
    assert repr(found) == "No alarm, but some rows are too unfamiliar to estimate from."


def test_a_name_alone_does_not_make_a_calendar():
    X = pd.DataFrame(np.random.default_rng(0).normal(75, 9, (300, 2)).round(), columns=["HR", "b"])
    reg = dubito.Regressor(method="single", epochs=1).fit(X, X["HR"])
    assert dubito.monitor(reg, X.assign(HR=0)).alarms


def test_a_nearly_perfect_model_raises_no_false_alarm():
    for seed in range(6):
        X = np.random.default_rng(seed).normal(size=(1800, 3))
        clf = dubito.Classifier(method="single", epochs=8).fit(X[:800], X[:800, 1] > 0)
        assert not dubito.monitor(clf, X[800:]).alarms


def test_labels_may_be_known_in_part(lender, loans, line):
    X, y = loans(30, 1)
    (period,) = dubito.monitor(lender, X, [np.nan, "", None, *y[3:]]).to_dict()["periods"]
    assert period["labelled"] == 27
    X, y = line
    reg = dubito.Regressor(method="single", epochs=2).fit(X, pd.DataFrame({"a": y, "b": -y}))
    (alarm,) = dubito.monitor(reg, X, pd.DataFrame({"a": np.nan, "b": y + 50})).alarms["all"]
    assert alarm.startswith("Labels show that the typical error for 'b'")


def test_periods_begin_at_local_midnight(seller, shops):
    X, _ = shops("2023-02-28", 2)
    found = dubito.monitor(seller, X, time=X["when"].dt.tz_localize("Asia/Tokyo"), period="month")
    assert [each["period"] for each in found.to_dict()["periods"]] == ["2023-02", "2023-03"]


def test_a_falling_estimate_alarms(lender, loans):
    X, _ = loans(6000, 1)
    hard = X[(X["debt"] - 1.2).abs() < 0.6]
    assert "The estimated accuracy is" in dubito.monitor(lender, hard).alarms["all"][0]


def test_a_target_that_drifts_by_itself_shows_only_in_labels(lender, loans, tmp_path):
    X, y = loans(1500, 1)
    week = np.repeat(["<b>one", "two", "three"], 500)
    y[1000:] = y[1000:].sample(frac=1, random_state=0).to_numpy()
    y[:500] = None
    assert not dubito.monitor(lender, X, time=week).alarms
    found = dubito.monitor(lender, X, y, time=week)
    assert list(found.alarms) == ["three"]
    actual = found.to_frame().xs("accuracy", level="score")["actual"]
    assert np.isnan(actual["<b>one"])
    assert actual["two"] == pytest.approx(lender.score(X[500:1000], y[500:1000]))
    estimate = found.to_frame().loc["two"].drop(columns="actual")
    assert np.allclose(estimate, lender.estimate(X[500:1000]))
    json.dumps(found.to_dict(), allow_nan=False)
    found.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;one" in page
    assert "<b>" not in page
    assert "If the target drifts by itself" in page
    assert page.count("data:image/svg") == 4


def test_images_are_monitored(digits):
    clf = dubito.Classifier(method="single", epochs=3).fit(digits.X_train, digits.y_train)
    X = np.concatenate([digits.X_train, 1 - digits.X_train])
    found = dubito.monitor(clf, X, time=np.repeat([1, 2], len(digits.X_train)))
    assert list(found.alarms) == ["2"]


def test_periods():
    days = pd.Series(pd.date_range("2024-01-01", "2024-04-30").repeat(3))
    found = periods_of(days[days.dt.month != 2].reset_index(drop=True))
    assert (list(found.rows), found.empty) == (["2024-01", "2024-03", "2024-04"], ("2024-02",))
    assert list(periods_of(days, "week").rows)[:2] == ["2024-01-01", "2024-01-08"]
    assert list(periods_of(pd.Series([10.0, 9, 10])).rows) == ["9", "10"]
    assert len(periods_of(pd.Series([202401010900.0, 202401010930])).rows) == 2
    bands = periods_of(pd.Series(np.arange(120.0)[::-1])).rows
    assert (len(bands), list(bands["0 to 9"])) == (12, list(range(110, 120)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "day"}, "names a column, but X has"),
        ({"time": [None] * 8}, "time is missing in 8 rows"),
        ({"time": "price", "period": "month"}, "need dates"),
        ({"period": "month"}, "Name the time column"),
        ({"time": "when", "period": "moon"}, "Unknown period"),
        ({"y": [1, 2]}, "X has 8 rows but y has 2"),
    ],
)
def test_mistakes_are_named(seller, shops, options, message):
    with pytest.raises(DubitoError, match=message):
        dubito.monitor(seller, shops("2023-01-01", 2)[0], **options)


def test_an_empty_period_is_an_error(seller, shops):
    X, _ = shops("2023-01-01", 2)
    for call in (seller.estimate, lambda X: dubito.monitor(seller, X)):
        with pytest.raises(DubitoError, match="0 row"):
            call(X[:0])


def test_the_names_of_the_calendar():
    names = ["Month", "day_of_week", "Holiday Type", "is_weekend", "hr", "workingday", "weekday"]
    others = ["hours-per-week", "months_employed", "pdays", "year_built", "birthday", "type"]
    assert [n for n in names + others if is_calendar(n)] == names
