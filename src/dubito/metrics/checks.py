"""Making sure that a metric got the kind of prediction that it scores."""

from typing import Any, TypeVar

from dubito.errors import DubitoError
from dubito.likelihoods.categorical import ClassPrediction
from dubito.likelihoods.prediction import Prediction
from dubito.likelihoods.regression import RegressionPrediction

P = TypeVar("P", bound=Prediction)

_WORDS: dict[type, tuple[str, str]] = {
    ClassPrediction: ("classes", "rmse or crps"),
    RegressionPrediction: ("numbers", "ece"),
}


def expect(p: Any, kind: type[P]) -> P:
    """`p`, if it is of that kind and has rows."""
    if not isinstance(p, Prediction):
        raise DubitoError(
            f"A metric takes a Prediction, not a {type(p).__name__}. Say what the numbers are "
            "with Prediction.from_probs, from_logits or from_gaussians."
        )
    if not isinstance(p, kind):
        task, other = _WORDS[kind]
        raise DubitoError(f"This metric scores predicted {task}. Use nll, or {other}.")
    if not len(p):
        raise DubitoError("The prediction has no rows to score. Select at least one.")
    return p
