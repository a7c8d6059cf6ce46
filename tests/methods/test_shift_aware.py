"""Stand-in shifts, and the methods that learn from them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.preprocessing import normalize
from support import Small, planned
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Prediction, Regressor, methods, metrics, shifts
from dubito.core.privacy import centres_of
from dubito.data.transforms.stand_ins import FOR_IMAGES, FOR_TABLES
from dubito.methods.shift.distance_temperature import (
    ProxyShiftResults,
    ScoredRows,
    fit_distance_temperature,
)
from dubito.methods.shift.novelty import FeatureBank
from dubito.methods.shift.proxy_shifts import PartialBatchAugment, without_a_cluster
from dubito.uncertainty.prediction import distribution_of
from dubito.uncertainty.scored import Scored

QUICK = {"epochs": 6, "lr": 0.01, "device": "cpu"}


def rng():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 14)])
@pytest.mark.parametrize("name", FOR_IMAGES)
def test_an_image_stand_in_changes_a_copy_within_its_range(name, shape):
    x = torch.randn(6, *shape, generator=rng())
    before, changed = x.clone(), FOR_IMAGES[name](x, 6, rng())
    assert torch.equal(x, before)
    assert torch.equal(changed, FOR_IMAGES[name](x, 6, rng()))
    assert not torch.allclose(changed, x)
    assert x.min() - 1e-5 <= changed.min() <= changed.max() <= x.max() + 1e-5
    assert FOR_IMAGES[name](torch.ones(1, *shape), 1, rng()).isfinite().all()


def test_what_a_stand_in_claims_to_resemble_exists_and_the_usual_ones_move_nothing():
    assert {name for s in FOR_IMAGES.values() for name in s.resembles} <= set(shifts.names())
    x = torch.zeros(20, 1, 16, 16)
    x[:, :, 8, 5] = 1
    for name in ("filters", "tones", "splices"):
        assert (FOR_IMAGES[name](x, 20, rng()).flatten(1).argmax(1) == 8 * 16 + 5).all()


@pytest.mark.parametrize("name", FOR_TABLES)
def test_a_table_stand_in_leaves_a_flag_a_flag(name):
    x = torch.randn(200, 3, generator=rng())
    x[:, 2] = x[:, 2] > 0
    changed = FOR_TABLES[name](x, 200, rng())
    assert set(changed[:, 2].tolist()) == {0, 1}
    assert (changed[:, :2] != x[:, :2]).float().mean() > 0.15


def test_a_batch_keeps_its_labels_but_for_senseless_stand_ins():
    keeps, senseless = (shifts.StandIn(lambda x, g: x + 100, flag) for flag in (False, True))
    x = PartialBatchAugment((keeps, senseless), 0.5)(torch.arange(8.0)[:, None], rng())
    assert x[:, 0].tolist() == [100, 101, 106, 107, 4, 5, 6, 7]


@pytest.mark.parametrize(("by_angle", "floor"), [(False, 0.5), (True, 0.05)])
def test_distances_equal_scipys(by_angle, floor):
    known, new = torch.randn(2, 40, 6, generator=rng(), dtype=torch.float64) * torch.arange(1, 7)
    new_points, points = ((each - known.mean(0)).numpy() for each in (new, known))
    if by_angle:
        new_points, points = normalize(new_points), normalize(points)
    else:
        new_points, points = new_points / points.std(0), points / points.std(0)
    centres = centres_of(torch.from_numpy(points))
    expected = np.log(cdist(new_points, normalize(centres) if by_angle else centres).min(1) + floor)
    assert_allclose(FeatureBank.of(known, by_angle).signals(new)[:, 0], expected, atol=1e-3)


def test_a_known_growth_of_the_variance_is_recovered():
    rng = np.random.default_rng(0)
    signal = rng.uniform(-4, 6, 20_000)
    truth = 0.3 + 0.5 * np.maximum(signal - 2, 0) + 0.7 * np.maximum(-2 - signal, 0)
    y = rng.normal(size=20_000) * np.exp(truth / 2)
    rows = ScoredRows(
        torch.tensor(signal[:, None]),
        Scored(distribution_of(Prediction.from_gaussians(0 * y, 1)), y),
    )
    growth = fit_distance_temperature(ProxyShiftResults(lambda x: x, rows, [], None), 0)
    assert_allclose(growth(rows.signals).log(), truth, atol=0.15)


def test_on_images_it_doubts_noise_alike_in_any_batch_and_after_loading(digits, tmp_path):
    X, y, X_test, y_test = digits
    model = Classifier("lenet5", "shift-aware(ensemble(members=2))", **QUICK).fit(X, y)
    plain = Classifier("lenet5", "ensemble(members=2)", **QUICK).fit(X, y)
    noise = np.random.default_rng(0).random(X_test.shape)
    assert model.score(X_test, y_test) > plain.score(X_test, y_test) - 0.05
    assert (
        model.predict_dist(noise).confidence.mean()
        < 0.25
        < plain.predict_dist(noise).confidence.mean()
    )
    model.save(tmp_path / "m")
    rows, loaded = (
        np.concatenate([X_test[:3], noise[:3]]),
        dubito.load(tmp_path / "m", device="cpu"),
    )
    alone = np.vstack([loaded.predict_proba(row[None]) for row in rows])
    assert_allclose(alone, model.predict_proba(rows), atol=1e-4)


def test_on_a_table_ordinary_rows_keep_the_bases_prediction_and_far_ones_widen(line):
    X, y = line
    plain = Regressor("mlp", "ensemble", validation=0.3, **QUICK).fit(X, y)
    method = methods.ShiftAware(calibrate=[lambda x, g: 4 * x, "clusters"], caution=1)
    model = Regressor("mlp", method, validation=0.3, **QUICK).fit(X, y)
    near, far = (model.predict_dist(s * X).std / plain.predict_dist(s * X).std for s in (1, 4))
    assert np.median(near) == pytest.approx(1)
    assert np.median(far) > 1.1
    assert_allclose(model.predict(4 * X), plain.predict(4 * X))


def test_unlabelled_rows_make_it_warier_of_their_like(line):
    X, y = line
    model = Regressor("mlp", "shift-aware(caution=0)", validation=0.3, **QUICK)
    widths = [
        model.fit(X, y, unlabelled=rows).predict_dist(3 * X).std.mean() for rows in (X, 3 * X)
    ]
    assert widths[1] > 1.05 * widths[0]


def test_the_outlying_cluster_is_left_out():
    X = np.random.default_rng(0).normal(size=(300, 2))
    X[:30] += 30
    _, rest, cluster = without_a_cluster(*planned(X, X[:, 0], 1, validation=0.1))
    assert cluster.x.min() > 2 > max(rest.train.x.max(), rest.validation.x.max())


def test_without_leaves_out_what_resembles_a_shift(digits):
    plan, data = planned(digits.X_train[:50], digits.y_train[:50])
    method = methods.ShiftAware(calibrate=["patches", "masks"], without=["translation", "contrast"])
    resolved = method.resolve(plan, data)
    assert (resolved.train, resolved.calibrate) == (("filters", "scrambles"), ("masks",))


def test_select_keeps_the_value_with_the_lowest_loss_on_the_stand_in(blobs):
    def negated(x, generator):
        return -x

    plan, data = planned(*blobs, 1, validation=0.25)
    rates, (x, y) = (1e-5, 0.05), (data.validation.x, data.validation.y)
    models = [methods.Single().fit(plan.using(lr=lr), data) for lr in rates]
    for caution, best in ((0, 1), (1, 0)):
        fitted = methods.Select(methods.Single(), "lr", rates, negated, caution).fit(plan, data)
        losses = [
            metrics.nll(m.predict(x), y) + caution * metrics.nll(m.predict(-x), y) for m in models
        ]
        assert_allclose(fitted.details()["losses"], losses, rtol=1e-5)
        assert_array_equal(fitted.predict(x).probs, models[best].predict(x).probs)


def test_select_reaches_into_a_nested_method(blobs):
    method = "select(moe(2, gate_method=laplace), 'gate_method.prior_variance', [0.1, 10])"
    model = Classifier("mlp", method, **QUICK)
    assert "prior_variance=" in model.fit(*blobs).details_["chosen"]


def test_a_relaxed_gate_is_the_plain_one_at_a_temperature(blobs):
    X, y = blobs
    method = "moe(experts=3, localised=true, generalist=0.02{})"
    plain, relaxed = (
        Classifier("mlp", method.format(more), validation=0.4, **QUICK).fit(X, y)
        for more in ("", ", relax=true")
    )
    model, rows = relaxed.dubito_model_, np.vstack([X, 5 * X[:, ::-1]])
    heat = model.fitted.temperature(model.inputs.encode(rows)).numpy()
    p, before = relaxed.predict_dist(rows), plain.predict_dist(rows)
    assert_allclose(p.weights, softmax(np.log(before.weights) / heat, 0), atol=1e-9)
    assert_array_equal(p.member_log_probs, before.member_log_probs)
    assert np.median(heat[120:]) > 1.2 * np.median(heat[:120])


@pytest.mark.parametrize(
    ("net", "shape", "settings", "expected"),
    [
        ("auto", (1, 8, 8), {}, "shift-aware(specialists("),
        (Small, (4,), {}, "shift-aware(train=[], calibrate=[resampled"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(6, 3)), (3, 2), {}, "temperature(ensemble)"),
        ("auto", (1, 8, 8), {"validation": 0}, "ensemble"),
    ],
)
def test_what_auto_is(net, shape, settings, expected):
    X, y = np.random.default_rng(0).random((210, *shape)), np.arange(210) % 3
    assert Classifier(net, epochs=1, **settings).fit(X, y).method_.startswith(expected)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("shift-aware", {"validation": 0}, "validation above 0"),
        ("shift-aware(train=[filters])", {}, "does not suit rows"),
        ("shift-aware(calibrate=[resample])", {}, "Did you mean 'resampled'"),
        ("shift-aware(train=[clusters])", {}, "Move it to calibrate"),
        (methods.ShiftAware(calibrate=lambda x, g: x[:, 1:]), {}, "returned"),
        ("select(ncl, wieght, [1])", {}, "Did you mean 'weight'"),
        ("select(single, lr)", {}, "Give values"),
        ("select(single, lr, [0.1, -1])", {}, "lr must be"),
        ("moe(relax=true, top_k=2)", {}, "top_k"),
        ("ensemble", {}, "leave unlabelled out"),
    ],
)
def test_what_cannot_work_is_refused_before_training(blobs, monkeypatch, method, settings, message):
    monkeypatch.setattr("dubito.methods.single.train", None)
    with pytest.raises(DubitoError, match=message):
        Classifier(method=method, **settings).fit(*blobs, unlabelled=blobs[0])
