"""Whatever a user gives to `evaluate`, as a model to score."""

from dataclasses import dataclass
from typing import Any

from sklearn.pipeline import Pipeline

from dubito.core.predictor import Predictor, Query
from dubito.data.inputs import Unread
from dubito.errors import DubitoError
from dubito.evaluation.comparison.trials import Subject
from dubito.model.base_estimator import Estimator, model_of
from dubito.model.model import Model
from dubito.model.wrapping.wrap import wrap
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.categorical import Categorical, ClassMixture
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.prediction import Prediction, distribution_of


@dataclass(frozen=True, eq=False)
class _AlreadyMade(Predictor):
    """The one answer that it has, for the rows that this was made for."""

    predicted: Distribution

    @property
    def members(self) -> int:
        return self.predicted.members

    def distribution_for(self, query: Query) -> Distribution:
        return self.predicted


def subject_of(model: Any) -> Subject:
    """Another library's classifier is scored as it is, with no calibration."""
    if isinstance(model, Prediction):
        return Subject(_of_prediction(distribution_of(model)))
    final = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(final, Estimator):
        steps = model[:-1] if isinstance(model, Pipeline) and len(model) > 1 else None
        return Subject(model_of(final), final.random_state, steps)
    if hasattr(model, "predict_proba"):
        return Subject(model_of(wrap(model)))
    raise DubitoError(
        f"evaluate scores how sure a model is, and this {type(final).__name__} does not say. Give "
        "dubito.wrap(model).calibrate(X, y), or a Prediction."
    )


def _of_prediction(predicted: Distribution) -> Model:
    if predicted.marginals:
        raise DubitoError("This Prediction is of several targets. Evaluate its estimator instead.")
    likelihood = (
        Categorical(predicted.classes) if isinstance(predicted, ClassMixture) else Gaussian()
    )
    return Model(Unread(), likelihood, "prediction", _AlreadyMade(predicted))
