"""scikit-learn models as members."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn import ensemble, linear_model
from sklearn.base import clone, is_regressor
from sklearn.model_selection import cross_val_predict
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from dubito.core.data import Data
from dubito.core.expression import Call, to_string
from dubito.core.fitted import Fitted, pooled
from dubito.core.input_spec import ARRAYS
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.errors import DubitoError, check_choice
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.prediction import Prediction
from dubito.methods.combining.sklearn_conversion import Function, can_convert, convert_sklearn
from dubito.methods.combining.weights import per_member

# For each name, its classifier and its regressor.
NAMED: dict[str, tuple[Callable[[], Any], ...]] = {
    "gradient-boosting": (
        partial(ensemble.HistGradientBoostingClassifier, l2_regularization=1.0),
        ensemble.HistGradientBoostingRegressor,
    ),
    "random-forest": (
        partial(ensemble.RandomForestClassifier, min_samples_leaf=3),
        partial(ensemble.RandomForestRegressor, min_samples_leaf=3),
    ),
    "extra-trees": (
        partial(ensemble.ExtraTreesClassifier, min_samples_leaf=3),
        partial(ensemble.ExtraTreesRegressor, min_samples_leaf=3),
    ),
    "linear": (partial(linear_model.LogisticRegression, max_iter=1000), linear_model.Ridge),
}

# A forest's vote can be 0, and so is a class that a fold lacks; neither is a certainty.
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class SklearnMember(Method):
    """A scikit-learn model, or the `Call` of a named one. It sees each encoded row flattened.

    A regressor gives a mean alone, so its variance is that of its residuals on the validation
    rows, or under cross-validation where there are none.
    """

    source: Any

    supported_inputs = ARRAYS

    def __post_init__(self) -> None:
        usable = hasattr(self.source, "get_params") and not isinstance(self.source, type)
        if not (usable or isinstance(self.source, Call)):
            raise DubitoError(
                f"A member is a method, an estimator, a scikit-learn model or a string; got "
                f"{self.source!r}. For a module of your own, pass dubito.Classifier(net=...) or "
                "dubito.Regressor(net=...)."
            )

    @classmethod
    def named(cls, call: Call) -> SklearnMember:
        if call.args:
            raise DubitoError(f"Give the options of {call.name} by name, as scikit-learn has them.")
        return cls(call)

    def __str__(self) -> str:
        return (
            to_string(self.source) if isinstance(self.source, Call) else type(self.source).__name__
        )

    def check(self, plan: Plan) -> None:
        """Refuse a model that does not suit the task, and warn of one that cannot be saved."""
        model = self._make(plan)
        if plan.likelihood.task == "classification" and not hasattr(model, "predict_proba"):
            raise DubitoError(
                f"{self} gives no probabilities. Use a classifier with predict_proba."
            )
        if plan.likelihood.task == "regression" and not is_regressor(model):
            raise DubitoError(f"{self} is not a regressor. Use one that predicts numbers.")
        if plan.row_weights is not None and not has_fit_parameter(model, "sample_weight"):
            raise DubitoError(f"{self} takes no weights for its rows. Use a model that does.")
        if not can_convert(model):
            warnings.warn(
                f"{self} cannot be stored without pickle, so this model will predict but cannot "
                "be saved. scikit-learn's trees, forests, gradient boosting and linear models can.",
                stacklevel=5,
            )

    def fit(self, plan: Plan, data: Data) -> Fitted:
        return pooled([self._fit(*each) for each in per_member(plan, data, str(self))])

    def _fit(self, plan: Plan, data: Data) -> Fitted:
        x, y, model = _matrix(data.train), data.train.y.numpy(), self._make(plan)
        weights = {} if plan.row_weights is None else {"sample_weight": plan.row_weights[0].numpy()}
        try:
            model.fit(x, y, **weights)
        except ValueError as error:
            raise DubitoError(f"{self} could not be fitted: {error}") from error
        function, likelihood = convert_sklearn(model, x[:64]), plan.likelihood
        if likelihood.task == "classification":
            return FittedSklearn(function, likelihood, tuple(model.classes_.tolist()))
        if data.validation is None:
            folds = data.splitter.partition(data.train, 3)
            means, targets = cross_val_predict(model, x, y, cv=folds), data.train.y
        else:
            means, targets = function(_matrix(data.validation)), data.validation.y
        outputs = torch.from_numpy(means).reshape(1, -1, 1)
        return FittedSklearn(function, likelihood.fit_noise([(outputs, targets)]))

    def _make(self, plan: Plan) -> Any:
        if isinstance(self.source, Call):
            model = NAMED[self.source.name][plan.likelihood.task == "regression"]()
            for name, value in self.source.options.items():
                check_choice(f"option of {self.source.name}", name, model.get_params())
                model.set_params(**{name: to_string(value) if isinstance(value, Call) else value})
        else:
            model = clone(self.source)
        unseeded = [k for k, v in model.get_params().items() if "random_state" in k and v is None]
        return model.set_params(**dict.fromkeys(unseeded, plan.seeds[0] % 2**32))


@dataclass(frozen=True, eq=False, repr=False)
class FittedSklearn(Fitted, kind="imported"):
    """A function from rows to class probabilities or a mean, as one member."""

    function: Function
    likelihood: Likelihood
    columns: tuple[int, ...] | None = None
    """The classes that it was fitted on."""
    least_probability: float = _LEAST_PROBABILITY

    @property
    def members(self) -> int:
        return 1

    def predict(self, x: Tensor) -> Prediction:
        outputs = torch.from_numpy(self.function(flattened(x)))
        if self.columns is not None:
            probs = outputs.new_zeros(len(x), self.likelihood.width)
            probs[:, list(self.columns)] = outputs
            outputs = probs.clamp(min=self.least_probability).log()
        return self.likelihood.predict(outputs[None])


def flattened(x: Tensor) -> np.ndarray:
    """Rows as a `Function` takes them, with the values that a tree saw in single precision."""
    return x.flatten(1).float().cpu().numpy().astype(np.float64)


def _matrix(rows: Rows) -> np.ndarray:
    return np.concatenate([flattened(x) for x, _ in rows.chunks(4096)])
