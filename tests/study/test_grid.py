import json
import shutil

import pandas as pd
import pytest

from dubito import Classifier, DubitoError, metrics, shifts
from dubito.evaluation.study.grid import run_study
from dubito.evaluation.study.named import presets
from dubito.evaluation.study.spec import read_study
from dubito.model.model import Model
from dubito.model.prepared import PreparedFit

STUDY = """
title = "Zürich"
data = "digits"
rows = 200
unknown = [9]
seeds = 2
shifts = ["rotation(levels=[30, 60])"]

[train]
net = "mlp(hidden=[16])"
epochs = 1

[methods]
"=one" = "single"
pair = { method = "ensemble(members=2)", lr = 0.01 }
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a study's text, and gives its table with the number of fits and of predictions."""
    calls = []
    for kind, name in ((PreparedFit, "run"), (Model, "predict")):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a, f=real, n=name: calls.append(n) or f(*a))
    monkeypatch.setattr("dubito.evaluation.comparison.page.render", lambda *arguments: "")
    monkeypatch.setattr("dubito.evaluation.study.job.Job.warm_up", lambda job, bars: None)

    def run(text):
        calls.clear()
        (tmp_path / "study.toml").write_text(text, encoding="utf-8")
        results = run_study(read_study(str(tmp_path / "study.toml")), tmp_path / "out")
        return results.to_frame(), calls.count("run"), calls.count("predict")

    return run


def test_a_cell_equals_the_same_steps_by_hand(run, digits, tmp_path):
    frame = run(STUDY)[0].set_index(["method", "seed", "shift", "level"])
    X, y, _ = shifts.hold_out_classes(digits.X_train, digits.y_train, [9])
    X_test, y_test, unknown = shifts.hold_out_classes(digits.X_test, digits.y_test, [9])
    model = Classifier("mlp(hidden=[16])", "ensemble(members=2)", epochs=1, lr=0.01, random_state=1)
    model.fit(X[:200], y[:200])
    turned = model.predict_dist(shifts.Rotation().apply(X_test, 60))
    assert frame.nll["pair", 1, "rotation", 60] == pytest.approx(metrics.nll(turned, y_test))
    auroc = metrics.auroc(model.predict_dist(X_test), model.predict_dist(unknown))
    assert frame.auroc["pair", 1, "unknown", 0] == pytest.approx(auroc)
    summary = pd.read_csv(tmp_path / "out" / "summary.csv").query(
        "method == 'pair' and level == 60"
    )
    seeds = [frame.nll["pair", seed, "rotation", 60] for seed in (0, 1)]
    assert summary.nll_mean.item() == pytest.approx(sum(seeds) / 2)
    assert summary.nll_std.item() == pytest.approx(abs(seeds[0] - seeds[1]) / 2**0.5)
    assert set(pd.read_csv(tmp_path / "out" / "results.csv").method) == {"'=one", "pair"}


def test_costs_are_recorded(run, tmp_path):
    run(STUDY)
    costs = pd.read_csv(tmp_path / "out" / "costs.csv")
    files = (tmp_path / "out" / "models").glob("*.dubito")
    assert costs.passes.tolist() == [1, 1, 2, 2]
    assert sorted(costs["bytes"]) == sorted(file.stat().st_size for file in files)
    assert (costs[["train_seconds", "predict_seconds"]] > 0).all(axis=None)


def test_a_rerun_does_only_what_is_missing(run, tmp_path):
    first, fits, _ = run(STUDY)
    again, *work = run(STUDY.replace("pair =", "renamed ="))
    assert (fits, work) == (4, [0, 0])
    pd.testing.assert_frame_equal(again.drop(columns="method"), first.drop(columns="method"))
    next((tmp_path / "out" / "cells").iterdir()).write_text("{")
    mended, fits, _ = run(STUDY)
    pd.testing.assert_frame_equal(mended, first)
    assert fits == 0
    assert run(STUDY.replace("30, 60", "30, 60, 90"))[1:] == (0, 8)
    assert run(STUDY.replace("seeds = 2", "seeds = 3"))[1] == 2


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        ("lr = 0.01", "lr = 0.02", 2),
        ("members=2", "members=3", 2),
        ("rows = 200", "rows = 201", 4),
        ("[9]", "[8]", 4),
        ("60])", "60], fill=0.5)", 0),
        ("rows = 200", "rows = 200\ntest_rows = 50", 0),
    ],
)
def test_a_changed_setting_is_never_answered_from_an_old_cell(run, old, new, fits):
    before, after = run(STUDY), run(STUDY.replace(old, new))
    assert after[1] == fits
    assert before[0].nll.iloc[-2] != after[0].nll.iloc[-2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("epochs", "epoch", "Did you mean 'epochs'"),
        ("epochs = 1", "seeds = 1", "Move it above"),
        ("lr = 0.01", "lr = -1", "lr must be"),
        ('"single"', '"singel"', "Unknown method"),
        ("rotation", "rotate", "Unknown shift"),
        ('data = "digits"', "", "has no data"),
        ("[9]", "[12]", "no class 12"),
        ("[train]", "[train", "not valid TOML"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(run, tmp_path, old, new, message):
    with pytest.raises(DubitoError, match=message):
        run(STUDY.replace(old, new))
    assert not (tmp_path / "out").exists()


def test_a_folder_from_a_newer_release(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "study.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(DubitoError, match="Upgrade"):
        run(STUDY)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "s.toml").write_text(STUDY, encoding=encoding, newline="\r\n")
    assert read_study(str(tmp_path / "s.toml")).title == "Zürich"


@pytest.mark.parametrize("name", presets())
def test_presets_are_valid(name, tmp_path):
    for file in ["photos/shop/mug/1.png", "text/reviews/films_labelled.txt"]:
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    spec = read_study(name, data_dir=tmp_path)
    assert len(getattr(spec, "studies", [spec])[0].entries) > 1


@pytest.mark.parametrize("shift", ["rotation(levels=[30, 60])", "fog(levels=[1, 5])"])
def test_each_shifted_set_is_made_once_and_scores_as_if_made_anew(
    run, shift, monkeypatch, tmp_path
):
    made, real = [], shifts.Shift.apply
    monkeypatch.setattr(shifts.Shift, "apply", lambda *a: made.append(a[2]) or real(*a))
    monkeypatch.setattr("dubito.evaluation.study.folder._SPARE_BYTES", 0)
    study = STUDY.replace("rotation(levels=[30, 60])", shift)
    shared = run(study)[0]
    assert len(made) == 2
    assert not list((tmp_path / "out" / "shifted").iterdir())
    shutil.rmtree(tmp_path / "out" / "cells")
    monkeypatch.setattr("dubito.evaluation.study.folder._SPARE_BYTES", 2**62)
    pd.testing.assert_frame_equal(run(study)[0], shared, check_exact=True)
    assert len(made) == 2 + 4 * 2
