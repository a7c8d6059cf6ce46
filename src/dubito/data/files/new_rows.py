"""A file of new rows, read a part at a time and as a model's training file was."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dubito.arrays import to_floats
from dubito.data.files import pictures
from dubito.data.files.formats import open_table
from dubito.data.files.image_paths import beside
from dubito.data.files.options import Options, Say
from dubito.data.files.table import TableFile
from dubito.data.files.targets import totals
from dubito.data.files.values import Reader, check_filled
from dubito.data.inputs import Inputs
from dubito.data.items import is_blank, is_readable, objects, readable_pixels
from dubito.data.layout import Layout
from dubito.data.preprocessed import Preprocessed
from dubito.data.tables import cells
from dubito.data.tables.columns import Category
from dubito.data.tables.frame import Frame
from dubito.data.tables.reading import NUMBERS, TEXT
from dubito.errors import DubitoError, counted, listed
from dubito.nets.backbones.base import IMAGES
from dubito.storage.records import walk

_PIXELS = 2**24


class Part(NamedTuple):
    x: Any
    y: pd.DataFrame | None
    """A column of numbers or text for each target, with NaN or None where a row has none."""
    kept: dict[str, Any]
    """Other columns, as they are written."""
    weight: pd.Series | None = None
    time: pd.Series | None = None


@dataclass(frozen=True, eq=False)
class NewRows:
    """What to read. `holds` says what the target is, or is None to leave it unread."""

    inputs: Inputs
    layout: Layout
    options: Options
    say: Say
    holds: str | None = None
    targets: Sequence[str] = ()
    """What --target gave."""
    keep: Sequence[str] = ()
    keep_flag: str = "--keep"
    weight: str | None = None
    target_count: int = 1
    time: str | None = None
    needs_targets: bool = True
    """If not, a file that lacks them gives none."""
    keep_if_there: Sequence[str] = ()

    @property
    def target(self) -> str | None:
        return next(iter(self.targets), None)

    def parts(self, path: str) -> Iterator[Part]:
        if pictures.is_npz(path):
            return self._arrays(path)
        images, given_images = self.inputs.reads_images_alone, pictures.is_pictures(path)
        # A backbone's images may also be a table's column of paths.
        if images != given_images and not (images and self.inputs.backbones):
            wanted = "images. Give a folder of them" if images else "a table. Give a table's file"
            raise DubitoError(f"The model was trained on {wanted}, or an .npz file, not {path}.")
        return self._folder(path) if given_images else self._table(path)

    def _arrays(self, path: str) -> Iterator[Part]:
        self.options.warn_unused(path, (), self.say, self.target)
        x, y = pictures.read_npz(path, bool(self.holds) and self.needs_targets)
        self._keep_nothing(path)
        if not (self.holds and len(y)):
            yield Part(x, None, {})
        else:
            given = pd.Series(y).map(cells.spell) if self.holds == TEXT else to_floats(y, "y")
            yield Part(x, pd.DataFrame({"y": given}), {})

    def _folder(self, path: str) -> Iterator[Part]:
        files = pictures.open_folder(path, self.options, self.target, self.say)
        self._keep_nothing(path)
        table = pd.DataFrame({"file": list(files), "path": objects(files.values())})
        if self.holds:
            table["y"] = pictures.classes_of(path, files, self.holds == NUMBERS, self.say)
        skip, shape, found = bool(self.options.skip_broken), self.inputs.shape, False
        step = len(table) if self.inputs.backbones else max(_PIXELS // math.prod(shape), 1)
        for _, part in table.groupby(table.index // step):
            x = part["path"].to_numpy()
            if not self.inputs.backbones:
                x, kept = readable_pixels(x, shape, self.inputs.grey_range, skip)
                part = part[kept]
            elif skip:
                part = part[[is_readable(each, skip) for each in x]]
                x = part["path"].to_numpy()
            if len(part):
                found = True
                yield Part(x, part[["y"]] if self.holds else None, {"file": part["file"].tolist()})
        if not found:
            raise DubitoError(f"No image in {path} can be read. Save them again.")

    def _keep_nothing(self, path: str) -> None:
        if self.keep or self.weight or self.time:
            flag = self.keep_flag if self.keep else "--weight" if self.weight else "--time"
            raise DubitoError(f"{path} has no columns. Leave {flag} out.")
        if self.holds and self.target_count > 1:
            raise DubitoError(f"{path} holds one target, and the model has several. Give a table.")

    def _table(self, path: str) -> Iterator[Part]:
        wanted = self._wanted()
        expected = [*wanted, *self.layout.names, *self.keep, *self.targets]
        expected += filter(None, [self.weight, self.time])
        named = self.layout.header and bool(getattr(self.inputs, "columns", self.inputs.backbones))
        usual = replace(
            self.layout, header=named or (self.layout.header and bool(self.layout.names))
        )
        levels = {level for column in walk(self.inputs, Category) for level in column.levels}
        with open_table(path, self.options, expected, usual, self.say, levels) as table:
            if not table.header or not (named or set(wanted) <= set(table.names)):
                self._name_by_position(table, wanted, named)
            for column in getattr(self.inputs, "embedded", ()):
                if not (column.required or table.places([column.name])):
                    del wanted[column.name]  # The model allows for that itself.
            places = _places(table, wanted, self.layout)
            kept = [table.find(self.keep_flag, name) for name in self.keep]
            kept += table.places(list(self.keep_if_there)).values()
            constants = table.places(list(getattr(self.inputs, "constants", None) or ()))
            targets = self._targets(table) if self.holds else []
            weights = [table.find("--weight", name) for name in filter(None, [self.weight])]
            times = [table.find("--time", name) for name in filter(None, [self.time])]
            time_holds = next((wanted[n] for n, place in places.items() if place in times), None)
            reader = Reader(table, self.options, self.layout, getattr(self.inputs, "forms", {}))
            blanks = dict.fromkeys(wanted, cells.MISSING)
            blanks |= {column.name: column.blanks for column in getattr(self.inputs, "used", ())}
            # The one pass for features skips broken images itself, and lora makes no such pass.
            lora_images = (
                isinstance(self.inputs, Preprocessed) and self.inputs.backbone.takes == IMAGES
            )
            for columns, lines in table.chunks:
                given = [
                    (reader.cells(n, columns[p], blanks[n]), wanted[n]) for n, p in places.items()
                ]
                answers = reader.labels if self.holds == TEXT else reader.cells
                given += [(answers(table.names[p], columns[p]), str(self.holds)) for p in targets]
                given += [(reader.cells(table.names[p], columns[p]), NUMBERS) for p in weights]
                for when in (reader.cells(table.names[p], columns[p]) for p in times):
                    given.append((when, time_holds := time_holds or when.holds()))
                values = reader.read_all(given, lines)
                time = values.pop().rename(table.names[times[0]]) if times else None
                if time is not None:
                    check_filled(table, "--time", time, lines)
                weight = values.pop() if weights else None
                y = pd.concat(values[len(places) :], axis=1, ignore_index=True) if targets else None
                del values[len(places) :]
                if y is not None and self.holds == NUMBERS:
                    y[0] = y[0].mask(totals(y[0], table, lines, self.say))
                if y is not None and weight is not None:
                    check_filled(table, "--weight", weight.mask(y.isna().any(axis=1), 0), lines)
                x = pd.DataFrame(dict(zip(wanted, values, strict=True)), copy=False)
                for name in self.inputs.backbones.keys() & wanted.keys():
                    x[name] = beside(path, x[name].astype(object))
                    if self.options.skip_broken and lora_images:
                        x[name] = x[name].where(
                            [is_blank(c) or is_readable(c, True) for c in x[name]], None
                        )
                # The type keeps a level such as "NA" from being taken for missing.
                x = x.astype({n: "category" for n in wanted if blanks[n] != cells.MISSING})
                for name, place in constants.items():
                    x[name] = np.asarray(columns[place], object)
                others = {table.names[place]: columns[place] for place in kept}
                yield Part(x, y, others, weight, time)

    def _wanted(self) -> dict[str, str]:
        """What each column that the model reads holds."""
        if isinstance(self.inputs, Frame):
            return {column.name: column.holds for column in self.inputs.every_column}
        return dict.fromkeys(self._all_inputs(), TEXT if self.inputs.backbones else NUMBERS)

    def _all_inputs(self) -> Sequence[str]:
        if isinstance(self.inputs, Frame):
            return self.inputs.names
        named = getattr(self.inputs, "columns", None) or list(self.inputs.backbones)
        return named or [*map(str, range(int(np.prod(self.inputs.shape))))]

    def _name_by_position(self, table: TableFile, wanted: dict[str, str], named: bool) -> None:
        """Give the columns their names from training, where one of the two tables had none."""
        inputs, layout, width = list(self._all_inputs()), self.layout, len(table.names)
        targets = layout.targets or ("target",)
        whole = list(layout.names or [*inputs, *targets])
        if self.target and self.target_count == 1 and not layout.names:
            place = table.find("--target", self.target)
            whole = [*inputs[:place], table.names[place], *inputs[place:]]
        orders = [whole, [name for name in whole if name not in targets], inputs, list(wanted)]
        if not (order := next((o for o in orders if width - table.blank <= len(o) <= width), None)):
            lack = "The model's columns have no names" if table.header else "It has no header"
            raise DubitoError(
                f"{table.name} has {counted(width, 'column')}. {lack}, so it needs those of the "
                f"training table in order: {len(whole)} with the target, or "
                f"{len(whole) - len(targets)} "
                "without." + (" Or add a header." if named else "")
            )
        if named or table.header:
            self.say("Columns are matched by position, in the order of the training table.")
        for place, name in enumerate(order):
            if not table.header or name in wanted or name in targets:
                table.names[place] = name
        table.blank = width - len(order)

    def _targets(self, table: TableFile) -> list[int]:
        names = self.targets or self.layout.targets or ("target",)
        if not (self.needs_targets or self.targets or table.places(list(names))):
            return []
        if len(names) != self.target_count:
            raise DubitoError(
                f"The model has {counted(self.target_count, 'target')}. Give --target once for "
                "each, in the order of training."
            )
        if self.targets:
            # The training names may come in any order.
            names = self.layout.targets if {*names} == {*self.layout.targets} else names
            return [table.find("--target", name) for name in names]
        return [self._trained_target(table, name) for name in names]

    def _trained_target(self, table: TableFile, name: str) -> int:
        if found := table.places([name]):
            known = any(table.names[p] in self.layout.names for p in table.twins(name))
            return found[name] if known else table.find("--target", name)
        if self.layout.target is None:
            raise DubitoError("The model does not know its target's name. Give it with --target.")
        raise DubitoError(
            f"{table.name} lacks the target {name!r}. Add it, or name its column with --target."
        )


def _places(table: TableFile, wanted: dict[str, str], layout: Layout) -> dict[str, int]:
    places = table.places(list(wanted))
    if lacking := [name for name in wanted if name not in places]:
        raise DubitoError(
            f"{table.name} lacks the column {listed(lacking)}; it has {listed(table.names)}. "
            "Add what is missing; order and extra columns do not matter."
        )
    repeats = {
        name.rpartition(" (column ")[0] for name in {*table.names} - {*wanted, *layout.names}
    }
    if twice := [name for name in wanted if table.names[places[name]] in repeats]:
        raise DubitoError(f"{table.name} has two columns named {listed(twice)}. Rename one.")
    return places
