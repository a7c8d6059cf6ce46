import copy

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as tf
from numpy.testing import assert_allclose
from tiny_backbones import picture_files, sentences
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.engine.networks import Networks
from dubito.storage.records import walk

QUICK = {"epochs": 3, "lr": 0.03, "device": "cpu"}


def members_of(estimator):
    (networks,) = walk(estimator.dubito_model_.fitted, Networks)
    return [each.module for each in networks.frozen(torch.device("cpu"))]


def test_a_member_is_the_backbone_with_its_adapters_merged_in(backbones):
    texts, y = sentences(48)
    model = Classifier(method="lora(members=2, rank=2)", backbone=backbones["texts"], **QUICK)
    found = model.fit(texts, y).predict_dist(texts[:1]).member_log_probs
    tokens = tf.AutoTokenizer.from_pretrained(backbones["texts"])(texts[:1], return_tensors="pt")
    assert np.ptp(found, axis=0).max() > 1e-3
    for member, log_probs in zip(members_of(model), found, strict=True):
        merged = tf.AutoModel.from_pretrained(backbones["texts"]).requires_grad_(False)
        assert [name.rpartition(".")[2] for name in member.layers] == ["query", "value"]
        for name, adapter in zip(member.layers, member.adapters, strict=True):
            assert adapter.up.abs().max() > 0.01
            merged.get_submodule(name.removeprefix("net.")).weight += adapter.up @ adapter.down
        features = 4 * F.normalize(merged(**tokens).last_hidden_state.mean(1))
        expected = member.net.head.float()(features.float()).log_softmax(1).detach()
        assert_allclose(log_probs, expected, atol=1e-4)


def test_it_leaves_the_shared_backbone_as_it_was(backbones):
    texts, y = sentences(48)
    heads = Classifier(backbone=backbones["texts"]).fit(texts, y)
    before = heads.predict_proba(texts)
    Classifier(method="lora(members=2)", backbone=backbones["texts"], **QUICK).fit(texts, y)
    assert_allclose(heads.predict_proba(texts), before)


@pytest.mark.filterwarnings("ignore:The (images|texts) are read by")
@pytest.mark.parametrize(
    ("method", "members"),
    [
        ("lora(members=2)", 2),
        ("temperature(lora(members=2))", 2),
        ("ensemble(lora(members=1), members=2)", 2),
        ("lora(snapshot(cycles=2), members=2)", 4),
        ("swag(lora(members=2), samples=2)", 4),
        ("laplace(lora(members=2), samples=3)", 6),
        ("bagging(lora(members=1), members=2)", 2),
        ("ncl(lora(members=1), members=2)", 2),
    ],
)
def test_it_nests_and_stores_no_weight_of_the_backbone(method, members, tmp_path):
    texts, y = sentences(48)
    model = Classifier(method=method, **QUICK | {"epochs": 6}).fit(texts, y)
    assert model.score(texts, y) > 0.8
    assert len(model.predict_dist(texts).member_log_probs) == members
    for networks in walk(model.dubito_model_.fitted, Networks):
        assert all("adapters" in name or "head" in name for name in networks.weights[0])
    model.save(tmp_path / "m")
    assert_allclose(dubito.load(tmp_path / "m").predict_proba(texts), model.predict_proba(texts))


def test_a_number_from_image_files(backbones, tmp_path):
    paths, colours = picture_files(tmp_path, 60)
    y = 10.0 * (colours == "red") + np.random.default_rng(0).normal(size=60)
    model = Regressor(method="lora(members=2)", backbone=backbones["images"], **QUICK)
    assert model.set_params(epochs=8).fit(paths, y).score(paths, y) > 0.8
    assert not model.unfamiliar(paths[:9], rate=0.05).all()


def test_it_adapts_ones_own_trained_module(blobs):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))
    before = copy.deepcopy(net.state_dict())
    model = Classifier(net, "lora(members=2)", pretrained=True, **QUICK | {"epochs": 20})
    assert model.fit(*blobs).score(*blobs) > 0.9
    for member in members_of(model):
        assert_allclose(member.net[0].weight, before["0.weight"])
    torch.testing.assert_close(net.state_dict(), before)


def test_random_weights_get_a_warning(blobs):
    with pytest.warns(UserWarning, match="random weights"):
        Classifier(method="lora(members=1)", epochs=1).fit(*blobs)


def test_a_table_with_more_than_a_text_is_refused():
    texts, y = sentences(48)
    X = pd.DataFrame({"note": texts, "size": np.arange(48) % 7})
    with pytest.raises(DubitoError, match="one column of images or texts"):
        Classifier(method="lora").fit(X, y)


@pytest.mark.parametrize("method", ["dropconnect", "concrete-dropout", "variational"])
def test_random_weights_go_inside_it(method, blobs):
    with pytest.raises(DubitoError, match="goes inside lora"):
        Classifier("mlp", f"{method}(lora)").fit(*blobs)
