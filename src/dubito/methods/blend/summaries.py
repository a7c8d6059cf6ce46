"""A few scores that stand for a backbone's features, beside a table's plain columns.

Hundreds of features would drown a few telling columns. So a ridge regression on the features
predicts what one on the plain columns leaves over, and the blend learns from those predictions. A
training row gets them from the regression that did not see it, as in stacking.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.rows import TensorRows
from dubito.core.splits import Folds, Splitter
from dubito.lazy import sklearn
from dubito.uncertainty.distribution import Distribution

_RIDGES = np.logspace(-2, 4, 13)
# A score is kept if its correlation out of fold is this many standard errors above zero.
_LEAST_EVIDENCE = 2
_FOLDS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Summarised(FittedWrapper, kind="summarised", holds_rows=False):
    """Gives `base` the plain columns, and then features·weight + bias."""

    weight: Tensor
    bias: Tensor

    beyond_networks = "the scores that stand for a backbone's features"

    def forward(self, x: Tensor) -> Distribution:
        plain, features = x[:, : -len(self.weight)], x[:, -len(self.weight) :]
        if not len(self.bias):
            return self.base(plain)
        scores = features.double() @ self.weight.to(x.device) + self.bias.to(x.device)
        return self.base(torch.cat([plain, scores.to(x.dtype)], 1))


@dataclass(frozen=True, eq=False)
class Summary:
    """The rows with scores in place of their features, and how to score new ones."""

    rows: TensorRows
    weight: Tensor | None = None
    bias: Tensor | None = None

    @classmethod
    def of(cls, rows: TensorRows, targets: Tensor, folds: Folds, splitter: Splitter) -> "Summary":
        """`targets` are (rows, scores). Rows that no fold holds out get folds of their own."""
        width, counts, everything = rows.spec.embedded, rows.info.weight, torch.arange(len(rows))
        plain, features = rows.x[:, :-width], rows.x[:, -width:].double()
        weight, bias = _ridge(plain.double(), targets.double(), counts, everything)
        left = targets - (plain.double() @ weight + bias)
        divisions = [folds]
        if (folds.fold_of(everything) < 0).any():
            # The user's own validation rows must stay out of these too.
            among = everything if rows.info.time is not None else folds.kept[0]
            timeless = replace(rows.take(among), info=replace(rows.info.take(among), time=None))
            own = splitter.folds(timeless, _FOLDS, 0)
            held, kept = (tuple(among[each] for each in side) for side in (own.held, own.kept))
            divisions = [Folds(held, kept, len(rows)), folds]
        # With no intercept of its own, since a fold's mean would give away its held-out targets.
        centre, scores, maps = features.mean(0), torch.zeros_like(left), []
        for division in divisions:
            fold = division.fold_of(everything)
            maps.append([_ridge(features, left, counts, kept)[0] for kept in division.kept])
            for number, weight in enumerate(maps[-1]):
                scores[fold == number] = (features[fold == number] - centre) @ weight
        spread = scores.std(0)
        correlation = (scores * left).mean(0) / (spread * left.std(0))
        useful = correlation * math.sqrt(len(rows)) > _LEAST_EVIDENCE
        weight = (torch.stack(maps[0]).mean(0) / spread)[:, useful]
        x = torch.cat([plain, (scores / spread)[:, useful].to(plain.dtype)], 1)
        spec = replace(rows.spec, shape=(x.shape[1],), embedded=0, widths=())
        return cls(replace(rows, x=x, spec=spec), weight, -centre @ weight)

    def seen(self, positions: Tensor, x: Tensor, before: Tensor) -> Tensor:
        """The rows at these positions, if their features were `x` and not as `before`."""
        if self.weight is None or self.bias is None:
            return x
        width = len(self.weight)
        scores = (x[:, -width:].double() @ self.weight + self.bias).to(x.dtype)
        unchanged = (x == before)[:, -width:].all(1, keepdim=True)
        out_of_fold = self.rows.x[positions, x.shape[1] - width :]
        return torch.cat([x[:, :-width], out_of_fold.where(unchanged, scores)], 1)

    def around(self, model: Fitted) -> Fitted:
        """A model that was fitted to `rows`, made to take rows with all their features."""
        if self.weight is None or self.bias is None:
            return model
        return Summarised(model, self.weight, self.bias)


def _ridge(x: Tensor, y: Tensor, counts: Tensor | None, rows: Tensor) -> tuple[Tensor, Tensor]:
    """(features, outputs) and (outputs,), from the rows at these positions."""
    x, y, shares = (
        x[rows],
        y[rows],
        None if counts is None else (counts[rows] / counts.mean()).numpy(),
    )
    ridge = sklearn.linear_model.RidgeCV(_RIDGES * max(float(x.var(0).sum()), 1e-12)).fit(
        x.numpy(), y.numpy(), shares
    )
    weight = torch.from_numpy(ridge.coef_).reshape(y.shape[1], -1).T
    return weight, torch.tensor(ridge.intercept_).reshape(-1)
