"""The whole of a file, to train on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dubito.data.files import pictures
from dubito.data.files.formats import open_table
from dubito.data.files.image_paths import beside
from dubito.data.files.options import Options, Say
from dubito.data.files.table import TableFile
from dubito.data.files.targets import (
    CLASSIFICATION,
    HOLDS,
    REGRESSION,
    as_labels,
    check_no_amounts,
    infer_task,
    shared_task,
    totals,
)
from dubito.data.files.values import Reader, check_filled
from dubito.data.items import objects
from dubito.data.layout import Layout
from dubito.data.sampling import Sampling
from dubito.data.tables import cells
from dubito.data.tables.reading import NUMBERS, TEXT, Cells
from dubito.errors import DubitoError, counted, listed


class Roles(NamedTuple):
    """What the user says the columns are for."""

    target: str | None = None
    task: str | None = None
    ignore: Sequence[str] = ()
    category: Sequence[str] = ()
    number: Sequence[str] = ()
    more_targets: Sequence[str] = ()
    weight: str | None = None
    group: str | None = None
    time: str | None = None

    @property
    def sampling(self) -> dict[str, str]:
        """The columns that were given to these flags."""
        flags = {"--weight": self.weight, "--group": self.group, "--time": self.time}
        return {flag: name for flag, name in flags.items() if name is not None}

    def without_none(self) -> tuple["Roles", dict[str, bool]]:
        """Less any group or time that is "none", and those as `Sampling` takes them."""
        group, time = (None if name == "none" else name for name in (self.group, self.time))
        denied = {"groups": group != self.group, "time": time != self.time}
        return self._replace(group=group, time=time), {k: False for k, v in denied.items() if v}


@dataclass(frozen=True, eq=False)
class Training:
    x: Any
    y: Any
    """An array, or for several targets a DataFrame."""
    task: str
    reason: str
    """Why that task, if it was inferred and may be wrong."""
    layout: Layout = field(default_factory=Layout)
    forms: dict[str, str] = field(default_factory=dict)
    lines: pd.Index | None = None
    """Where each row stands in a table's file, named "line" or "row"."""
    sampling: Sampling = field(default_factory=Sampling)


def read_training(path: str, roles: Roles, options: Options, say: Say) -> Training:
    """A table, a folder of images or an .npz file."""
    named = [*filter(None, [roles.target]), *roles.ignore, *roles.category, *roles.number]
    named += [*roles.more_targets, *roles.sampling.values()]
    no_columns = pictures.is_pictures(path) or pictures.is_npz(path)
    if no_columns and (roles.ignore or roles.category or roles.number):
        raise DubitoError(f"{path} has no columns. Leave out --ignore, --category and --number.")
    if no_columns and roles.sampling:
        raise DubitoError(
            f"{path} has no columns for {', '.join(roles.sampling)}. For images, give a table of "
            "their paths with the target and those columns."
        )
    if both := set(roles.category) & set(roles.number):
        raise DubitoError(f"{listed(both)} is given to --category and --number. Choose one.")
    if pictures.is_pictures(path):
        return _folder(path, roles, options, say)
    if pictures.is_npz(path):
        options.warn_unused(path, (), say, roles.target)
        return _arrays(path, roles)
    with open_table(path, options, named, Layout(units=True), say) as table:
        if roles.target is None:
            raise DubitoError(
                f"Say which column to predict, with --target. {table.name} has "
                f"{listed(table.names, 30)}."
            )
        reader = _TrainingReader(table, Reader(table, options), roles, say)
        return reader.read([roles.target, *roles.more_targets])


def _folder(path: str, roles: Roles, options: Options, say: Say) -> Training:
    files = pictures.open_folder(path, options, roles.target, say)
    labels = pictures.classes_of(path, files, roles.task == REGRESSION, say)
    return Training(objects(files.values()), as_labels(path, pd.Series(labels)), CLASSIFICATION, "")


def _arrays(path: str, roles: Roles) -> Training:
    x, y = pictures.read_npz(path, labelled=True)
    task, reason = infer_task(pd.Series(y, dtype=float) if y.dtype.kind in "fiu" else None)
    if y.dtype.kind in "iu" and Cells("y", pd.Series(y)).holds() == TEXT:
        task, reason = CLASSIFICATION, "the target has long whole numbers that repeat"
    if x.ndim > 2 and y.dtype.kind in "iu":
        task, reason = CLASSIFICATION, "the images have whole numbers as labels"
    if (roles.task or task) == CLASSIFICATION:
        y = as_labels("y", pd.Series(y).map(cells.spell))
    return Training(x, y, roles.task or task, "" if roles.task else reason)


class _TrainingReader:
    def __init__(self, table: TableFile, reader: Reader, roles: Roles, say: Say) -> None:
        self.table, self.reader, self.task, self.say = table, reader, roles.task, say
        self.ignored = {table.find("--ignore", name) for name in roles.ignore}
        self.forced = {table.find("--category", name): TEXT for name in roles.category}
        self.forced |= {table.find("--number", name): NUMBERS for name in roles.number}
        self.sampling = {flag: table.find(flag, name) for flag, name in roles.sampling.items()}
        for flag, holds in (("--weight", NUMBERS), ("--group", TEXT)):
            if flag in self.sampling:
                self.forced[self.sampling[flag]] = holds

    def read(self, target_names: Sequence[str]) -> Training:
        table, reader = self.table, self.reader
        targets = [table.find("--target", name) for name in target_names]
        roles = [*targets, *self.sampling.values()]
        if twice := [table.names[place] for place in roles if roles.count(place) > 1]:
            raise DubitoError(
                f"Column {twice[0]!r} is given twice among --target, --weight, --group and --time. "
                "Give it one job."
            )
        unread = {*targets, *self.ignored} - {*self.sampling.values()}
        places = [place for place in range(len(table.names)) if place not in unread]
        if not places:
            raise DubitoError(
                f"{table.name} has no column to learn from beside the target. If its columns were "
                "not told apart, give --sep."
            )
        stored, self.lines = self._gather([*targets, *places])
        while table.blank and _is_blank(stored.get(last := len(table.names) - 1)):
            # A separator at the end of each line makes no column.
            del stored[last], table.names[last]
            table.blank -= 1
        answers = [self._answers(table.names[place], stored.pop(place)) for place in targets]
        x, holdings = self._inputs(stored)
        y, known, task, reason = self._targets(answers)
        rows = slice(None) if known.all() else known
        frame = pd.DataFrame(
            {column: beside(table.name, x.pop(column)[rows]) for column in holdings}, copy=False
        )
        dialect = (table.header, table.separator, table.encoding, reader.missing)
        name, *more = names = [table.names[place] for place in targets]
        forms = reader.habits([*holdings.items(), *((each, NUMBERS) for each in names)])
        return Training(
            frame,
            pd.DataFrame(y) if more else y[name],
            task,
            reason,
            Layout(tuple(table.names), name, *dialect, table.units, (*more,) or None),
            forms,
            pd.Index(self.lines[known], name=table.unit),
            self._sampling(frame, self.lines[known]),
        )

    def _answers(self, name: str, parts: list[Any]) -> tuple[Cells, Cells | None]:
        """A target's cells as labels, and as amounts if they are numbers."""
        answers = _joined(parts)
        labels, amounts = self.reader.labels(name, answers), self.reader.cells(name, answers)
        if (HOLDS[self.task] if self.task else amounts.holds()) != NUMBERS:
            return labels, None
        self.reader.note(amounts, NUMBERS)
        return labels, amounts

    def _targets(
        self, answers: list[tuple[Cells, Cells | None]]
    ) -> tuple[dict[str, np.ndarray], np.ndarray, str, str]:
        """Each one's values, the rows that have them all, and the task with its reason."""
        cure, values = "" if self.task else ", or --task classification", {}
        for labels, amounts in answers:
            y = (
                self.reader.read(amounts, NUMBERS, self.lines, cure)
                if amounts
                else labels.read(TEXT)
            )
            if not (amounts or self.task or labels.declared):
                check_no_amounts(labels.name, y)
            values[labels.name] = y
        if self.task:
            task, reason = self.task, ""
        elif len(answers) == 1:
            task, reason = infer_task(y if amounts else None)
        else:
            task, reason = shared_task(values)
        known = np.all([self._known(values[c.name], c, not amounts) for c, amounts in answers], 0)
        if task == REGRESSION:
            known = known & ~totals(y, self.table, self.lines, self.say)
            return {name: y[known].to_numpy() for name, y in values.items()}, known, task, reason
        found = {}
        for labels, amounts in answers:
            y = values[labels.name]
            if amounts:
                y = labels.read(TEXT).groupby(y).transform("first")  # 1 and 1.0 are one class.
            found[labels.name] = as_labels(labels.name, y[known])
        return found, known, task, reason

    def _sampling(self, frame: pd.DataFrame, lines: np.ndarray) -> Sampling:
        """A column that is also ignored is taken out of the frame."""
        given = {}
        for flag, place in self.sampling.items():
            name = self.table.names[place]
            check_filled(self.table, flag, frame[name], lines)
            given[flag] = frame.pop(name) if place in self.ignored else name
        return Sampling(*map(given.get, ("--weight", "--group", "--time")))

    def _inputs(self, stored: dict[int, list[Any]]) -> tuple[dict[str, pd.Series], dict[str, str]]:
        """Each column's values, and what it holds. `stored` is emptied on the way."""
        x, holdings = {}, {}
        # A column that reads in two ways waits until the others have given their evidence.
        for patient in (True, False):
            for place in list(stored):
                blanks = {""} if self.forced.get(place) == TEXT else cells.MISSING
                given = self.reader.cells(self.table.names[place], _joined(stored[place]), blanks)
                holds = holdings[given.name] = self.forced.get(place) or given.holds()
                if not (self.reader.note(given, holds) and patient):
                    x[given.name] = self._values(place, given, holds)
                    del stored[place]
        return x, holdings

    def _gather(self, places: list[int]) -> tuple[dict[int, list[Any]], np.ndarray]:
        """Each column's chunks. Text is joined, since a string for each cell is far larger."""
        stored, lines = {place: list[Any]() for place in places}, []
        for chunk in self.table.chunks:
            lines.append(chunk.lines)
            for place, parts in stored.items():
                part = chunk.columns[place]
                parts.append(part if isinstance(part, pd.Series) else "\0".join(part))
        return stored, np.concatenate(lines)

    def _values(self, place: int, given: Cells, holds: str) -> pd.Series:
        """Values of the type that makes a DataFrame's column read the same way."""
        cure = f", or --category {quote(given.name)}, or --ignore {quote(given.name)}"
        if place == self.sampling.get("--weight"):
            cure = ", or give --weight a column of numbers"
        values = self.reader.read(given, holds, self.lines, cure)
        if holds == TEXT and (place in self.forced or given.declared):
            return values.astype("category")
        if place in self.forced:
            return values.astype("Float64")
        if holds == NUMBERS and given.long():
            return given.read(TEXT)
        whole = holds == NUMBERS and given.whole()
        return values.astype(np.int64) if whole else values

    def _known(self, y: pd.Series, labels: Cells, text: bool) -> np.ndarray:
        known = y.notna().to_numpy() if text else np.isfinite(y.to_numpy())
        if known.sum() < 2:
            raise DubitoError(
                f"{self.table.name} has {counted(known.sum(), 'row')} with a value for "
                f"{labels.name!r}. Give more rows, or another --target."
            )
        if known.all():
            return known
        words = [word for word in labels.given[~known].map(cells.spell).unique() if word]
        hint = f" If {listed(words, 3)} is a class, give --missing ''." if words and text else ""
        self.say(f"Left out {counted((~known).sum(), 'row')} with no target.{hint}")
        return known


def _is_blank(parts: list[str] | None) -> bool:
    return parts is not None and not any(part.strip("\0 ") for part in parts)


def _joined(parts: list[Any]) -> np.ndarray | pd.Series:
    if isinstance(parts[0], str):
        return np.array("\0".join(parts).split("\0"), object)
    whole = pd.concat(parts, ignore_index=True)
    return whole.astype("category") if parts[0].dtype == "category" else whole
