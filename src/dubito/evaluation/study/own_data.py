"""A study's data from folders and tables of the user's own, with the other domains as shifts."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dubito.data.files.options import Options
from dubito.data.files.pictures import is_npz, is_pictures
from dubito.data.files.targets import HOLDS
from dubito.data.files.training import Roles, read_training
from dubito.data.image_files import is_image
from dubito.data.items import exists
from dubito.data.tables.cells import spell
from dubito.errors import DubitoError, check_choice
from dubito.evaluation.comparison.cell import CLEAN, UNKNOWN, VALIDATION

KEYS = ("target", "task", "domain", "ignore", "train_on")


@dataclass(frozen=True, eq=False)
class Labelled:
    """Some rows, in a random order that is always the same."""

    X: Any
    y: np.ndarray

    def __getitem__(self, rows: Any) -> Labelled:
        return Labelled(getattr(self.X, "iloc", self.X)[rows], self.y[rows])

    def shuffled(self) -> Labelled:
        return self[np.random.default_rng(0).permutation(len(self.y))]


@dataclass(frozen=True, eq=False)
class Domains:
    """What one path or pattern in `data` stands for. It is read when it is first needed."""

    paths: tuple[Path, ...]
    roles: Roles
    column: str | None
    """The one that says which domain a table's row is from."""

    @classmethod
    def of(cls, pattern: str, table: Mapping[str, Any], root: Path) -> Domains:
        """`table` is the study file, and `root` the folder that its paths start from."""
        whole = root / os.path.expanduser(pattern)
        matches = glob.glob(os.path.expanduser(pattern), root_dir=root)
        paths = [whole] if whole.exists() else [root / match for match in sorted(matches)]
        if not paths:
            raise DubitoError(
                f"There is no {whole}. Paths in data start from --data-dir, or else from the "
                "study file's folder."
            )
        if (task := table.get("task")) is not None:
            check_choice("task", task, HOLDS)
        target, column, ignore = (table.get(key) for key in ("target", "domain", "ignore"))
        ignore = [*map(str, ignore if isinstance(ignore, list) else filter(None, [ignore]))]
        roles = Roles(target and str(target), task, ignore, [str(column)] if column else ())
        return cls(tuple(paths), roles, column and str(column))

    @property
    def names(self) -> list[str]:
        return list(self.rows) if self.column else [_name(path.stem) for path in self.paths]

    @cached_property
    def notes(self) -> list[str]:
        """What the readers had to say."""
        return []

    @cached_property
    def rows(self) -> dict[str, Labelled]:
        """Each domain's, by its name."""
        found, roles = [], self.roles
        for path in self.paths:
            table = not (is_pictures(str(path)) or is_npz(str(path)))
            if table and roles.target is None:
                raise DubitoError(f'{path} is a table. Add a line such as target = "price".')

            def say(note: str, path: Path = path) -> None:
                self.notes.append(f"{path.name}: {note}")

            read = read_training(
                str(path), roles if table else Roles(task=roles.task), Options(), say
            )
            roles = roles._replace(task=read.task)
            found.append(Labelled(read.x, read.y).shuffled())
        if not self.column:
            return dict(zip(self.names, found, strict=True))
        X = pd.concat([each.X for each in found], ignore_index=True)
        if self.column not in X:
            raise DubitoError(f"domain must be a column's name; got {self.column!r}.")
        names = X.pop(self.column).astype(object).map(lambda value: _name(spell(value))).to_numpy()
        rows = Labelled(X, np.concatenate([each.y for each in found]))
        return {name: rows[names == name] for name in sorted(set(names))}


def fingerprint(*parts: Any) -> str:
    """A hash of arrays and tables. An image counts by its content, wherever its file is."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            total.update(f"{part.dtype}{part.shape}".encode() + part.tobytes())
            continue
        for name, column in pd.DataFrame(part).items():
            total.update(repr(name).encode())
            for cell in column.tolist():
                file = is_image(cell) and exists(cell)
                total.update(Path(cell).expanduser().read_bytes() if file else repr(cell).encode())
    return total.hexdigest()


def _name(text: str) -> str:
    """One that can name a folder, and that no other kind of shift has."""
    name = re.sub(r"[^\w-]+", "-", text).strip("-")[:60] or "blank"
    return f"{name}-domain" if name in (CLEAN, UNKNOWN, VALIDATION) else name
