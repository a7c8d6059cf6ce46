import random

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.nets import ResNet20


class Skipping(nn.Module):
    """It has a shape in Python, a `view`, writes in place, and a tensor that skips the cut."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.second, self.third = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
        self.last = nn.Linear(64, 10)

    def forward(self, x):
        rows, x = x.shape[0], x.to(self.last.weight.dtype)
        early = self.norm(self.first(x)).relu_()
        change = self.third(self.second(early).tanh())
        early = early.clone()
        early += change
        return self.last(F.avg_pool2d(early, 2).view(rows, -1))


class Halves(nn.Module):
    def __init__(self, first=None, between=torch.tanh):
        super().__init__()
        self.first, self.second = first or nn.Linear(4, 8), nn.Linear(8, 8)
        self.last, self.between = nn.Linear(8, 3), between

    def forward(self, x):
        x = self.between(self.first(x))
        return self.last(self.second(x).tanh())


@pytest.fixture(scope="module")
def trained(digits):
    model = Classifier(Skipping, "shared-trunk(members=3)", epochs=3, lr=0.01)
    return model.fit(digits.X_train[:600], digits.y_train[:600])


def arithmetic(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def test_members_are_plain_modules_that_share_their_first_layers(trained, digits):
    modules, x = trained.modules(), torch.tensor(digits.X_test[:50]).float()
    first, second = (module.state_dict() for module in modules[:2])
    shared = {name.split(".")[0] for name in first if first[name].equal(second[name])}
    assert shared == {"first", "norm", "second"}
    assert "before 'third'" in trained.execution_
    expected = torch.stack([module.eval()(x).log_softmax(1) for module in modules]).detach()
    assert_allclose(trained.predict_dist(x).member_log_probs, expected, atol=1e-5)
    assert trained.score(digits.X_test, digits.y_test) > 0.75


def test_training_equals_a_plain_loop_on_a_trunk_and_its_heads(blobs):
    X, y = blobs
    settings = {"optimizer": "sgd", "momentum": 0, "batch_size": len(y), "validation": 0}

    def fitted(**more):
        return Classifier(Halves, "shared-trunk(members=3)", **settings, **more).fit(X, y).modules()

    start, x = fitted(epochs=1, lr=1e-30), torch.tensor(X).float()
    trunk = start[0].first
    groups = [{"params": trunk.parameters(), "lr": 0.1 / 3**0.5}]
    groups += [{"params": [*m.second.parameters(), *m.last.parameters()]} for m in start]
    optimizer = torch.optim.SGD(groups, 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        hidden = trunk(x).tanh()
        each = (m.last(m.second(hidden).tanh()) for m in start)
        sum(F.cross_entropy(logits, torch.tensor(y)) for logits in each).backward()
        optimizer.step()
    for found, expected in zip(fitted(epochs=5, lr=0.1), start, strict=True):
        expected.first = trunk
        torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-5, rtol=0)


def test_a_trunks_norm_counts_each_batch_once(digits):
    model = Classifier(Skipping, "shared-trunk", epochs=1, batch_size=25, validation=0)
    model.fit(digits.X_train[:100], digits.y_train[:100])
    assert {int(module.norm.num_batches_tracked) for module in model.modules()} == {4}


def test_prediction_and_export_run_the_trunk_once(trained, digits, tmp_path):
    x = torch.tensor(digits.X_test[:10]).float()
    fitted, module = trained.dubito_model_.fitted, trained.modules()[0]
    fitted(x)
    trunk = arithmetic(lambda: module.second(module.first(x)))
    assert arithmetic(lambda: fitted(x)) == 3 * arithmetic(lambda: module(x)) - 2 * trunk
    trained.save(tmp_path / "model")
    assert dubito.export(dubito.load(tmp_path / "model", Skipping), tmp_path / "m.onnx") < 1e-4
    nodes = [node for node in onnx.load(tmp_path / "m.onnx").graph.node if node.op_type == "Conv"]
    # Two for the trunk and three for the heads, and at most one member's for `unfamiliar`.
    assert 5 <= len(nodes) <= 8


def test_a_head_may_write_to_what_the_trunk_gave(blobs):
    class Writing(Halves):
        def forward(self, x):
            x = self.first(x)
            x.add_(self.second.bias)
            return self.last(x.tanh() @ self.second.weight)

    model = Classifier(Writing, "shared-trunk(cut=0.1)", epochs=2).fit(*blobs)
    x = torch.tensor(blobs[0]).float()
    expected = torch.stack([module(x).log_softmax(1) for module in model.modules()]).detach()
    assert_allclose(model.predict_dist(x).member_log_probs, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("cut", "layer"), [("none", "9.residual.0"), (6, "6.residual.0"), (0.9, "11.residual.0")]
)
def test_the_cut_follows_the_arithmetic_or_a_name(cut, layer):
    X, y = np.random.default_rng(0).random((10, 3, 32, 32), np.float32), np.arange(10)
    model = Classifier(ResNet20, f"shared-trunk(2, cut={cut})", epochs=1, validation=0)
    assert f"before {layer!r}" in model.fit(X, y).execution_


def test_a_wrong_name_is_told_the_right_ones(blobs):
    with pytest.raises(DubitoError, match="'second', 'last'"):
        Classifier(Halves, "shared-trunk(cut=body)").fit(*blobs)


@pytest.mark.parametrize(
    "penalty", ["ncl(shared-trunk, weight=10)", "pairwise-ce(shared-trunk, weight=1)"]
)
def test_a_penalty_sets_the_heads_against_each_other(blobs, penalty):
    def doubt(method):
        model = Classifier(Halves, method, epochs=20, lr=0.02, validation=0).fit(*blobs)
        assert len(model.modules()) == 5
        return model.predict_dist(blobs[0]).epistemic.mean()

    assert doubt(penalty) > 3 * doubt(penalty.partition("weight")[0] + "weight=0)")


@pytest.mark.parametrize(
    ("method", "members"),
    [
        ("ensemble(shared-trunk(2), members=2)", 4),
        ("multiple-choice(shared-trunk)", 5),
        ("adversarial(shared-trunk)", 5),
        ("shift-aware(shared-trunk)", 5),
        ("bagging(shared-trunk(2), members=2)", 4),
    ],
)
def test_other_methods_go_around_it(line, method, members):
    model = Regressor("mlp(hidden=[16, 16])", method, epochs=15, lr=0.01).fit(*line)
    assert (model.predict_dist(line[0]).members, model.score(*line) > 0.85) == (members, True)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def at_random(x):
    return x.tanh() if random.random() < 0.5 else x.relu()


@pytest.mark.parametrize("between", [Doubled.apply, at_random])
def test_a_trunk_that_cannot_run_once_is_refused(blobs, between):
    with pytest.raises(DubitoError, match="cannot be shared"):
        Classifier(lambda: Halves(between=between), "shared-trunk").fit(*blobs)


def test_the_heads_of_a_trained_network_part_by_their_rows(blobs):
    def doubt(method):
        model = Classifier(start, method, pretrained=True, epochs=5, lr=0.02).fit(*blobs)
        return model.predict_dist(blobs[0]).epistemic.mean()

    start = Classifier(Halves, "single", epochs=3).fit(*blobs).modules()[0]
    assert doubt("shared-trunk(rows=1)") < 1e-9 < 1e-5 < doubt("shared-trunk")
