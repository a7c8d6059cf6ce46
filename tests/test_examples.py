"""Each example, cut down to a size at which what it claims still shows."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from PIL import Image

import dubito

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, function="main"):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[function]


def numbers(capsys):
    """Those in each printed line."""
    lines = capsys.readouterr().out.splitlines()
    return [[*map(float, re.findall(r"\d+\.?\d*", line))] for line in lines]


def test_bands(tmp_path, capsys):
    example("bands")(tmp_path / "b.png", "laplace", "pairwise-ce")
    assert Image.open(tmp_path / "b.png").size == (216, 171)
    assert "For regression use ncl" in capsys.readouterr().err


def test_drift(capsys):
    example("drift")(400, method="single", epochs=5)
    summer, winter, calibrated = numbers(capsys)
    assert summer[2] < 5 < 50 < winter[2]
    assert 85 <= calibrated[1] <= 95


def test_own_cnn(tmp_path, capsys):
    example("own_cnn")(tmp_path, epochs=1)
    *_, clean, _, turned = numbers(capsys)
    assert clean[2] > turned[2]
    page = (tmp_path / "cnn.html").read_text(encoding="utf-8")
    assert "Under rotation" in page
    assert page.count("data:image/") > 5


def test_own_training(capsys):
    logged = []
    example("own_training")(SimpleNamespace(add_scalar=lambda *entry: logged.append(entry)))
    (epochs,), (inside, outside) = numbers(capsys)
    assert [step for tag, _, step in logged if tag == "loss/member 4"][-1] == epochs < 30
    assert inside == outside > 0.85


def test_defer(capsys):
    example("defer")(0.1, method="single", epochs=8)
    (everything,), (_, rest), _ = numbers(capsys)
    assert rest < everything


def test_active_learning():
    accuracy = example("active_learning", "learn")("epistemic", seed=0, rounds=2)
    assert accuracy[45] > accuracy[30] > 0.5


def test_pipeline(capsys):
    example("pipeline")(epochs=2, folds=2)
    assert numbers(capsys)[-1][1] > 90


def test_many_processes_as_one(tmp_path):
    example("many_processes")(tmp_path / "m", epochs=1)
    assert [*tmp_path.iterdir()] == [tmp_path / "m"]
    assert dubito.load(tmp_path / "m").method_ == "ensemble(members=8)"


def test_transformer_with_a_stand_in(capsys):
    def cocksure(texts):
        return [float(len(text) > 40) for text in texts]

    cocksure.classes_ = ["NEGATIVE", "POSITIVE"]
    example("transformer")(model=cocksure)
    (rows,), plain, calibrated = numbers(capsys)
    assert rows == len(pd.read_csv(EXAMPLES / "reviews.csv")) / 2
    assert plain[2] > 2 * calibrated[2]
