import pandas as pd
import pytest
from support import python

from dubito import Regressor, choices, methods, shifts
from dubito.evaluation.study import named
from dubito.methods.registry import BUILT_IN, registry


@pytest.mark.parametrize(("command", "shown"), [([], "benchmark"), (["fit"], "--decimal")])
def test_help_imports_nothing_heavy(command, shown):
    done = python("-X", "importtime", "-m", "dubito", *command, "--help")
    assert shown in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "sklearn", "matplotlib"}


def test_the_demo_shows_the_ensemble_ahead(dubito, tmp_path, monkeypatch):
    one_seed = {"digits": named.presets()["digits"].replace("seeds = 2", "seeds = 1")}
    monkeypatch.setattr(named, "presets", lambda: one_seed)
    status, out, err = dubito("demo", "--out", tmp_path)
    assert status == 0
    assert (tmp_path / "report.html").as_uri() in out
    assert "single, seed 0" in err
    nll = pd.read_csv(tmp_path / "results.csv").query("level > 0").groupby("method").nll.mean()
    assert nll["ensemble"] < nll["single"]


def test_every_method_is_listed(dubito):
    lines = dubito("methods")[1].splitlines()
    assert [line.split("(")[0] for line in lines[::2]] == methods.names()


@pytest.mark.parametrize(
    ("study", "message"),
    [("mnist-quik", "mnist-quick"), ("a.toml", "no file"), ("mnist-quick", "Put train-images")],
)
def test_a_mistake_is_one_message_and_status_2(dubito, tmp_path, study, message):
    status, out, err = dubito("benchmark", study, "--out", tmp_path / "o", "--data-dir", tmp_path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def imported_by(*arguments):
    done = python("-X", "importtime", "-m", "dubito", *map(str, arguments), check=False)
    return done, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target y -o m", "no file absent.csv"),
        ("fit - --target y -o m --method ensemle", "Did you mean 'ensemble'"),
        ("predict absent -", "no model file absent"),
        ("evaluate m - --level 90", "--level"),
        ("benchmark mnist-quik --out o", "mnist-quick"),
    ],
)
def test_a_wrong_path_or_flag_is_refused_before_torch_loads(command, message):
    done, imported = imported_by(*command.split())
    assert (done.returncode, message in done.stderr) == (2, True)
    assert not imported & {"torch", "pandas"}


def test_the_names_that_are_checked_early_are_the_real_ones():
    assert shifts.names() == choices.SHIFTS
    assert {name: registry()[name].name for name in BUILT_IN} == {name: name for name in BUILT_IN}


def test_predicting_a_row_imports_nothing_that_only_training_needs(tmp_path):
    rows = pd.DataFrame({"x": [(i * 7) % 13 / 2 for i in range(60)]})
    Regressor(epochs=1, validation=0.5).fit(rows, rows.index % 7 * rows["x"]).save(tmp_path / "m")
    rows[:1].to_csv(tmp_path / "one.csv", index=False)
    done, imported = imported_by("predict", tmp_path / "m", tmp_path / "one.csv")
    assert done.stdout.startswith("prediction,")
    assert not imported & {"sklearn", "scipy.stats", "scipy.optimize", "rich", "torch._dynamo"}
