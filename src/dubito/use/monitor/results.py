"""What `monitor` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from dubito.report.page import WithPage
from dubito.use.monitor.findings import Monitoring


@dataclass(frozen=True, repr=False)
class MonitorResults(WithPage):
    """Estimated scores, drift and alarms, for each period."""

    _found: Monitoring

    @property
    def alarms(self) -> dict[str, list[str]]:
        """The reasons, for each period that has any."""
        return {period.name: list(period.alarms) for period in self._found.alarmed}

    def to_frame(self) -> pd.DataFrame:
        """For each period and score: `estimate`, `lower`, `upper`, and with labels `actual`."""
        return pd.concat({each.name: each.scores for each in self._found.periods}, names=["period"])

    def to_dict(self) -> dict[str, Any]:
        """Everything, as `dubito monitor --json` prints it."""
        return self._found.to_json()

    def _page(self) -> str:
        from dubito.use.monitor.page import render  # matplotlib takes a while to import

        return render(self._found)

    def __repr__(self) -> str:
        return self._found.headline()
