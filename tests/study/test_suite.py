"""Regression studies on standard splits, over several tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dubito import DubitoError, Regressor, load_dataset, metrics
from dubito.data.datasets import uci
from dubito.evaluation.study.shorten import shorten_all
from dubito.evaluation.study.spec import read_study
from dubito.evaluation.study.suite import run_suite

STUDY = """
title = "<b>Tables</b>"
data = ["concrete", "yacht"]
seeds = 2
[train]
net = "mlp(hidden=[8])"
epochs = 1
[methods]
single = "single"
pair = { method.yacht = "ensemble(members=2)" }
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "uci").mkdir()
    for name, rows in (("concrete", 1030), ("yacht", 60)):
        table = np.column_stack([np.arange(rows), np.sin(np.arange(rows))])
        np.savetxt(tmp_path / "uci" / f"{name}.txt", table)
        monkeypatch.setitem(uci.TABLES, name, uci.checksum(table))
    return tmp_path


def read(folder, text=STUDY):
    (folder / "s.toml").write_text(text)
    return read_study(str(folder / "s.toml"))


def test_the_splits_are_the_standard_ones(folder):
    first, second = (load_dataset("concrete", folder, split=split) for split in (0, 1))
    assert_array_equal(first.X_test[:3, 0], [87, 751, 655])
    assert sorted([*second.X_train[:, 0], *second.X_test[:, 0]]) == list(range(1030))
    assert (len(second.y_test), second.X_test[0, 0] != 87) == (103, True)


@pytest.mark.parametrize(
    ("text", "message"), [("1 2\n3 4\n", "standard rows"), ("a b\n", "plain numbers")]
)
def test_another_file_is_refused(folder, text, message):
    (folder / "uci" / "yacht.txt").write_text(text)
    with pytest.raises(DubitoError, match=message):
        load_dataset("yacht", folder)


def test_each_seed_is_a_split_and_the_page_has_their_mean(folder):
    table = run_suite(read(folder), folder / "out", folder)
    by_hand = []
    for split in range(2):
        X, y, X_test, y_test = load_dataset("yacht", folder, split=split)
        model = Regressor("mlp(hidden=[8])", "ensemble(members=2)", epochs=1, random_state=split)
        by_hand.append(metrics.nll(model.fit(X, y).predict_dist(X_test), y_test))
    expected = f"{np.mean(by_hand):.3f} ± {abs(by_hand[0] - by_hand[1]) / 2:.3f}"
    assert table["pair"].tolist() == ["–", expected]
    page = (folder / "out" / "report.html").read_text(encoding="utf-8")
    assert expected in page
    assert "<b>" not in page
    assert "Quality against cost" in (folder / "out/yacht/report.html").read_text(encoding="utf-8")
    assert len(pd.read_csv(folder / "out" / "results.csv")) == 6


def test_only_picks_methods_and_data_sets(folder):
    def left(*only):
        suite = shorten_all(read(folder), only)
        return [(study.data, entry.family) for study in suite.studies for entry in study.entries]

    assert left("pair") == [("yacht", "pair")]
    assert left("concrete") == [("concrete", "single")]
    with pytest.raises(DubitoError, match="Change --only"):
        left("concrete", "pair")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds = 2", "seeds = 21", "below 20"),
        ("seeds = 2", "unknown = [1]", "no classes"),
        ("epochs = 1", "epochs.yacht = 1", "settings for concrete"),
        ('"yacht"]', '"yacht", "wine"]', "wine is not here"),
    ],
)
def test_mistakes_are_refused_before_any_work(folder, old, new, message):
    with pytest.raises(DubitoError, match=message):
        run_suite(read(folder, STUDY.replace(old, new)), folder / "out", folder)
    assert not (folder / "out").exists()
