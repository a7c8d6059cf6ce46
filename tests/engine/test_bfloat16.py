"""When the default method takes bfloat16 by itself."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone
from stored_cases import interrupt
from torch import nn

from dubito import Classifier, Regressor
from dubito.engine import bfloat16
from dubito.nets import MLP, LeNet5, ResNet20


class Convolved(nn.Module):
    def __init__(self, outputs=2, after=torch.clone):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 16, 1), nn.Conv2d(16, 16, 3)
        self.last, self.after = nn.Linear(16, outputs), after

    def forward(self, x):
        x = self.second(self.first(x))
        if torch.is_grad_enabled():
            TYPES.add(x.dtype)
        return self.last(self.after(x).mean((2, 3)))


TYPES = set()
X = np.random.default_rng(0).random((24, 1, 4, 4), np.float32)
Y = np.arange(24) % 2


@pytest.fixture
def native(monkeypatch):
    TYPES.clear()
    monkeypatch.setattr(bfloat16, "is_native", lambda device: True)
    monkeypatch.setattr(bfloat16, "_LEAST_WORK", 1000)


@pytest.mark.parametrize(
    ("net", "shape", "pays"),
    [
        (ResNet20, (3, 32, 32), True),
        (ResNet20, (3, 8, 8), False),
        (partial(LeNet5, (1, 28, 28), 10), (1, 28, 28), False),
        (partial(MLP, (4000,), 10, hidden=[4000]), (4000,), False),
        (Convolved, (1, 70, 70), True),
        (partial(Convolved, after=lambda x: torch.from_numpy(x.numpy())), (1, 70, 70), False),
        (partial(Convolved, after=lambda x: 100 * ((x + 1000) - 1000)), (1, 70, 70), False),
    ],
)
def test_it_pays_for_much_work_in_wide_convolutions_that_survive_it(net, shape, pays):
    torch.manual_seed(0)
    assert bfloat16.pays(net(), torch.clone, torch.rand(2, *shape)) == pays


@pytest.mark.parametrize(
    ("kind", "settings", "rounds"),
    [
        (Classifier, {}, True),
        (Classifier, {"mixed_precision": False}, False),
        (Classifier, {"method": "ensemble"}, False),
        (Regressor, {}, False),
    ],
)
def test_only_the_default_classifier_takes_it(native, kind, settings, rounds):
    model = kind(Convolved, epochs=1, execution="loop", device="cpu", **settings).fit(X, Y)
    assert (torch.bfloat16 in TYPES) == ("bfloat16" in model.execution_) == rounds


def test_such_a_run_resumes_on_a_processor_without_it(native, monkeypatch, tmp_path):
    model = Classifier(Convolved, epochs=3, device="cpu")
    interrupt(clone(model), X, Y, tmp_path)
    monkeypatch.setattr(bfloat16, "is_native", lambda device: False)
    resumed = clone(model).set_params(checkpoint=tmp_path).fit(X, Y).predict_proba(X)
    assert 0 < np.abs(resumed - model.fit(X, Y).predict_proba(X)).max() < 0.02
