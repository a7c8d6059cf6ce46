import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import Small, python
from torch import nn

import dubito
from dubito import DubitoError


class Odd(nn.Module):
    """No guess at its input is right."""

    def __init__(self, outputs=3, sign=1):
        super().__init__()
        self.layer, self.sign = nn.Linear(3, outputs), sign

    def forward(self, x):
        return self.layer(x[:, 1:]) * self.sign


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@torch.no_grad()
def outputs(modules, X):
    return torch.stack([module.eval()(torch.tensor(X).float()) for module in modules])


def test_unlike_modules_predict_calibrate_evaluate_and_save(blobs, tmp_path):
    X, y = blobs[0], np.array(list("abc"))[blobs[1]]
    modules = [Small(), nn.Linear(4, 3), Odd()]
    model = dubito.wrap(modules, classes=list("abc"), weights=[2, 1, 1], device="cpu")
    assert modules[0].training
    expected = np.average(outputs(modules, X).softmax(-1), 0, [2, 1, 1])
    nn.init.zeros_(modules[1].weight)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    before = dubito.evaluate(model, X, y).to_frame().nll.item()
    model.calibrate(X, y).save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", net=[Small, modules[1], Odd], device="cpu")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.predict_set(X)[np.arange(120), blobs[1]].mean() >= 0.9
    results = dubito.evaluate(loaded, X, y)
    results.to_html(tmp_path / "report.html")
    assert results.to_frame().nll.item() < before


def test_alike_modules_load_from_one_class(blobs, tmp_path):
    model = dubito.wrap(nn.ModuleList([Small(), Small()]), device="cpu")
    model.save(tmp_path / "m")
    p = dubito.load(tmp_path / "m", net=Small, device="cpu").predict_dist(blobs[0])
    assert_array_equal(p.member_log_probs, model.predict_dist(blobs[0]).member_log_probs)
    assert (p.epistemic > 0).all()


def test_images_and_indices(digits):
    conv = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 10))
    assert dubito.wrap(conv).predict_proba(digits.X_test[:1]).shape == (1, 10)
    bag = nn.Sequential(nn.EmbeddingBag(9, 4), nn.Linear(4, 1))
    assert dubito.wrap(bag).predict_proba([[1, 8, 3]]).shape == (1, 2)


def test_regressors_keep_their_units(line):
    modules = [nn.Linear(4, 2), Small(2)]
    p = dubito.wrap(modules, "regression", device="cpu").predict_dist(line[0])
    mean, raw = outputs(modules, line[0]).unbind(-1)
    assert_allclose(p.member_means, mean, atol=1e-6)
    assert_allclose(p.member_variances, nn.functional.softplus(raw), atol=1e-5)


def test_a_bare_mean_gets_its_noise_from_calibrate(line):
    module = nn.Linear(4, 1)
    with pytest.warns(UserWarning, match="no variance"):
        model = dubito.wrap(module, "regression")
    error = (outputs([module], line[0]).numpy().ravel() - 100 * line[1]) ** 2
    p = model.calibrate(line[0], 100 * line[1]).predict_dist(line[0])
    assert_allclose(p.aleatoric, error.mean(), rtol=1e-4)


@pytest.mark.parametrize(
    ("modules", "options", "message"),
    [
        ([Small(3), Small(4)], {}, "disagree on the number of classes: 3, 4"),
        ([Odd(3), Odd(5)], {}, "disagree on the number of classes: 3, 5"),
        ([Small()], {"classes": ["a", "b"]}, "3 classes"),
        ([Small()], {"weights": [-1]}, "none below 0"),
        ([Small(), Small().double()], {}, "different types"),
        ([nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))], {}, "must return logits"),
        ([Small], {}, "instances"),
        ([], {}, "instances"),
        ([Small()], {"task": "regresion"}, "Did you mean"),
    ],
)
def test_mistakes_are_refused(modules, options, message):
    with pytest.raises(DubitoError, match=message):
        dubito.wrap(modules, **options)


@pytest.mark.filterwarnings("ignore:A module returns a mean")
def test_a_module_that_returns_only_a_mean_loads_in_a_new_process(line, tmp_path):
    model = dubito.wrap(nn.Linear(4, 1), "regression", device="cpu").calibrate(*line)
    model.save(tmp_path / "m")
    code = f"""
import dubito, numpy, torch
model = dubito.load({str(tmp_path / "m")!r}, torch.nn.Linear(4, 1), device="cpu")
print(numpy.ravel(model.predict_interval([[1.0, 2, 3, 4]])).tolist())"""
    expected = np.ravel(model.predict_interval([[1.0, 2, 3, 4]]))
    assert_allclose(json.loads(python("-c", code).stdout), expected, rtol=1e-6)
