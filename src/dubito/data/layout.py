"""What a model remembers of its training file."""

from dataclasses import dataclass, field
from typing import Any, Self

from dubito.storage.records import OPTIONAL, Record


@dataclass(frozen=True, eq=False)
class Layout(Record, kind="layout", holds_rows=False):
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
    more_targets: tuple[str, ...] | None = field(default=None, metadata=OPTIONAL)

    @classmethod
    def for_targets(cls, y: Any) -> Self:
        """With the names that a Series or a DataFrame has, by which files can then be scored."""
        first, *more = getattr(y, "columns", [getattr(y, "name", None)])
        named = all(isinstance(name, str) for name in (first, *more))
        return cls(target=first, more_targets=(*more,) or None) if named else cls()

    @property
    def targets(self) -> tuple[str, ...]:
        return () if self.target is None else (self.target, *(self.more_targets or ()))
