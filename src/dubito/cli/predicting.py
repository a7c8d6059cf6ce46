"""`dubito predict`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from dubito.api.model import Model
from dubito.api.model_file import read_model
from dubito.cli.console import GUARANTEE, say
from dubito.data.sources import InMemory
from dubito.engine.devices import resolve_device
from dubito.io.new_rows import NewRows, Part
from dubito.io.options import Options
from dubito.report.tables import to_csv
from dubito.storage.files import using_temporary_folder, writing


def run(
    model_path: Path,
    path: str,
    out: Path | None,
    level: float,
    keep: Sequence[str],
    options: Options,
    device: str,
) -> None:
    model, header = open_model(model_path, device), True
    threshold = model.conformal.threshold(level)
    monitor = model.monitor() if model.reference else None
    with writing(out) if out else nullcontext(sys.stdout.buffer) as file:
        for part in parts_of(NewRows(model.inputs, model.layout, options, say, keep=keep), path):
            x = embedded(model, part.x, options)
            flags, done = monitor.add(x) if monitor else np.full(len(x), ""), 0
            for predicted in model.distributions(x):
                rows = slice(done, done + len(predicted))
                done = rows.stop
                columns = predicted.columns(threshold) | {"unfamiliar": flags[rows]}
                kept = {
                    f"input_{name}" if name in columns else name: np.asarray(cells, object)[rows]
                    for name, cells in part.kept.items()
                }
                file.write(to_csv(pd.DataFrame(kept | columns), header).encode(errors="replace"))
                file.flush()
                header = False
    if short := model.conformal.shortfall(level):
        say(f"Warning: sets and intervals are unbounded. {short}")
    if not monitor:
        say(
            "No row is checked for being unfamiliar: the model has no summary of its training rows."
        )
        return
    for note in monitor.notes():
        say(note)
    if warning := monitor.warning():
        cure = "Label some of these, and run dubito calibrate."
        if model.held_out_sample and not model.unadapted:
            cure += " Without labels, try dubito adapt."
        say(f"Warning: {warning} {GUARANTEE} {cure}")


def parts_of(rows: NewRows, path: str) -> Iterator[Part]:
    """The file's rows. A pipe or a packed file is first copied to the temporary folder."""
    with using_temporary_folder():
        yield from rows.parts(path)


def embedded(model: Model, x: Any, options: Options) -> Any:
    """The rows after the one pass of the model's backbones, if it has any."""
    return cast(InMemory, model.embedded(x, bool(options.skip_broken), verbose=True)).x


def open_model(path: Path, device: str) -> Model:
    return read_model(path, resolve_device(device))
