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
from dubito.study.entries import Entry, read_entries, read_settings

_KEYS = ("title", "data", "unknown", "rows", "test_rows", "seeds", "shifts", "train", "methods")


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
    cuts: tuple[str, ...] = ()
    """How it was shortened."""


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
    for key, inner in (("train", table.get("train")), ("methods", table["methods"])):
        if isinstance(inner, dict) and (stray := inner.keys() & set(_KEYS)):
            raise DubitoError(f"{min(stray)} is under [{key}]. Move it above the first [table].")
    shared, seeds = read_settings(table.get("train", {}), "train"), table.get("seeds", 1)
    return Study(
        str(table.get("title", name)),
        table["data"],
        tuple(e for k, v in listing.items() for e in read_entries(k, v, shared, seeds)),
        tuple(shifts.parse(table.get("shifts", []))),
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


def _unknown(unknown: Any, data: str) -> str | list[int] | None:
    if isinstance(unknown, list):
        for label in unknown:
            check_count("Each unknown class", label, 0)
    elif unknown is not None:
        check_choice("data set for unknown inputs", unknown, sorted(LOADERS.keys() - {data}))
    return unknown or None
