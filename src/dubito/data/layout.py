"""What a model remembers of its training file."""

from dataclasses import dataclass

from dubito.storage.records import Record


@dataclass(frozen=True, eq=False)
class Layout(Record, kind="layout"):
    """The training table, so that a file with one row or no header reads as that did."""

    names: tuple[str, ...] = ()
    """Every column in order, the target among them."""
    target: str | None = None
    header: bool = True
    separator: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] | None = None
    """What --missing gave."""
    units: bool = False
    """Whether a row of units follows the header. Otherwise such a row is data, and an error."""
