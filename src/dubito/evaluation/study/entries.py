"""The methods of a study file, with their sweeps spelt out."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from dubito import methods
from dubito.core.expression import Call, parse, to_string
from dubito.errors import DubitoError, check_choice, check_count
from dubito.methods.settings import DEFAULTS, Settings

# The study sets the first four itself, and the others are code.
_NOT_IN_A_FILE = {"random_state", "checkpoint", "verbose", "pretrained", "loss", "callbacks"}
_SETTINGS = sorted(DEFAULTS.keys() - _NOT_IN_A_FILE)
_CRITERIA = ("nll", "ece", "brier", "accuracy")
_MOST = 10_000


@dataclass(frozen=True)
class Entry:
    """One of the models that a study compares, at each of its seeds."""

    family: str
    """The name in the study file."""
    settings: dict[str, Any]
    """The estimator's settings that differ from its defaults."""
    seeds: tuple[int, ...]
    point: dict[str, Any] = field(default_factory=dict)
    """Its values of the swept settings."""
    select: str | None = None
    """The validation score that picks one point of the sweep."""
    on_stand_ins: bool = False
    """Whether that score is the mean of those on the rows as they are and under stand-ins."""

    @property
    def label(self) -> str:
        values = ", ".join(f"{name}={to_string(value)}" for name, value in self.point.items())
        return f"{self.family} ({values})" if values else self.family


def read_entries(family: str, given: Any, shared: dict[str, Any], seeds: Any) -> list[Entry]:
    """One entry, or one for each point of its sweep."""
    table = dict(given) if isinstance(given, dict) else {"method": given}
    seeds, select = _seeds(table.pop("seeds", seeds)), table.pop("select", None)
    sweep, on = _sweep(table.pop("sweep", {})), table.pop("select_on", None)
    if on is not None:
        check_choice("select_on", on, ["validation", "stand-ins"])
        select = select or "nll"
    base = {"method": family} | shared | read_settings(table, f"methods.{family}")
    if select is not None:
        check_choice("score to select by", select, _CRITERIA)
        if not sweep:
            raise DubitoError(f"{family} has select but nothing to choose from. Add a sweep.")
    if (points := math.prod(map(len, sweep.values()))) > _MOST:
        raise DubitoError(f"{family} sweeps {points:,} points. Keep to {_MOST:,} or fewer.")
    entries = []
    for values in itertools.product(*sweep.values()):
        point, settings = dict(zip(sweep, values, strict=True)), dict(base)
        for name, value in point.items():
            if name in _SETTINGS:
                settings[name] = _nullable(value)
            else:
                call = parse(str(settings["method"]))
                settings["method"] = to_string(
                    _with_option(call, name.removeprefix("method."), value)
                )
        if select and not settings.get("validation", DEFAULTS["validation"]):
            raise DubitoError(f"{family} selects on validation rows. Set validation above 0.")
        entries.append(Entry(family, checked(settings), seeds, point, select, on == "stand-ins"))
    return entries


def checked(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that differ from the defaults, in standard spelling, or an error."""
    settings = settings | {"method": str(methods.parse(settings.get("method", "auto")))}
    if not isinstance(settings.get("net", ""), str):
        raise DubitoError(f'net must be a name such as "lenet5"; got {settings["net"]!r}.')
    Settings(**settings)
    return {name: value for name, value in settings.items() if value != DEFAULTS[name]}


def read_settings(table: Any, where: str) -> dict[str, Any]:
    """Estimator settings from a TOML table."""
    if not isinstance(table, dict):
        raise DubitoError(f"{where} must be a table. Put its settings under [{where}].")
    for key in table:
        check_choice(f"key under [{where}]", key, _SETTINGS)
    return {key: _nullable(value) for key, value in table.items()}


def _nullable(value: Any) -> Any:
    return None if value == "none" else value  # TOML has no null.


def _sweep(table: Any, prefix: str = "") -> dict[str, list[Any]]:
    """Flatten dotted keys, which TOML has turned into tables."""
    if not isinstance(table, dict):
        raise DubitoError("sweep must be a table of lists, such as sweep = { lr = [0.01, 0.1] }.")
    flat: dict[str, list[Any]] = {}
    for name, values in table.items():
        if isinstance(values, dict):
            flat |= _sweep(values, f"{prefix}{name}.")
        elif isinstance(values, list) and values:
            flat[prefix + name] = [v for i, v in enumerate(values) if v not in values[:i]]
        else:
            raise DubitoError(f"To sweep {name}, give a list of values; got {values!r}.")
    return flat


def _with_option(call: Call, path: str, value: Any) -> Call:
    """The method with one option set; "gate_method.rate" reaches into a nested method."""
    name, _, rest = path.partition(".")
    if name == "base" and call.args:
        call = Call(call.name, call.args[1:], {"base": call.args[0], **call.options})
    if rest:
        if not isinstance(call.options.get(name), Call):
            raise DubitoError(
                f"Cannot sweep {path}: {to_string(call)} has no method as its {name}."
            )
        value = _with_option(call.options[name], rest, value)
    elif isinstance(value, str) and value != "none":
        value = parse(value)
    return call._replace(options=call.options | {name: _nullable(value)})


def _seeds(seeds: Any) -> tuple[int, ...]:
    if seeds and isinstance(seeds, list):
        for seed in seeds:
            check_count("Each seed", seed, 0)
        return tuple(dict.fromkeys(seeds))
    check_count("seeds", seeds)
    if seeds > _MOST:
        raise DubitoError(
            f"seeds counts the runs, up to {_MOST:,}. For one, write seeds = [{seeds}]."
        )
    return tuple(range(int(seeds)))
