"""`wrap`: which kind of model a user has given, and the estimator over it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from dubito.arrays import to_column
from dubito.choices import TASKS
from dubito.data.inputs import Unread
from dubito.errors import DubitoError, check_choice, listed
from dubito.model.estimators import Classifier, Regressor, estimator_for
from dubito.model.model import WRAPPED, Model
from dubito.model.wrapping.dense import model_of_dense_hub
from dubito.model.wrapping.foreign import Foreign
from dubito.model.wrapping.modules import member_shares, model_of_modules
from dubito.model.wrapping.own_models import OwnModels
from dubito.model.wrapping.sources import HubSource, SavedPredictions, Source
from dubito.nets.backbones.classifier import HubClassifier, is_pipeline
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian


def wrap(
    modules: Any = None,
    task: str | None = None,
    *,
    classes: Any = None,
    columns: Any = None,
    weights: Any = None,
    ignore: Any = "auto",
    device: Any = "auto",
) -> Classifier | Regressor:
    """An estimator over a model that you have, which needs only `calibrate`.

    Parameters
    ----------
    modules : estimator, callable, str, path, pipeline, Module, list or None
        A fitted model with scikit-learn's interface; a function from rows to probabilities or
        numbers; a Hugging Face classifier, tagger or segmenter, by name, folder or pipeline; or a
        trained PyTorch module that returns logits, or a mean or (mean, raw variance), for each row
        or for each pixel or token. A list is an ensemble.
    task : str or None
        "classification" or "regression". None is the model's own, and for a function, a module or
        saved predictions it is classification.
    classes : array_like or None
        The names of the outputs' columns, in order. None is the model's own names, or else the
        sorted labels that `calibrate` is given; for a module, 0, 1, ...
    columns : str, list of str or None
        In place of a model: the columns of X that hold its saved predictions. That is one number,
        the probability of the second of two classes, or one probability for each class.
    weights : array_like or None
        The members' shares in the mixture. None is equal shares.
    ignore : int, str or None
        For a segmenter or a tagger, as for a `Classifier`.
    device : str or torch.device
        Where torch predicts: "auto", "cpu", "cuda", "cuda:1" or "mps".

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> reg = wrap(Ridge().fit(X[:200], y[:200])).calibrate(X[200:], y[200:])
    >>> list(reg.predict_table(X[:5]))
    ['prediction', 'std', 'lower', 'upper', 'aleatoric', 'epistemic', 'unfamiliar']
    """
    if task is not None:
        check_choice("task", task, TASKS)
    if (modules is None) == (columns is None):
        raise DubitoError(
            "wrap takes either a model or the columns of its saved predictions. Give one of them."
        )
    is_list = isinstance(modules, list | tuple | nn.ModuleList)
    given = list(modules) if is_list else [modules]
    if given and all(isinstance(each, nn.Module) for each in given):
        model = model_of_modules(given, task or Categorical.task, classes, weights, ignore)
    else:
        source = _source(given, columns)
        model = _foreign(source, task, classes, weights)
        if isinstance(source, HubSource) and source.classifier.grid is not None:
            model = model_of_dense_hub(source.classifier, model.likelihood, ignore)
    return estimator_for(replace(model, device=device), given if len(given) > 1 else given[0])


def _source(given: Sequence[Any], columns: Any) -> Source:
    if columns is not None:
        return SavedPredictions.of(columns)
    if not any(isinstance(each, str | os.PathLike) or is_pipeline(each) for each in given):
        return OwnModels.of(given)
    if len(given) > 1:
        raise DubitoError("wrap takes one Hugging Face model at a time. Give it alone.")
    (model,) = given
    if is_pipeline(model):
        return HubSource(HubClassifier.of_pipeline(model))
    return HubSource(HubClassifier.named(os.fspath(model)))


def _foreign(source: Source, task: str | None, classes: Any, weights: Any) -> Model:
    if task is None:
        task = source.task if classes is None else Categorical.task
    likelihood: Categorical | Gaussian = Gaussian()
    if task == Categorical.task:
        likelihood = Categorical(_classes(source.classes, classes))
    elif classes is not None or len(source.classes):
        raise DubitoError(
            "This model predicts classes, so it is no regressor. Leave task out."
            if classes is None
            else "classes is for classification. Leave it out."
        )
    shares = member_shares(np.ones(source.members) if weights is None else weights, source.members)
    return Model(Unread(), likelihood, WRAPPED, Foreign(source, likelihood, shares))


def _classes(own: np.ndarray, given: Any) -> np.ndarray:
    """None at all leaves them to `calibrate`."""
    if given is None:
        return own
    labels = to_column(given)
    if (
        len(set(labels.tolist())) != len(labels)
        or len(labels) < 2
        or len(own) not in (0, len(labels))
    ):
        about = f"the model's {len(own)} classes ({listed(own)})" if len(own) else "the classes"
        raise DubitoError(f"classes must name each of {about} once; got {labels.tolist()}.")
    if set(labels.tolist()) == set(own.tolist()) and labels.tolist() != own.tolist():
        raise DubitoError(
            f"classes renames the model's classes in their own order, which is {listed(own)}. "
            "Leave it out."
        )
    return labels
