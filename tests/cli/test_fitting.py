from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dubito import Regressor, load
from dubito.report.progress import ProgressBar


def test_it_says_what_it_read_and_ends_with_scores(home):
    folder, (status, out, err) = home
    assert status == 0
    for said in ("id    set aside: an identifier", "town  category, 3", "regression of 'price'"):
        assert said in err
    model, later, baseline = (line.split() for line in out.splitlines()[2:])
    assert (later[0], "give --time none" in err) == ("later", True)
    assert float(model[1]) < float(baseline[-3]) / 2
    assert sorted(path.name for path in folder.glob("model*")) == ["model"]


@pytest.mark.filterwarnings("ignore:Set aside")
def test_python_learns_the_same_model(home):
    X = pd.read_csv(home[0] / "train.csv")
    model = Regressor(method="single", epochs=12).fit(X, X.pop("price"))
    assert_array_equal(load(home[0] / "model").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["007", "7", "08"], ["007", "08", "7"]),
        (["2", "10", "-1"], [-1, 2, 10]),
        (["1", "0.0", "1.0"], ["0.0", "1"]),
        (["None", "TRUE", "", "NA"], ["None", "TRUE"]),
        ([*map(str, range(10))], [*range(10)]),
        (["0.5", "1"], None),
        ([*map(str, range(3, 9))], None),
    ],
)
def test_the_task_and_the_labels(fit, tmp_path, labels, classes):
    (tmp_path / "t").write_text("x,y\n" + "".join(f"{i}.5,{y}\n" for i, y in enumerate(labels * 4)))
    assert fit(tmp_path / "t", tmp_path / "m", "--target", "y", "--epochs", 1)[0] == 0
    assert getattr(load(tmp_path / "m"), "classes_", np.array(None)).tolist() == classes


def test_a_leak_is_named_with_the_flags_that_remove_it(fit, houses, tmp_path):
    table = houses(100)
    table.assign(land=table["size"] % 7, bricks=table.price - table["size"] % 7).to_csv(
        tmp_path / "t"
    )
    flags = ["--target", "price", "--epochs", 1]
    assert "add --ignore land --ignore bricks" in fit(tmp_path / "t", tmp_path / "m", *flags)[2]
    err = fit(tmp_path / "t", tmp_path / "m", *flags, "--ignore", "bricks", "--number", "id")[2]
    assert "Likely leak" not in err
    read = load(tmp_path / "m").columns_
    assert ("bricks" in read, read["id"][:6], read["index"][:9]) == (False, "number", "set aside")


def test_an_interrupted_fit_resumes_to_the_same_model(fit, home, tmp_path, monkeypatch):
    job, epochs = (home[0] / "train.csv", tmp_path / "m", "--target", "price"), []

    def epoch_end(self, state):
        epochs.append(state.epochs_done)
        if len(epochs) == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressBar, "epoch_end", epoch_end)
    status, _, err = fit(*job)
    assert (status, "--resume" in err, (tmp_path / "m").exists()) == (130, True, False)
    status, _, err = fit(*job, "--resume", "--seed", 1)
    assert (status, "leave out --resume" in err) == (2, True)
    assert fit(*job, "--resume")[0] == 0
    assert epochs.count(1) == 2  # The fit itself, and then its rehearsal of later dates.
    X = pd.read_csv(job[0])
    assert_array_equal(load(tmp_path / "m").predict(X), load(home[0] / "model").predict(X))
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_a_fit_without_resume_keeps_the_interrupted_one(fit, home, tmp_path, monkeypatch):
    def epochs_of(*flags, stop=None):
        epochs = []

        def epoch_end(self, state):
            epochs.append(state.epochs_done)
            if state.epochs_done == stop:
                raise KeyboardInterrupt

        monkeypatch.setattr(ProgressBar, "epoch_end", epoch_end)
        fit(home[0] / "train.csv", tmp_path / "m", "--target", "price", *flags)
        return epochs

    monkeypatch.setattr("dubito.engine.checkpoint.time", SimpleNamespace(monotonic=lambda: 0.0))
    epochs_of(stop=7)
    assert epochs_of(stop=2) == [1, 2]
    assert epochs_of("--method", "moe(localised=true)") == []
    assert epochs_of("--seed", 1, stop=3) == [1, 2, 3]
    assert epochs_of("--seed", 1, "--resume", stop=9)[0] == 4
    assert epochs_of("--resume") == [8, 9, 10, 11, 12, *range(1, 13)]
    X = pd.read_csv(home[0] / "train.csv")
    assert_array_equal(load(tmp_path / "m").predict(X), load(home[0] / "model").predict(X))
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "with --target"),
        (["--target", "prize"], "Did you mean 'price'"),
        (["--target", "town", "--task", "regression"], "line 2: column 'town' holds numbers"),
        (["--target", "id", "--task", "classification"], "600 different labels"),
        (["--target", "price", "--task", "ranking"], "Unknown task"),
        (["--target", "price", "--method", "ensembel"], "'ensemble'"),
        (["--target", "price", "--epochs", 0], "epochs"),
        (["--target", "price", "--sep", ";;"], "--sep"),
        (["--target", "price", "--encoding", "hex"], "--encoding"),
    ],
)
def test_a_mistake_is_one_message_and_loses_nothing(fit, home, tmp_path, flags, message):
    (tmp_path / "m.dubito").write_text("earlier")
    status, out, err = fit(home[0] / "train.csv", tmp_path / "m.dubito", *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_the_output_is_checked_before_any_work(fit, home):
    data = home[0] / "train.csv"
    for out, message in [
        (data, "overwrite"),
        (home[0], "ordinary file"),
        (data / "m", "not write"),
    ]:
        assert message in fit(data, out, "--target", "price")[2]


def test_a_wild_target_is_named_by_its_line(fit, houses, tmp_path):
    rows = houses(60)
    rows.loc[[3, 20], "price"] = [np.nan, 999_999]
    rows.to_csv(tmp_path / "t.csv", index=False)
    notes = fit(tmp_path / "t.csv", tmp_path / "m", "--target", "price")[2]
    assert "Wild target in line 22: 999999" in notes
