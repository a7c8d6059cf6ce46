"""scikit-learn models as members."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from dubito.arrays import doubles
from dubito.core.data import Data
from dubito.core.expression import Call, to_string
from dubito.core.fitted import Fitted, pooled
from dubito.core.input_spec import ARRAYS
from dubito.core.method import Method
from dubito.core.plan import Plan
from dubito.core.rows import Rows
from dubito.engine.inference import checked_outputs
from dubito.errors import DubitoError, check_choice
from dubito.lazy import sklearn
from dubito.methods.combining.sklearn_conversion import can_convert, convert_sklearn
from dubito.methods.subplans import per_member
from dubito.nets.tabular import Function, flattened
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood

NAMED = ("gradient-boosting", "random-forest", "extra-trees", "linear")

# A forest's vote can be 0, and so is a class that a fold lacks; neither is a certainty.
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class SklearnMember(Method):
    """A scikit-learn model, or the `Call` of a named one. It sees each encoded row flattened.

    A regressor gives a mean alone, so its variance is that of its residuals on the validation
    rows, or under cross-validation where there are none.
    """

    source: Any

    supported_likelihoods = (Categorical, Gaussian, LimitedLikelihood)
    task_advice = "Use networks as members."
    supported_inputs = ARRAYS
    takes_dense_targets = False
    trains_only_networks = False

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

    def check(self, plan: Plan, data: Data) -> None:
        """Refuse a model that does not suit the task, and warn of one that cannot be saved."""
        parts = {} if isinstance(self.source, Call) else self.source.get_params()
        if any(type(part).__name__ == "FrozenEstimator" for part in [self.source, *parts.values()]):
            raise DubitoError(
                "A member trains from the start, on dubito's own encoding of the rows, which a "
                "frozen model has never seen. Give the model itself, and it will be fitted anew."
            )
        model = self._make(plan)
        if not (task := _task(plan)).suits(model):
            raise DubitoError(f"{self} {task.otherwise}")
        if _weights(
            plan, data.train
        ) is not None and not sklearn.utils.validation.has_fit_parameter(model, "sample_weight"):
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
        x, model = _matrix(data.train), self._make(plan)
        try:
            model.fit(
                x.double().numpy(), data.train.y.numpy(), **_named(_weights(plan, data.train))
            )
        except ValueError as error:
            raise DubitoError(f"{self} could not be fitted: {error}") from error
        fitted = FittedSklearn(convert_sklearn(model, x[:64]), plan.likelihood)
        return _task(plan).finish(fitted, model, data)

    def _make(self, plan: Plan) -> Any:
        if isinstance(self.source, Call):
            model = _task(plan).named[self.source.name]()
            for name, value in self.source.options.items():
                check_choice(f"option of {self.source.name}", name, model.get_params())
                model.set_params(**{name: to_string(value) if isinstance(value, Call) else value})
        else:
            model = sklearn.base.clone(self.source)
        unseeded = [k for k, v in model.get_params().items() if "random_state" in k and v is None]
        return model.set_params(**dict.fromkeys(unseeded, plan.seeds[0] % 2**32))


@dataclass(frozen=True, eq=False, repr=False)
class FittedSklearn(Fitted, kind="imported", holds_rows=False):
    """A function from rows to class probabilities or a mean, as one member."""

    function: Function
    likelihood: Likelihood
    columns: tuple[int, ...] | None = None
    """The classes that it was fitted on."""
    least_probability: float = _LEAST_PROBABILITY

    beyond_networks = "the members that are not networks"
    members = 1

    def forward(self, x: Tensor) -> Distribution:
        outputs = self.function(flattened(x))
        if self.columns is not None:
            places = doubles(self.columns)[:, None] == doubles(range(self.likelihood.width))
            outputs = (outputs @ places.double()).clamp(min=self.least_probability).log()
        elif isinstance(self.likelihood, RegressionLikelihood):
            outputs = self.likelihood.outputs_for(outputs)
        return self.likelihood.distribution(checked_outputs(outputs)[None])


def _with_classes(fitted: FittedSklearn, model: Any, data: Data) -> FittedSklearn:
    return replace(fitted, columns=tuple(model.classes_.tolist()))


def _with_noise(fitted: FittedSklearn, model: Any, data: Data) -> FittedSklearn:
    likelihood = cast(RegressionLikelihood, fitted.likelihood)
    if rows := data.validation:
        parts = [(fitted.function(_matrix(rows)), rows.y, rows.weights)]
    else:
        rows, parts = data.train, []
        x, y, weight = _matrix(rows).double().numpy(), rows.y.numpy(), rows.info.weight
        for kept, held in data.splitter.partition(rows, 3):
            weights = _named(None if weight is None else weight[kept])
            means = sklearn.base.clone(model).fit(x[kept], y[kept], **weights).predict(x[held])
            parts.append((doubles(means), rows.y[held], rows.weights[held]))
    held_out = [(likelihood.outputs_for(m.reshape(1, -1, 1)), y, w) for m, y, w in parts]
    return replace(fitted, likelihood=likelihood.fit_noise(held_out))


def _weights(plan: Plan, rows: Rows) -> Tensor | None:
    return rows.info.weight if plan.row_weights is None else plan.row_weights[0] * rows.weights


def _named(weights: Tensor | None) -> dict[str, Any]:
    """As `fit` takes them. A model that takes none must not be given the name."""
    return {} if weights is None else {"sample_weight": weights.numpy()}


class _Task(NamedTuple):
    """scikit-learn's side of a task."""

    named: dict[str, Callable[[], Any]]
    suits: Callable[[Any], bool]
    otherwise: str
    finish: Callable[[FittedSklearn, Any, Data], FittedSklearn]


def _task(plan: Plan) -> _Task:
    ensemble, linear_model = sklearn.ensemble, sklearn.linear_model
    if plan.likelihood.task == Categorical.task:
        return _Task(
            {
                "gradient-boosting": partial(
                    ensemble.HistGradientBoostingClassifier, l2_regularization=1.0
                ),
                "random-forest": partial(ensemble.RandomForestClassifier, min_samples_leaf=3),
                "extra-trees": partial(ensemble.ExtraTreesClassifier, min_samples_leaf=3),
                "linear": partial(linear_model.LogisticRegression, max_iter=1000),
            },
            lambda model: hasattr(model, "predict_proba"),
            "gives no probabilities. Use a classifier with predict_proba.",
            _with_classes,
        )
    return _Task(
        {
            "gradient-boosting": ensemble.HistGradientBoostingRegressor,
            "random-forest": partial(ensemble.RandomForestRegressor, min_samples_leaf=3),
            "extra-trees": partial(ensemble.ExtraTreesRegressor, min_samples_leaf=3),
            "linear": linear_model.Ridge,
        },
        sklearn.base.is_regressor,
        "is not a regressor. Use one that predicts numbers.",
        _with_noise,
    )


def _matrix(rows: Rows) -> Tensor:
    return torch.cat([flattened(x) for x, _ in rows.chunks(4096)])
