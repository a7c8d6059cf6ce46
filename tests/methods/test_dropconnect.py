from dataclasses import replace

import numpy as np
import pytest
import torch
from support import planned
from torch import nn

from dubito.methods import DropConnect
from dubito.uncertainty.likelihoods.gaussian import Gaussian


def linear():
    return nn.Linear(4, 1, bias=False)


def test_a_linear_model_has_the_moments_of_independent_masks(line):
    plan, data = planned(*line, members=1, net=linear, lr=0.05)
    fitted = DropConnect(rate=0.25, passes=1000).fit(replace(plan, likelihood=Gaussian()), data)
    (w,) = fitted.network.weights[0]["weight"]
    drawn = torch.cat([own["weight"] for own in fitted.networks.weights]) / w
    assert drawn.unique().tolist() == pytest.approx([0, *[4 / 3] * (len(drawn.unique()) - 1)])
    np.testing.assert_allclose(drawn.mean(0), 1, atol=0.06)
    np.testing.assert_allclose(drawn.T.cov(), np.eye(4) * 0.25 / 0.75, atol=0.04)


def test_training_under_masks_is_ridge_regression(line):
    plan, data = planned(*line, 3, net=linear, lr=0.03, schedule="cosine", epochs=60)
    fitted = DropConnect(rate=0.5, passes=2).fit(plan, data)
    x, y = data.train.x, data.train.y
    expected = torch.linalg.solve(x.T @ x + x.square().sum(0).diag(), x.T @ y)
    found = torch.cat([part.network.weights[0]["weight"] for part in fitted.parts])
    assert next(fitted.runs()).execution == "stacked"
    torch.testing.assert_close(found.mean(0), expected, atol=0.04, rtol=0)
