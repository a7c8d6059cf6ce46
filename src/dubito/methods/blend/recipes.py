"""The blend's recipe for each task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
from torch import Tensor

from dubito.core.architecture import Architecture
from dubito.core.fitted import Fitted
from dubito.core.plan import Plan, Step, likelihood_loss
from dubito.core.rows import Rows, TensorRows
from dubito.lazy import sklearn
from dubito.methods.blend.extrapolation import with_extrapolation_variance
from dubito.methods.blend.forest import Forest
from dubito.methods.blend.limited_mix import fit_limited
from dubito.methods.blend.mix import Mix, fit_classes, fit_numbers, variance_floor
from dubito.methods.blend.out_of_fold import widened
from dubito.methods.blend.piecewise_linear import with_piecewise_linear
from dubito.methods.combining.sklearn_member import FittedSklearn
from dubito.nets.built_in import BuiltIn
from dubito.nets.tabular import Function
from dubito.nets.trees import Trees
from dubito.storage.identity import checkpoint_tag
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.bounded import Bounded
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.gaussian import VARIANCE_FLOOR, Gaussian
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood
from dubito.uncertainty.scored import Scored

# The probability, shared among the classes, that is left when every tree votes alike.
_DOUBT = 2e-3
_QUANTILE_ROWS = 20_000
_RIDGE, _TEACHING_TREES = 2.0, 15
# A mix's widest member varies at most so many times as much as the target, for its mean.
_WIDEST = 3.0


@dataclass(frozen=True)
class Recipe(ABC):
    """The choices that a blend makes differently for classes and for numbers."""

    effort: float
    """The share of the usual steps that the networks take."""
    teaches: bool
    """Whether the models will only teach a student, and so may hold single rows."""

    fewest_steps: ClassVar[int]

    @abstractmethod
    def forest(self, **settings: Any) -> Any:
        """scikit-learn's."""

    @abstractmethod
    def objective(self, y: np.ndarray, classes: int) -> dict[str, Any]:
        """LightGBM's, for these training targets."""

    @abstractmethod
    def linear(self, y: np.ndarray) -> Any:
        """scikit-learn's, for these training targets."""

    def loss(self) -> Callable[[Step], Tensor]:
        """For the networks, in place of the plain negative log likelihood."""
        return likelihood_loss

    def network(self, mlp: BuiltIn, rows: Rows, plan: Plan) -> Architecture:
        """The network, where the user chose none."""
        return mlp

    @abstractmethod
    def member(self, name: str, function: Function, likelihood: Likelihood) -> Fitted:
        """A fitted learner as a member."""

    def unseen(self, few: Distribution, every: Distribution, folds: Tensor) -> Distribution:
        """Out-of-fold predictions for rows of these folds, made to stand for `every` member's."""
        return few

    @abstractmethod
    def mix(self, parts: Sequence[Any], tested: Scored, rows: Rows, likelihood: Any) -> Mix:
        """The best mix of these out-of-fold predictions, for the `tested` among the rows."""

    def finish(self, blended: Fitted, rows: TensorRows, plan: Plan) -> Fitted:
        """Anything that goes around the mix."""
        return with_extrapolation_variance(blended, rows, plan.likelihood)

    def _trees(self, usual: int) -> int:
        """A teacher needs fewer, since its student smooths them."""
        return _TEACHING_TREES if self.teaches else usual


class _ForClasses(Recipe):
    fewest_steps = 1000

    def forest(self, **settings: Any) -> Any:
        return sklearn.ensemble.ExtraTreesClassifier(self._trees(30), max_features=0.4, **settings)

    def objective(self, y: np.ndarray, classes: int) -> dict[str, Any]:
        if classes == 2:
            return {"objective": "binary"}
        return {"objective": "multiclass", "num_class": classes}

    def linear(self, y: np.ndarray) -> Any:
        return sklearn.linear_model.LogisticRegression(C=0.5)

    def member(self, name: str, function: Function, likelihood: Likelihood) -> Fitted:
        classes = likelihood.width
        return FittedSklearn(function, likelihood, tuple(range(classes)), _DOUBT / classes)

    def mix(self, parts: Sequence[Any], tested: Scored, rows: Rows, likelihood: Any) -> Mix:
        return fit_classes(parts, tested, len(rows))

    def finish(self, blended: Fitted, rows: TensorRows, plan: Plan) -> Fitted:
        """Networks disagree more the further out a row lies. A student's answer stays put."""
        return super().finish(blended, rows, plan) if self.teaches else blended


class _ForNumbers(Recipe):
    fewest_steps = 2500

    def forest(self, **settings: Any) -> Any:
        return sklearn.ensemble.ExtraTreesRegressor(self._trees(20), max_features=0.6, **settings)

    def objective(self, y: np.ndarray, classes: int) -> dict[str, Any]:
        return {"objective": "regression"}

    def linear(self, y: np.ndarray) -> Any:
        return sklearn.linear_model.Ridge(_RIDGE)

    def loss(self) -> Callable[[Step], Tensor]:
        return _beta_nll

    def network(self, mlp: BuiltIn, rows: Rows, plan: Plan) -> Architecture:
        x = rows.thinned(_QUANTILE_ROWS).head(_QUANTILE_ROWS)
        return with_piecewise_linear(mlp, x, exact=plan.as_checkpointed)

    def member(self, name: str, function: Function, likelihood: Any) -> Fitted:
        if name == "forest" and isinstance(function, Trees):
            return Forest(function, likelihood)
        return FittedSklearn(function, likelihood)

    def unseen(self, few: Distribution, every: Distribution, folds: Tensor) -> Distribution:
        return widened(few, every, folds)

    def mix(self, parts: Sequence[Any], tested: Scored, rows: Rows, likelihood: Any) -> Mix:
        floor = max(variance_floor(rows.y.double().numpy()), VARIANCE_FLOOR)
        return fit_numbers(parts, tested, floor * likelihood.scale**2)


class _ForBounded(_ForNumbers):
    def loss(self) -> Callable[[Step], Tensor]:
        return _evened_by_dispersion

    def mix(self, parts: Sequence[Any], tested: Scored, rows: Rows, likelihood: Any) -> Mix:
        y = rows.y.double()
        # The lumps are probabilities, which no floor needs to hold down.
        between = y[likelihood.mixture.link(y).isfinite()]
        floor = variance_floor(between.numpy()) if len(between) else 0
        ceiling = float(likelihood.marginal(1).tempered(_WIDEST).dispersions)
        return fit_limited(parts, tested, 0 if likelihood.mixture.step else floor, ceiling)


@dataclass(frozen=True)
class _ForAmounts(_ForBounded):
    """Its trees and linear model fit the logarithm of the mean, and not the mean logarithm."""

    deviance: str

    def loss(self) -> Callable[[Step], Tensor]:
        return _evened_by_size

    def objective(self, y: np.ndarray, classes: int) -> dict[str, Any]:
        if not y.any():
            return super().objective(y, classes)
        # By default it would halve each step for a count.
        return {"objective": self.deviance, "poisson_max_delta_step": 1e-9}

    def linear(self, y: np.ndarray) -> Any:
        if not y.any():
            return super().linear(y)
        if self.deviance == "gamma":
            return sklearn.linear_model.GammaRegressor(alpha=_RIDGE / len(y))
        return sklearn.linear_model.PoissonRegressor(alpha=_RIDGE * float(y.mean()) / len(y))


def recipe_for(likelihood: Likelihood, effort: float, teaches: bool) -> Recipe:
    """For one that `Blend` supports."""
    if isinstance(likelihood, Categorical):
        return _ForClasses(effort, teaches)
    if isinstance(likelihood, Bounded):
        return _ForBounded(effort, teaches)
    if isinstance(likelihood, LimitedLikelihood):
        has_zeros = likelihood.mixture.step or likelihood.shares[0]
        return _ForAmounts(effort, teaches, "poisson" if has_zeros else "gamma")
    return _ForNumbers(effort, teaches)


@checkpoint_tag("_evened_loss")
def _beta_nll(step: Step) -> Tensor:
    """Each row's NLL times its σ, or hard rows would pass for noise (Seitzer et al. 2022)."""
    variance = cast(Gaussian, step.likelihood).moments(step.outputs.detach())[1]
    return likelihood_loss(step) * variance.sqrt()


@checkpoint_tag("_evened_by_dispersion")
def _evened_by_dispersion(step: Step) -> Tensor:
    """The same, with σ on the link's scale."""
    likelihood = cast(LimitedLikelihood, step.likelihood)
    return (
        likelihood_loss(step)
        * (likelihood.dispersions_of(step.outputs.detach()) / likelihood.noise).sqrt()
    )


@checkpoint_tag("_evened_by_size")
def _evened_by_size(step: Step) -> Tensor:
    """Large amounts count for more, or their absolute errors would be needlessly large."""
    likelihood, first = cast(LimitedLikelihood, step.likelihood), step.outputs.detach()[:, :, 0]
    return _evened_by_dispersion(step) * (likelihood.gain * first / 2).exp().clamp(0.1, 5)
