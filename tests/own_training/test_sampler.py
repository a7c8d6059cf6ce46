"""A WeightedRandomSampler decides what is trained on, and not what is predicted."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

from dubito import Classifier, DubitoError, Regressor

SHARES, MEANS = np.array([0.85, 0.1, 0.05]), np.array([[0, 0], [1.5, 0], [0, 1.5]])
RNG = np.random.default_rng(0)
Y = RNG.choice(3, 4000, p=SHARES)
X = (MEANS[Y] + RNG.normal(size=(4000, 2))).astype(np.float32)
TRUTH = softmax(np.log(SHARES) - ((X[:, None] - MEANS) ** 2).sum(2) / 2, 1)
RUN = {"method": "single", "epochs": 12, "lr": 0.1, "schedule": "cosine", "patience": None}


def loader(weights, y=Y):
    sampler = WeightedRandomSampler(weights, len(weights))
    return DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 64, sampler=sampler)


def net():
    return nn.Linear(2, 3)


def test_batches_are_balanced_and_probabilities_are_true():
    seen = []

    def loss(outputs, y):
        seen.extend(y.tolist() if outputs.requires_grad else ())
        return F.cross_entropy(outputs, y, reduction="none")

    clf = Classifier(net, **RUN, loss=loss).fit(rows := loader(1 / SHARES[Y]))
    assert_allclose(np.bincount(seen) / len(seen), 1 / 3, atol=0.03)
    assert abs(clf.predict_proba(rows) - TRUTH).mean() < 0.01


SITE = np.where(X[:, 0] > 1, 8, 1)


@pytest.mark.parametrize("weights", [SITE, SITE / SHARES[Y]])
def test_the_weight_of_a_site_does_not_pass_for_that_of_a_class(weights):
    assert abs(Classifier(net, **RUN).fit(loader(weights)).predict_proba(X) - TRUTH).mean() < 0.015


@pytest.mark.parametrize("method", ["auto", "moe(experts=2)"])
def test_other_methods_keep_the_true_shares(method, short_searches):
    clf = Classifier(method=method, epochs=4, lr=0.02).fit(loader(1 / SHARES[Y]))
    assert_allclose(clf.predict_proba(X).mean(0), SHARES, atol=0.04)


def test_a_number_keeps_its_mean():
    y = (X[:, 0] + np.random.default_rng(1).normal(size=4000)).astype(np.float32)
    reg = Regressor(lambda: nn.Linear(2, 1), **RUN).fit(loader(np.where(y > 1, 5, 1), y))
    assert abs(reg.predict(X) - X[:, 0]).mean() < 0.06


def test_rows_that_are_never_drawn_are_left_out():
    wrong = np.where(np.arange(4000) < 2000, Y, 2)
    clf = Classifier(net, **RUN).fit(loader((np.arange(4000) < 2000) / SHARES[wrong], wrong))
    assert abs(clf.predict_proba(X) - TRUTH).mean() < 0.02


def test_another_sampler_is_refused():
    rows = DataLoader(loader(SITE).dataset, 64, sampler=SubsetRandomSampler(range(9)))
    with pytest.raises(DubitoError, match="Subset"):
        Classifier(net).fit(rows)
