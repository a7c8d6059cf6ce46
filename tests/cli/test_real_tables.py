"""Groups, time, weights, likelihoods, several targets and updates."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dubito import Regressor, load


@pytest.fixture
def visits(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"person": rng.choice([*"abcdefghijklmnopqrst"], 300)})
    table["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(90, size=300), "D")
    table["age"], table["cases"] = rng.normal(size=300).round(2), rng.integers(3, size=300)
    table["visits"] = rng.poisson(np.exp(2 + table["age"] / 2))
    table["cost"] = (table["visits"] * rng.lognormal(3, 0.3, 300)).round(2)
    table.to_csv(tmp_path / "t.csv", index=False, date_format="%d-%m-%Y")
    return table, tmp_path / "t.csv", tmp_path / "m"


def test_the_flags_do_what_the_arguments_do(dubito, fit, visits):
    table, path, model = visits
    flags = "--group person --time day --weight cases --likelihood count --ignore cost".split()
    status, out, _ = fit(path, model, "--target", "visits", *flags)
    assert (status, "never trained on their group or later rows" in out) == (0, True)
    X, y = table.drop(columns=["visits", "cost"]), table["visits"]
    expected = Regressor(method="single", epochs=12, likelihood="count")
    expected.fit(X, y, groups="person", time="day", sample_weight="cases")
    assert_array_equal(load(model).predict_interval(X), expected.predict_interval(X))
    assert f"{expected.held_out_['rmse']:.3g}"[:-1] in out

    scores = json.loads(dubito("evaluate", model, path, "--weight", "cases", "--json")[1])
    squares = np.average((expected.predict(X) - y) ** 2, weights=table["cases"])
    assert scores["rmse"] == pytest.approx(squares**0.5)

    assert "was trained on" in dubito("calibrate", model, path, "--update", "-o", model)[2]
    table["day"] += pd.Timedelta(days=60)
    table.to_csv(path, index=False, date_format="%d-%m-%Y")
    X = X.assign(day=table["day"])
    assert dubito("calibrate", model, path, "--update", "-o", model)[0] == 0
    order = table["day"].argsort(kind="stable")
    expected.update(X.iloc[order], y.iloc[order])
    assert_array_equal(load(model).predict_interval(X), expected.predict_interval(X))


def test_several_targets_from_fit_to_report(dubito, visits, short_searches):
    table, path, model = visits
    flags = "--target visits --target cost --epochs 3 --ignore person --ignore day -o".split()
    status, out, notes = dubito("fit", path, *flags, model)
    assert (status, out.count("Held-out scores for")) == (0, 2)
    assert "count for 'visits', since" in notes
    written = pd.read_csv(io.StringIO(dubito("predict", model, path)[1]))
    upper = load(model).predict_interval(table)[1]
    assert_allclose(written[["visits_upper", "cost_upper"]], upper, rtol=1e-3)
    report = path.with_suffix(".html")
    scores = json.loads(dubito("evaluate", model, path, "--json", "--report", report)[1])
    assert scores["targets"]["cost"]["rmse"] > scores["targets"]["visits"]["rmse"]
    assert all(name in report.read_text(encoding="utf-8") for name in ("visits", "cost"))


def test_a_likelihood_makes_a_few_whole_numbers_a_regression(fit, visits):
    _, path, model = visits
    assert fit(path, model, "--target", "cases", "--likelihood", "count")[0] == 0
    assert isinstance(load(model), Regressor)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--weight age", "line 2: the column for --weight is negative"),
        ("--time person", "dates or numbers"),
        ("--group cost", "Give it one job"),
        ("--target person", "all numbers or all yes/no"),
        ("--weight person", "give --weight a column of numbers"),
        ("--likelihood count", "whole numbers"),
    ],
)
def test_mistakes(fit, visits, flags, message):
    table, path, model = visits
    table.assign(age=-1 - table["age"].abs()).to_csv(path, index=False)
    status, _, notes = fit(path, model, "--target", "cost", *flags.split())
    assert (status, model.exists()) == (2, False)
    assert message in notes


def test_none_turns_the_search_off(fit, visits):
    _, path, model = visits
    flags = ["--target", "visits", "--ignore", "cost"]
    assert "\nlater " in fit(path, model, *flags)[1]
    status, out, _ = fit(path, model, *flags, "--time", "none", "--group", "none")
    assert (status, "later" in out) == (0, False)


def test_calibrate_reads_the_groups_and_scores_the_same_rows_twice(dubito, fit, visits):
    table, path, model = visits
    fit(path, model, "--target", "cost", "--group", "person", "--time", "none")
    table = table.assign(age=table["age"] + 0.001, cost=table["cost"].mask(table.index < 3, 1e7))
    table.to_csv(path, index=False, date_format="%d-%m-%Y")
    out = dubito("calibrate", model, path, "-o", model)[1]
    assert load(model).dubito_model_.conformal.groups == 20
    before, after = (line.split() for line in out.splitlines()[2:])
    assert (before[1], "297 calibration rows" in out) == (after[1], True)


def test_a_constant_that_changes_raises_an_alarm(dubito, fit, visits):
    table, path, model = visits
    table.assign(unit="kg").to_csv(path, index=False)
    fit(path, model, "--target", "visits", "--time", "none")
    assert dubito("monitor", model, path)[0] == 0
    table.assign(unit="lb").to_csv(path, index=False)
    status, out, _ = dubito("monitor", model, path)
    assert (status, "'unit' was always 'kg'" in out) == (3, True)
