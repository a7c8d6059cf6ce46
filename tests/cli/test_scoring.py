import json

import numpy as np
import pandas as pd
import pytest

import dubito as library
from dubito import load


def test_scores_and_groups_match_a_count_by_hand(dubito, home):
    job = ("evaluate", home[0] / "model", home[0] / "new.csv", "--by", "town")
    found, X = json.loads(dubito(*job, "--json")[1]), pd.read_csv(job[2])
    lower, upper = load(job[1]).predict_interval(X)
    covered, squared = X.price.between(lower, upper), (load(job[1]).predict(X) - X.price) ** 2
    assert (found["rows"], found["drifted"], found["warnings"]) == (400, [], [])
    assert [found["coverage"], found["rmse"]] == pytest.approx(
        [covered.mean(), squared.mean() ** 0.5]
    )
    mean = load(home[0] / "model").dubito_model_.target_summary[0]
    trained = pd.read_csv(home[0] / "train.csv").price  # Some of these were held out.
    assert mean == pytest.approx(trained.mean(), abs=trained.sem())
    assert found["baseline"]["rmse"] == pytest.approx(((X.price - mean) ** 2).mean() ** 0.5)
    groups = pd.DataFrame(found["groups"]).T
    assert groups.coverage.to_dict() == pytest.approx(covered.groupby(X.town).mean().to_dict())
    assert groups.rmse.to_dict() == pytest.approx(np.sqrt(squared.groupby(X.town).mean()).to_dict())
    bands = dubito(*job[:-1], "size")[1].splitlines()[-5:]
    assert all(" to " in line for line in bands)


def test_the_report_names_what_drifted_and_keeps_text_as_text(dubito, home, houses, tmp_path):
    table = houses(200, 2).replace("Oslo", "<script>")
    table.to_csv(tmp_path / "t")
    dubito(
        "evaluate", home[0] / "model", tmp_path / "t", "--by", "town", "--report", tmp_path / "r"
    )
    library.evaluate(load(home[0] / "model"), table, table.price).to_html(tmp_path / "python")
    for name in ("python", "r"):
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert "1 of 3 columns differ" in page
        assert "<script>" not in page
        assert page.count("<figure>") == 8
    assert "By town" in page


def test_calibrating_mends_coverage_after_the_target_moves(dubito, home, houses, tmp_path):
    for name, rows, seed in [("few", 200, 3), ("rest", 1000, 4)]:
        houses(rows, seed).assign(price=lambda t: t.price + 25).to_csv(tmp_path / name)
    model = tmp_path / "m"
    model.write_bytes((home[0] / "model").read_bytes())
    _, out, err = dubito("evaluate", model, tmp_path / "rest", "--json")
    assert json.loads(out)["coverage"] < 0.6
    assert "Calibrate" in err
    assert dubito("calibrate", model, tmp_path / "few", "-o", model)[0] == 0
    assert (
        0.86
        < json.loads(dubito("evaluate", model, tmp_path / "rest", "--json")[1])["coverage"]
        < 0.95
    )

    houses(5).to_csv(tmp_path / "five")
    before = model.read_bytes()
    status, _, err = dubito("calibrate", model, tmp_path / "five", "-o", model)
    assert (status, "at least 9" in err, model.read_bytes()) == (2, True, before)


def test_labels_that_are_spelled_a_little_differently_or_are_new(dubito, fit, houses, tmp_path):
    table = houses(200)[["size", "price", "town"]]
    table.to_csv(tmp_path / "t", index=False, header=False)
    assert "--target 3" in fit(tmp_path / "t", tmp_path / "m", "--target", "town")[2]
    fit(tmp_path / "t", tmp_path / "m", "--target", "last")
    expected = dubito("evaluate", tmp_path / "m", tmp_path / "t")[1]
    rows = table.assign(town=table.town + ".").to_csv(index=False, header=False)
    text = f"|a junk line\n{rows}1,2,?\n"
    status, out, err = dubito("evaluate", tmp_path / "m", "-", stdin=text.encode())
    assert (status, out) == (0, expected)
    for note in ("begins at line 2", "'Oslo.'", "1 row with no target"):
        assert note in err
    known = json.loads(dubito("evaluate", tmp_path / "m", tmp_path / "t", "--json")[1])
    text = rows + "1,2,Rome\n" * 50
    _, out, err = dubito("evaluate", tmp_path / "m", "-", "--json", stdin=text.encode())
    assert "wrong: 'Rome'" in err
    for name in ("accuracy", "coverage"):
        assert json.loads(out)[name] == pytest.approx(known[name] * 200 / 250)
    assert "classes are" in dubito("evaluate", tmp_path / "m", "-", stdin=b"1,2,Rome\n")[2]


def test_mistakes(dubito, home):
    model, data = home[0] / "model", home[0] / "new.csv"
    for arguments, message in [
        ((model, data, "--shift", "rotation"), "--shift alters images"),
        ((model, "-"), "lacks the target 'price'"),
        ((data, model), "not a dubito model"),
        ((home[0] / "none", data), "no model file"),
        ((model, home[0]), "trained on a table"),
    ]:
        status, _, err = dubito("evaluate", *arguments, stdin=b"size,town,sold\n1,a,2020-01-01\n")
        assert (status, err.count("\n")) == (2, 1)
        assert message in err
