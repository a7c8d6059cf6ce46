"""The blend's recipe for each task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, cast

from sklearn import ensemble, linear_model
from torch import Tensor
from torch.nn import functional as F

from dubito.core.architecture import Architecture
from dubito.core.fitted import Fitted
from dubito.core.plan import Step, likelihood_loss
from dubito.core.rows import Rows, TensorRows
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.categorical import Categorical
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.gaussian import VARIANCE_FLOOR, Gaussian
from dubito.methods.blend.extrapolation import with_extrapolation_variance
from dubito.methods.blend.forest import Forest
from dubito.methods.blend.mix import Mix, fit_classes, fit_numbers, variance_floor
from dubito.methods.blend.out_of_fold import out_of_fold, widened
from dubito.methods.blend.piecewise_linear import with_piecewise_linear
from dubito.methods.combining.sklearn_member import FittedSklearn
from dubito.nets.built_in import BuiltIn
from dubito.nets.tabular import Function, Trees
from dubito.storage.identity import checkpoint_tag

# The probability, shared among the classes, that is left when every tree votes alike.
_DOUBT = 2e-3
_QUANTILE_ROWS = 20_000


class Recipe(ABC):
    """The choices that a blend makes differently for classes and for numbers."""

    fewest_steps: ClassVar[int]
    forest: ClassVar[Callable[..., Any]]
    boosting: ClassVar[Callable[..., Any]]
    linear: ClassVar[Callable[..., Any]]

    def loss(self) -> Callable[[Step], Tensor]:
        """For the networks, in place of the plain negative log likelihood."""
        return likelihood_loss

    def targets(self, rows: TensorRows, likelihood: Likelihood) -> Tensor:
        """As columns of numbers, for least squares."""
        return rows.y[:, None]

    def network(self, mlp: BuiltIn, rows: Rows) -> Architecture:
        """The network, where the user chose none."""
        return mlp

    @abstractmethod
    def member(self, name: str, function: Function, likelihood: Likelihood) -> Fitted:
        """A fitted learner as a member."""

    def unseen(self, predicted: Distribution, folds: Sequence[Tensor]) -> Distribution:
        """The out-of-fold predictions that the mix is fitted to."""
        return out_of_fold(predicted, folds)

    @abstractmethod
    def mix(self, parts: Sequence[Any], y: Tensor, rows: Rows, likelihood: Any) -> Mix:
        """The best mix of these out-of-fold predictions, for some of the rows."""

    def finish(self, blended: Fitted, rows: TensorRows, likelihood: Any) -> Fitted:
        """Anything that goes around the mix."""
        return blended


class _ForClasses(Recipe):
    fewest_steps = 1000
    forest = staticmethod(
        partial(ensemble.ExtraTreesClassifier, 30, max_features=0.4, min_samples_split=4)
    )
    boosting = ensemble.HistGradientBoostingClassifier
    linear = staticmethod(partial(linear_model.LogisticRegression, C=0.5))

    def targets(self, rows: TensorRows, likelihood: Likelihood) -> Tensor:
        # Of two classes, one tells all.
        return F.one_hot(rows.y, likelihood.width)[:, int(likelihood.width == 2) :]

    def member(self, name: str, function: Function, likelihood: Likelihood) -> Fitted:
        classes = likelihood.width
        return FittedSklearn(function, likelihood, tuple(range(classes)), _DOUBT / classes)

    def mix(self, parts: Sequence[Any], y: Tensor, rows: Rows, likelihood: Any) -> Mix:
        return fit_classes(parts, y, len(rows))


class _ForNumbers(Recipe):
    fewest_steps = 2500
    forest = staticmethod(partial(ensemble.ExtraTreesRegressor, 20, max_features=0.6))
    boosting = ensemble.HistGradientBoostingRegressor
    linear = staticmethod(partial(linear_model.Ridge, 2.0))

    def loss(self) -> Callable[[Step], Tensor]:
        return _beta_nll

    def network(self, mlp: BuiltIn, rows: Rows) -> Architecture:
        return with_piecewise_linear(mlp, rows.thinned(_QUANTILE_ROWS).head(_QUANTILE_ROWS))

    def member(self, name: str, function: Function, likelihood: Any) -> Fitted:
        if name == "forest" and isinstance(function, Trees):
            return Forest(function, likelihood)
        return FittedSklearn(function, likelihood)

    def unseen(self, predicted: Any, folds: Sequence[Tensor]) -> Distribution:
        return widened(out_of_fold(predicted, folds), predicted.members)

    def mix(self, parts: Sequence[Any], y: Tensor, rows: Rows, likelihood: Gaussian) -> Mix:
        floor = max(variance_floor(rows.y.double().numpy()), VARIANCE_FLOOR)
        return fit_numbers(parts, y, floor * likelihood.scale**2)

    def finish(self, blended: Fitted, rows: TensorRows, likelihood: Gaussian) -> Fitted:
        return with_extrapolation_variance(blended, rows, likelihood)


RECIPES = {Categorical.task: _ForClasses(), Gaussian.task: _ForNumbers()}


@checkpoint_tag("_evened_loss")
def _beta_nll(step: Step) -> Tensor:
    """Each row's NLL times its σ, or hard rows would pass for noise (Seitzer et al. 2022)."""
    variance = cast(Gaussian, step.likelihood).moments(step.outputs.detach())[1]
    return likelihood_loss(step) * variance.sqrt()
