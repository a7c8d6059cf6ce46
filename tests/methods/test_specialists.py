"""Members for ordinary and for altered images, their gate, and `auto` on images."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.distance import mahalanobis
from scipy.special import softmax
from sklearn.base import clone
from stored_cases import interrupt
from support import planned
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Prediction, Regressor, methods, metrics, shifts
from dubito.data.transforms.stand_ins import images
from dubito.errors import CheckpointMismatch
from dubito.methods.shift.gate import fit_gate
from dubito.methods.shift.image_statistics import texture
from dubito.methods.shift.specialists import RandomChain
from dubito.testing import _interrupted
from dubito.uncertainty.prediction import distribution_of
from dubito.uncertainty.scored import Scored

QUICK = {"net": "mlp(hidden=[32])", "epochs": 6, "lr": 0.01, "validation": 0.3, "device": "cpu"}


def rng():
    return torch.Generator().manual_seed(0)


def drawing(monkeypatch, *values):
    def uniform(x, rng, *shape):
        return torch.tensor(values).view(1, *shape).expand(len(x), *shape)

    monkeypatch.setattr(images, "_uniform", uniform)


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


def smooth(rows, seed, side=16):
    noise = np.random.default_rng(seed).normal(size=(rows, 3, side, side))
    return torch.tensor(ndimage.gaussian_filter(noise, (0, 0.5, 1, 1))).float()


def test_the_distance_is_scipys_mahalanobis():
    known, new = smooth(200, 0), smooth(30, 1)
    usual, found = (texture.statistics(x / known.std()).double().numpy() for x in (known, new))
    covariance = np.cov(usual.T, bias=True)
    covariance += 1e-3 * covariance.diagonal().mean() * np.eye(len(covariance))
    inverse = np.linalg.inv(covariance)
    logs = np.log1p([mahalanobis(row, usual.mean(0), inverse) ** 2 for row in found])
    expected = (logs - logs.mean()) / logs.std()
    assert_allclose(texture.TextureDistance.of(known, new)(new), expected, atol=1e-3)


def test_grain_and_blur_are_far_but_a_mirror_and_other_units_are_not():
    known, new = smooth(600, 0), smooth(100, 1)
    distance = texture.TextureDistance.of(known, new)
    grainy = new + 0.2 * new.std() * torch.randn(new.shape, generator=rng())
    assert distance(grainy).min() > 3
    assert distance(F.avg_pool2d(new, 3, 1, 1)).min() > 3
    assert abs(distance(new.mT).median()) < 0.5
    scaled = texture.TextureDistance.of(255 * known - 9, 255 * new - 9)
    assert_allclose(scaled(255 * grainy - 9), distance(grainy), atol=1e-2)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 40)])
def test_blank_and_tiny_images_have_a_distance(shape):
    blank = torch.zeros(5, *shape)
    assert texture.TextureDistance.of(blank, blank)(torch.rand(2, *shape)).isfinite().all()


def test_a_known_gate_is_recovered():
    draws = np.random.default_rng(0)
    distances = draws.uniform(-2, 6, 20_000)
    second = draws.random(20_000) < 1 / (1 + np.exp(1.5 - 0.8 * (distances.clip(1, 4) - 1)))
    means = np.array([[0.0], [3.0]]).repeat(20_000, 1)
    scored = Scored(
        distribution_of(Prediction.from_gaussians(means, 1)), draws.normal(3.0 * second)
    )
    offsets, slopes = fit_gate([(1, torch.tensor(distances), scored)], 20_000)
    assert_allclose([offsets.diff().item(), slopes.diff().item()], [-1.5, 0.8], atol=0.08)


@pytest.mark.parametrize(("augment", "alike"), [(None, 1), ("flip", 3)])
def test_the_first_members_are_the_plain_ensembles(digits, augment, alike):
    X, y, settings = digits.X_train[:150], digits.y_train[:150], QUICK | {"augment": augment}
    plain, ours = (
        Classifier(method=method, **settings).fit(X, y).predict_dist(X).member_log_probs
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

    rows, gated = np.concatenate([X_test[:3], shifted[:3]]), model.dubito_model_.fitted
    distances = gated.distance(model.dubito_model_.inputs.encode(rows)).clamp(1, 4) - 1
    logits = gated.offsets[:, None] + gated.slopes[:, None] * distances
    assert_allclose(model.predict_dist(rows).weights, softmax(logits, 0), atol=1e-9)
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
    assert ours.weights[3:].sum(0).mean() < 0.2
    assert metrics.nll(ours, y[600:]) < metrics.nll(theirs, y[600:]) + 0.05


def test_several_targets_share_the_networks_and_the_gate(digits):
    X, y = digits.X_train[:200], digits.y_train[:200]
    model = Classifier(method="specialists", **QUICK).fit(X, np.stack([y > 4, y % 2 == 1], 1))
    weights = model.predict_dist(X).weights
    assert_array_equal(weights[..., 0], weights[..., 1])
    assert weights.std(1).min() > 0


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
