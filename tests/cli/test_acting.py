import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubito as library


@pytest.fixture(scope="module")
def dear(tmp_path_factory, houses, fit):
    """A classifier, one of whose classes has a colon in its name, and new rows."""
    folder = tmp_path_factory.mktemp("dear")
    for name, seed in (("train", 0), ("new", 1)):
        table = houses(3000 if name == "train" else 300, seed)
        table["price"] = np.where(table["price"] > 40, "a:dear", "cheap")
        table.to_csv(folder / f"{name}.csv", index=False)
    fit(folder / "train.csv", folder / "model", "--target", "price")
    return folder / "model", folder / "new.csv"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--cost", "a:dear=10"], {"costs": {"a:dear": 10}}),
        (["--cost", "cheap:a:dear=4", "--defer", 0.2], {"costs": {"cheap": 4}, "defer": 0.2}),
        (["--max-error", 0.03, "--confidence", 0.8], {"max_error": 0.03, "confidence": 0.8}),
    ],
)
def test_predict_decides_as_python_does(dubito, dear, flags, options):
    status, out, notes = dubito("predict", *dear, "--by-class", *flags)
    clf, X, found = library.load(dear[0]), pd.read_csv(dear[1]), pd.read_csv(io.StringIO(out))
    expected = clf.decide(X, **options)
    assert status == 0
    pd.testing.assert_frame_equal(found[list(expected)], expected, atol=1e-6)
    assert (found["set"].str.contains("dear") == clf.predict_set(X, by_class=True)[:, 0]).all()
    assert f"Deferred {expected['deferred'].sum()} row" in notes


def test_predict_explains(dubito, home):
    rows = b"size,town,sold\n140,Oslo,2021-01-01\n90,=Atlantis,2021-01-01\n"
    out = dubito("predict", home[0] / "model", "-", "--explain", stdin=rows)[1]
    first, second = pd.read_csv(io.StringIO(out))["explanation"]
    assert first.startswith("Raising the prediction: size = 140 (+")
    assert second.endswith("Unlike training: town = =Atlantis.")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cost", "10"], "Write --cost yes=10"),
        (["--cost", "dear=10"], "the classes are 'a:dear', 'cheap'"),
        (["--confidence", 0.9], "is for --max-error"),
        (["--max-error", 5], "--max-error must be"),
        (["--max-error", 0.0001], "calibration rows"),
    ],
)
def test_bad_flags_write_nothing(dubito, dear, flags, message):
    status, out, notes = dubito("predict", *dear, *flags)
    assert (status, out) == (2, "")
    assert message in notes


@pytest.mark.parametrize("flags", [["--by-class"], ["--cost", "a=1"], ["--max-error", 0.1]])
def test_a_number_has_no_classes(dubito, home, flags):
    status, _, notes = dubito("predict", home[0] / "model", home[0] / "new.csv", *flags)
    assert status == 2
    assert "predicts a number" in notes


def test_evaluate_shows_each_class_and_names_the_file(dubito, dear, tmp_path):
    table = pd.read_csv(dear[1])
    table.loc[:9, "price"] = None
    table.loc[50, ["size", "town", "price"]] = 60, "Bern", "a:dear"
    table.to_csv(tmp_path / "may.csv", index=False)
    job = "evaluate", dear[0], tmp_path / "may.csv", "--cost", "a:dear=10"
    out = dubito(*job, "--report", tmp_path / "page.html")[1]
    assert all(word in out for word in ("precision", "recall", "AUC", "true \\ predicted", "a row"))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "the model for price on may.csv" in page
    assert str(tmp_path) not in page
    assert page.split("<strong>Row ")[1].startswith("51<")


def test_monitor_tells_an_alarm_by_its_status(dubito, home, houses, tmp_path):
    table = houses(1200, 2)
    table.drop(columns="price").to_csv(tmp_path / "calm.csv", index=False)
    job = "monitor", home[0] / "model"
    status, out, notes = dubito(
        *job, tmp_path / "calm.csv", "--time", "sold", "--period", "quarter"
    )
    assert (status, out.splitlines()[0]) == (0, "No alarm in 8 quarters.")
    assert "drifts by itself" in notes
    table.loc[table["sold"] >= "2021-10", "size"] *= 10.8
    table.loc[table["sold"] < "2021", "price"] = None
    table.to_csv(tmp_path / "feet.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    flags = "--time", "sold", "--period", "quarter", "--json", "--report", tmp_path / "page.html"
    status, out, _ = dubito(*job, tmp_path / "feet.csv", *flags)
    periods = json.loads(out)["periods"]
    assert status == 3
    assert [each["period"] for each in periods if each["alarms"]] == ["2021Q4"]
    assert [each["scores"]["rmse"]["actual"] is None for each in periods] == [True] * 4 + [
        False
    ] * 4
    assert "on feet.csv" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no rows"),
        ("90,Oslo,2021-01-01,1\n90,Oslo,2021-01-01,\n", "line 3: the column for --time is empty"),
    ],
)
def test_monitor_refuses_an_empty_period(dubito, home, rows, message):
    text = f"size,town,sold,batch\n{rows}".encode()
    status, _, notes = dubito("monitor", home[0] / "model", "-", "--time", "batch", stdin=text)
    assert status == 2
    assert message in notes


def test_monitor_takes_folders_as_labels_only_if_they_are_classes(dubito, fit, tmp_path):
    rng = np.random.default_rng(0)
    for folder, level in {"train/dark": 0, "train/light": 150, "new/monday": 0}.items():
        (tmp_path / folder).mkdir(parents=True)
        for index in range(20):
            pixels = rng.integers(level, level + 100, (8, 8), "uint8")
            Image.fromarray(pixels).save(tmp_path / folder / f"{index}.png")
    fit(tmp_path / "train", tmp_path / "model")
    for folder, labelled in {"train": 40, "new": 0}.items():
        out = dubito("monitor", tmp_path / "model", tmp_path / folder, "--json")[1]
        assert json.loads(out)["periods"][0]["labelled"] == labelled


def test_calibrate_takes_groups(dubito, dear, tmp_path):
    assert dubito("calibrate", *dear, "--group", "town", "-o", tmp_path / "model")[0] == 0
    notes = dubito("predict", tmp_path / "model", dear[1], "--max-error", 0.1)[2]
    assert "has 2, allowing for groups" in notes


def test_quantiles_and_costs_for_a_number_are_pythons(dubito, home):
    flags = "--quantile 0.9 --quantile 0.1 --cost under=4 --cost over=1".split()
    status, out, notes = dubito("predict", home[0] / "model", home[0] / "new.csv", *flags)
    found, X = pd.read_csv(io.StringIO(out)), pd.read_csv(home[0] / "new.csv")
    model = library.load(home[0] / "model")
    expected = model.decide(X, costs={"under": 4, "over": 1})
    expected["quantile_0.9"] = model.predict_dist(X).quantile(0.9)
    assert (status, "Deferred" in notes) == (0, False)
    np.testing.assert_allclose(found[[*expected]], expected, atol=1e-4)
    assert (found["quantile_0.1"] > found["lower"]).all()
