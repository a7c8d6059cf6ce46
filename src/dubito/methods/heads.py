"""Linear heads on a backbone's features, cross-fitted.

Each member is fitted without one fold of the rows. For classes it adds two sets of logits: those
of a logistic regression, and the cosine to each class's mean, which is cruder but holds up better
under shift. Their two weights, which also set the temperature, are fitted to the out-of-fold
logits. For a number, a member is a ridge regression, with the variance of the out-of-fold errors.

Sources: Mensink et al. 2013 (https://doi.org/10.1109/TPAMI.2013.83) for class means; Krogh and
Vedelsby 1995 for folds within an ensemble.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional as F

from dubito.arrays import doubles
from dubito.core.callbacks import stage
from dubito.core.data import Data
from dubito.core.fitted import Fitted
from dubito.core.input_spec import InputKind
from dubito.core.method import Method, Trait, check_supported
from dubito.core.plan import Plan
from dubito.core.repeats import distinct
from dubito.core.rows import TensorRows
from dubito.core.splits import Folds, folds_of
from dubito.core.trial import Trial, as_folds
from dubito.engine.inference import checked_outputs
from dubito.errors import check_count, listed
from dubito.lazy import sklearn
from dubito.methods.blend.out_of_fold import (
    check_cross_fitting,
    divisions_of,
    every_row,
    out_of_fold,
)
from dubito.methods.minimising import minimise
from dubito.methods.position_heads import fit_position_heads
from dubito.process import ignoring_warnings, taking_turns
from dubito.storage.records import UNSTORED
from dubito.uncertainty.distribution import Distribution
from dubito.uncertainty.likelihoods.base import Likelihood
from dubito.uncertainty.likelihoods.categorical import Categorical
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.uncertainty.likelihoods.gaussian import Gaussian
from dubito.uncertainty.likelihoods.limited import LimitedLikelihood
from dubito.uncertainty.scored import Scored

# The inverse penalty of the logistic regression, for rows whose variances sum to 1.
_C = 8.0
_RIDGES = np.logspace(-3, 3, 13)
_REWEIGHTINGS = 3
# Priors on the two weights. The first keeps them alike unless many rows say otherwise, as rows from
# home favour the logistic regression. The second keeps them finite where no row is ever wrong.
_BALANCE_PRECISION, _SIZE_PRECISION = 5.0, 0.1


@dataclass(frozen=True)
class Heads(Method):
    """For a backbone's features: a linear head for each of the `folds`, calibrated out of fold.

    For masks or tags, each head is a small network that reads one patch or word at a time.

    Parameters
    ----------
    folds : int
        How many folds, and so heads, there are; at least 2.
    """

    folds: int = 5

    name = "heads"
    supported_likelihoods = (Categorical, Gaussian, LimitedLikelihood)
    supported_inputs = frozenset({InputKind.TABLE})
    traits = Trait.CROSS_FITS
    trains_only_networks = False

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)

    def cautions(self, changed_settings: Sequence[str]) -> list[str]:
        caution = (
            f"heads solves its members exactly, so it ignores {listed(changed_settings)}. For "
            "networks on the features use method='ensemble', or to fine-tune, 'lora'."
        )
        return [caution] if changed_settings else []

    def resolve(self, plan: Plan, data: Data) -> Method:
        return _PositionHeads(self.folds) if isinstance(plan.likelihood, Dense) else self

    def fit(self, plan: Plan, data: Data) -> Fitted:
        check_supported(self, plan, data)
        if isinstance(plan.likelihood, Dense):
            return fit_position_heads(plan, data, self.folds)
        rows = every_row(data)
        rows = rows if data.given else _without_copies(rows, 2 * self.folds)
        check_cross_fitting(self.name, self.folds, plan, len(rows))
        divisions = divisions_of(data, rows, self.folds, plan.seeds)
        with stage(plan.runtime.callbacks, "fitting heads"):
            heads, on_all_rows = fit_heads(
                rows, divisions, plan, data.train.info.weight is not None
            )
            return heads if rows.info.time is None else on_all_rows()

    def refit(self, first: Fitted, plan: Plan, data: Data) -> Fitted:
        return super().refit(first, plan, data) if data.reserved else first

    def rehearse(self, fitted: Fitted, plan: Plan, trials: Sequence[Trial]) -> list[Distribution]:
        return [heads_for(trial, plan)(trial.tested.x) for trial in trials]


class _PositionHeads(Heads):
    """These are networks, which every setting of the training reaches."""

    trains_only_networks = True

    def cautions(self, changed_settings: Sequence[str]) -> list[str]:
        return []


@dataclass(frozen=True, eq=False, repr=False)
class LinearHeads(Fitted, kind="linear-heads", holds_rows=False):
    """A linear map for each member. No class falls below `floor`."""

    weight: Tensor
    """(members, features, outputs)."""
    bias: Tensor
    """(members, 1, outputs)."""
    likelihood: Likelihood
    floor: float = 0.0
    unseen: Scored | None = field(default=None, metadata=UNSTORED)
    """The out-of-fold predictions."""

    beyond_networks = "the members that are not networks"

    @property
    def members(self) -> int:
        return len(self.weight)

    def forward(self, x: Tensor) -> Distribution:
        outputs = checked_outputs(x.cpu().double() @ self.weight.double() + self.bias.double())
        return self.likelihood.distribution(
            _floored(outputs, self.floor) if self.floor else outputs
        )

    def held_out(self, plan: Plan, data: Data) -> Scored | None:
        return self.unseen


Combine = Callable[[Tensor, Tensor], LinearHeads]
"""From what `_maps` gives to calibrated heads."""


def _without_copies(rows: TensorRows, fewest: int) -> TensorRows:
    """Each image or text once for each of its targets, with the weight of all its copies.

    A copy in another fold would flatter the heads. Rows of plain columns may repeat by nature.
    """
    if rows.spec.embedded < rows.x.shape[1]:
        return rows
    first, counts = distinct(rows.x, rows.y, rows.weights)
    if not fewest <= len(first) < len(rows):
        return rows
    rows = rows.take(first)
    return replace(rows, info=replace(rows.info, weight=counts))


def fit_heads(
    rows: TensorRows, divisions: list[Folds], plan: Plan, weighted: bool = True
) -> tuple[LinearHeads, Callable[[], LinearHeads]]:
    """A head for each fold of each division, and a way to fit them again with the newest rows.

    Unless the user `weighted` the rows, copies count in training but not in calibration.
    """
    likelihood, positions = plan.likelihood, divisions[0].tested(plan.seeds[0])
    weights, biases = _maps(rows, divisions, likelihood)
    positions = positions[: LinearHeads(weights[0], biases[0], likelihood).affordable_rows(plan)]
    tested = rows.take(positions)
    tested = tested if weighted else replace(tested, info=replace(tested.info, weight=None))
    x, fold = tested.x.double(), divisions[0].fold_of(positions)
    outputs = (x @ weights + biases)[:, fold, torch.arange(len(x))]
    combine = _TASKS[likelihood.task][1](outputs, tested, likelihood, len(rows))
    heads = combine(weights, biases)
    again = partial(_out_of_fold, heads, divisions, positions)
    unseen = tested.scored_by(again(torch.arange(len(x)), x), likelihood)._replace(again=again)

    def on_all_rows() -> LinearHeads:
        # These folds score nothing. They only let the members differ.
        info = replace(rows.info, time=None)
        folds = folds_of(info, likelihood.strata(rows.y), Heads.folds, plan.seeds[0])
        return replace(combine(*_maps(rows, [folds], likelihood)), unseen=unseen)

    return replace(heads, unseen=unseen), on_all_rows


def heads_for(trial: Trial, plan: Plan) -> LinearHeads:
    """One, which is calibrated on the rows that the trial holds out to stop on."""
    rows, folds = as_folds([trial])
    return fit_heads(rows, [folds], plan)[0]


def _out_of_fold(
    heads: LinearHeads, divisions: list[Folds], positions: Tensor, some: Tensor, x: Tensor
) -> Distribution:
    return out_of_fold(heads(x), divisions, positions[some])


def _maps(
    rows: TensorRows, divisions: list[Folds], likelihood: Likelihood
) -> tuple[Tensor, Tensor]:
    """Weights and biases, each (kinds of head, members, ...)."""
    shares, centre = (rows.weights / rows.weights.mean()).float(), rows.x.mean(0)
    spread = float(rows.x.var(0, correction=0).sum().sqrt()) or 1.0
    strata, maps = likelihood.strata(rows.y), []
    for kept, held in (pair for d in divisions for pair in zip(d.kept, d.held, strict=True)):
        # A class that the fold lacks is in it all the same, since it needs an output for each.
        others = held if len(kept) + len(held) == len(rows) else _one_of_each(strata)
        kept = torch.cat([kept, others[~torch.isin(strata[others], strata[kept])]])
        x = rows.x[kept].float().sub_(centre).div_(spread)
        with ignoring_warnings(
            sklearn.exceptions.ConvergenceWarning
        ):  # It is then a little more regularised.
            solve = _TASKS[likelihood.task][0]
            weight, bias = solve(x, rows.y[kept], shares[kept], centre / spread, likelihood)
        weight = weight.double() / spread
        maps.append((weight, bias[:, None] - centre.double()[None] @ weight))
    weights, biases = (torch.stack(parts, 1) for parts in zip(*maps, strict=True))
    return weights, biases


def _one_of_each(strata: Tensor) -> Tensor:
    return torch.from_numpy(np.unique(strata, return_index=True)[1])


def _class_maps(
    x: Tensor, y: Tensor, shares: Tensor, origin: Tensor, likelihood: Likelihood
) -> tuple[Tensor, Tensor]:
    """Weights (2, features, classes) and biases (2, classes), for rows centred on `origin`."""
    classes = likelihood.width
    # NumPy's threads and SciPy's would wait for each other, which doubles the time.
    with taking_turns(), threadpool_limits(1, "blas"):
        logistic = sklearn.linear_model.LogisticRegression(C=_C, max_iter=100).fit(
            x.numpy(), y.numpy(), shares.numpy()
        )
    weight, bias = torch.from_numpy(logistic.coef_.T), torch.from_numpy(logistic.intercept_)
    if classes == 2:
        weight, bias = (torch.cat([-part, part], -1) / 2 for part in (weight, bias))
    sums = x.new_zeros(classes, x.shape[1]).index_add_(0, y, x * shares[:, None])
    means = F.normalize(sums / y.bincount(shares)[:, None] + origin).T
    return torch.stack([weight.float(), means]), torch.stack([bias.float(), origin @ means])


def _weigh_logits(logits: Tensor, tested: TensorRows, likelihood: Likelihood, rows: int) -> Combine:
    """`logits` are out of fold, (2, rows, classes)."""
    # So many rows cannot show that mistakes are rarer than one in that many.
    floor, y = 1 / (rows + 2) / logits.shape[2], tested.y
    shares = tested.weights / tested.weights.mean()
    sizes = (logits - logits.mean(2, True)).std((1, 2)).clamp(min=1e-12)

    def factors(free: Tensor) -> Tensor:
        return torch.stack([free[0], -free[0]]).sigmoid() * free[1].exp() / sizes

    def loss(free: Tensor) -> Tensor:
        summed = torch.einsum("k,krc->rc", factors(free), logits.clone())
        nll = F.nll_loss(_floored(summed, floor), y.clone(), reduction="none") @ shares.clone()
        prior = _BALANCE_PRECISION * free[0] ** 2 + _SIZE_PRECISION * free[1].exp() ** 2
        return (nll + prior / 2) / len(y)

    best = factors(torch.from_numpy(minimise(loss, np.zeros(2), [(-9, 9)] * 2)))

    def combine(weights: Tensor, biases: Tensor) -> LinearHeads:
        weight, bias = (
            torch.einsum("k,k...->...", best, part).float() for part in (weights, biases)
        )
        return LinearHeads(weight, bias, likelihood, floor)

    return combine


def _ridge_map(
    x: Tensor, y: Tensor, shares: Tensor, origin: Tensor, likelihood: Likelihood
) -> tuple[Tensor, Tensor]:
    inputs, shares = x.double().numpy(), shares.double()
    ridge = sklearn.linear_model.RidgeCV(_RIDGES).fit(
        inputs, likelihood.as_numbers(y)[:, 0].numpy(), shares.numpy()
    )
    # Reweighted least squares, so that the head gives the link of the mean.
    for _ in range(_REWEIGHTINGS if isinstance(likelihood, LimitedLikelihood) else 0):
        assert isinstance(likelihood, LimitedLikelihood)
        outputs = torch.from_numpy(ridge.predict(inputs))
        means = likelihood.means_of(outputs)
        slopes = likelihood.gain * likelihood.mixture.slopes_at(means)
        precision = shares * likelihood.curvature(outputs[:, None])[0][:, 0]
        working = outputs + (y - means) / slopes
        ridge.fit(inputs, working.numpy(), (precision / precision.mean()).numpy())
    return torch.from_numpy(ridge.coef_)[None, :, None], doubles([[ridge.intercept_]])


def _measure_noise(means: Tensor, tested: TensorRows, likelihood: Likelihood, rows: int) -> Combine:
    measured = likelihood.fit_noise([(means, tested.y, tested.weights)])
    return lambda weights, biases: LinearHeads(weights[0].float(), biases[0].float(), measured)


def _floored(logits: Tensor, floor: float) -> Tensor:
    return (floor + (1 - floor * int(logits.shape[-1])) * logits.softmax(-1)).log()


_TASKS: dict[str, tuple[Callable[..., tuple[Tensor, Tensor]], Callable[..., Combine]]] = {
    Categorical.task: (_class_maps, _weigh_logits),
    Gaussian.task: (_ridge_map, _measure_noise),
}
