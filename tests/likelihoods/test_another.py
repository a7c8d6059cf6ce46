"""The likelihood on the architecture page, which nothing else in dubito knows of."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import dubito
from dubito import DubitoError, cli, metrics
from dubito.testing import check_contract
from dubito.uncertainty.calibration.conformal import Conformal

PAGE = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(encoding="utf-8")
SOURCE, USE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
QUICK = {"net": "mlp(hidden=[16])", "epochs": 10, "lr": 0.03, "device": "cpu"}


@pytest.fixture(scope="module")
def Logistic(tmp_path_factory):
    """The estimator. Its likelihood's module is put outside dubito."""
    folder = tmp_path_factory.mktemp("likelihood")
    (folder / "logistic.py").write_text(SOURCE, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        exec(USE.replace("dubito.uncertainty.likelihoods.logistic", "logistic"), names := {})
    return names["LogisticRegressor"]


@pytest.fixture(scope="module")
def model(Logistic, line):
    return Logistic(method="temperature(ensemble(members=2))", **QUICK).fit(*line)


def test_its_predictions_are_scipys_mixture(model, line):
    uncalibrated = replace(model.dubito_model_, conformal=Conformal())
    p, y = uncalibrated.predict(line[0][:3]), line[1][:3]
    members = stats.logistic(p.member_means, np.sqrt(3 * p.member_variances) / np.pi)
    assert_allclose(p.log_prob(y), np.log(members.pdf(y).mean(0)))
    assert_allclose(members.cdf(p.quantile(0.1)).mean(0), 0.1)
    grid = np.linspace(-15, 15, 60_001)[:, None]
    squares = (members.cdf(grid[..., None]).mean(1) - (grid >= y)) ** 2
    assert metrics.crps(p, y) == pytest.approx(
        integrate.trapezoid(squares.T, grid[:, 0]).mean(), 0.01
    )


@pytest.mark.parametrize(
    "method", ["auto", "ncl(members=2)", "moe(experts=2)", "swag(samples=3)", "stacking"]
)
def test_it_keeps_the_contract_and_exports(Logistic, method, line, tmp_path):
    check_contract(model := Logistic(method=method, **QUICK), *line)
    dubito.export(model, tmp_path / "m.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        ["lower", "upper"], {"x": line[0]}
    )
    assert_allclose(found, model.predict_interval(line[0]), atol=1e-6)


def test_the_command_line_scores_it(model, line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("m")
    pd.DataFrame(line[0]).add_prefix("x").assign(y=line[1]).to_csv("t.csv", index=False)
    for command in ("predict m t.csv -o p.csv", "evaluate m t.csv --target y --report r.html"):
        monkeypatch.setattr(sys, "argv", ["dubito", *command.split()])
        with pytest.raises(SystemExit, match=r"^0$"):
            cli.main()
    assert_allclose(pd.read_csv("p.csv")["upper"], model.predict_interval(line[0])[1], atol=1e-6)
    assert f"{metrics.nll(model.predict_dist(line[0]), line[1]):.3f}" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["laplace", "blend", "stacking([linear])"])
def test_a_method_that_has_not_declared_it_refuses(Logistic, method, line, monkeypatch):
    monkeypatch.setattr("dubito.engine.group.MemberGroup.train", None)
    with pytest.raises(DubitoError, match=r"does not take regression with a .*logistic likelihood"):
        Logistic(method=method, **QUICK).fit(*line)
