"""What every listed method must do, for both tasks."""

import numpy as np
import pytest
import torch
from support import IMAGES_ONLY, with_few_draws

import dubito
from dubito import Classifier, DubitoError, methods, testing
from dubito.methods.shift.distance_temperature import DistanceTemperature
from dubito.nets.trees import Trees
from dubito.storage.records import walk
from dubito.testing import check_method
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian

COMPOSED = [
    "moe(gate_method=laplace)",
    "moe(experts=2, relax=true)",
    "moe(top_k=2, schedule=alternating, gate_method=mc-dropout(passes=4))",
    "ensemble(moe(schedule=gate-last), members=2)",
    "mc-dropout(ncl, passes=4)",
    "ensemble(swag(samples=4), members=2)",
    "ensemble(snapshot, members=2)",
    "ensemble(mc-dropout(passes=4), members=2)",
    "temperature(ensemble)",
]
LIKELIHOODS = {"classification": Categorical(np.arange(4)), "regression": Gaussian()}
CLASSES_ONLY = ["pairwise-ce", "cosine-diversity", "adp", "augmix"]


WITH_TREES = ["blend", "bma", "stacking"]


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("method", methods.names() + COMPOSED)
def test_the_contract(method, task, monkeypatch, tmp_path, short_searches):
    refused = not methods.parse(method).supports_likelihood(LIKELIHOODS[task])
    assert refused == (task == "regression" and method in CLASSES_ONLY)
    refused |= method in IMAGES_ONLY
    checked, real = [], testing.check_contract
    monkeypatch.setattr(testing, "check_contract", lambda *a: checked.append(a) or real(*a))
    check_method(with_few_draws(method), task, refused=refused)
    # A plug-in may lack gradients or export, and a built-in method may not.
    for estimator, X, _ in checked:
        assert dubito.export(estimator, tmp_path / "m.onnx") < 1e-4
        model = estimator.dubito_model_
        if not any(walk(model.fitted, Trees)):
            assert_true_gradient(model.fitted, model.inputs.encode(X[:3]).double())
        else:
            assert method in WITH_TREES


def assert_true_gradient(fitted, x):
    (gradient,) = torch.autograd.grad(fitted.answers(x.requires_grad_())[:, 0].sum(), x)
    step = 1e-3 * gradient.sign()
    with torch.no_grad():
        change = (fitted.answers(x + step) - fitted.answers(x - step))[:, 0] / 2
    # A temperature that depends on the row is held constant.
    slack = 0.5 if any(walk(fitted, DistanceTemperature)) else 0.02
    torch.testing.assert_close(change, (gradient * step).sum(1), rtol=slack, atol=1e-7)


def test_ensembles_nest_and_auto_records_its_choice(blobs):
    nested = Classifier("mlp", "ensemble(auto, members=2)", epochs=1).fit(*blobs)
    assert nested.method_ == "ensemble(ensemble, members=2)"
    assert len(np.unique(nested.predict_dist(blobs[0]).member_log_probs[:, 0, 0])) == 10


@pytest.mark.parametrize("method", ["blend", "ensemble(blend)", "stacking([single, blend])"])
def test_a_kind_of_input_that_a_method_has_not_declared_is_refused(method, digits, monkeypatch):
    monkeypatch.setattr("dubito.engine.group.MemberGroup.train", None)
    with pytest.raises(DubitoError, match=r"blend takes a table of numbers.*shape \(1, 8, 8\)"):
        Classifier(method=method).fit(digits.X_train, digits.y_train)
