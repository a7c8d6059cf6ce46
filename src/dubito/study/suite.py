"""A study over several data sets: one folder for each, and a page that sets them side by side."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from dubito.datasets.named import load_dataset
from dubito.report import overview, tables
from dubito.storage.files import PathLike, write_atomically
from dubito.study.folder import locked
from dubito.study.grid import run_study
from dubito.study.spec import Suite


def run_suite(
    suite: Suite,
    out: PathLike,
    data_dir: PathLike | None = None,
    say: Callable[[str], None] = lambda message: None,
    bars: bool = False,
) -> pd.DataFrame:
    """Run each study, and give each method's clean scores on each data set."""
    for study in suite.studies:
        load_dataset(study.data, data_dir)  # One that is missing is refused before any work.
    folder, frames = Path(out).expanduser(), {}
    with locked(folder):
        for study in suite.studies:
            say(f"{study.data}:")
            results = run_study(study, folder / study.data, data_dir, say, bars)
            frames[study.data] = results.to_frame()
        return _summarise(suite, folder, frames)


def _summarise(suite: Suite, folder: Path, frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    results = pd.concat(frames, names=["data"]).reset_index(0)
    summary = pd.concat({k: tables.over_seeds(v) for k, v in frames.items()}, names=["data"])
    write_atomically(folder / "results.csv", tables.to_csv(results))
    write_atomically(folder / "summary.csv", tables.to_csv(summary.reset_index(0)))
    cuts = dict.fromkeys(cut for study in suite.studies for cut in study.cuts)
    write_atomically(folder / "report.html", overview.render(suite.title, results, list(cuts)))
    return overview.table(results, "nll")
