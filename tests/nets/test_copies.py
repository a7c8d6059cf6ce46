"""Members made from a user's module, and estimators that hold one."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import dubito
from dubito import Classifier, DubitoError
from dubito.engine.networks import Networks
from dubito.storage.records import walk

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

QUICK = {"epochs": 1, "device": "cpu"}
REPARAMETRISED = {
    "old weight_norm": nn.utils.weight_norm,
    "old spectral_norm": nn.utils.spectral_norm,
    "weight_norm": parametrizations.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "pruned": lambda layer: prune.identity(layer, "weight"),
    "no inverse": lambda layer: parametrize.register_parametrization(layer, "weight", nn.Tanh()),
}


@pytest.mark.parametrize("change", REPARAMETRISED.values(), ids=REPARAMETRISED)
def test_an_instance_gives_as_much_spread_as_a_factory_and_can_be_copied(blobs, change):
    def make():
        first, last = nn.Linear(4, 8, bias=False), nn.Linear(8, 3, bias=False)
        return nn.Sequential(change(first), nn.ReLU(), change(last))

    settings = {"method": "ensemble(members=8)", "lr": 1e-12, "validation": 0, **QUICK}
    torch.manual_seed(0)
    models = [Classifier(net, **settings).fit(*blobs) for net in (make(), make)]
    instance, factory = (model.predict_dist(blobs[0]).epistemic.mean() for model in models)
    assert 0.4 < instance / factory < 2.5
    for model in models:
        expected = model.predict_proba(blobs[0])
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(blobs[0]), expected)
        assert_array_equal(clone(model).fit(*blobs).predict_proba(blobs[0]), expected)


def test_members_that_share_a_bare_matrix_get_a_warning(blobs):
    class Bare(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Parameter(torch.randn(4, 8)), nn.Linear(8, 3)

        def forward(self, x):
            return self.last((x @ self.first).relu())

    with pytest.warns(UserWarning, match="starts with the same 'first'"):
        Classifier(Bare(), "ensemble(members=2)", **QUICK).fit(*blobs)


@pytest.mark.parametrize("affine", [True, False])
def test_lazy_layers_with_buffers(blobs, affine):
    net = nn.Sequential(nn.Linear(4, 8), nn.LazyBatchNorm1d(affine=affine), nn.Linear(8, 3))
    model = clone(Classifier(net, "ensemble(members=2)", epochs=5, lr=0.05, device="cpu"))
    assert model.fit(*blobs).score(*blobs) > 0.9


def test_a_fitted_net_stays_fitted_in_a_clone(blobs):
    trained = Classifier("mlp", "single", **QUICK).fit(*blobs)
    twin = clone(Classifier(trained, "single", epochs=0)).set_params(net__lr=1.0)
    assert_allclose(twin.fit(*blobs).predict_proba(blobs[0]), trained.predict_proba(blobs[0]))
    assert trained.lr == "auto"


@pytest.mark.parametrize(
    ("method", "members"),
    [("auto", 3), ("single", 3), ("ncl(members=3)", 3), ("temperature(ensemble(members=4))", 4)],
)
def test_training_on_does_not_multiply_the_members(blobs, method, members):
    first = Classifier("mlp(hidden=[4])", "ensemble(members=3)", **QUICK).fit(*blobs)
    second = Classifier(first, method, lr=1e-12, **QUICK).fit(*blobs)
    before, after = (next(walk(m.dubito_model_.fitted, Networks)).weights for m in (first, second))
    assert len(after) == members
    torch.testing.assert_close(after[:3], before)


def test_a_tuple_of_logits_and_features_is_refused_by_wrap_as_by_fit(blobs):
    class Both(nn.Linear):
        def forward(self, x):
            return super().forward(x), x

    with pytest.raises(DubitoError, match=r"tuple of 2.*logits alone"):
        dubito.wrap(Both(4, 3))
    with pytest.raises(DubitoError, match=r"tuple of 2.*logits alone"):
        Classifier(Both(4, 3), **QUICK).fit(*blobs)


@pytest.mark.parametrize(
    "method", ["concrete-dropout(passes=2)", "mc-dropout(passes=2)", "laplace"]
)
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_an_encoder_with_a_padding_mask(method):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 2)
            layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.body = nn.TransformerEncoder(layer, 1)

        def forward(self, x):
            return self.head(self.body(self.words(x), src_key_padding_mask=x == 0)[:, 0])

    X = np.random.default_rng(0).integers(1, 9, (40, 6))
    X[::2, 4:] = 0
    model = Classifier(Encoder, method, **QUICK).fit(X, X[:, 0] > 4)
    assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X)[:1], atol=1e-5)


def test_a_scripted_module_gives_gradients_and_a_reason_not_to_export(blobs, tmp_path):
    model = dubito.wrap(torch.jit.script(nn.Linear(4, 3)), classes=[0, 1, 2])
    X = blobs[0].astype("float32")
    clean, attacked = (
        dubito.evaluate(model, X, blobs[1], shifts="fgsm(levels=[0.1])").to_frame().nll
    )
    assert attacked > clean
    with pytest.raises(DubitoError, match="scripted module cannot be exported"):
        dubito.export(model.calibrate(X, blobs[1]), tmp_path / "m.onnx", example=X)
