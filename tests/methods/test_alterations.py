"""An image's statistics, the detector of alterations, and the flags and alarms that it raises."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal, stats
from scipy.spatial.distance import mahalanobis

import dubito
from dubito import Classifier
from dubito.data.transforms.stand_ins import FOR_IMAGES, colours, covers, images
from dubito.methods.shift import image_statistics
from dubito.methods.shift.alterations import USUAL, AlterationDetector

pytestmark = pytest.mark.filterwarnings("ignore:These rows have shifted")


def pictures(rows, seed, side=16):
    """Smooth, of unlike contrasts, redder than blue, and brighter at the top."""
    draws = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(draws.normal(size=(rows, 3, side, side)), (0, 1, 1, 1))
    noise *= draws.uniform(0.3, 0.9, (rows, 1, 1, 1))
    usual = np.array([0.55, 0.5, 0.4])[:, None, None] + np.linspace(0.1, -0.1, side)[:, None]
    return torch.tensor((usual + noise).clip(0, 1)).float()


def rng():
    return torch.Generator().manual_seed(0)


@pytest.fixture(scope="module")
def detector():
    return AlterationDetector.of(pictures(600, 0), pictures(300, 1))


def test_the_statistics_are_scipys():
    x = 4 * pictures(5, 0).double()
    flat = x.flatten(2).numpy()
    skews, _, together = image_statistics._shapes(1e4 * (x - x.mean((2, 3), True))).split(
        [3, 6, 3], 1
    )
    assert_allclose(skews.sinh(), stats.skew(flat, 2), atol=1e-4)
    assert_allclose(together, [np.corrcoef(one)[np.triu_indices(3, 1)] for one in flat], atol=1e-4)
    expected = ndimage.uniform_filter(x.numpy(), (1, 1, 3, 3), mode="nearest")
    assert_allclose(image_statistics._smoothed(x), expected)
    steps = (2 * x).round()  # On the steps' edges, the soft histogram is the plain one.
    shares = image_statistics._tones(steps / 8)[:, :24].view(5, 8, 3)
    assert_allclose(shares[:, 3], (steps > 3).double().mean((2, 3)))


def test_the_echoes_are_the_autocorrelation_in_half_of_the_directions():
    x = 1e3 * torch.randn(1, 1, 9, 12, generator=rng()).double()
    whole = signal.correlate2d(x[0, 0], x[0, 0])[8:12, 8:15]
    assert_allclose(image_statistics._echoes(x)[0], whole.ravel()[4:] / whole[0, 3], atol=1e-8)


def test_lines_are_whole_rows_or_columns_and_boxes_are_of_one_colour():
    x = pictures(40, 0)[:, :, :11]
    changed = (covers.lines(x, rng()) != x).any(1)
    rows, columns = ((changed.all(way) == changed.any(way)).all(1) for way in (2, 1))
    assert (rows | columns).all()
    assert 10 < (rows & ~columns).sum() < 30
    for boxed, image in zip(covers.boxes(x, rng()), x, strict=True):
        assert boxed[:, (boxed != image).any(0)].unique(dim=1).shape[1] <= 1


def test_the_distance_is_a_mahalanobis_distance(detector):
    known, new = (
        image_statistics.statistics(x / detector.unit, *detector.ends).double().numpy()
        for x in (pictures(600, 0), pictures(300, 1))
    )
    ridge = (0.02 + known.shape[1] / 600) * np.diag((known.std(0) + 0.02) ** 2)
    inverse = np.linalg.inv(np.cov(known.T, bias=True) + ridge)
    logs = np.log1p([mahalanobis(row, known.mean(0), inverse) ** 2 for row in new])
    assert_allclose(detector.evidence(pictures(300, 1))[1][:, 1], stats.zscore(logs), atol=1e-2)


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda x: x + 0.03 * torch.randn(x.shape, generator=rng()), "grain"),
        (lambda x: x.flip(1), "swaps"),
        (lambda x: x.index_fill(3, torch.tensor([4, 11]), 0), "lines"),
        (lambda x: x.flip(2), "turns"),
    ],
)
def test_it_names_the_alteration(detector, change, kind):
    logits, _ = detector.evidence(change(pictures(50, 2)))
    assert ["none", *USUAL][logits.argmax(1).mode().values] == kind


def test_other_units_give_the_same_answer(detector):
    scaled = AlterationDetector.of(255 * pictures(600, 0) - 9, 255 * pictures(300, 1) - 9)
    x = torch.cat([pictures(50, 2), pictures(50, 3).mT])
    assert np.corrcoef(scaled.distances(255 * x - 9), detector.distances(x))[0, 1] > 0.98


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 40), (4, 9, 8)])
def test_blank_tiny_and_wild_images_have_a_distance(shape):
    blank = torch.zeros(5, *shape)
    found = AlterationDetector.of(blank, blank)
    for x in (blank, 1e30 * torch.rand(2, *shape, generator=rng())):
        assert found.distances(x).isfinite().all()
        assert found.signals(x).isfinite().all()


@pytest.mark.parametrize("name", USUAL)
def test_a_stand_in_changes_images_and_keeps_within_their_range(name):
    x = 3 * pictures(40, 0)[:, :, :11] - 1
    changed = FOR_IMAGES[name](x, 40, rng())
    assert x.min() - 1e-5 <= changed.min() <= changed.max() <= x.max() + 1e-5
    assert ((changed - x).abs().amax((1, 2, 3)) > 1e-3).float().mean() > 0.8


def test_a_warp_of_no_severity_moves_nothing_and_a_swap_always_changes(monkeypatch):
    monkeypatch.setattr(images, "severities", lambda x, rng: 0)
    x = pictures(30, 0)[:, :, :11]
    assert_allclose(images.warps(x, rng()), x, atol=1e-5)
    assert (colours.swaps(x, rng()) != x).any((1, 2, 3)).all()


UNPLANNED = {
    "few levels": lambda x: (6 * x).round() / 6,
    "every other line": lambda x: x[:, :, ::2].repeat_interleave(2, 2),
    "a frame": lambda x: torch.nn.functional.pad(x[:, :, 1:-1, 1:-1], [1] * 4),
}


@pytest.fixture(scope="module", params=["auto", "single"])
def model(request):
    X = pictures(1500, 0)
    settings = {"epochs": 3, "validation": 0.4, "device": "cpu"}
    return Classifier("mlp(hidden=[16])", request.param, **settings).fit(X, labels(X))


def labels(X):
    return (X[:, 0, :, :8].mean((1, 2)) > X[:, 0, :, 8:].mean((1, 2))).long()


@pytest.mark.parametrize("name", UNPLANNED)
def test_any_method_flags_what_no_stand_in_does(model, name):
    X = UNPLANNED[name](pictures(100, 5))
    assert model.unfamiliar(X).mean() > 0.8
    assert dubito.monitor(model, X).alarms


def test_ordinary_images_are_flagged_at_the_rate_and_raise_no_alarm(model):
    X = pictures(2000, 6)
    assert model.unfamiliar(X).mean() < 0.025
    assert 0.07 < model.unfamiliar(X, rate=0.1).mean() < 0.14
    assert not any(dubito.monitor(model, batch).alarms for batch in X.split(200))


def test_a_batch_raises_an_alarm_where_few_of_its_images_are_flagged(model):
    X = pictures(200, 7)
    X = X**1.15
    assert model.unfamiliar(X).mean() < 0.15
    assert dubito.monitor(model, X).alarms


def test_the_flag_is_the_gates_own_and_is_the_same_after_loading(model, tmp_path):
    stored = model.dubito_model_
    if model.method == "auto":
        assert stored.reference.alterations is stored.fitted.base.detector
    X = torch.cat([pictures(20, 8), pictures(20, 9).mT])
    model.save(tmp_path / "m")
    assert_array_equal(dubito.load(tmp_path / "m").unfamiliar(X), model.unfamiliar(X))


@pytest.mark.parametrize("groups", [None, np.arange(900) // 30])
def test_images_too_large_to_hold_still_set_the_limit_in_their_hundreds(monkeypatch, groups):
    monkeypatch.setattr("dubito.methods.shift.alterations._MOST_VALUES", 1)
    X = pictures(900, 0)
    model = Classifier("mlp(hidden=[4])", "single", epochs=1).fit(X, labels(X), groups=groups)
    assert len(model.dubito_model_.reference.alterations.scores) >= 150
    assert model.unfamiliar(pictures(1000, 1)).mean() < 0.03
