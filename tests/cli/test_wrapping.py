"""A log of saved predictions, in Python and through `dubito wrap`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import dubito as library


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"id": range(rows), "shop": rng.choice(["a", "b"], rows)})
    log["promoted"], log["forecast"] = (
        rng.choice(["yes", "no"], rows),
        rng.uniform(50, 60, rows).round(2),
    )
    return log.assign(
        sold=(log["forecast"] + rng.normal(0, np.where(log["shop"] == "a", 1, 5))).round(2)
    )


def loans(rows, seed, column="p_yes", labels=("no", "yes")):
    rng = np.random.default_rng(seed)
    debt = rng.normal(size=rows).round(3)
    late = np.array(labels)[1 * (rng.random(rows) < expit(2 * debt - 2))]
    return pd.DataFrame({"debt": debt, column: expit(4 * debt).round(4), "late": late})


def test_from_a_log_of_forecasts_to_later_logs(dubito, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log, later = sales(600, 0), sales(1000, 1)
    log.to_csv("log.csv", index=False)
    later.to_csv("later.csv", index=False)
    status, out, notes = dubito(*"wrap log.csv --target sold --prediction forecast -o m".split())
    assert (status, "Held-out scores" in out, "Set aside: 'id'" in notes) == (0, True, True)
    table = pd.read_csv(io.StringIO(dubito("predict", "m", "later.csv")[1]))
    assert table["prediction"].tolist() == later["forecast"].tolist()
    widths = (table["upper"] - table["lower"]).groupby(later["shop"]).mean()
    assert widths.tolist() == pytest.approx([3.3, 16.5], rel=0.2)
    in_python = library.wrap(columns=["forecast"], task="regression").calibrate(log, log["sold"])
    pd.testing.assert_frame_equal(in_python.predict_table(later.drop(columns="sold")), table)
    scores = json.loads(dubito("evaluate", "m", "later.csv", "--json", "--report", "r.html")[1])
    assert 0.87 < scores["coverage"] < 0.95
    assert dubito("monitor", "m", "later.csv")[0] == 0
    later.assign(sold=later["sold"] + 9).to_csv("off.csv", index=False)
    assert dubito("monitor", "m", "off.csv")[0] == 3
    for flags in ([], ["--update"]):
        assert dubito("calibrate", "m", "off.csv", "-o", "new", *flags)[0] == 0
        assert json.loads(dubito("evaluate", "new", "off.csv", "--json")[1])["coverage"] > 0.85
    status, _, notes = dubito("predict", "m", "later.csv", "--explain")
    assert (status, "only saved predictions" in notes) == (2, True)
    later.assign(forecast=later["forecast"].mask(later.index == 4)).to_csv("gap.csv", index=False)
    assert "'forecast' has no prediction in row 4" in dubito("predict", "m", "gap.csv")[2]


@pytest.mark.parametrize(
    ("column", "labels", "flag"),
    [
        ("p_yes", ("no", "yes"), "p_yes"),
        ("score", (0, 1), "score"),
        ("score", ("0.0", "1.0"), "score"),
        ("score", ("0.0", "1.0"), "score=1"),
        ("P(bad)", ("good", "bad"), "P(bad)"),
        ("score", ("good", "bad"), "score=bad"),
    ],
)
def test_one_probability_is_matched_to_its_class(dubito, tmp_path, column, labels, flag):
    loans(1500, 0, column, labels).to_csv(log := tmp_path / "log.csv", index=False)
    status, _, notes = dubito(
        "wrap", log, "--target", "late", "--prediction", flag, "-o", tmp_path / "m"
    )
    assert (status, f"{column!r} is the probability of {labels[1]!r}" in notes) == (0, True)
    table = pd.read_csv(io.StringIO(dubito("predict", tmp_path / "m", log, "--keep", "debt")[1]))
    assert (table[f"p_{labels[1]}"] - expit(2 * table["debt"] - 2)).abs().mean() < 0.02


def test_a_column_for_each_class_in_any_order_and_no_inputs(dubito, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    log = pd.DataFrame(
        softmax(rng.normal(size=(300, 3)) + 3 * np.eye(3)[y], 1), columns=["p_cat", "p_dog", "p_ox"]
    )
    log.assign(kind=np.array(["cat", "dog", "ox"])[y]).to_csv(
        file := tmp_path / "log.csv", index=False
    )
    flags = "--target kind --prediction p_ox --prediction p_cat --prediction p_dog".split()
    assert dubito("wrap", file, *flags, "-o", tmp_path / "m")[0] == 0
    assert json.loads(dubito("evaluate", tmp_path / "m", file, "--json")[1])["accuracy"] > 0.9
    status, _, notes = dubito("wrap", file, *flags[:-2], "-o", tmp_path / "m")
    assert (status, "COL=CLASS for each class" in notes) == (2, True)


@pytest.mark.parametrize(
    ("flag", "message"),
    [("score", "Cannot tell which"), ("scor", "names no column"), ("score=good", "another order")],
)
def test_an_unclear_log_is_refused(dubito, tmp_path, flag, message):
    loans(300, 0, "score", ("good", "bad")).to_csv(log := tmp_path / "log.csv", index=False)
    status, _, notes = dubito(
        "wrap", log, "--target", "late", "--prediction", flag, "-o", tmp_path / "m"
    )
    assert (status, message in notes, (tmp_path / "m").exists()) == (2, True, False)


def test_a_forecast_of_a_few_whole_numbers_is_a_number(dubito, tmp_path):
    rng = np.random.default_rng(0)
    stars = rng.integers(1, 4, 200)
    pd.DataFrame({"guess": stars + rng.normal(size=200), "stars": stars}).to_csv(
        log := tmp_path / "l.csv", index=False
    )
    notes = dubito("wrap", log, "--target", "stars", "--prediction", "guess", "-o", tmp_path / "m")[
        2
    ]
    assert "for regression of 'stars'" in notes


def test_a_column_that_was_filled_in_afterwards_is_named():
    log = sales(300, 0)
    with pytest.warns(UserWarning, match="takings"):
        library.wrap(columns="forecast", task="regression").calibrate(
            log.assign(takings=3 * log["sold"]), log["sold"]
        )
