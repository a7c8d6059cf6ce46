"""Study files: TOML that says which methods to compare, on what, and under which shifts."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from dubito import methods, shifts
from dubito.data.named import LOADERS
from dubito.errors import DubitoError, check_choice, check_count
from dubito.estimators import Classifier
from dubito.planning import check_settings

_KEYS = ("title", "data", "unknown", "rows", "test_rows", "seeds", "shifts", "train", "methods")
_DEFAULTS = Classifier().get_params()
# The study sets these itself.
_SETTINGS = sorted(_DEFAULTS.keys() - {"random_state", "checkpoint", "verbose", "pretrained"})


@dataclass(frozen=True)
class Entry:
    """One of the methods that a study compares."""

    label: str
    settings: dict[str, Any]
    """The estimator's settings that differ from its defaults."""
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class Study:
    """A study file, checked."""

    title: str
    data: str
    entries: tuple[Entry, ...]
    shifts: tuple[shifts.Shift, ...]
    unknown: str | list[int] | None
    rows: int | None
    test_rows: int | None


def presets() -> dict[str, str]:
    """The text of each preset, by name."""
    files = sorted((resources.files("dubito.study") / "presets").iterdir(), key=str)
    return {f.name[:-5]: f.read_text("utf-8") for f in files if f.name.endswith(".toml")}


def read_study(study: str) -> Study:
    """Read a TOML file or a preset, and refuse any mistake in it before training starts."""
    path = Path(study).expanduser()
    if path.is_file():
        text = _decode(path.read_bytes())
    elif path.suffix or len(path.parts) > 1:
        raise DubitoError(f"There is no file {study}. Check the path, or name a preset.")
    else:
        check_choice("preset", study, presets())
        text = presets()[study]
    try:
        return parse_study(tomllib.loads(text), path.stem)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DubitoError(f"{study} is not valid TOML: {error}. Mend that line.") from error
    except DubitoError as error:
        raise DubitoError(f"In {study}: {error}") from error


def parse_study(table: Mapping[str, Any], name: str) -> Study:
    """Check the contents of a study file."""
    for key in table:
        check_choice("key", key, _KEYS)
    for key, example in (("data", '"digits"'), ("methods", '["single", "ensemble"]')):
        if not table.get(key):
            raise DubitoError(f"The study has no {key}. Add a line such as {key} = {example}.")
    check_choice("data set", table["data"], LOADERS)
    for key in {"rows", "test_rows"} & table.keys():
        check_count(key, table[key], 2)
    listing = table["methods"]
    if not isinstance(listing, dict):
        listing = {str(methods.parse(method)): method for method in _list(listing)}
    shared, seeds = _settings(table.get("train", {}), "train"), table.get("seeds", 1)
    return Study(
        str(table.get("title", name)),
        table["data"],
        tuple(_entry(label, given, shared, seeds) for label, given in listing.items()),
        tuple(map(shifts.parse, _list(table.get("shifts", [])))),
        _unknown(table.get("unknown"), table["data"]),
        table.get("rows"),
        table.get("test_rows"),
    )


def _decode(content: bytes) -> str:
    """TOML is UTF-8, but Windows editors also save UTF-16 and their own code page."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        guess = from_bytes(content, cp_isolation=["utf_16", "utf_16_le", "cp1252"]).best()
        return str(guess) if guess else content.decode("cp1252", errors="replace")


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _entry(label: str, given: Any, shared: dict[str, Any], seeds: Any) -> Entry:
    own = dict(given) if isinstance(given, dict) else {"method": given}
    seeds = own.pop("seeds", seeds)
    settings = {"method": label} | shared | _settings(own, f"methods.{label}")
    settings["method"] = str(methods.parse(settings["method"]))
    if not isinstance(settings.get("net", ""), str):
        raise DubitoError(f'net must be a name such as "lenet5"; got {settings["net"]!r}.')
    check_settings(_DEFAULTS | settings)
    changed = {name: value for name, value in settings.items() if value != _DEFAULTS[name]}
    return Entry(label, changed, _seeds(seeds))


def _settings(table: Any, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise DubitoError(f"{where} must be a table. Put its settings under [{where}].")
    for key in table:
        if key in _KEYS:
            raise DubitoError(f"{key} is under [{where}]. Move it above the first [table].")
        check_choice(f"key under [{where}]", key, _SETTINGS)
    # TOML has no null.
    return {key: None if value == "none" else value for key, value in table.items()}


def _seeds(seeds: Any) -> tuple[int, ...]:
    if seeds and isinstance(seeds, list):
        for seed in seeds:
            check_count("Each seed", seed, 0)
        return tuple(dict.fromkeys(seeds))
    check_count("seeds", seeds)
    return tuple(range(int(seeds)))


def _unknown(unknown: Any, data: str) -> str | list[int] | None:
    if isinstance(unknown, list):
        for label in unknown:
            check_count("Each unknown class", label, 0)
    elif unknown is not None:
        check_choice("data set for unknown inputs", unknown, sorted(LOADERS.keys() - {data}))
    return unknown or None
