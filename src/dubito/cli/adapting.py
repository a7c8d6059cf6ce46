"""`dubito adapt`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dubito.cli.console import say, show
from dubito.cli.predicting import embedded, open_model, parts_of
from dubito.data.files.new_rows import NewRows
from dubito.data.files.options import Options
from dubito.data.sources import InMemory
from dubito.errors import DubitoError
from dubito.model.file import write_model
from dubito.use.adapt.adapting import check_adaptable
from dubito.use.adapt.sample import MOST_ROWS


def run(model_path: Path, path: str, out: Path, options: Options, device: str) -> None:
    model = open_model(model_path, device)
    check_adaptable(model, model.held_out_sample)
    x = _sampled(NewRows(model.inputs, model.layout, options, say), path)
    model, found = model.adapted(embedded(model, x, options))
    write_model(out, model)
    show(found.note)
    if found.warning:
        say(f"Warning: {found.warning}")
    say(f"Saved {out}.")


def _sampled(rows: NewRows, path: str) -> Any:
    """As many rows as are used, at random from a file that need not fit in memory."""
    rng, keys, x = np.random.default_rng(0), np.zeros(0), None
    for part in parts_of(rows, path):
        join = pd.concat if isinstance(part.x, pd.DataFrame) else np.concatenate
        x = part.x if x is None else join([x, part.x])
        keys = np.append(keys, rng.random(len(part.x)))
        kept = np.sort(keys.argsort()[:MOST_ROWS])
        x, keys = InMemory(x).take(kept).x, keys[kept]
    if not len(keys):
        raise DubitoError(f"{path} has no rows. Give a few hundred.")
    return x
