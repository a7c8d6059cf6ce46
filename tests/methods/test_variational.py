from dataclasses import replace

import numpy as np
import pytest
import torch
from support import planned, rows_of
from torch import nn

from dubito import Classifier, DubitoError
from dubito.core.data import Data
from dubito.methods import Variational
from dubito.uncertainty.likelihoods.gaussian import Gaussian


@pytest.mark.parametrize(("kl_weight", "precision"), [(1, 15), (0.5, 29)])
def test_a_linear_model_gets_the_exact_posterior(kl_weight, precision):
    # y = w·x on x = 1, 2, 3, at noise variance 1 and prior precision 1.
    x, y = np.array([[1.0], [2.0], [3.0]]), np.array([1.0, 2.5, 2.0])
    settings = {"net": lambda: nn.Linear(1, 1, bias=False), "lr": 0.1, "schedule": "cosine"}
    plan, _ = planned(x, y, members=10, epochs=200, **settings)
    data = Data(rows_of(torch.tensor(x).float(), torch.tensor(y).float()))
    method = Variational(prior_std=1, kl_weight=kl_weight, start=0.2, samples=60)
    fitted = method.fit(replace(plan, likelihood=Gaussian()), data)
    assert next(fitted.runs()).execution == "stacked"
    drawn = torch.cat([own["weight"] for part in fitted.parts for own in part.networks.weights])
    assert drawn.mean() == pytest.approx(12 / kl_weight / precision, abs=0.03)
    assert drawn.var() == pytest.approx(1 / precision, rel=0.2)


def test_weight_decay_is_refused(blobs):
    with pytest.raises(DubitoError, match="its own prior"):
        Classifier(method="variational", weight_decay=0.1).fit(*blobs)
