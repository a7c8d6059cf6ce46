"""What only the report on a table shows: the columns that matter most, and the worst rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dubito.data.sources import InMemory, sample_positions
from dubito.evaluation.examples import probably_mislabelled
from dubito.evaluation.figures import as_text, figures_for
from dubito.evaluation.one_model.findings import WorstRow
from dubito.model.model import Model
from dubito.uncertainty.scored import Scored
from dubito.use.drift.background import owners
from dubito.use.explain.explainer import Explainer
from dubito.use.explain.words import in_words

_ROWS, _WORST, _BACKGROUNDS = 40, 10, 12
# An explanation's cost grows with the square of the columns.
_MOST_COLUMNS = 300


@dataclass(frozen=True, eq=False)
class Insights:
    model: Model
    rows: InMemory
    numbers: np.ndarray
    """Each row's place in the user's data."""
    unfamiliar: np.ndarray

    def importance(self, target: str | None) -> pd.DataFrame | None:
        """Each column's share of all that moves the prediction and the uncertainty."""
        if self._sample is None:
            return None
        own = _of_target(self._sample, target)
        sizes = own[["prediction", "uncertainty"]].abs().groupby(own["column"]).mean()
        return (sizes / sizes.sum()).fillna(0).sort_values("prediction", ascending=False)

    def worst(self, target: str | None, scored: Scored) -> list[WorstRow]:
        """The mistakes whose truth the model found least likely."""
        p, y, figures = scored.prediction, scored.y, figures_for(scored.prediction)
        order = figures.surprise(p, y).argsort(kind="stable")
        rows = order[scored.weights[order] > 0][:_WORST]
        sureness, wrong = figures.verdicts(p[rows], y[rows])
        suspect, reasons = probably_mislabelled(scored) & ~self.unfamiliar, [""] * len(rows)
        if self._explainer:
            each = self._explainer.rows(self.rows.take(rows).x)
            reasons = [in_words(_of_target(parts, target)) for parts in each]
        return [
            WorstRow(
                int(self.numbers[r]),
                str(as_text(y[r])),
                str(as_text(p.point[r])),
                sure,
                why,
                bool(suspect[r]),
            )
            for r, sure, why, mistaken in zip(rows, sureness, reasons, wrong, strict=True)
            if mistaken
        ]

    @cached_property
    def _explainer(self) -> Explainer | None:
        reference = self.model.reference if self.model.predictor.can_be_called else None
        if not (background := reference and reference.background):
            return None
        names = owners(self.model.inputs, background.rows.shape[1])[0]
        return Explainer(self.model, _BACKGROUNDS) if len(names) <= _MOST_COLUMNS else None

    @cached_property
    def _sample(self) -> pd.DataFrame | None:
        some = self.rows.take(sample_positions(self.rows.rows, _ROWS))
        return self._explainer.frame(some.x) if self._explainer else None


def _of_target(parts: pd.DataFrame, target: Any) -> pd.DataFrame:
    return parts[parts["target"] == target] if target else parts
