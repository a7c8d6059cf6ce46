"""Study files: TOML that says which methods to compare, on what, and under which shifts."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from dubito import methods, shifts
from dubito.data.datasets.named import LOADERS
from dubito.data.datasets.uci import SPLITS, TABLES
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError, check_choice, check_count
from dubito.evaluation.study import own_data
from dubito.evaluation.study.entries import Entry, read_entries, read_settings
from dubito.evaluation.study.named import find_study
from dubito.evaluation.study.own_data import Domains
from dubito.storage.files import PathLike

_KEYS: tuple[str, ...] = (
    "title",
    "data",
    "unknown",
    "rows",
    "test_rows",
    "seeds",
    "shifts",
    "train",
    "methods",
)
_KEYS += own_data.KEYS
_DATA = (*LOADERS, *TABLES)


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
    domains: Domains | None = None
    """For data of the user's own. `data` then names the domain to train on."""

    @property
    def has_splits(self) -> bool:
        """Whether the data is a regression table, of which each seed takes another split."""
        return self.data in TABLES and not self.domains


@dataclass(frozen=True)
class Suite:
    """A study file that lists several data sets."""

    title: str
    studies: tuple[Study, ...]


def read_study(
    study: str, device: str | None = None, data_dir: PathLike | None = None
) -> Study | Suite:
    """Read a TOML file or a preset, and refuse any mistake in it before training starts.

    A `device` takes the place of those that the file names, which this machine may lack.
    """
    if device is not None:
        resolve_device(device)
    path, text = Path(study).expanduser(), _decode(find_study(study))
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DubitoError(f"{study} is not valid TOML: {error}. Mend that line.") from error
    try:
        root = path.parent if data_dir is None else Path(data_dir).expanduser()
        return parse_study(table if device is None else _on_device(table, device), path.stem, root)
    except DubitoError as error:
        raise DubitoError(f"In {study}: {error}") from error


def parse_study(table: Mapping[str, Any], name: str, root: Path = Path()) -> Study | Suite:
    """Check the contents of a study file. Its paths start from `root`."""
    if not (given := table.get("data")):
        return _parse(table, name)
    sets = [pair for each in _list(given) for pair in _data_sets(each, table, root)]
    if all(domains is None for _, domains in sets) and (own := table.keys() & set(own_data.KEYS)):
        raise DubitoError(f"{min(own)} is for data of your own. Leave it out.")
    names = [data for data, _ in sets]
    if twice := [data for data, domains in sets if domains and names.count(data) > 1]:
        raise DubitoError(f"Two folders, files or domains are named {twice[0]!r}. Rename one.")
    for home in (homes := _list(table.get("train_on", names))):
        check_choice("domain to train on", home, names)
    chosen = {data: domains for data, domains in sets if data in homes}
    if len(chosen) == 1 and not isinstance(given, list):
        ((data, domains),) = chosen.items()
        return _parse({**table, "data": data}, name, domains)
    title = str(table.get("title", name))
    parts = ({**table, "data": data, "title": f"{title}: {data}"} for data in chosen)
    return Suite(title, tuple(_parse(part, name, chosen[part["data"]]) for part in parts))


def _data_sets(
    given: Any, table: Mapping[str, Any], root: Path
) -> list[tuple[str, Domains | None]]:
    """A named data set, or each of the domains that a path stands for."""
    path = isinstance(given, str) and given not in _DATA
    if not (path and (set(given) & set("/\\.*") or (root / given).exists())):
        check_choice("data set", given, _DATA)
        return [(given, None)]
    domains = Domains.of(given, table, root)
    return [(name, domains) for name in domains.names]


def _on_device(table: dict[str, Any], device: str) -> dict[str, Any]:
    """The file with that device under [train], and under each method that has its own table."""

    def moved(settings: Any) -> Any:
        return settings | {"device": device} if isinstance(settings, dict) else settings

    table = table | {"train": moved(table.get("train", {}))}
    if isinstance(table.get("methods"), dict):
        table["methods"] = {family: moved(given) for family, given in table["methods"].items()}
    return table


def _without_others(table: Mapping[str, Any]) -> dict[str, Any]:
    """The file with its top-level `key.DATA = value` read for its data set, or else left out."""
    kept: dict[str, Any] = {}
    for key, value in table.items():
        whole = key in ("train", "methods", "data")
        kept |= {key: value} if whole else _for_data({key: value}, str(table.get("data"))) or {}
    return kept


def _for_data(table: Any, data: str) -> Any:
    """A table with `setting.DATA = value` read for one data set; None if a setting lacks it."""
    if not isinstance(table, dict):
        return table
    varying = {k: v for k, v in table.items() if isinstance(v, dict) and v.keys() & set(_DATA)}
    for other in (name for values in varying.values() for name in values):
        check_choice("data set", other, _DATA)
    if any(data not in values for values in varying.values()):
        return None
    return table | {name: values[data] for name, values in varying.items()}


def _parse(table: Mapping[str, Any], name: str, domains: Domains | None = None) -> Study:
    for key in table:
        check_choice("key", key, _KEYS)
    table = _without_others(table)
    for key, example in (("data", '"digits"'), ("methods", '["single", "ensemble"]')):
        if not table.get(key):
            raise DubitoError(f"The study has no {key}. Add a line such as {key} = {example}.")
    data = table["data"]
    if domains and table.get("unknown"):
        raise DubitoError("unknown is for the named data sets. Leave it out.")
    for key in {"rows", "test_rows"} & table.keys():
        check_count(key, table[key], 2)
    listing = table["methods"]
    if not isinstance(listing, dict):
        listing = {str(methods.parse(method)): method for method in _list(listing)}
    for key, inner in (("train", table.get("train")), ("methods", table["methods"])):
        if isinstance(inner, dict) and (stray := inner.keys() & set(_KEYS)):
            raise DubitoError(f"{min(stray)} is under [{key}]. Move it above the first [table].")
    shared = _for_data(table.get("train", {}), data)
    listing = {family: _for_data(given, data) for family, given in listing.items()}
    listing = {family: given for family, given in listing.items() if given is not None}
    if shared is None or not listing:
        raise DubitoError(f"No method has all of its settings for {data}. Add the missing value.")
    shared, seeds = read_settings(shared, "train"), table.get("seeds", 1)
    study = Study(
        str(table.get("title", name)),
        data,
        tuple(e for k, v in listing.items() for e in read_entries(k, v, shared, seeds)),
        tuple(shifts.parse(table.get("shifts", []))),
        _unknown(table.get("unknown"), data),
        table.get("rows"),
        table.get("test_rows"),
        domains=domains,
    )
    if study.has_splits:
        _check_regression(study)
    return study


def _check_regression(study: Study) -> None:
    if study.unknown:
        raise DubitoError(
            f"{study.data} is a table of numbers, with no classes. Leave unknown out."
        )
    if max(seed for entry in study.entries for seed in entry.seeds) >= SPLITS:
        raise DubitoError(f"Each seed is one of {SPLITS} splits. Use seeds below {SPLITS}.")
    if any(entry.select not in (None, "nll") for entry in study.entries):
        raise DubitoError(f'{study.data} is a regression. Use select = "nll".')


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
