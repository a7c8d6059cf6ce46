from dataclasses import replace

import numpy as np
import pytest
import torch
from support import assert_same_weights, planned

from dubito import Classifier, DubitoError, Regressor, methods, metrics
from dubito.core.plan import Clock, Step
from dubito.engine.loop import train
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian

CLASSES = Categorical(np.arange(4))


def outputs(members, width):
    rng = torch.Generator().manual_seed(0)
    return torch.randn(members, 6, width, generator=rng, dtype=torch.float64).requires_grad_()


def gradient(method, z, likelihood=CLASSES, clock=(0, 10, 0)):
    step = Step(None, None, z, Clock(*clock), likelihood, None, lambda own: own)
    return torch.autograd.grad(method(step), z)[0]


def through_softmax(z, slope):
    """The chain rule by hand, one member and one row at a time."""
    result = torch.zeros_like(z)
    for i in range(len(z)):
        for row in range(6):
            o = z.detach()[:, row].softmax(-1)
            result[i, row] = (o[i].diag() - o[i].outer(o[i])) @ slope(o, i) / 6
    return result


def test_ncl_pushes_each_member_from_the_mean():
    z = outputs(3, 4)
    expected = through_softmax(z, lambda o, i: -3 * (o[i] - o.mean(0)))
    torch.testing.assert_close(gradient(methods.NCL(members=3, weight=3, decay=1), z), expected)


def test_ncl_for_regression_moves_the_means_alone():
    z = outputs(3, 2)
    expected = -0.5 * (z - z.mean(0)).detach() / 6 * torch.tensor([1, 0])
    found = gradient(methods.NCL(members=3, weight=0.5, decay=1), z, Gaussian())
    torch.testing.assert_close(found, expected)


def test_pairwise_ce_has_the_other_member_inside_the_log():
    z = outputs(3, 4)
    expected = through_softmax(z, lambda o, i: 2 * sum(o[j].log() for j in range(3) if j != i) / 2)
    torch.testing.assert_close(
        gradient(methods.PairwiseCE(members=3, weight=2, decay=1), z), expected
    )


def test_ensembles_of_ensembles_are_not_coupled_to_each_other():
    z, method = outputs(6, 4), methods.NCL(members=3, weight=1, decay=1)
    torch.testing.assert_close(gradient(method, z)[3:], gradient(method, z[3:]))


@pytest.mark.parametrize(
    ("step", "steps", "power"), [(6, 280, 0), (7, 280, 1), (279, 280, 39), (99, 100, 39)]
)
def test_the_weight_decays_by_stage_and_ends_alike_at_any_length(step, steps, power):
    z, method = outputs(5, 4), methods.NCL(weight=100, decay=0.9)
    torch.testing.assert_close(
        gradient(method, z, clock=(step, steps, 0)), 0.9**power * gradient(method, z)
    )


@pytest.mark.parametrize("kind", [methods.NCL, methods.PairwiseCE])
def test_a_weight_of_zero_is_plain_training_on_the_same_batches(blobs, kind):
    plan, data = planned(*blobs, members=1)
    coupled = kind(weight=0).fit(plan, data)
    # The first member's shuffle is the shared one.
    assert_same_weights(coupled.member(0), train(plan.spawn(5), data).member(0))
    assert_same_weights(
        coupled, train(replace(plan.spawn(5), penalty=lambda step: 0 * step.outputs), data)
    )


@pytest.mark.parametrize("method", ["ncl(weight=30)", "pairwise-ce(weight=3)"])
def test_a_penalty_raises_disagreement(blobs, method):
    def disagreement(method):
        model = Classifier(method=method, epochs=10, validation=0).fit(*blobs)
        return metrics.disagreement(model.predict_dist(blobs[0]))

    assert disagreement(method) > disagreement("ensemble") + 0.2


@pytest.mark.parametrize("method", ["ncl", "pairwise-ce"])
@pytest.mark.parametrize("epochs", [5, 150])
def test_the_defaults_cost_little_on_clean_data_at_any_length(digits, method, epochs):
    X, y = digits.X_train.reshape(-1, 64), digits.y_train

    def nll(method):
        model = Classifier("mlp(hidden=[32])", method, epochs=epochs, lr=0.01, batch_size=32)
        return metrics.nll(model.fit(X[::3], y[::3]).predict_dist(X[1::3]), y[1::3])

    assert nll(method) < 1.25 * nll("ensemble")


@pytest.mark.parametrize(
    ("kind", "method", "message"),
    [
        (Classifier, "ncl(weight=-1)", "at least 0"),
        (Classifier, "ncl(members=1)", "against each other"),
        (Classifier, "pairwise-ce(decay=1.5)", "at most 1"),
        (Classifier, "ncl(pairwise-ce)", "inside another penalty"),
        (Regressor, "pairwise-ce", "For regression use ncl"),
        (Regressor, "ncl(weight=3)", "below 1"),
        (Classifier, "ncl(moe)", "moe has its own loss"),
        (Classifier, "moe(top_k=1)", "no gradient"),
        (Classifier, "moe(top_k=6)", "at most 5"),
        (Classifier, "moe(importance=-1)", "at least 0"),
        (Classifier, "moe(gate=conv)", "needs images"),
        (Classifier, "moe(gate_method=ensemble)", "mc-dropout or laplace"),
        (Classifier, "moe(localised=true)", "y has 3 classes"),
        (Regressor, "moe(localised=true)", "no classes"),
        (Classifier, "laplace(moe)", "plain networks"),
        (Classifier, "mc-dropout(rate=1)", "below 1"),
    ],
)
def test_what_cannot_work_is_refused_before_training(blobs, monkeypatch, kind, method, message):
    monkeypatch.setattr("dubito.engine.group.MemberGroup.train", None)
    with pytest.raises(DubitoError, match=message):
        kind(method=method).fit(*blobs)
