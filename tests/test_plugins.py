"""Plug-ins, installed as a package manager would leave them: a module beside its metadata."""

import re
import shutil
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import python
from torch import nn

import dubito
from dubito import Classifier, DubitoError, methods
from dubito.cli import main
from dubito.core.method import Method
from dubito.evaluation.comparison.attack import loss_signs
from dubito.methods.registry import registry, summaries
from dubito.testing import check_method

PAGE = (Path(__file__).parents[1] / "docs/add-a-method.md").read_text(encoding="utf-8")
SOURCE, TESTS, OWN_MODEL = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
PROJECT = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])["project"]

WITH_A_RECORD = """
from dataclasses import dataclass
import dubito
from dubito.plugin import Fitted, Method

@dataclass(frozen=True, eq=False)
class Squared(Fitted, kind="networks"):
    inner: Fitted
    members = 1

    def predict(self, x):
        return dubito.Prediction.from_logits(2 * self.inner.predict(x).member_log_probs)

@dataclass(frozen=True)
class Sharp(Method):
    name = "sharp"

    def fit(self, plan, data):
        return Squared(dubito.methods.Single().fit(plan, data))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    modules = []

    def install(source, entries, package="dubito-sharp"):
        site = tmp_path / package
        (info := site / f"{package.replace('-', '_')}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in entries.items()]
        (info / "entry_points.txt").write_text("\n".join(["[dubito.methods]", *lines]))
        modules.append(lines[0].split(" = ")[1].partition(":")[0])
        (site / f"{modules[-1]}.py").write_text(source, encoding="utf-8")
        monkeypatch.syspath_prepend(site)
        registry.cache_clear()
        return info

    yield install
    registry.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)


def command(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as end:  # noqa: PT012
        patch.setattr(sys, "argv", ["dubito", *map(str, arguments)])
        main()
    assert not end.value.code


def test_the_pages_method_works_everywhere(install, blobs, tmp_path, capsys):
    assert len(SOURCE.splitlines()) < 40
    install(SOURCE, PROJECT["entry-points"]["dubito.methods"], PROJECT["name"])
    exec(TESTS + "test_the_contract()", {})

    command("methods")
    assert "bayesian-bootstrap(base=single, members=5)" in capsys.readouterr().out
    table, method = tmp_path / "t.csv", "temperature(bayesian-bootstrap(members=2))"
    pd.DataFrame(blobs[0]).add_prefix("x").assign(y=blobs[1]).to_csv(table, index=False)
    command("fit", table, "--target", "y", "--method", method, "--epochs", 1, "-o", tmp_path / "m")
    assert dubito.load(tmp_path / "m").method_ == method

    study = 'data = "digits"\nrows = 100\ntest_rows = 20\nseeds = 1\n[train]\nepochs = 1\n'
    (tmp_path / "s.toml").write_text(f'{study}[methods]\nmine = "{method}"\n')
    command("benchmark", tmp_path / "s.toml", "--out", tmp_path / "out")
    assert set(pd.read_csv(tmp_path / "out/results.csv")["method"]) == {"mine"}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_pages_fitted_model_exports_and_has_gradients(install, task, blobs, line, tmp_path):
    install(OWN_MODEL, {"jittered": "jitter_plugin:Jittered"})
    check_method("jittered", task)
    kind, (X, y) = (Classifier, blobs) if task == "classification" else (dubito.Regressor, line)
    model = kind("mlp(hidden=[8])", "temperature(jittered)", epochs=2, lr=0.05, device="cpu").fit(
        X, y
    )
    dubito.export(model, tmp_path / "m.onnx")
    session, p = onnxruntime.InferenceSession(tmp_path / "m.onnx"), model.predict_dist(X)
    assert p.epistemic.mean() > 1e-5
    found = session.run(["prediction", "epistemic"], {"x": X})
    np.testing.assert_allclose(found, [p.point, p.epistemic], rtol=1e-4, atol=1e-7)
    clean, attacked = dubito.evaluate(model, X, y, shifts="fgsm(levels=[0.1])").to_frame().nll
    assert attacked > clean


def test_a_model_with_predict_and_answers_alone_is_attacked_through_a_wrapper(install, blobs):
    answers = """
    def forward(self):
        raise AssertionError("A helper of that name is not dubito's business.")

    def answers(self, x):
        return (2 * self.inner.answers(x)).log_softmax(-1)

    def predict("""
    install(WITH_A_RECORD.replace("\n    def predict(", answers), {"sharp": "sharp_plugin:Sharp"})
    check_method("temperature(sharp)")
    (X, y), settings = blobs, {"net": "mlp(hidden=[8])", "epochs": 2, "device": "cpu"}
    model = Classifier(method="temperature(sharp)", **settings).fit(X, y)
    losses = [-model.predict_dist(X + step).log_prob(y) for step in 1e-3 * np.eye(4)]
    expected = np.sign(np.transpose(losses) + model.predict_dist(X).log_prob(y)[:, None])
    assert (loss_signs(model.dubito_model_, X, y) == expected).mean() > 0.98


def test_a_model_loads_in_a_new_process_and_names_a_missing_plug_in(install, blobs, tmp_path):
    info = install(WITH_A_RECORD, {"sharp": "sharp_plugin:Sharp"})
    model = Classifier(method="sharp", epochs=1, device="cpu").fit(*blobs)
    model.save(file := tmp_path / "m")
    script = f"""
import sys; sys.path.append({str(info.parent)!r})
import dubito
print(dubito.load({str(file)!r}, device="cpu").predict_proba([[1.0, 2, 3, 4]])[0, 0])"""
    found = float(python("-c", script).stdout)
    np.testing.assert_allclose(found, model.predict_proba([[1.0, 2, 3, 4]])[0, 0])

    # The module can still be imported, but nothing but the file asks for it.
    shutil.rmtree(info)
    registry.cache_clear()
    del sys.modules["sharp_plugin"]
    with pytest.raises(DubitoError, match="'sharp' from the plug-in 'dubito-sharp', which is not"):
        dubito.load(file)
    assert "sharp_plugin" not in sys.modules


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nowhere_at_all", "No module named 'nowhere_at_all'"),
        ("raise SystemExit(1)", "SystemExit"),
        ("Sharp = 3", "must be a subclass"),
        (WITH_A_RECORD.replace('"sharp"', '"blunt"'), "must have name = 'sharp'"),
    ],
    ids=["import", "exit", "type", "name"],
)
def test_a_broken_plug_in_breaks_only_itself(install, source, message):
    before = methods.names()
    install(source, {"sharp": "sharp_plugin:Sharp"})
    assert methods.names() == before
    assert message in summaries()[-1]
    for method in ("ensemble(sharp)", "stacking(members=[sharp])"):
        with pytest.raises(DubitoError, match=f"plug-in dubito-sharp cannot be loaded.*{message}"):
            methods.parse(method)


def test_clashing_names_are_refused(install):
    install(WITH_A_RECORD, {"sharp": "sharp_plugin:Sharp", "ensemble": "sharp_plugin:Sharp"})
    install(WITH_A_RECORD, {"sharp": "other_plugin:Sharp"}, "dubito-other")
    with pytest.warns(UserWarning, match="dubito-sharp is ignored for 'ensemble'"):
        assert methods.parse("ensemble") == methods.Ensemble()
    with pytest.raises(DubitoError, match="dubito-other and dubito-sharp each offer 'sharp'"):
        methods.parse("sharp")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2 * self", "len(x) * self", "depends on its batch"),
        ("2 * self", "0 * self", "scores only"),
        (', kind="networks"', "", "no name in a file"),
    ],
)
def test_the_contract_catches_a_faulty_method(install, old, new, message):
    install(WITH_A_RECORD.replace(old, new), {"sharp": "sharp_plugin:Sharp"})
    with pytest.raises((AssertionError, DubitoError), match=message):
        check_method("sharp")
    with pytest.raises(AssertionError, match="trains before it refuses"):
        check_method("sharp", refused=True)


def test_a_predict_may_take_gradients_and_rule_classes_out(install, blobs):
    hard = """
    def answers(self, x):
        return self.inner.answers(x)

    def predict(self, x):
        x = x.clone().requires_grad_()
        self.answers(x).sum().backward()
        logs = self.answers(x).detach()
        return dubito.Prediction.from_probs((logs == logs.amax(1, True)).double())

    def unused("""
    install(WITH_A_RECORD.replace("\n    def predict(", hard), {"sharp": "sharp_plugin:Sharp"})
    (X, y), settings = blobs, {"net": "mlp(hidden=[8])", "epochs": 2, "device": "cpu"}
    model, plain = (Classifier(method=m, **settings).fit(X, y) for m in ("sharp", "single"))
    assert_array_equal(model.predict(X), plain.predict(X))
    assert_array_equal(*(loss_signs(each.dubito_model_, X, y) for each in (model, plain)))


def test_a_method_that_a_plug_in_holds_and_does_not_run_is_not_held_against_it(digits):
    @dataclass(frozen=True)
    class Either(Method):
        table: Method = field(default=methods.Blend())
        name = "either"

        def fit(self, plan, data):
            return methods.Single().fit(plan, data)

    model = Classifier("mlp", Either(), epochs=1).fit(digits.X_train[:99], digits.y_train[:99])
    assert model.method_ == "either"


@dataclass(frozen=True)
class Delegating(Method):
    name = "delegating"

    def fit(self, plan, data):
        return methods.Ensemble(members=2).fit(plan, data)


def test_one_that_only_calls_another_takes_a_users_module_and_two_targets(line):
    X, y = line[0], np.column_stack([line[1], line[0][:, 2]])
    own, plain = (
        dubito.Regressor(lambda: nn.Linear(4, 2), method, epochs=2).fit(X, y).predict(X)
        for method in (Delegating(), "ensemble(members=2)")
    )
    assert_array_equal(own, plain)
    with pytest.raises(DubitoError, match="laplace takes one target at a time"):
        dubito.Regressor(lambda: nn.Linear(4, 2), "laplace").fit(X, y)
