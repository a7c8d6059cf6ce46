"""One model on one set of labelled rows: what the command line prints, and its report shows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dubito.evaluation.wording import WORDINGS, Wording
from dubito.report.text import aligned, show_score
from dubito.use.decide.deferral import Deferral

Scores = dict[str, float]

_MOST_PRINTED, _MOST_CONFUSED = 20, 10


class WorstRow(NamedTuple):
    """A table's row that the model got wrong."""

    row: int
    truth: str
    answer: str
    sureness: str
    why: str
    suspect: bool


class Breakdown(NamedTuple):
    """Scores for each true class, or each range of predictions."""

    by: str
    parts: dict[str, Scores]
    warning: str | None
    confusion: pd.DataFrame | None = None
    """(true, predicted)."""
    auc: float | None = None
    """Of each class against the rest, averaged."""


@dataclass(frozen=True, eq=False)
class Assessment:
    """Coverage and width are those of the conformal sets or intervals at `level`."""

    task: str
    rows: int
    level: float
    scores: Scores
    baseline: Scores
    """The scores of one answer for every row: the class shares, or the mean and variance."""
    curves: dict[str, Any]
    """What the figures draw, each as x and y."""
    by: str | None = None
    groups: dict[str, Scores] = field(default_factory=dict)
    drift: pd.DataFrame | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    facts: dict[str, str] = field(default_factory=dict)
    baseline_rows: str = "these rows"
    """What the baseline was fitted to."""
    examples: Callable[[], dict[str, list[Any]]] = dict
    """Gives the most confidently "wrong" rows and the most "unfamiliar", for images and texts."""
    target: str | None = None
    """Its name, if it is one of several."""
    breakdown: Breakdown | None = None
    deferral: Deferral | None = None
    importance: Callable[[], pd.DataFrame | None] = lambda: None
    """Gives each column's share of what moves the "prediction" and the "uncertainty"."""
    worst: Callable[[], list[WorstRow]] = list

    @property
    def wording(self) -> Wording:
        return WORDINGS[self.task]

    def table(self, rows: dict[str, Scores]) -> list[list[str]]:
        """Those scores as text, under a row of headings."""
        names = list(next(iter(rows.values())))
        kind = f"{100 * self.level:g}% coverage"
        titles = [{**_TITLES, "coverage": kind}.get(name, name) for name in names]
        body = [[label, *(show_score(n, row.get(n)) for n in names)] for label, row in rows.items()]
        return [["", *titles], *body]

    def against_baseline(self) -> list[list[str]]:
        return self.table(
            {"model": self.scores, f"baseline ({self.wording.baseline})": self.baseline}
        )

    def by_group(self, most: int) -> list[list[str]]:
        """The largest groups, in their own order."""
        return self._some(str(self.by), self.groups, lambda scores: -scores["rows"], most)

    def by_part(self, most: int) -> list[list[str]]:
        """The classes or ranges that are covered worst, in their own order."""
        assert self.breakdown
        by, parts = self.breakdown.by, self.breakdown.parts
        return self._some(by, parts, lambda scores: scores["coverage"], most)

    def confusions(self, most: int) -> list[list[str]]:
        """The confusion matrix, or for over `most` classes its largest mistakes."""
        if not self.breakdown or (counts := self.breakdown.confusion) is None:
            return []
        if len(counts) <= most:
            body = [
                [name, *(show_score("rows", n) for n in row)] for name, row in counts.iterrows()
            ]
            return [["true \\ predicted", *(name[:20] for name in counts)], *body]
        wrong = (counts * (1 - np.eye(len(counts)))).stack().nlargest(most)
        body = [[a, b[:40], show_score("rows", n)] for (a, b), n in wrong[wrong > 0].items()]
        return [["true class", "taken for", "rows"], *body] if body else []

    def breakdown_text(self) -> str:
        """The scores by class or range, the confusion matrix, and the cost of any decisions."""
        assert self.breakdown
        count, blocks = len(self.breakdown.parts), [aligned(self.by_part(_MOST_PRINTED))]
        if count > _MOST_PRINTED:
            blocks[0] += f"\nThese {_MOST_PRINTED} of {count:,} classes are covered worst."
        if confusions := self.confusions(_MOST_CONFUSED):
            blocks.append(aligned(confusions))
        return "\n" + "\n\n".join(
            filter(None, [*blocks, self.deferral and self.deferral.cost_sentence()])
        )

    def _some(
        self, title: str, rows: dict[str, Scores], key: Callable[[Scores], float], most: int
    ) -> list[list[str]]:
        chosen = set(sorted(rows, key=lambda name: key(rows[name]))[:most])
        table = self.table({name: scores for name, scores in rows.items() if name in chosen})
        table[0][0] = title
        return table

    def to_json(self) -> dict[str, Any]:
        """Plain values, with None for what is unbounded."""
        found: dict[str, Any] = {"task": self.task, "rows": self.rows, "level": self.level}
        found |= _finite(self.scores) | {"baseline": _finite(self.baseline)}
        if self.by is not None:
            found |= {"by": self.by, "groups": {k: _finite(v) for k, v in self.groups.items()}}
        if parts := self.breakdown:
            scores = {name: _finite(each) for name, each in parts.parts.items()}
            found["ranges" if parts.confusion is None else "classes"] = scores
            if parts.confusion is not None:
                found |= {} if parts.auc is None else _finite({"auc": parts.auc})
                found["confusion"] = parts.confusion.to_dict("index")
        if self.deferral and self.deferral.chosen:
            found |= self.deferral.chosen
        if self.drift is not None:
            found["drifted"] = self.drift.index[self.drift["drifted"]].tolist()
        return found | {"warnings": list(self.warnings)}


_TITLES = {
    "nll": "NLL",
    "auc": "AUC",
    "ece": "ECE",
    "brier": "Brier",
    "rmse": "RMSE",
    "crps": "CRPS",
    "set_size": "set size",
    "miou": "mIoU",
    "iou": "IoU",
    "auroc": "AUROC",
    "entity_f1": "entity F1",
    "entity_coverage": "entities' coverage",
}


def _finite(scores: Scores) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}
