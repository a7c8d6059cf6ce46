"""What a report is made from."""

from dataclasses import dataclass, field
from typing import Any

CLEAN, UNKNOWN = "none", "unknown"
"""The `shift` of the test data as it is, and of inputs that have no right answer."""
DOMAIN = "domain"
"""The unit of a shift that is another set of rows. Its one level is 1."""
VALIDATION = "validation"
"""The `shift` of the training rows that were held out, on which a sweep selects.

Its level is 0 for the rows as they are, and 1 for the rows under stand-in shifts.
"""


@dataclass(frozen=True)
class Cell:
    """One model on one version of the test data. `detail` holds what the figures need."""

    method: str
    seed: int
    shift: str
    level: float
    scores: dict[str, float]
    detail: dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """One method at several settings. `points` gives each variant's values, by its label."""

    family: str
    points: dict[str, dict[str, Any]]
    select: str | None
    chosen: str | None
    on_stand_ins: bool = False


@dataclass(frozen=True)
class Setting:
    """What was run, in words for the reader."""

    title: str
    task: str
    units: dict[str, str] = field(default_factory=dict)
    """For each shift, what its levels count."""
    methods: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each method, facts about how it was trained."""
    facts: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What a reader must know before trusting the figures."""
    curves: dict[str, list[dict[str, list[float]]]] = field(default_factory=dict)
    """For each method, each seed's training curves."""
    sweeps: tuple[Sweep, ...] = ()
    costs: tuple[dict[str, Any], ...] = ()
    """For each method and seed, what it cost."""
    targets: int = 1
    """Each of several stands where a method does, and none is a rival of another."""
