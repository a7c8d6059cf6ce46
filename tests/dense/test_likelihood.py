import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scenes import scenes
from sklearn.metrics import jaccard_score, roc_auc_score
from torch import nn
from torch.nn import functional as F

import dubito
from dubito import Classifier, DubitoError, Regressor
from dubito.uncertainty.dense_prediction import sample_of
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.maps import interpolated
from dubito.uncertainty.metrics.dense import entities_in

THREE = Dense(Categorical.of(np.arange(3)), (4, 6), 255)


class Plain(nn.Sequential):
    def __init__(self, outputs):
        super().__init__(nn.Flatten(), nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, outputs))


class OnePixel(Plain):
    def forward(self, x):
        return super().forward(x)[..., None, None]


@pytest.mark.parametrize("method", ["ensemble(members=2)", "ncl(members=2)", "swag(samples=3)"])
@pytest.mark.parametrize(
    ("kind", "data", "outputs"), [(Classifier, "blobs", 3), (Regressor, "line", 2)]
)
def test_images_of_one_pixel_give_the_ordinary_model(request, kind, data, outputs, method):
    X, y = request.getfixturevalue(data)
    X = X.astype(np.float32)[..., None, None]

    def fitted(net, y):
        model = kind(lambda: net(outputs), method, epochs=8, batch_size=16)
        return model.fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])

    plain, dense = fitted(Plain, y), fitted(OnePixel, y[:, None, None])
    for name in ("aleatoric", "epistemic", "probs" if kind is Classifier else "mean"):
        each = (getattr(model.predict_dist(X), name) for model in (dense, plain))
        assert_allclose(next(each)[:, 0, 0], next(each), 1e-4, 1e-5)
    if kind is Classifier:
        sets = (model.predict_set(X, 0.8, by_class=True) for model in (dense, plain))
        assert_array_equal(next(sets)[:, 0, 0], next(sets))
    else:
        ends = np.stack(dense.predict_interval(X))[..., 0, 0]
        assert_allclose(ends, plain.predict_interval(X), 1e-4, 1e-4)


@pytest.mark.parametrize("grid", [(4, 6), (2, 3)])
def test_a_rows_loss_is_torchs_over_the_pixels_that_count(grid):
    rng = torch.Generator().manual_seed(0)
    logits, y = torch.randn(5, 3, *grid, generator=rng), torch.randint(3, (5, 4, 6), generator=rng)
    y[:, 0], y[4] = 255, 255
    found = THREE.nll(THREE.read(logits)[None], THREE.encode(y.numpy())[None])[0]
    full = F.interpolate(logits, (4, 6), mode="bilinear")
    expected = [F.cross_entropy(full[[row]], y[[row]], ignore_index=255) for row in range(4)]
    assert_allclose(found, [*expected, 0], 1e-5)


def test_a_coarse_map_is_enlarged_as_torch_would():
    logits = torch.randn(2, 3, 3, 4, generator=torch.Generator().manual_seed(0))
    found = interpolated(THREE.distribution(THREE.read(logits)[None]), (7, 9), np.arange(63))
    expected = F.interpolate(logits, (7, 9), mode="bilinear").softmax(1).movedim(1, -1)
    assert_allclose(found.answers().exp(), expected.reshape(-1, 3), atol=1e-6)


def depths(rows, seed):
    """Depth follows the first channel, and its noise the second. A tenth is not measured."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 2, 8, 8), np.float32)
    mean, noise = 10 + 5 * X[:, 0], 0.2 + X[:, 1]
    y = np.where(rng.random(mean.shape) < 0.1, np.nan, rng.normal(mean, noise))
    return X, y, mean, noise


def pointwise(outputs=2):
    return nn.Sequential(nn.Conv2d(2, 16, 1), nn.Tanh(), nn.Conv2d(16, outputs, 1))


@pytest.mark.parametrize("likelihood", ["auto", "positive"])
def test_depth_has_the_noise_that_it_was_made_with(likelihood):
    settings = {"epochs": 40, "batch_size": 16, "lr": 0.02, "schedule": "cosine", "patience": None}
    model = Regressor(pointwise, "ensemble(members=2)", likelihood=likelihood, **settings)
    model.fit(*depths(300, 0)[:2])
    X, y, mean, noise = depths(200, 1)
    p, (lower, upper) = model.predict_dist(X), model.predict_interval(X)
    assert np.abs(p.mean - mean).mean() < 0.12
    assert np.abs(np.sqrt(p.aleatoric) / noise - 1).mean() < 0.15
    # With 30 images to calibrate on, a level of 0.9 is taken as 0.93.
    for part in (noise < 0.5, noise > 0.9):
        assert 0.89 < ((lower <= y) & (y <= upper))[part & ~np.isnan(y)].mean() < 0.96
    assert_array_equal(np.isnan(p.log_prob(y)), np.isnan(y))


def test_a_prediction_has_an_axis_for_each_of_the_images(segmenter):
    X, y = scenes(5, 1)
    p = segmenter.predict_dist(X)
    assert p.probs.shape == segmenter.predict_set(X).shape == (5, 12, 16, 3)
    assert (p.epistemic.shape, segmenter.unfamiliar(X).shape) == ((5, 12, 16), (5,))
    assert_allclose(np.exp(p.member_log_probs).mean(0), p.probs, atol=1e-6)
    assert_array_equal(segmenter.predict(X), p.probs.argmax(-1))
    assert_allclose(p[1:3].member(1).probs, np.exp(p.member_log_probs[1, 1:3]), atol=1e-6)
    true = np.take_along_axis(p.probs, y.clip(0, 2)[..., None], -1)[..., 0]
    assert_allclose(p.log_prob(y), np.where(y == 255, np.nan, np.log(true)), atol=1e-6)


def test_a_large_prediction_works_its_rows_out_again(segmenter, monkeypatch):
    X = scenes(5, 1)[0]
    kept = segmenter.predict_dist(X)
    monkeypatch.setattr("dubito.use.predict.maps._MOST_KEPT", 10_000)
    monkeypatch.setattr("dubito.uncertainty.maps._VALUES_AT_ONCE", 100)
    assert_allclose(segmenter.predict_dist(X).probs, kept.probs, atol=1e-6)


def test_scores_are_scikit_learns_over_the_pixels_that_count(segmenter):
    X, y = scenes(20, 1, noise=200)
    p, counted = segmenter.predict_dist(X), y != 255
    found = dubito.evaluate(segmenter, X, y).to_frame().iloc[0]
    truth, predicted = y[counted], p.point[counted]
    assert_allclose(found["miou"], jaccard_score(truth, predicted, average="macro"))
    assert_allclose(found["auroc_wrong"], roc_auc_score(truth != predicted, p.total[counted]), 1e-5)
    assert_allclose(found["nll"], -np.nanmean(p.log_prob(y)), 1e-5)


def test_a_sample_of_pixels_stands_for_them_all(segmenter, monkeypatch):
    X, y = scenes(30, 1)
    monkeypatch.setattr("dubito.uncertainty.dense_prediction.FOR_SCORES", 900)
    sample = sample_of(segmenter.predict_dist(X), y)
    assert len(sample.y) <= 900
    shares = np.bincount(sample.y, sample.weight) / sample.weight.sum()
    assert_allclose(shares, np.bincount(y[y != 255]) / (y != 255).sum())


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-a I-a O B-b", {("a", 0, 2), ("b", 3, 4)}),
        ("B-a B-a I-b", {("a", 0, 1), ("a", 1, 2), ("b", 2, 3)}),
        ("O I-a I-a", {("a", 1, 3)}),
        ("S-a B-a E-a I-a", {("a", 0, 1), ("a", 1, 3), ("a", 3, 4)}),
    ],
)
def test_entities_are_read_as_conll_reads_them(tags, expected):
    assert entities_in(tags.split()) == expected


def test_a_module_with_one_answer_for_an_image_is_told_the_shape():
    with pytest.raises(DubitoError, match=r"shape \(rows, 3, height, width\)"):
        Classifier(lambda: nn.Sequential(nn.Flatten(), nn.Linear(576, 3))).fit(*scenes(20))
