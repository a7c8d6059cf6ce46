"""Linear heads on a backbone's features, cross-fitted.

Each member is fitted without one fold of the rows. For classes it adds two sets of logits: those
of a logistic regression, and the cosine to each class's mean, which is cruder but holds up better
under shift. Their two weights, which also set the temperature, are fitted to the out-of-fold
logits. For a number, a member is a ridge regression, with the variance of the out-of-fold errors.

Sources: Mensink et al. 2013 for class means; Krogh and Vedelsby 1995 for folds within an ensemble.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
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
from dubito.core.rows import TensorRows, shuffles
from dubito.core.seeds import derive
from dubito.core.splits import Folds
from dubito.engine.inference import checked_outputs
from dubito.errors import DubitoError, check_count
from dubito.likelihoods.base import Likelihood
from dubito.likelihoods.categorical import Categorical
from dubito.likelihoods.distribution import Distribution
from dubito.likelihoods.gaussian import Gaussian
from dubito.likelihoods.scored import Scored
from dubito.methods.blend.out_of_fold import every_row, out_of_fold
from dubito.process import ignoring_warnings, taking_turns
from dubito.storage.records import UNSTORED

# The inverse penalty of the logistic regression, for rows whose variances sum to 1.
_C = 8.0
_RIDGES = np.logspace(-3, 3, 13)
# Priors on the two weights. The first keeps them alike unless many rows say otherwise, as rows from
# home favour the logistic regression. The second keeps them finite where no row is ever wrong.
_BALANCE_PRECISION, _SIZE_PRECISION = 5.0, 0.1


@dataclass(frozen=True)
class Heads(Method):
    """For a backbone's features: a linear head for each of the `folds`, calibrated out of fold.

    >>> print(Heads(folds=10))
    heads(folds=10)
    """

    folds: int = 5

    name = "heads"
    supported_likelihoods = (Categorical, Gaussian)
    supported_inputs = frozenset({InputKind.TABLE})
    traits = Trait.CROSS_FITS

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)

    def fit(self, plan: Plan, data: Data) -> Fitted:
        check_supported(self, plan, data)
        if plan.penalty or plan.samples is not None or plan.row_weights is not None:
            raise DubitoError(
                "heads, which is auto for a backbone, gives each member rows of its own, so a "
                "method that resamples, reweights or couples them cannot go round it. Wrap "
                "'ensemble'."
            )
        rows, counts = _without_copies(every_row(data), 2 * self.folds)
        if len(rows) < 2 * self.folds:
            raise DubitoError(
                f"heads needs two rows for each of its {self.folds} folds, but has {len(rows)}. "
                "Use fewer folds, or method='ensemble'."
            )
        divisions = [data.splitter.folds(rows, self.folds, derive(s, "folds")) for s in plan.seeds]
        with stage(plan.runtime.callbacks, "fitting heads"):
            return fit_heads(rows, divisions, plan, counts)


@dataclass(frozen=True, eq=False, repr=False)
class LinearHeads(Fitted, kind="linear-heads"):
    """A linear map for each member. No class falls below `floor`."""

    weight: Tensor
    """(members, features, outputs)."""
    bias: Tensor
    """(members, 1, outputs)."""
    likelihood: Likelihood
    floor: float = 0.0
    unseen: Scored | None = field(default=None, metadata=UNSTORED)
    """The out-of-fold predictions."""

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


def _without_copies(rows: TensorRows, fewest: int) -> tuple[TensorRows, Tensor | None]:
    """Each image or text once for each of its targets, and how often it came.

    A copy in another fold would flatter the heads. Rows of plain columns may repeat by nature.
    """
    if rows.spec.embedded < rows.x.shape[1]:
        return rows, None
    first, counts = distinct(rows.x, rows.y)
    return (rows.take(first), counts) if fewest <= len(first) < len(rows) else (rows, None)


def fit_heads(
    rows: TensorRows, divisions: list[Folds], plan: Plan, counts: Tensor | None = None
) -> LinearHeads:
    """A head for each fold of each division. `counts` say how much each row weighs."""
    shares = torch.ones(len(rows)) if counts is None else counts / counts.float().mean()
    likelihood, centre = plan.likelihood, rows.x.mean(0)
    spread = float(rows.x.var(0, correction=0).sum().sqrt()) or 1.0
    solve, calibrate = _TASKS[likelihood.task]
    maps = []
    for kept, held in (pair for d in divisions for pair in zip(d.kept, d.held, strict=True)):
        strata = likelihood.strata(rows.y)
        # A class with one row is in every member, which needs an output for it.
        kept = torch.cat([kept, held[~torch.isin(strata[held], strata[kept])]])
        x = rows.x[kept].float().sub_(centre).div_(spread)
        with ignoring_warnings(ConvergenceWarning):  # It is then a little more regularised.
            weight, bias = solve(
                x, rows.y[kept], shares[kept].float(), centre / spread, likelihood.width
            )
        weight = weight.double() / spread
        maps.append((weight, bias[:, None] - centre.double()[None] @ weight))
    # (kinds of head, members, ...)
    weights, biases = (torch.stack(parts, 1) for parts in zip(*maps, strict=True))
    model = LinearHeads(weights[0], biases[0], likelihood)
    tested = shuffles([derive(plan.seeds[0], "tested")], len(rows))[0][
        : model.affordable_rows(plan)
    ]
    x, y, folds = rows.x[tested].double(), rows.y[tested], [d.fold_of(tested) for d in divisions]
    unseen = (x @ weights + biases)[:, folds[0], torch.arange(len(x))]
    model = calibrate(model, weights, biases, unseen, y, len(rows))
    model = replace(model, weight=model.weight.float(), bias=model.bias.float())
    return replace(model, unseen=Scored(out_of_fold(model(x), folds), likelihood.decode(y)))


def _class_maps(
    x: Tensor, y: Tensor, shares: Tensor, origin: Tensor, classes: int
) -> tuple[Tensor, Tensor]:
    """Weights (2, features, classes) and biases (2, classes), for rows centred on `origin`."""
    # NumPy's threads and SciPy's would wait for each other, which doubles the time.
    with taking_turns(), threadpool_limits(1, "blas"):
        logistic = LogisticRegression(C=_C, max_iter=100).fit(x.numpy(), y.numpy(), shares.numpy())
    weight, bias = torch.from_numpy(logistic.coef_.T), torch.from_numpy(logistic.intercept_)
    if classes == 2:
        weight, bias = (torch.cat([-part, part], -1) / 2 for part in (weight, bias))
    sums = x.new_zeros(classes, x.shape[1]).index_add_(0, y, x)
    means = F.normalize(sums / y.bincount()[:, None] + origin).T
    return torch.stack([weight.float(), means]), torch.stack([bias.float(), origin @ means])


def _weigh_logits(
    model: LinearHeads, weights: Tensor, biases: Tensor, logits: Tensor, y: Tensor, rows: int
) -> LinearHeads:
    """`logits` are out of fold, (2, rows, classes)."""
    # So many rows cannot show that mistakes are rarer than one in that many.
    floor = 1 / (rows + 2) / logits.shape[2]
    sizes = (logits - logits.mean(2, True)).std((1, 2)).clamp(min=1e-12)

    def factors(free: Tensor) -> Tensor:
        return torch.stack([free[0], -free[0]]).sigmoid() * free[1].exp() / sizes

    @torch.inference_mode(False)
    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        free = torch.tensor(values, requires_grad=True)
        summed = torch.einsum("k,krc->rc", factors(free), logits.clone())
        nll = F.nll_loss(_floored(summed, floor), y.clone(), reduction="sum")
        prior = _BALANCE_PRECISION * free[0] ** 2 + _SIZE_PRECISION * free[1].exp() ** 2
        total = (nll + prior / 2) / len(y)
        return total.item(), torch.autograd.grad(total, free)[0].numpy()

    best = factors(torch.from_numpy(minimize(loss, np.zeros(2), jac=True, bounds=[(-9, 9)] * 2).x))
    weight, bias = (torch.einsum("k,k...->...", best, part) for part in (weights, biases))
    return replace(model, weight=weight, bias=bias, floor=floor)


def _ridge_map(
    x: Tensor, y: Tensor, shares: Tensor, origin: Tensor, width: int
) -> tuple[Tensor, Tensor]:
    ridge = RidgeCV(_RIDGES).fit(x.double().numpy(), y.numpy(), shares.double().numpy())
    return torch.from_numpy(ridge.coef_)[None, :, None], doubles([[ridge.intercept_]])


def _measure_noise(
    model: LinearHeads, weights: Tensor, biases: Tensor, means: Tensor, y: Tensor, rows: int
) -> LinearHeads:
    return replace(model, likelihood=model.likelihood.fit_noise([(means, y)]))


def _floored(logits: Tensor, floor: float) -> Tensor:
    return (floor + (1 - floor * int(logits.shape[-1])) * logits.softmax(-1)).log()


_TASKS: dict[str, tuple[Callable[..., tuple[Tensor, Tensor]], Callable[..., LinearHeads]]] = {
    Categorical.task: (_class_maps, _weigh_logits),
    Gaussian.task: (_ridge_map, _measure_noise),
}
