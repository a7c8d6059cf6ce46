"""Snapshots, SWA and the three kinds of SWAG."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import Small, planned
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor, methods
from dubito.core.plan import Clock
from dubito.engine.loop import train
from dubito.methods.weights.flat import flat_weights
from dubito.methods.weights.swag_hessian import fisher
from dubito.methods.weights.trajectory import MomentsCollector

QUICK = {"epochs": 4, "batch_size": 30, "validation": 0, "device": "cpu"}
QUICK |= {"lr": 0.01, "weight_decay": 0}


def every_step(memory, module, clock):
    memory[str(clock.step)] = nn.utils.parameters_to_vector(module.parameters()).detach()


def path_of(method, plan, data):
    """The weights after every step of the same run, (steps, weights)."""
    watched = train(replace(method.prepare(plan, data), collectors=(every_step,)), data)
    return torch.stack(list(watched.collected[0].values()))


def draws_round(method, blobs, iterates):
    """Many draws for a network of two weights that visited these points."""
    plan, data = planned(blobs[0][:, :1], blobs[0][:, 1], 1, net=two_layers, epochs=1)
    module, memory = two_layers(), {}
    for step, weights in enumerate(iterates, 1):
        nn.utils.vector_to_parameters(torch.tensor(weights), module.parameters())
        MomentsCollector(0, 1, method.columns)(memory, module, Clock(step, len(iterates), 0))
    networks = method.finish(replace(train(plan, data), collected=(memory,)), plan, data)
    many = replace(networks, statistics=({},) * 3000).networks
    return np.array([[float(t) for t in own.values()] for own in many.weights])


def two_layers():
    return nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))


def test_snapshots_are_the_weights_at_each_cycles_end(blobs):
    plan, data = planned(*blobs, 1, net=Small, **QUICK)
    method = methods.Snapshot(cycles=4)
    rates = [method.prepare(plan, data).schedule(step / 16) for step in range(16)]
    assert_allclose(rates, [(1 + math.cos(math.pi * (step % 4) / 4)) / 2 for step in range(16)])
    fitted = method.fit(plan, data)
    kept = torch.stack([flat_weights(fitted.member(i)) for i in range(fitted.members)])
    torch.testing.assert_close(kept, path_of(method, plan, data)[3::4])


def test_swa_is_the_mean_of_the_late_epochs(blobs):
    plan, data = planned(*blobs, 1, net=Small, **QUICK)
    method = methods.SWA(start=0.5, hold=0.2, per_epoch=1)
    schedule = method.prepare(plan, data).schedule
    assert_allclose([schedule(t) for t in (0, 0.25, 0.35, 0.45, 0.9)], [1, 1, 0.6, 0.2, 0.2])
    expected = path_of(method, plan, data)[[11, 15]].mean(0)
    torch.testing.assert_close(flat_weights(method.fit(plan, data)), expected)


def test_swag_keeps_the_variance_and_the_last_deviations(blobs):
    plan, data = planned(*blobs, 1, net=Small, **QUICK)
    method = methods.SWAG(start=0.5, rank=3, samples=2)
    path, fitted = path_of(method, plan, data)[8:], method.fit(plan, data)
    deviations = path - path.cumsum(0) / torch.arange(1, 9)[:, None]
    torch.testing.assert_close(fitted.std, (path.var(0, correction=0) / 2).sqrt())
    torch.testing.assert_close(fitted.columns, deviations[-3:] / 2)


def test_diagonal_draws_have_the_runs_spread_even_far_from_zero(blobs):
    draws = draws_round(methods.SWAGDiagonal(), blobs, [[0.0, 1000.0], [0.2, 1000.2]] * 10)
    assert_allclose(draws.std(0), 0.1, rtol=0.05)
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.06


def test_low_rank_draws_keep_the_covariance_between_layers(blobs):
    draws = draws_round(methods.SWAG(), blobs, [[0.0, 0.0], [0.2, -0.2]] * 50)
    assert_allclose(np.cov(draws.T), [[0.01, -0.005], [-0.005, 0.01]], atol=1e-3)


def test_the_fisher_of_a_linear_model_and_the_hessian_correction():
    X = np.random.default_rng(0).normal(size=(1000, 2)) * [1, 3]
    plan, data = planned(X, X[:, 0], 1, net=lambda: nn.Linear(2, 1, bias=False), batch_size=250)
    settings = {"start": 0, "samples": 1}
    plain = methods.SWAG(**settings).fit(plan, data)
    information = fisher(plain.network, data.train, torch.device("cpu"))
    assert_allclose(information, (X**2).sum(0) / plain.network.likelihood.noise, rtol=0.25)
    corrected = methods.SWAGHessian(damping=5, scale=7, **settings).fit(plan, data)
    torch.testing.assert_close(corrected.columns, 7 * 2**0.5 * plain.columns / (5 + information))


@pytest.mark.parametrize("method", ["snapshot", "swa", "swag(samples=2)"])
def test_batch_norm_is_measured_anew_on_shuffled_rows_without_dropout(method):
    X = np.sort(np.random.default_rng(0).normal(5, 2, (600, 1)), 0)

    def net():
        return nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(1, momentum=1e-4), nn.Linear(1, 2))

    fitted = Regressor(net, method, **QUICK).fit(X, X[:, 0]).dubito_model_.fitted
    for own in (fitted.networks if "swag" in method else fitted).weights:
        assert_allclose([own["1.running_mean"], own["1.running_var"]], [[5], [4]], rtol=0.06)


@pytest.mark.parametrize("inner", ["snapshot(cycles=3)", "swag(samples=3)"])
def test_an_ensemble_of_them_trains_as_one_stack(blobs, inner):
    nested, first = (
        Classifier(Small, f"ensemble({inner}, members={members})", **QUICK).fit(*blobs)
        for members in (2, 1)
    )
    p, alone = nested.predict_dist(blobs[0]), first.predict_dist(blobs[0])
    assert (p.members, nested.execution_[:7]) == (6, "stacked")
    assert_allclose(p.member_log_probs[:3], alone.member_log_probs, atol=1e-4)


def test_they_start_from_a_trained_module_or_estimator(blobs, tmp_path):
    X, y = blobs
    still = {**QUICK, "lr": 1e-9}
    trained = Classifier("mlp", "ensemble(members=2)", **QUICK).fit(X, y)
    Classifier(trained, "swag(samples=3)", **still).fit(X, y).save(tmp_path / "m")
    p = dubito.load(tmp_path / "m", device="cpu").predict_dist(X)
    assert_allclose(p.member_log_probs[::3], trained.predict_dist(X).member_log_probs, atol=1e-4)
    module = nn.Linear(4, 3)
    tuned = Classifier(module, "swa", pretrained=True, **still).fit(X, y)
    expected = module(torch.tensor(X).float()).softmax(1).detach()
    assert_allclose(tuned.predict_proba(X), expected, atol=1e-5)
    with pytest.raises(DubitoError, match="trained for classification"):
        Regressor(trained).fit(X, y)


def test_with_its_length_left_open_it_does_not_overfit_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 10)), rng.normal(size=600)
    auto, fixed = (
        Regressor(method="swa", epochs=epochs, validation=0.3)
        .fit(X[:200], y[:200])
        .predict_dist(X[200:])
        for epochs in ("auto", 40)
    )
    assert dubito.metrics.nll(auto, y[200:]) < dubito.metrics.nll(fixed, y[200:]) / 2


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("swa(snapshot)", {}, "cannot go inside"),
        ("swag(laplace)", {}, "plain networks"),
        ("swa", {"patience": 3}, "Leave patience out"),
        ("swag", {"epochs": 1, "batch_size": 200}, "more epochs"),
        ("snapshot", {"epochs": 1}, "lower cycles"),
        ("swag-hessian", {}, "validation above 0"),
    ],
)
def test_what_cannot_work_is_refused(blobs, monkeypatch, method, settings, message):
    monkeypatch.setattr("dubito.methods.single.train", None)
    with pytest.raises(DubitoError, match=message):
        Classifier(method=method, **QUICK | settings).fit(*blobs)
