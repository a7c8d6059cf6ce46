"""What must make no difference to a prediction, for every method."""

import json
import pickle
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import FOR_TABLES, python

from dubito import Classifier, Regressor, methods

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.normal(size=(60, 3)), columns=[*"abc"]).assign(d=[*"uvw"] * 20)
NUMBERS = (X.a + (X.d == "u") + _rng.normal(size=60) / 4).to_numpy()
TARGETS = {Classifier: np.digitize(NUMBERS, [-0.5, 0.3, 1]), Regressor: NUMBERS}
SETTINGS = {"net": "mlp(hidden=[4])", "epochs": 3, "lr": 0.02, "validation": 0.4, "device": "cpu"}
# Fewer members than the defaults, where those are slow.
SMALLER = {
    "blend": "blend(folds=2, repeats=1)",
    "hyper-ensemble": "hyper-ensemble(size=2, trials=2, seeds=2)",
    "stacking": "stacking([single, linear], folds=2)",
    **{name: f"{name}(passes=3)" for name in ("mc-dropout", "concrete-dropout", "dropconnect")},
    **{name: f"{name}(samples=3)" for name in methods.names() if name.startswith(("swag", "vari"))},
}
CASES = [(Classifier, SMALLER.get(name, name)) for name in FOR_TABLES]
CASES += [(Regressor, SMALLER.get(name, name)) for name in ("auto", "blend", "laplace", "moe")]


def numbers(model, rows=X):
    p = model.predict_dist(rows)
    return np.column_stack([getattr(p, "probs", p.point), p.aleatoric, p.epistemic])


def state_of_the_process():
    generators = (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
    )
    settings = torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()
    return generators, settings, torch.backends.mkldnn.matmul.fp32_precision


@pytest.fixture(scope="module")
def fitted():
    """Each case's model, with what it predicts."""
    models = {(k, method): k(method=method, **SETTINGS).fit(X, TARGETS[k]) for k, method in CASES}
    return {case: (model, numbers(model)) for case, model in models.items()}


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0].__name__}-{case[1]}")
def case(request, fitted):
    return *fitted[request.param], TARGETS[request.param[0]]


def test_the_order_of_columns_and_rows_and_the_size_of_the_batch(case):
    model, expected, _ = case
    turned = X[X.columns[::-1]]
    assert_array_equal(numbers(model, turned), expected)
    assert_array_equal(numbers(model, pl.from_pandas(turned)), expected)
    assert_allclose(numbers(model, X[::-1])[::-1], expected, atol=1e-9)
    assert_allclose(numbers(model, X[7:8]), expected[7:8], atol=1e-9)


def test_pickle_and_another_default_type(case):
    model, expected, y = case
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(numbers(pickle.loads(pickle.dumps(model))), expected)
        assert_array_equal(numbers(clone(model).fit(X, y)), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_clones_in_two_threads_and_the_state_that_they_leave(case):
    model, expected, y = case
    before, fresh = state_of_the_process(), pickle.loads(pickle.dumps(model))
    with warnings.catch_warnings(), ThreadPoolExecutor(2) as pool:
        fits = list(pool.map(lambda twin: numbers(twin.fit(X, y)), [clone(model), clone(model)]))
        predictions = list(pool.map(numbers, [fresh] * 4))
    assert_array_equal(fits + predictions, [expected] * 6)
    assert state_of_the_process() == before


def test_a_new_process(fitted, tmp_path):
    for number, (model, _) in enumerate(fitted.values()):
        model.save(tmp_path / f"{number:03}.dubito")
    X.to_pickle(tmp_path / "rows")
    code = f"""
import json, pathlib, dubito, pandas
folder = pathlib.Path({str(tmp_path)!r})
X = pandas.read_pickle(folder / "rows")
each = [dubito.load(file, device="cpu").predict_dist(X) for file in sorted(folder.glob("*.dubito"))]
print(json.dumps([[getattr(p, "probs", p.point).tolist(), p.epistemic.tolist()] for p in each]))"""
    found = json.loads(python("-c", code).stdout)
    for (answers, epistemic), (_, expected) in zip(found, fitted.values(), strict=True):
        assert_allclose(np.reshape(answers, (60, -1)), expected[:, :-2], atol=1e-9)
        assert_allclose(epistemic, expected[:, -1], atol=1e-9)


@pytest.mark.parametrize("method", ["auto", "augmented", "test-time-augmentation(views=2)", "moe"])
def test_images_under_another_default_type(method, digits):
    settings = SETTINGS | {"net": "lenet5", "epochs": 1, "augment": "crop-flip", "clip": 1.0}
    model, X, y = Classifier(method=method, **settings), digits.X_train[:60], digits.y_train[:60]
    expected = numbers(model.fit(X, y), X)
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(numbers(clone(model).fit(X, y), X), expected)
    finally:
        torch.set_default_dtype(torch.float32)
