"""Replayed steps against eager ones: through the stand-in on a CPU, and as graphs on CUDA."""

import itertools
import random
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import FOR_TABLES, Small
from torch import nn
from torch.utils.data import Subset

from dubito import Classifier, Regressor, testing
from dubito.engine.replay.tape import Tape
from dubito.engine.step import TrainStep

EAGER = {"moe": "reads a tensor's values", "overall-diversity": "reads a tensor's values"}
EAGER["distill"] = "steps ran eagerly"
SOLVED = ["heads", "stacking"]
QUICK = {"net": "mlp(hidden=[8])", "epochs": 3, "batch_size": 32, "lr": 0.01}
cuda = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", cuda])
def both(request):
    """Fits eagerly and by replay, checks that they agree, and gives what the second says it did."""

    def fit(X, y, kind=Classifier, fit=None, **settings):
        settings = QUICK | {"method": "ensemble(members=2)", "device": request.param} | settings
        eager, replayed = (kind(**settings, execution=each) for each in ("auto", "graph"))
        found = [
            model.fit(X, y, **fit or {}).predict_dist(X[:20]).log_prob(y[:20])
            for model in (eager, replayed)
        ]
        slack = 1e-6 if request.param == "cpu" else 5e-2
        assert_allclose(*found, atol=slack)
        assert_allclose(eager.history_.get("loss", 0), replayed.history_.get("loss", 0), atol=slack)
        return replayed.execution_

    return fit


@pytest.mark.parametrize("method", [name for name in FOR_TABLES if name not in SOLVED])
@pytest.mark.filterwarnings("ignore:lora is adapting")
def test_every_method(both, method):
    path = both(*testing._classes(), method=method)
    assert EAGER[method] in path if method in EAGER else path.startswith("graph")


@pytest.mark.parametrize("likelihood", ["gaussian", "positive", "count", "bounded(0, 20)"])
def test_every_likelihood_with_weights_and_folds(both, likelihood):
    X, y = testing._line()
    known = {"kind": Regressor, "fit": {"sample_weight": 1 + np.arange(len(y)) % 3}}
    method = "blend(folds=2, repeats=1, others=[])"
    path = both(X, abs(y).round(), **known, method=method, likelihood=likelihood)
    assert path.startswith("graph")


@pytest.mark.parametrize(
    "settings",
    [
        {"augment": "crop-flip", "clip": 0.1, "schedule": "one-cycle"},
        {"mixed_precision": True, "optimizer": "adamw", "weight_decay": 0.1},
        {"net": "resnet20", "optimizer": "sgd", "schedule": "cosine", "lr": 0.001},
        {"method": "ensemble(mc-dropout(passes=2), members=2)"},
        {"method": "shift-aware(ensemble(members=2))"},
        {"method": "specialists(members=3)"},
        {"method": "augmix(ensemble(members=2))"},
        {"method": "pairwise-ce(weight=0.5, decay=0.5, stages=6, members=2)"},
    ],
    ids=lambda settings: next(iter(map(str, settings.values()))),
)
def test_images(both, digits, settings):
    X, y = digits.X_train[:90], digits.y_train[:90]
    assert both(X, y, **{"net": "lenet5", "lr": 0.001} | settings).startswith("graph")


class Hooked(Small):
    """It cannot stack, so on CUDA each member has a stream."""

    def __init__(self):
        super().__init__()
        self.register_forward_pre_hook(lambda module, x: module.dropout(*x))
        self.dropout = nn.Dropout(0.2)


def test_members_that_cannot_stack_and_that_stop_one_by_one(both, blobs):
    path = both(*blobs, net=Hooked, method="ensemble(members=3)", epochs=12, patience=1, lr=0.1)
    assert path.startswith("graph")
    assert "loop, since" in path


@pytest.mark.parametrize("method", ["ensemble", "ncl", "ensemble(swag(samples=4), members=2)"])
def test_the_contract(method):
    testing.check_method(method, execution="graph")


def test_python_does_not_run_once_a_graph_is_trusted(blobs, monkeypatch):
    calls, real = [], TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *a: calls.append(1) or real(*a))
    settings = {"method": "ensemble", "epochs": 10, "validation": 0, "device": "cpu"}
    Classifier(**QUICK | settings, execution="graph").fit(blobs[0][:64], blobs[1][:64])
    assert len(calls) == 4  # Two to warm up, one to record and one to check.


class Counting(Small):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x * min(self.calls / 10, 1))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"net": Counting}, "sets attributes"),
        ({"augment": lambda x, rng: x * random.random()}, "the host's generators"),
        ({"augment": lambda x, rng: x if x.sum() > 0 else -x}, "<lambda> in test_replay.py reads"),
        ({"augment": lambda x, rng: x + x[x > 0].mean()}, "depends on values"),
        ({"augment": lambda x, rng: x + x.new_tensor([0, 0, 1, 2])}, "from the host"),
    ],
)
def test_what_cannot_be_recorded_runs_eagerly_and_says_why(both, blobs, settings, reason):
    path = both(*blobs, **settings)
    assert "steps ran eagerly" in path
    assert reason in path


def test_rows_that_are_not_on_the_device(blobs):
    rows = list(zip(torch.tensor(blobs[0]).float(), blobs[1], strict=True))
    settings = {"epochs": 1, "execution": "graph", "device": "cpu"}
    model = Classifier(Small, "single", **settings).fit(Subset(rows, range(100)))
    assert "not all on the device" in model.execution_


def test_a_graph_that_differs_from_an_eager_step_is_not_trusted(both, blobs, monkeypatch):
    for graph in (Tape, torch.cuda.CUDAGraph):
        monkeypatch.setattr(graph, "replay", lambda self: None)
    assert "a replayed step gave other losses" in both(*blobs)


def test_a_number_that_python_changes_unseen_is_caught_by_the_check(blobs):
    scales = itertools.count(1)
    settings = {"augment": lambda x, rng: x * next(scales), "execution": "graph"}
    assert "a replayed step gave other" in Classifier(**QUICK, **settings).fit(*blobs).execution_


@pytest.mark.parametrize(
    "step",
    [
        lambda x, rng: x * torch.tensor(0.5, device=x.device),
        lambda x, rng: x * x.new_tensor(0.5),
        lambda x, rng: x @ torch.linalg.inv(torch.eye(4, device=x.device)),
        lambda x, rng: x * torch.linalg.svdvals(torch.eye(4, device=x.device)),
        lambda x, rng: torch.normal(x, torch.full_like(x, 0.1)),
    ],
)
def test_calls_that_would_wait_for_a_gpu_are_not_replayed(step):
    X = np.random.default_rng(0).normal(size=(160, 4))
    settings = {"method": "single", "epochs": 1, "batch_size": 32, "execution": "graph"}
    clf = Classifier(**settings, augment=step, device="cpu").fit(X, X[:, 0] > 0)
    assert re.search("from the host|reads a tensor's values", clf.execution_)
