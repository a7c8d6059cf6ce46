import copy
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import Small, planned
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.engine.loop import train


class Bare(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 3))

    def forward(self, x):
        return x @ self.weight


class Returning(nn.Module):
    def __init__(self, pick):
        super().__init__()
        self.layer, self.pick = nn.Linear(4, 2), pick

    def forward(self, x):
        return self.pick(self.layer(x))


@pytest.mark.parametrize("kind", [Small, Bare])
@pytest.mark.parametrize("given", [type, lambda net: net, lambda net: lambda: net])
def test_members_start_apart_and_the_instance_is_untouched(blobs, kind, given):
    instance = kind()
    before = copy.deepcopy(instance.state_dict())
    plan, data = planned(*blobs, net=given(instance))
    starts = [next(plan.architecture.build(seed).parameters()) for seed in plan.seeds]
    assert not any(a.equal(b) for a, b in combinations([*starts, next(instance.parameters())], 2))
    train(plan, data)
    torch.testing.assert_close(instance.state_dict(), before, atol=0, rtol=0)
    assert instance.training
    assert all(parameter.grad is None for parameter in instance.parameters())


@pytest.mark.parametrize("execution", ["stacked", "loop"])
@pytest.mark.parametrize("pretrained", [True, False])
def test_frozen_weights_stay_and_are_stored_once(blobs, tmp_path, execution, pretrained):
    net = nn.Sequential(nn.Linear(4, 300), nn.Linear(300, 300), nn.Linear(300, 3))
    net[:2].requires_grad_(False)
    settings = {"pretrained": pretrained, "execution": execution, "weight_decay": 0.1}
    model = Classifier(net, epochs=1, lr=1e-9, **settings).fit(*blobs)
    for weights in model.dubito_model_.fitted.weights:
        assert weights["1.weight"].equal(net[1].weight)
        assert torch.allclose(weights["2.weight"], net[2].weight, atol=1e-6) == pretrained
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 1.2 * net[1].weight.nbytes
    loaded = dubito.load(tmp_path / "m", net=net)
    assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))


def test_a_pretrained_regressor_keeps_its_units(line):
    X, y = line[0], 100 + line[1]
    net = nn.Linear(4, 1)
    net.weight.data, net.bias.data = torch.tensor([[2.0, -1, 0, 0]]), torch.tensor([100.0])
    assert Regressor(net, pretrained=True, epochs=1).fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize(
    "pick",
    [
        lambda z: z,
        lambda z: z.unbind(1),
        lambda z: z.split(1, 1),
        lambda z: z[:, 0],
        lambda z: z[:, :1],
    ],
)
def test_every_form_of_regression_output_finds_the_noise(line, pick):
    model = Regressor(lambda: Returning(pick), epochs=60, lr=0.03, schedule="cosine", validation=0)
    assert model.fit(*line).predict_dist(line[0]).std.mean() == pytest.approx(0.3, abs=0.04)
    assert model.execution_.startswith("stacked")


def test_one_logit_for_two_classes(blobs):
    model = Classifier(lambda: nn.Linear(4, 1), epochs=20, lr=0.05).fit(blobs[0], blobs[1] == 0)
    assert model.score(blobs[0], blobs[1] == 0) > 0.95


def test_tensors_arrive_as_given(blobs):
    seen = []

    class Watching(nn.Linear):
        def forward(self, x):
            seen.append(x.clone())
            return super().forward(x)

    X = 100 + blobs[0]
    model = Classifier(lambda: Watching(4, 3).double(), epochs=1, execution="loop", device="cpu")
    model.fit(X, blobs[1]).predict(X)
    assert_allclose(seen[-1], X, rtol=0)


def test_whole_numbers_become_floats_only_if_the_module_needs_them():
    X, y = np.arange(40, dtype=np.int16).reshape(20, 2) % 4, np.arange(20) % 2
    for net in (lambda: nn.Linear(2, 2), lambda: nn.EmbeddingBag(4, 2)):
        assert Classifier(net, epochs=30, lr=0.1, validation=0).fit(X, y).score(X, y) == 1


def test_lazy_layers(blobs, tmp_path):
    model = Classifier(nn.Sequential(nn.LazyLinear(3)), epochs=2).fit(*blobs)
    model.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", net=lambda: nn.Sequential(nn.LazyLinear(3)))
    assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (nn.Linear, "lambda: Linear"),
        (lambda: nn.Linear(4, 5), "y has 3 classes"),
        (lambda: nn.Linear(9, 3), r"fails on a batch of shape \(8, 4\)"),
        (lambda: nn.Linear(4, 3).requires_grad_(False), "no parameters to train"),
        (lambda: "mlp", "Return a torch.nn.Module"),
        (3, "net must be"),
    ],
)
def test_a_module_that_cannot_work(blobs, net, message):
    with pytest.raises(DubitoError, match=message):
        Classifier(net).fit(*blobs)


def test_a_lambda_is_not_called_again_after_the_fit(blobs):
    def network(activation):
        return nn.Sequential(nn.Linear(4, 5), activation(), nn.Linear(5, 3))

    kinds = [nn.ReLU]
    model = Classifier(lambda: network(kinds[-1]), epochs=1).fit(*blobs)
    kinds.append(nn.Sigmoid)
    expected = Classifier(lambda: network(nn.ReLU), epochs=1).fit(*blobs).predict_proba(blobs[0])
    assert_array_equal(model.predict_proba(blobs[0]), expected)


class Stateful(nn.Module):
    def __init__(self, activation=torch.sin):
        super().__init__()
        self.features, self.layer, self.steps = torch.randn(4, 16) / 4, nn.Linear(16, 3), 0
        self.activation = activation

    def forward(self, x):
        self.steps += self.training
        return self.layer(self.activation(x @ self.features)) * min(self.steps / 10, 1)

    def train(self, mode=True):
        super().train(mode)


def test_state_outside_parameters_and_buffers_is_kept(blobs, tmp_path, recwarn):
    model = Classifier(Stateful(), epochs=10, lr=0.05).fit(*blobs)
    model.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", net=Stateful)
    assert_array_equal(loaded.predict_proba(blobs[0]), model.predict_proba(blobs[0]))
    assert loaded.score(*blobs) > 0.9
    assert not recwarn


def test_another_forward_is_noticed(blobs, tmp_path):
    def network(activation):
        return lambda: Returning(lambda z: F.pad(activation(z), (0, 1)))

    model = Classifier(network(torch.relu), epochs=1, checkpoint=tmp_path).fit(*blobs)
    model.save(tmp_path / "m")
    with pytest.warns(UserWarning, match="computes something other"):
        dubito.load(tmp_path / "m", net=network(torch.cos))
    with pytest.raises(DubitoError, match="differs in: net"):
        model.set_params(net=network(torch.cos)).fit(*blobs)


def test_a_checkpoint_knows_its_pretrained_weights(blobs, tmp_path):
    model = Classifier(Small(), epochs=1, pretrained=True, checkpoint=tmp_path).fit(*blobs)
    with pytest.raises(DubitoError, match="differs in: net"):
        model.set_params(net=Small()).fit(*blobs)


def test_a_factory_that_seeds_torch_still_gives_different_members(blobs):
    def make():
        torch.manual_seed(42)
        return nn.Linear(4, 3)

    plan, _ = planned(*blobs, net=make)
    assert len({plan.architecture.build(seed).weight.sum().item() for seed in plan.seeds}) == 3


@pytest.mark.parametrize("method", ["single", "laplace", "moe(top_k=2)"])
@pytest.mark.parametrize("execution", ["auto", "loop"])
def test_a_forward_that_squeezes_predicts_one_row(line, method, execution):
    model = Regressor(lambda: Returning(torch.squeeze), method, epochs=1, execution=execution)
    model.fit(*line)
    assert model.predict(line[0][:1]).tolist() == pytest.approx(
        [model.predict(line[0])[0]], abs=1e-5
    )


def test_a_last_activation(blobs, line):
    with pytest.raises(DubitoError, match="ends in a sigmoid"):
        Classifier(lambda: Returning(lambda z: z.sigmoid().squeeze())).fit(blobs[0], blobs[1] > 0)
    with pytest.raises(DubitoError, match="must be raw"):
        Regressor(lambda: Returning(lambda z: (z[:, 0], z[:, 1].exp()))).fit(*line)
    positive = Regressor(lambda: Returning(lambda z: F.softplus(z[:, 0])), epochs=60, lr=0.05)
    assert positive.fit(line[0], line[1] + 10).score(line[0], line[1] + 10) > 0.95


def test_a_frame_is_not_scaled_for_pretrained_weights_or_for_indices(blobs):
    frame = pd.DataFrame(50 + blobs[0], columns=["a", "b", "c", 2020])
    model = Classifier(nn.Linear(4, 3), pretrained=True, epochs=1)
    expected = model.fit(frame.to_numpy(), blobs[1]).predict_proba(frame.to_numpy())
    assert_allclose(model.fit(frame, blobs[1]).predict_proba(frame.iloc[:, ::-1]), expected)
    ids = pd.DataFrame({"id": blobs[1]})
    model = Classifier(lambda: nn.EmbeddingBag(3, 3), epochs=9, lr=0.1)
    assert model.fit(ids, blobs[1]).score(ids, blobs[1]) == 1


def test_bytes_in_training_and_large_floats_later():
    X, y = np.full((9, 2, 2), 200, np.uint8), np.arange(9) % 3
    model = Classifier(lambda: nn.Sequential(nn.Flatten(), nn.Linear(4, 3)), epochs=1).fit(X, y)
    with pytest.raises(DubitoError, match="Divide by 255"):
        model.predict(X.astype(float))
