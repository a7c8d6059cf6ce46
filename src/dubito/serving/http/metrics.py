"""What the server has done, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

CONTENT_TYPE = "text/plain; version=0.0.4"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, "+Inf")


@dataclass
class Metrics:
    """Since the server began. Only the event loop touches it."""

    requests: Counter[int] = field(default_factory=Counter)
    """By status."""
    within: Counter[float | str] = field(default_factory=Counter)
    """How many requests took at most so many seconds."""
    seconds: float = 0.0
    rows: int = 0
    unfamiliar: int = 0

    def add(self, status: int, seconds: float, rows: int, unfamiliar: int) -> None:
        self.requests[status] += 1
        self.within.update(limit for limit in _SECONDS if seconds <= float(limit))
        self.seconds += seconds
        self.rows += rows
        self.unfamiliar += unfamiliar

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self._lines())

    def _lines(self) -> Iterator[str]:
        by_status = {f'{{status="{status}"}}': n for status, n in sorted(self.requests.items())}
        times: dict[str, float] = {f'_bucket{{le="{s}"}}': self.within[s] for s in _SECONDS}
        times |= {"_sum": self.seconds, "_count": self.requests.total()}
        share = self.unfamiliar / max(self.rows, 1)
        for name, kind, about, samples in (
            ("requests_total", "counter", "Requests to /predict.", by_status),
            ("request_seconds", "histogram", "How long those took, with any wait.", times),
            ("rows_total", "counter", "Rows that were answered.", {"": self.rows}),
            (
                "unfamiliar_rows_total",
                "counter",
                "Those flagged unfamiliar.",
                {"": self.unfamiliar},
            ),
            (
                "unfamiliar_share",
                "gauge",
                "Their share. With no shift it is about 0.01.",
                {"": share},
            ),
        ):
            yield f"# HELP dubito_{name} {about}"
            yield f"# TYPE dubito_{name} {kind}"
            yield from (f"dubito_{name}{labels} {value}" for labels, value in samples.items())
