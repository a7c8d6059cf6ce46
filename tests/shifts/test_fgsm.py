import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import dubito
from dubito import Classifier, DubitoError, Regressor, shifts
from dubito.evaluation.comparison.attack import loss_signs

SETTINGS = {"net": "mlp(hidden=[8])", "epochs": 2, "lr": 0.03, "device": "cpu"}


def finite_signs(loss, X):
    return np.sign([loss(X + step) - loss(X - step) for step in 1e-3 * np.eye(X.shape[1])]).T


@pytest.mark.parametrize(
    "method",
    [
        "temperature(ensemble(members=2))",
        "blend(folds=2, repeats=1, others=[linear])",
        "ensemble(laplace(prior_variance=100), members=2)",
        "laplace(structure=all-diagonal, prior_variance=1e-6)",
        "moe(experts=3, top_k=2, gate_method=laplace)",
        "test-time-augmentation(mc-dropout(passes=2), views=2)",
    ],
)
def test_the_signs_are_those_of_finite_differences(blobs, method):
    model, (X, y) = Classifier(method=method, **SETTINGS).fit(*blobs), blobs
    expected = finite_signs(lambda X: -model.predict_dist(X).log_prob(y), X)
    assert (loss_signs(model.dubito_model_, X, y) == expected).mean() > 0.995


def test_a_regression_is_pushed_from_its_target(line):
    model, (X, y) = Regressor(method="ensemble", **SETTINGS).fit(*line), line
    expected = finite_signs(lambda X: (model.predict(X) - y) ** 2, X)
    assert (loss_signs(model.dubito_model_, X, y) == expected).mean() > 0.995


def test_a_sure_linear_model_loses_its_margin_by_the_closed_form():
    layer = nn.Linear(4, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[300.0, -100, 0, 200]]), torch.zeros(1)
    model = dubito.wrap([nn.Sequential(nn.Flatten(), layer)], task="classification", classes=[0, 1])
    X = np.array([0.5, 0.5, 0.5, 0.05], np.float32).reshape(1, 1, 2, 2)
    assert_array_equal(loss_signs(model.dubito_model_, X, np.ones(1, int)).ravel(), [-1, 1, 0, -1])
    frame = dubito.evaluate(model, X, [1], shifts="fgsm(levels=[0.3])").to_frame()
    # The last pixel stops at 0, so the logit goes from 110 to 60 - 80 + 0.
    assert_allclose(frame["nll"], [0, 20], atol=1e-3)


def test_a_table_moves_by_each_columns_range():
    X = np.array([[0.0, 100], [1, 300], [2, 500]])
    moved = shifts.FGSM().along(np.array([[1, -1]] * 3), X, 0.25)
    assert_array_equal(moved, [[0.5, 100], [1.5, 200], [2, 400]])


def test_what_has_no_gradient_is_refused(blobs):
    X, y = blobs
    piped = make_pipeline(StandardScaler(), Classifier(method="single", **SETTINGS))
    for model, rows, message in [
        (Classifier(method="bma(members=[extra-trees])"), X, "a part of this model"),
        (piped, X, "through a Pipeline"),
        (Classifier(method="single", **SETTINGS), pd.DataFrame(X), "DataFrame's columns"),
    ]:
        with pytest.raises(DubitoError, match=message):
            dubito.evaluate(model.fit(rows, y), rows, y, shifts="fgsm")
    with pytest.raises(DubitoError, match="needs a model"):
        shifts.FGSM().apply(np.zeros((1, 1, 2, 2)), 0.1)
