"""Members for ordinary and for altered images, their gate, and `auto` on images."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.special import softmax
from sklearn.base import clone
from stored_cases import interrupt
from support import planned
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Prediction, Regressor, methods, metrics, shifts
from dubito.core.schedules import one_cycle
from dubito.data.transforms.stand_ins import images
from dubito.engine.networks import Networks
from dubito.errors import CheckpointMismatch
from dubito.methods.shift.gate import Gated, fit_gate
from dubito.methods.shift.specialists import RandomChain
from dubito.storage.records import walk
from dubito.testing import _interrupted
from dubito.uncertainty.prediction import distribution_of
from dubito.uncertainty.scored import Scored

QUICK = {"net": "mlp(hidden=[32])", "epochs": 6, "lr": 0.01, "validation": 0.3, "device": "cpu"}


def rng():
    return torch.Generator().manual_seed(0)


def drawing(monkeypatch, *values):
    def uniform(x, rng, *shape):
        return torch.tensor(values).view(1, *shape).expand(len(x), *shape)

    monkeypatch.setattr(images, "uniform", uniform)


def test_a_zoom_is_torchs_own_resampling(monkeypatch):
    x = torch.rand(2, 3, 9, 14, generator=rng())
    drawing(monkeypatch, 0.9, 0.0)
    matrices = F.pad(torch.tensor([0.1, 0.3]).exp().diag(), (0, 1)).expand(2, 2, 3)
    grid = F.affine_grid(matrices, x.shape, align_corners=False)
    expected = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
    assert_allclose(images.zooms(x, rng()), expected, atol=1e-5)


def test_a_blur_is_scipys(monkeypatch):
    x = torch.rand(2, 3, 16, 21, generator=rng())
    drawing(monkeypatch, 0.0, 1.0, 0.8, 0.0)
    expected = ndimage.gaussian_filter(x.numpy(), (0, 0, 1.2, 1.5), mode="wrap")
    assert_allclose(images.blurs(x, rng()), expected, atol=1e-3)


def test_a_chain_gives_each_stand_in_its_share_of_rows_drawn_apart():
    adding = tuple(shifts.StandIn(lambda x, g, step=step: x + step) for step in (1, 2))
    x = torch.zeros(4000, 1)
    counts = RandomChain(adding, 0.25)(x, rng()).long().flatten().bincount()
    assert not x.any()
    assert counts[1] + counts[3] == counts[2] + counts[3] == 1000
    assert abs(counts[3] - 250) < 40


def test_a_known_gate_and_temperature_are_recovered():
    draws = np.random.default_rng(0)
    altered = draws.uniform(0, 3, 20_000)
    second = draws.random(20_000) < 1 / (1 + np.exp(1.5 - 0.8 * altered))
    truth = Prediction.from_gaussians(np.array([[0.0], [3.0]]).repeat(20_000, 1), 1)
    signals = torch.tensor(np.column_stack([np.ones(20_000), altered]))
    scored = Scored(distribution_of(truth), draws.normal(3.0 * second))
    temperature, *weights = fit_gate([(1, signals, scored)], 20_000)
    assert_allclose(weights[1] - weights[0], [-1.5, 0.8], atol=0.08)
    assert_allclose(temperature, 0, atol=0.05)

    logits = draws.normal(0, 3, (20_000, 4))
    y = (logits / np.exp(0.5 * altered - 0.2)[:, None] + draws.gumbel(size=logits.shape)).argmax(1)
    scored = Scored(distribution_of(Prediction.from_probs(softmax(logits, 1)[None])), y)
    assert_allclose(fit_gate([(1, signals, scored)], 20_000)[0], [-0.2, 0.5], atol=0.05)


def test_one_member_learns_colours_and_one_textures(digits, monkeypatch):
    seen = []
    monkeypatch.setattr(RandomChain, "__call__", lambda chain, x, rng: seen.append(chain) or x)
    method = "specialists(train=[hues, grain, swaps], zoom=false)"
    Classifier(method=method, **QUICK).fit(digits.X_train[:100], digits.y_train[:100])
    taught = {tuple(each.function.__name__ for each in chain.stand_ins) for chain in seen}
    assert taught == {("hues", "swaps"), ("grain",)}


@pytest.mark.parametrize(
    ("width", "given", "rate", "cycles"),
    [
        (100, {}, 0.01, True),
        (800, {}, 0.005, True),
        (4000, {}, 0.002, True),
        (100, {"lr": 0.03}, 0.03, False),
        (100, {"optimizer": "adamw"}, 0.001, False),
    ],
)
def test_it_trains_in_one_cycle_unless_told_how(digits, monkeypatch, width, given, rate, cycles):
    def stop(plan, *args):
        raise StopIteration(plan)

    monkeypatch.setattr("dubito.methods.single.train", stop)
    with pytest.raises(StopIteration) as stopped:
        Classifier(f"mlp(hidden=[{width}])", **given).fit(digits.X_train, digits.y_train)
    plan = stopped.value.value
    assert plan.optimizer.lr == pytest.approx(rate)
    assert (plan.schedule is one_cycle) == cycles


def test_a_trained_network_keeps_the_gentle_rate(digits):
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    X, y, settings = digits.X_train[:100], digits.y_train[:100], {"epochs": 2, "pretrained": True}
    ours, plain = (
        Classifier(net, "specialists", **settings, **more).fit(X, y).predict_proba(X)
        for more in ({}, {"schedule": "constant"})
    )
    assert_array_equal(ours, plain)


@pytest.mark.parametrize(("augment", "alike"), [(None, 1), ("flip", 2)])
def test_the_first_members_are_the_plain_ensembles(digits, augment, alike):
    X, y, settings = digits.X_train[:150], digits.y_train[:150], QUICK | {"augment": augment}
    x = torch.tensor(X).float()
    plain, ours = (
        next(walk(Classifier(method=method, **settings).fit(X, y).dubito_model_, Networks)).outputs(
            x
        )
        for method in ("ensemble", "specialists")
    )
    same = [np.allclose(*pair, atol=1e-3) for pair in zip(plain, ours, strict=True)]
    assert same == [True] * alike + [False] * (5 - alike)


def test_the_gate_turns_to_the_robust_members_in_any_batch_and_after_loading(digits, tmp_path):
    def lined(x, generator):
        return x + 2 * torch.rand(len(x), 1, 8, 1, generator=generator) * x.max()

    X, y, X_test, y_test = digits
    model = Classifier(method=methods.Specialists(train=lined), **QUICK).fit(X, y)
    plain = Classifier(method="ensemble", **QUICK).fit(X, y)
    shifted = lined(torch.tensor(X_test).float(), rng()).numpy()
    clean_share, shifted_share = (
        model.predict_dist(x).weights[3:].sum(0).mean() for x in (X_test, shifted)
    )
    assert clean_share < 0.6 < 0.8 < shifted_share
    ours, theirs = (metrics.nll(each.predict_dist(shifted), y_test) for each in (model, plain))
    assert ours < 0.7 * theirs

    rows = np.concatenate([X_test[:3], shifted[:3]])
    model.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m", device="cpu")
    alone = np.vstack([loaded.predict_proba(row[None]) for row in rows])
    assert_allclose(alone, model.predict_proba(rows), atol=1e-4)


def test_where_brightness_is_the_target_the_gate_passes_over_those_taught_to_ignore_it():
    draws = np.random.default_rng(0)
    y = draws.uniform(0.3, 0.7, 900)
    X = y[:, None, None, None] + draws.uniform(-0.3, 0.3, (900, 1, 8, 8))
    model, plain = (
        Regressor(method=method, likelihood="gaussian", **QUICK).fit(X[:600], y[:600])
        for method in ("specialists(train=[lighting], zoom=false)", "ensemble")
    )
    ours, theirs = (each.predict_dist(X[600:]) for each in (model, plain))
    assert ours.weights[3:].sum(0).mean() < 0.25  # Equal weights would give 0.4.
    assert metrics.nll(ours, y[600:]) < metrics.nll(theirs, y[600:]) + 0.05


def test_several_targets_share_the_networks_and_the_gate(digits):
    X, y = digits.X_train[:200], digits.y_train[:200]
    model = Classifier(method="specialists", **QUICK).fit(X, np.stack([y > 4, y % 2 == 1], 1))
    assert len([*walk(model.dubito_model_.fitted, Gated)]) == 1
    assert model.predict_dist(X).weights.std(1).min() > 0


def test_it_keeps_the_augmentations_of_a_method_around_it(digits):
    seen = []

    def noted(x, generator):
        seen.append(len(x))
        return x

    plan, data = planned(digits.X_train[:40], digits.y_train[:40], 1, epochs=1, validation=0.25)
    method = methods.Augmented(methods.Specialists(members=2), 2, (None, noted))
    assert method.fit(plan, data).members == 4
    assert sum(seen) == 2 * len(data.train)


def test_auto_resumes(digits, tmp_path):
    X, y, model = digits.X_train[:100], digits.y_train[:100], Classifier(**QUICK)
    resumed = _interrupted(clone(model).set_params(checkpoint=tmp_path), X, y)
    assert_array_equal(resumed.predict_proba(X), model.fit(X, y).predict_proba(X))


def test_a_checkpoint_of_the_first_releases_auto_names_the_method_that_resumes_it(digits, tmp_path):
    X, y = digits.X_train[:100], digits.y_train[:100]
    earlier = Classifier(method="shift-aware", **QUICK)
    interrupt(clone(earlier), X, y, tmp_path)
    model = Classifier(checkpoint=tmp_path, **QUICK)
    with pytest.raises(CheckpointMismatch, match="method='shift-aware'"):
        model.fit(X, y)
    model.set_params(method="shift-aware").fit(X, y)
    assert_array_equal(model.predict_proba(X), earlier.fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    ("frozen", "pretrained"), [(False, False), (True, False), (False, True)], ids=str
)
def test_auto_takes_it_only_for_a_network_that_learns_from_nothing(digits, frozen, pretrained):
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 8).requires_grad_(not frozen), nn.Linear(8, 10))
    model = Classifier(net, epochs=1, pretrained=pretrained, validation=0.3)
    model.fit(digits.X_train[:100], digits.y_train[:100])
    assert ("specialists" in model.method_) == (not frozen and not pretrained)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("specialists", {"validation": 0}, "validation above 0"),
        ("specialists(members=1)", {}, "members must be"),
        ("specialists(train=[])", {}, "needs stand-ins that change an image"),
        ("specialists(train=[blur])", {}, "Did you mean 'blurs'"),
        ("specialists(train=[resampled])", {}, "does not suit rows"),
        ("specialists(zoom=2)", {}, "zoom must be"),
    ],
)
def test_what_cannot_work_is_refused_before_training(
    digits, monkeypatch, method, settings, message
):
    monkeypatch.setattr("dubito.methods.single.train", None)
    with pytest.raises(DubitoError, match=message):
        Classifier(method=method, **settings).fit(digits.X_train, digits.y_train)
