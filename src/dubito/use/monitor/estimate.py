"""A model's expected scores on rows with no labels, for `estimate` and `monitor`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dubito.uncertainty.distribution import Distribution
from dubito.use.drift.watch import DriftMonitor
from dubito.use.monitor.dense import expected_by_row
from dubito.use.monitor.forecast import Expected, Forecast, Forecaster
from dubito.use.predict.calibrated import Calibrated

UNTRUSTED = 0.1
"""With this many more unfamiliar rows than chance gives, an estimate is not to be trusted."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """One set of rows. Each mapping is by target."""

    forecasts: dict[str | None, Forecast]
    expected: dict[str | None, Expected]
    unfamiliar: np.ndarray
    monitor: DriftMonitor | None
    """It has counted the rows."""

    @classmethod
    def of(cls, model: Calibrated, X: Any) -> Estimate:
        monitor = model.monitor_if_any()
        if model.dense:
            expected, flags = expected_by_row(model, X, monitor)
            return cls._of_expected(model, {None: expected}, flags, monitor)
        return cls.of_parts(model, model.flagged(X, monitor), monitor)

    @classmethod
    def of_parts(
        cls,
        model: Calibrated,
        flagged: Iterable[tuple[Distribution, np.ndarray]],
        monitor: DriftMonitor | None,
    ) -> Estimate:
        """From what `flagged` gives with that monitor."""
        parts = [(expected_of(predicted), flags) for predicted, flags in flagged]
        flags = np.concatenate([flags for _, flags in parts])
        names = enumerate(model.views())
        expected = {name: Expected.joined([own[k] for own, _ in parts]) for k, name in names}
        return cls._of_expected(model, expected, flags, monitor)

    @classmethod
    def _of_expected(
        cls,
        model: Calibrated,
        expected: dict[str | None, Expected],
        flags: np.ndarray,
        monitor: DriftMonitor | None,
    ) -> Estimate:
        each = forecasters(model)
        excess = _share_unlike(flags, monitor) if monitor else 0
        forecasts = {name: forecaster(expected[name], excess) for name, forecaster in each.items()}
        return cls(forecasts, expected, flags, monitor)

    def frame(self) -> pd.DataFrame:
        """What `estimate` returns."""
        return by_target({name: each.scores for name, each in self.forecasts.items()})

    @property
    def trusted(self) -> bool:
        if (monitor := self.monitor) is None:
            return True
        return not (
            monitor.too_many(monitor.unfamiliar, UNTRUSTED) or monitor.share_from_elsewhere()
        )

    @property
    def distrust(self) -> str:
        """Why it is not `trusted`, in words."""
        assert self.monitor
        share = max(self.unfamiliar.mean(), self.monitor.share_from_elsewhere())
        about = f"{share:.0%}" if share == self.unfamiliar.mean() else f"At least {share:.0%}"
        unlike = f"{about} of these rows are unlike the training rows"
        return f"{unlike}, so the estimate cannot be trusted."

    def warning(self) -> str | None:
        if self.trusted:
            return None
        return f"{self.distrust} Label some of them, and evaluate on those."


def _share_unlike(flags: np.ndarray, monitor: DriftMonitor) -> float:
    """Of the rows, beyond chance."""
    return max(flags.mean() - monitor.false_alarms, monitor.share_from_elsewhere())


def forecasters(model: Calibrated) -> dict[str | None, Forecaster]:
    return {
        name: Forecaster.of(
            view.held_out_outcomes("An estimate"),
            len(view.likelihood.labels),
            not model.is_adapted,
            tuple(kind.outcomes for kind in view.kinds),
            bool(model.dense),
        )
        for name, view in model.views().items()
    }


def caution_on_weights(model: Calibrated) -> str | None:
    if not any(each.rests_on_weights for each in model.outcomes or ()):
        return None
    return (
        "The estimate takes new rows to be like the held-out rows as they were weighted. If those "
        "weights only favoured some rows, calibrate on rows with no weights first."
    )


def expected_of(predicted: Distribution) -> list[Expected]:
    """One for each target."""
    return [*map(Expected.of, predicted.marginals or [predicted])]


def by_target(scores: dict[str | None, Any]) -> Any:
    """Frames or Series that are indexed by score, as one. Each of several targets is a prefix."""
    each = (own.add_prefix(f"{name}_", axis=0) if name else own for name, own in scores.items())
    return pd.concat(each).rename_axis("score")
