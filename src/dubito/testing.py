"""The contract that every method keeps, as a check for any test runner."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone

from dubito import methods
from dubito.core.method import Method
from dubito.core.recording import NoGradient
from dubito.engine.group import MemberGroup
from dubito.errors import DubitoError, check_choice
from dubito.model.base_estimator import Estimator, model_of
from dubito.model.estimators import ESTIMATORS, load
from dubito.model.model import Model

__all__ = ["check_method"]

_SETTINGS = {"net": "mlp(hidden=[32])", "epochs": 10, "batch_size": 32, "lr": 0.03, "device": "cpu"}


def check_method(
    method: str | Method, task: str = "classification", *, refused: bool = False, **settings: Any
) -> None:
    """Train the method on a small table, and raise AssertionError where it breaks the contract.

    It must learn, predict a row alike in any batch, resume an interrupted run to the same result,
    and save and load.

    Parameters
    ----------
    method : str or Method
        The method to check.
    task : str
        "classification" or "regression".
    refused : bool
        Whether the method does not take this task. It must then raise DubitoError before any
        training.
    **settings : Any
        The estimator's settings, such as `epochs`.
    """
    check_choice("task", task, ESTIMATORS)
    model, (X, y) = (
        ESTIMATORS[task](method=method).set_params(**_SETTINGS | settings),
        _TABLES[task](),
    )
    if refused:
        _check_refusal(model, X, y)
    else:
        check_contract(model, X, y)


def check_contract(model: Estimator[Any], X: np.ndarray, y: np.ndarray) -> None:
    """The same for any estimator, on rows that are easy to learn. It is left fitted."""
    model.fit(X, y)
    _require(
        (score := model.score(X, y)) > 0.9,
        f"It scores only {score:.2f} on an easy table, and needs an accuracy or R² over 0.9.",
    )
    whole = _numbers(model, X)
    _require(bool((whole[:, -2:] >= 0).all()), "An uncertainty is negative or NaN.")
    if hasattr(model, "predict_proba"):
        assert_allclose(whole[:, :-2].sum(1), 1, err_msg="Probabilities must sum to one.")
    _require(model.predict_dist(X[:2]).members == model_of(model).fitted.members, "Wrong members.")
    parts = np.vstack([_numbers(model, X[:1]), _numbers(model, X[1:])])
    assert_allclose(parts, whole, atol=1e-9, err_msg="A row's prediction depends on its batch.")
    assert_array_equal(_numbers(model, X), whole, err_msg="Predicting changes the model.")
    with suppress(NoGradient):  # Trees have none, and nor has a model with `predict` alone.
        _check_answers(model_of(model), X[:8])
    if isinstance(model.method, str):
        assert_equal(str(methods.parse(model.method_)), model.method_, "method_ must read back.")
    with tempfile.TemporaryDirectory() as folder:
        again = _interrupted(clone(model).set_params(checkpoint=folder), X, y)
        assert_array_equal(_numbers(again, X), whole, err_msg="A resumed run gives other results.")
        model.save(file := Path(folder) / "model.dubito")
        loaded = load(file, None if isinstance(model.net, str) else model.net, device="cpu")
    assert_array_equal(_numbers(loaded, X), whole, err_msg="The loaded model gives other results.")
    before, after = [(each.method_, each.execution_, str(each.method)) for each in (model, loaded)]
    assert_equal(after, before, err_msg="The loaded model describes itself differently.")


class _Stop(BaseException):
    """Stands in for Ctrl-C, which a method must not catch."""


def _classes() -> tuple[np.ndarray, np.ndarray]:
    X, classes = np.random.default_rng(0).normal(size=(140, 4)), np.arange(140) % 4
    return X + 5 * np.eye(4)[classes], classes


def _line() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(140, 4))
    return X, X @ [2, -1, 0, 0] + 0.2 * rng.normal(size=140)


_TABLES = {"classification": _classes, "regression": _line}


def _numbers(model: Estimator[Any], X: np.ndarray) -> np.ndarray:
    p = model.predict_dist(X)
    return np.column_stack([getattr(p, "probs", p.point), p.aleatoric, p.epistemic])


def _require(kept: bool, otherwise: str) -> None:
    if not kept:
        raise AssertionError(otherwise)


def _check_answers(model: Model, X: np.ndarray) -> None:
    x = model.inputs.encode(X)
    predicted = model.fitted(x)
    with torch.enable_grad():
        answers = model.fitted.answers(x.requires_grad_())
    _require(answers.requires_grad, "Its answers have no gradient.")
    found, expected = answers.detach(), predicted.answers()
    if hasattr(predicted, "probs"):  # The log of a tiny probability is mostly rounding.
        found, expected = found.exp(), expected.exp()
    assert_allclose(found, expected, atol=1e-5, err_msg="Answers and predictions differ.")


def _check_refusal(model: Estimator[Any], X: np.ndarray, y: np.ndarray) -> None:
    with patch.object(
        MemberGroup, "train", side_effect=AssertionError("It trains before it refuses.")
    ):
        try:
            model.fit(X, y)
        except DubitoError:
            return
    raise AssertionError("It does not refuse the task.")


def _interrupted(model: Estimator[Any], X: np.ndarray, y: np.ndarray) -> Estimator[Any]:
    """The model after a fit that is stopped in its third epoch and started again."""
    epochs: list[int] = []
    real = MemberGroup.train

    def train(group: MemberGroup, rows: Any, epoch: int, callbacks: Any) -> None:
        epochs.append(epoch)
        if epoch == 2 and epochs.count(2) == 1:
            raise _Stop
        real(group, rows, epoch, callbacks)

    with patch.object(MemberGroup, "train", train):
        try:
            return model.fit(X, y)  # A method need not use the training loop at all.
        except _Stop:
            done = len(epochs)
        model.fit(X, y)
    _require(epochs[done] > 0, "An interrupted run starts again from nothing.")
    return model
