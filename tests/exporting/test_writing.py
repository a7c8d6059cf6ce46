import sys
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.core.fitted import FittedWrapper

ROWS = np.ones((3, 4), np.float32)


class Around(nn.Linear):
    def __init__(self, step):
        super().__init__(4, 3)
        self.step = step

    def forward(self, x):
        return super().forward(self.step(x))


@pytest.fixture(scope="module")
def model(blobs):
    return Classifier("mlp(hidden=[4])", "single", epochs=1).fit(*blobs)


@pytest.mark.filterwarnings("ignore:The graph's sets")
@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x: x.view(len(x), -1), r"test_writing.py, line \d+.*x.shape\[0\] for len"),
        (lambda x: x + torch.randn_like(x), "would differ from the model's"),
        (torch.special.i0, "cannot turn this model into ONNX.*i0"),
    ],
)
def test_a_refusal_leaves_the_earlier_file(tmp_path, capfd, step, reason):
    (path := tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(DubitoError, match=reason):
        dubito.export(dubito.wrap(Around(step)), path, example=ROWS)
    assert [each.read_text() for each in tmp_path.glob("*")] == ["earlier"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore:The graph's sets")
def test_a_branch_on_values_is_pointed_out(tmp_path):
    wrapped = dubito.wrap(Around(lambda x: x / 255 if x.max() > 100 else x))
    with pytest.warns(UserWarning, match=r"test_writing.py, line \d+.*keeps that value"):
        dubito.export(wrapped, tmp_path / "m.onnx", example=ROWS)


def test_a_record_with_its_own_predict_is_not_taken_for_its_parent(blobs, tmp_path):
    @dataclass(frozen=True, eq=False)
    class Halved(FittedWrapper):
        def predict(self, x):
            return self.base.predict(x / 2)

    estimator = Classifier("mlp(hidden=[4])", "single", epochs=1).fit(*blobs)
    estimator.dubito_model_ = replace(
        estimator.dubito_model_, predictor=Halved(estimator.dubito_model_.fitted)
    )
    with pytest.raises(DubitoError, match=r"Halved.*code of its own"):
        dubito.export(estimator, tmp_path / "m.onnx")


def test_bad_arguments(model, tmp_path):
    path = tmp_path / "m.onnx"
    with pytest.raises(DubitoError, match=r"got a Linear.*dubito\.wrap"):
        dubito.export(nn.Linear(4, 3), path)
    with pytest.raises(DubitoError, match="example="):
        dubito.export(dubito.wrap(nn.Linear(4, 3)), path)
    with pytest.raises(DubitoError, match="fails on a dictionary of inputs"):
        dubito.export(dubito.wrap(nn.Linear(4, 3)), path, example={"rows": ROWS})
    with pytest.raises(DubitoError, match="level must be"):
        dubito.export(model, path, level=90)
    with pytest.raises(DubitoError, match="expecting 4 features"):
        dubito.export(model, path, example=ROWS[:, :3])
    assert not path.exists()


def test_too_few_calibration_rows_give_unbounded_intervals(line, tmp_path):
    estimator = Regressor("mlp(hidden=[4])", "single", epochs=1).fit(*line)
    with pytest.warns(UserWarning, match="unbounded.*999 calibration rows"):
        dubito.export(estimator, tmp_path / "m.onnx", level=0.999)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert np.ravel(session.run(["lower", "upper"], {"x": line[0][:1]})).tolist() == [
        -np.inf,
        np.inf,
    ]


def test_nan_does_not_pass_for_a_prediction(model, tmp_path):
    dubito.export(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (probs,) = session.run(["probabilities"], {"x": np.array([[0, np.nan, 0, 0], [0, 0, 0, 0]])})
    assert np.isnan(probs).all(1).tolist() == [True, False]


def test_missing_packages_are_named(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.warns(UserWarning, match=r"unchecked.*dubito\[onnx\]"):
        assert dubito.export(model, tmp_path / "m.onnx") is None
    assert (tmp_path / "m.onnx").exists()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(DubitoError, match=r"pip install 'dubito\[onnx\]'"):
        dubito.export(model, tmp_path / "m.onnx")
