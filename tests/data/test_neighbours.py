"""`unfamiliar`, where it looks at a backbone's features or at a module's own."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize
from tiny_backbones import STRANGE, sentences
from torch import nn

import dubito
from dubito import Classifier, DubitoError
from dubito.core.repeats import distinct
from dubito.use.drift.neighbours import Directions, Neighbours

QUICK = {"epochs": 8, "lr": 0.02, "device": "cpu"}


def test_the_distance_is_the_slow_obvious_one():
    rng, classes = np.random.default_rng(0), np.arange(100) // 5
    known, new = (normalize(rng.normal(size=(n, 8))).astype(np.float32) for n in (100, 9))
    found = Neighbours.of("", Directions(0, 8), torch.from_numpy(known), torch.from_numpy(classes))
    residuals = known - known.reshape(20, 5, 8).mean(1)[classes]
    covariance = residuals.T @ residuals / np.square(residuals).sum() * 8
    whitening = np.linalg.inv(sqrtm(np.eye(8) + covariance / 2))
    centres = normalize(normalize(known @ whitening).reshape(20, 5, 8).mean(1))
    spacing = np.sort(cdist(centres, centres))[:, 1:3].mean(1)
    spacing = np.maximum(spacing, np.quantile(spacing, 0.25))
    expected = [
        row.min() + 0.9 * (spacing.max() - spacing[row.argsort()[:12]].mean())
        for row in cdist(normalize(new @ whitening), centres)
    ]
    assert_allclose(found.distances_of(torch.from_numpy(new)), expected, rtol=2e-3)


def test_copies_are_found_through_rounding_and_kept_apart_by_their_targets():
    rng = np.random.default_rng(0)
    kinds, y = rng.integers(0, 40, 200), rng.integers(0, 2, 200)
    x = rng.normal(size=(40, 8))[kinds] + rng.normal(0, 1e-7, (200, 8))
    _, first, counts = np.unique(2 * kinds + y, return_index=True, return_counts=True)
    found = distinct(torch.from_numpy(x), torch.from_numpy(y))
    assert_array_equal(np.stack(found), [np.sort(first), counts[first.argsort()]])


def test_texts_on_another_subject_are_flagged_and_false_alarms_match_the_rate(tmp_path):
    # A limit of 1% rests on nine training rows, so one model's rate may be half or double.
    models = [Classifier().fit(*sentences(900, seed)) for seed in (0, 2, 3, 4)]
    model, ordinary = models[0], sentences(1000, seed=1)[0]
    for rate in (0.01, 0.05, 0.2):
        alarms = np.mean([each.unfamiliar(ordinary, rate) for each in models])
        assert 0.5 * rate < alarms < 1.5 * rate
    strange = [" ".join(words) for words in np.random.default_rng(0).choice(STRANGE, (50, 6))]
    assert model.unfamiliar(strange).mean() > 0.9
    assert model.drift(strange).drifted.all()
    assert not model.drift(ordinary).drifted.any()
    assert not model.drift(sentences(900)[0]).drifted.any()
    model.save(tmp_path / "m")
    loaded = dubito.load(tmp_path / "m")
    assert_array_equal(loaded.unfamiliar(ordinary, 0.2), model.unfamiliar(ordinary, 0.2))


def test_a_rate_is_checked_and_one_too_small_for_the_rows_is_named():
    texts, y = sentences(30)
    model = Classifier().fit(texts, y)
    with pytest.raises(DubitoError, match="rate"):
        model.unfamiliar(texts, rate=5)
    with pytest.warns(UserWarning, match="too few rows for a rate of 0.001"):
        model.unfamiliar(texts, rate=0.001)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(30, 12), nn.Linear(12, 2)

    def forward(self, ids):
        return self.head(self.words(ids).mean(1))


class Steps(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.head = nn.GRU(2, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.steps(x)[0][:, -1])


def tokens(rows, seed, strange=False):
    y = np.arange(rows) % 2
    return np.random.default_rng(seed).integers(0, 10, (rows, 8)) + (
        20 if strange else 10 * y[:, None]
    ), y


def waves(rows, seed, strange=False):
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    pace = (2.5 if strange else 0.2 + 0.3 * y[:, None]) * np.ones((rows, 1))
    angles = pace * np.arange(20) + rng.uniform(0, 6, (rows, 1))
    return np.stack([np.sin(angles), np.cos(angles)], 2) + rng.normal(0, 0.05, (rows, 20, 2)), y


def in_a_dictionary(rows, seed, strange=False):
    ids, y = tokens(rows, seed, strange)
    return {"ids": ids}, y


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("net", "draw"), [(Tokens, tokens), (Steps, waves), (Tokens, in_a_dictionary)]
)
def test_a_users_module_on_tokens_and_sequences(net, draw, wrapped, tmp_path):
    if wrapped:
        torch.manual_seed(0)
        X, y = draw(500, 0)
        X = X.astype(np.float32) if draw is waves else X
        model = dubito.wrap(net(), "classification", device="cpu").calibrate(X, y)
    else:
        model = Classifier(net, "ensemble(members=2)", **QUICK).fit(*draw(500, 0))
    ordinary, strange = draw(1000, 1)[0], draw(100, 2, strange=True)[0]
    assert 0.01 < model.unfamiliar(ordinary, 0.05).mean() < 0.09
    assert model.unfamiliar(strange, 0.05).mean() > 0.8
    model.save(tmp_path / "m")
    assert_array_equal(
        dubito.load(tmp_path / "m", net).unfamiliar(strange), model.unfamiliar(strange)
    )
