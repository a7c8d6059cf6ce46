"""The flags that say how to decide."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dubito.errors import DubitoError, check_number, listed


class Deciding(NamedTuple):
    """As they were typed."""

    costs: Sequence[str] = ()
    defer: float | None = None
    max_error: float | None = None
    confidence: float = 0.95

    @property
    def asked(self) -> bool:
        return bool(self.costs) or self.defer is not None or self.max_error is not None

    def check(self) -> None:
        """What can be told without the model."""
        for text in self.costs:
            _split(text)
        if self.max_error is not None:
            check_number("--max-error", self.max_error, 0, 1, "()")
        elif self.confidence != self._field_defaults["confidence"]:
            raise DubitoError(
                "--confidence is for --max-error. For sets and intervals, give --level."
            )

    def arguments(self, classes: Sequence[Any]) -> dict[str, Any]:
        """For `decide`, on a model with these classes."""
        from dubito.data.tables.cells import spell

        # A class's own name may hold a colon, so the text is looked up whole.
        labels = {spell(label): label for label in classes}
        costs: dict[Any, float] = {} if labels else dict(map(_split, self.costs))
        for name, cost in map(_split, self.costs if labels else ()):
            cuts = ((name[:at], name[at + 1 :]) for at, sign in enumerate(name) if sign == ":")
            pairs = [(labels[a], labels[b]) for a, b in cuts if a in labels and b in labels]
            if not (pairs or name in labels):
                raise DubitoError(
                    f"--cost names {name!r}, but the classes are {listed(labels)}. Give TRUE=COST "
                    "or TRUE:DECIDED=COST with those."
                )
            costs[labels[name] if name in labels else pairs[0]] = cost
        return self._asdict() | {"costs": costs or None}


def _split(text: str) -> tuple[str, float]:
    name, _, cost = text.rpartition("=")
    try:
        return name.strip(), float(cost if name else "")
    except ValueError:
        raise DubitoError(
            f"--cost {text!r} names no class and cost. Write --cost yes=10 for missing a true yes, "
            "--cost yes:no=10 for deciding no where the truth is yes, or for a number --cost "
            "under=4."
        ) from None
