"""The frozen and the pretrained parts of a user's module."""

import numpy as np
import onnx
import pytest
import torch
import transformers as tf
from numpy.testing import assert_allclose
from torch import nn

import dubito
from dubito import Classifier
from dubito.engine.networks import Networks
from dubito.storage.records import walk

QUICK = {"epochs": 2, "batch_size": 40, "validation": 0, "lr": 0.02, "device": "cpu"}
ROWS_SEEN = []


class Counting(nn.Module):
    def forward(self, x):
        ROWS_SEEN.append(x.shape[0])
        return x


def trunk():
    torch.manual_seed(0)
    layers = nn.Sequential(Counting(), nn.Linear(4, 37), nn.BatchNorm1d(37), nn.Dropout(0.5))
    layers(torch.randn(64, 4) + 2)
    return layers.requires_grad_(False)


def with_head(frozen):
    return nn.Sequential(frozen, nn.Tanh(), nn.Linear(37, 3))


def members_of(estimator):
    (networks,) = walk(estimator.dubito_model_.fitted, Networks)
    first = networks.weights[0]
    return {name: torch.stack([each[name] for each in networks.weights]) for name in first}


def rows_seen_by(work):
    ROWS_SEEN.clear()
    work()
    return sum(rows for rows in ROWS_SEEN if rows > 9)  # Trial runs take fewer.


def test_a_frozen_trunk_runs_once_for_all_members(blobs):
    X, y = blobs
    model = Classifier(with_head(trunk()), "ensemble", **QUICK)
    assert rows_seen_by(lambda: model.fit(X, y)) == 2 * len(X)
    assert "share their frozen '0'" in model.execution_
    assert rows_seen_by(lambda: model.predict(X)) == len(X)


def test_sharing_it_equals_running_it_for_each(blobs):
    X, y = blobs
    shared, apart = (
        Classifier(with_head(trunk()), "ensemble(members=3)", execution=how, **QUICK).fit(X, y)
        for how in ("auto", "stacked")
    )
    assert apart.execution_.startswith("stacked")
    torch.testing.assert_close(members_of(shared), members_of(apart))
    features, weights = trunk().eval()(torch.tensor(X).float()).tanh(), members_of(shared)
    logits = features @ weights["2.weight"].mT + weights["2.bias"][:, None]
    assert_allclose(shared.predict_dist(X).member_log_probs, logits.log_softmax(2), atol=1e-5)
    assert np.ptp(logits.numpy(), axis=0).mean() > 0.1


def test_a_graph_holds_it_once(blobs, tmp_path):
    model = Classifier(with_head(trunk()), "ensemble", **QUICK | {"validation": 0.2}).fit(*blobs)
    assert dubito.export(model, tmp_path / "m.onnx") < 1e-4
    graph = onnx.load(tmp_path / "m.onnx").graph
    (weight,) = [each.name for each in graph.initializer if sorted(each.dims) == [4, 37]]
    assert sum(weight in node.input for node in graph.node) == 1


@pytest.mark.parametrize("freeze", [nn.Module.eval, lambda norm: norm.requires_grad_(False)])
@pytest.mark.parametrize("pretrained", [True, False])
def test_a_norm_that_the_user_froze_keeps_its_statistics(freeze, pretrained, blobs):
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    net(torch.randn(64, 4) + 2)
    freeze(net[1])
    model = Classifier(net, "ensemble(members=2)", pretrained=pretrained, **QUICK).fit(*blobs)
    weights = members_of(model)
    assert (weights["1.running_mean"] == net[1].running_mean).all()
    assert (weights["2.running_mean"] != net[2].running_mean).all()


@pytest.mark.parametrize("pretrained", [True, False])
def test_loaded_weights_are_kept_and_new_heads_differ(pretrained, backbones):
    net = tf.AutoModelForSequenceClassification.from_pretrained(backbones["texts"], num_labels=3)
    X, y = {"input_ids": np.arange(48 * 5).reshape(48, 5) % 30}, np.arange(48) % 3
    model = Classifier(net, "ensemble(members=2)", pretrained=pretrained, **QUICK | {"lr": 1e-7})
    weights = members_of(model.fit(X, y))
    name = "bert.encoder.layer.0.attention.self.query.weight"
    (query,) = (values for key, values in weights.items() if key.endswith(name))
    (head,) = (values for key, values in weights.items() if key.endswith("classifier.weight"))
    assert_allclose(query, net.get_parameter(name).detach().expand_as(query), atol=1e-5)
    assert (head[0] - head[1]).abs().mean() > 0.005
