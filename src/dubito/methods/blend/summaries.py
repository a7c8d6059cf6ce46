"""A few scores that stand for a backbone's features, beside a table's plain columns.

Hundreds of features would drown a few telling columns. So a ridge regression on the features
predicts what one on the plain columns leaves over, and the blend learns from those predictions. A
training row gets them from the regression that did not see it, as in stacking.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

from dubito.core.fitted import Fitted, FittedWrapper
from dubito.core.rows import TensorRows
from dubito.core.splits import Folds
from dubito.likelihoods.distribution import Distribution

_RIDGES = np.logspace(-2, 4, 13)
# A score is kept if its correlation out of fold is this many standard errors above zero.
_LEAST_EVIDENCE = 2


@dataclass(frozen=True, eq=False, repr=False)
class Summarised(FittedWrapper, kind="summarised"):
    """Gives `base` the plain columns, and then features·weight + bias."""

    weight: Tensor
    bias: Tensor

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
    def of(cls, rows: TensorRows, targets: Tensor, folds: Folds) -> "Summary":
        """`targets` are (rows, scores)."""
        width = rows.spec.embedded
        plain, features = rows.x[:, :-width], rows.x[:, -width:].double()
        weight, bias = _ridge(plain.double(), targets.double())
        left = targets - (plain.double() @ weight + bias)
        maps = [_ridge(features[kept], left[kept]) for kept in folds.kept]
        # With no intercept of its own, since a fold's mean would give away its held-out targets.
        centre, fold = features.mean(0), folds.fold_of(torch.arange(len(rows)))
        scores = torch.zeros_like(left)
        for number, (weight, _) in enumerate(maps):
            scores[fold == number] = (features[fold == number] - centre) @ weight
        spread = scores.std(0)
        correlation = (scores * left).mean(0) / (spread * left.std(0))
        useful = correlation * math.sqrt(len(rows)) > _LEAST_EVIDENCE
        weight = (torch.stack([weight for weight, _ in maps]).mean(0) / spread)[:, useful]
        x = torch.cat([plain, (scores / spread)[:, useful].to(plain.dtype)], 1)
        spec = replace(rows.spec, shape=(x.shape[1],), embedded=0)
        return cls(replace(rows, x=x, spec=spec), weight, -centre @ weight)

    def around(self, model: Fitted) -> Fitted:
        """A model that was fitted to `rows`, made to take rows with all their features."""
        if self.weight is None or self.bias is None:
            return model
        return Summarised(model, self.weight, self.bias)


def _ridge(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """(features, outputs) and (outputs,)."""
    ridge = RidgeCV(_RIDGES * max(float(x.var(0).sum()), 1e-12)).fit(x.numpy(), y.numpy())
    weight = torch.from_numpy(ridge.coef_).reshape(y.shape[1], -1).T
    return weight, torch.tensor(ridge.intercept_).reshape(-1)
