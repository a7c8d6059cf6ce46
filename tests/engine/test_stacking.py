import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import assert_same_weights, planned, running, spread_penalty
from torch import nn
from torch.nn import functional as F

from dubito import Classifier, DubitoError
from dubito.engine.loop import train
from dubito.engine.stacking import products


class Net(nn.Module):
    """`run(self, x)` over the given layers, then a linear layer to three classes."""

    def __init__(self, run, **layers):
        super().__init__()
        self.run, self.head = run, nn.LazyLinear(3)
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.head(self.run(self, x).reshape(len(x), -1))


def chain(layers):
    return lambda: Net(lambda s, x: s.a(x), a=nn.Sequential(*layers()))


def residual(self, x):
    out = self.norm(self.conv(x))
    out += x
    out = F.relu(out, inplace=True)
    b, c, _, _ = out.shape
    gate = torch.sigmoid(self.fc(out.mean((2, 3)))).view(b, c, 1, 1)
    return torch.cat([out * gate, x.flip(1)], dim=1)[:, 1:, ::2].contiguous().view(b, -1)


def by_hand(self, x):
    q, k, v = self.qkv(x).chunk(3, dim=-1)
    scores = (q @ k.transpose(1, 2)).masked_fill(torch.ones(5, 5).triu(1).bool(), -1e9)
    return torch.einsum("bqk,bkd->bqd", scores.softmax(-1), v) * self.scale + x


def writing(self, x):
    x -= 0.5
    out = torch.zeros(len(x), 12)
    out[:, :6] = self.a(x)
    out[:, 6:].add_(x).mul_(2)
    return out


def tied():
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    second.weight = first.weight
    return Net(lambda s, x: F.linear(s.b(s.a(x).tanh()), s.a.weight.T), a=first, b=second)


def encoder(dropout):
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout, batch_first=True)
    return Net(lambda s, x: s.a(x), a=layer)


def masked_attention(self, x):
    q = self.a(x).unflatten(-1, (2, 2)).transpose(1, 2)
    return F.scaled_dot_product_attention(q, q, q, torch.ones(5, 5).tril().bool())


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


def counting(self, x):
    self.calls += 1
    return self.a(x) / self.calls


def warming(self, x):
    self.config.calls += 1
    return self.a(x) * min(self.config.calls / 9, 1)


def test_a_counter_kept_in_another_object_is_not_frozen_by_a_replay():
    def net():
        return Net(warming, a=nn.Linear(6, 6), config=SimpleNamespace(calls=0))

    model = Classifier(net, "single", epochs=1).fit(np.eye(6), np.arange(6) % 3)
    assert "changes from one call to the next" in model.execution_


def hooked():
    layer = nn.Linear(6, 6)
    layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    return Net(lambda s, x: s.a(x), a=layer)


def linear(run):
    return lambda: Net(run, a=nn.Linear(6, 6))


ROW, SERIES, IMAGE, TOKENS = (6,), (5, 4), (2, 6, 6), None
STACKS = {
    "wide": (ROW, chain(lambda: [nn.Linear(6, 70), nn.ReLU(), nn.Linear(70, 70), nn.GELU()])),
    "norms": (
        ROW,
        chain(lambda: [nn.Linear(6, 6), nn.BatchNorm1d(6), nn.PReLU(), nn.LayerNorm(6)]),
    ),
    "rms": (ROW, chain(lambda: [nn.Linear(6, 6), nn.RMSNorm(6), nn.GLU()])),
    "dropout": (ROW, chain(lambda: [nn.Linear(6, 9), nn.Dropout(), nn.AlphaDropout(0.1)])),
    "noise": (ROW, linear(lambda s, x: s.a(x) + 0.1 * s.training * torch.randn_like(x))),
    "constant": (ROW, lambda: Net(lambda s, x: (x @ s.a).sin(), a=torch.randn(6, 6))),
    "unused": (ROW, linear(lambda s, x: x)),
    "writes": (ROW, linear(writing)),
    "tied": (ROW, tied),
    "reused-input": (ROW, linear(lambda s, x: torch.relu(h := s.a(x)) + h)),
    "by-batch-size": (ROW, linear(lambda s, x: s.a(x).cos() if len(x) == 32 else s.a(x))),
    "conv": (
        IMAGE,
        chain(
            lambda: [
                nn.Conv2d(2, 4, 3, padding="same", groups=2, padding_mode="reflect"),
                nn.GroupNorm(2, 4),
                nn.Dropout2d(0.2),
                nn.MaxPool2d(2),
                nn.Upsample(scale_factor=2),
                nn.ConvTranspose2d(4, 3, 2),
                nn.InstanceNorm2d(3, affine=True, track_running_stats=True),
                nn.PReLU(3),
                nn.Dropout(0.2),
                nn.AdaptiveAvgPool2d(2),
            ]
        ),
    ),
    "conv1d": (SERIES, chain(lambda: [nn.Conv1d(5, 3, 2), nn.BatchNorm1d(3), nn.AvgPool1d(2)])),
    "conv3d": (IMAGE, chain(lambda: [nn.Unflatten(1, (1, 2)), nn.Conv3d(1, 2, 2), nn.ELU()])),
    "residual": (
        IMAGE,
        lambda: Net(
            residual, conv=nn.Conv2d(2, 2, 3, padding=1), norm=nn.BatchNorm2d(2), fc=nn.Linear(2, 2)
        ),
    ),
    "lstm": (SERIES, lambda: Net(lambda s, x: s.a(x)[0][:, -1], a=nn.LSTM(4, 5, 2, True, True))),
    "gru": (SERIES, lambda: Net(lambda s, x: s.a(x)[1][0], a=nn.GRU(4, 5, batch_first=True))),
    "transformer": (SERIES, lambda: encoder(0.0)),
    "transformer-dropout": (SERIES, lambda: encoder(0.2)),
    "masked-attention": (SERIES, lambda: Net(masked_attention, a=nn.Linear(4, 4))),
    "attention-by-hand": (
        SERIES,
        lambda: Net(by_hand, qkv=nn.Linear(4, 12), scale=nn.Parameter(torch.tensor(0.5))),
    ),
    "embedding": (TOKENS, chain(lambda: [nn.Embedding(7, 4, padding_idx=2)])),
    "sparse-embedding": (TOKENS, chain(lambda: [nn.Embedding(7, 4, sparse=True)])),
}
LOOPS = {
    "branch": (linear(lambda s, x: s.a(x) if x.sum() > 0 else -s.a(x)), "takes a value"),
    "item": (linear(lambda s, x: s.a(x) / x.abs().max().item()), "takes a value"),
    "mask": (linear(lambda s, x: s.a(x) + x[x > 0].mean()), "no batched form"),
    "python-random": (linear(lambda s, x: s.a(x) * (random.random() < 2)), "generators"),
    "attribute": (lambda: Net(counting, a=nn.Linear(6, 6), calls=0), "sets attributes"),
    "backward": (linear(lambda s, x: Reverse.apply(s.a(x))), "custom backward"),
    "hook": (hooked, "hooks"),
    "unlike": (chain(lambda: [nn.Linear(6, random.randint(2, 99))]), "members differ"),
}


def both_ways(shape, net, penalty=None, **settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, *shape)) if shape else rng.integers(7, size=(50, 5))
    settings = {"optimizer": "sgd", "lr": 0.05, "weight_decay": 0.01, "epochs": 2, **settings}
    plan, data = planned(X, np.arange(50) % 3, net=net, **settings)
    plan, before = replace(plan, penalty=penalty), data.train.x.clone()
    fast, loop = train(plan, data), train(running(plan, execution="loop"), data)
    assert_same_weights(fast, loop)
    torch.testing.assert_close(fast.outputs(data.train.x), loop.outputs(data.train.x))
    assert data.train.x.equal(before)
    return fast.run


@pytest.mark.parametrize("name", STACKS)
def test_stacked_equals_the_loop(name):
    assert both_ways(*STACKS[name], execution="stacked").execution == "stacked"


def test_a_frozen_backbone_on_shared_batches():
    backbone = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Conv2d(3, 3, 1)).requires_grad_(
        False
    )
    net = nn.Sequential(backbone, nn.Conv2d(3, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(18, 3))
    assert both_ways(IMAGE, net, penalty=spread_penalty, execution="stacked").execution == "stacked"


@pytest.mark.parametrize("name", LOOPS)
def test_what_cannot_stack_loops_and_says_why(name):
    net, reason = LOOPS[name]
    run = both_ways(ROW, net)
    assert run.execution == "loop"
    assert reason in run.reason
    with pytest.raises(DubitoError, match=f"cannot be stacked: .*{reason}"):
        both_ways(ROW, net, execution="stacked")


def test_members_with_equal_weights_get_different_dropout_masks():
    net = nn.Sequential(nn.Dropout(), nn.Linear(6, 3))
    X = np.ones((2, 6))
    plan, data = planned(np.tile(X, (3, 1)), np.arange(6) % 3, net=net, pretrained=True)
    first, second, _ = train(plan, data).weights
    assert (first["1.weight"] - second["1.weight"]).abs().max() > 1e-4


def test_an_index_out_of_range_never_reads_another_members_table():
    X = np.arange(20).reshape(10, 2) % 7
    model = Classifier(STACKS["embedding"][1], epochs=1, device="cpu").fit(X, np.arange(10) % 3)
    model.predict(X)
    with pytest.raises(DubitoError, match="out of range"):
        model.predict(X + 1)


def test_a_large_linear_layer_and_its_derivatives():
    rng = torch.Generator().manual_seed(0)
    shapes = [(2, 128, 200), (2, 160, 200), (2, 160)]
    tensors = [(torch.randn(shape, generator=rng) / 10).requires_grad_() for shape in shapes]

    def derivatives(linear):
        first = torch.autograd.grad(linear(*tensors).sin().sum(), tensors)
        (slope,) = torch.autograd.grad(linear(*tensors).sin().sum(), tensors[0], create_graph=True)
        return first, torch.autograd.grad(slope.square().sum(), tensors)

    expected = derivatives(lambda x, weight, bias: x @ weight.mT + bias[:, None])
    torch.testing.assert_close(derivatives(products.linear), expected, atol=1e-3, rtol=1e-4)
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"
