"""A study over several data sets: one folder for each, and a page that sets them side by side."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from dubito.data.datasets.named import load_dataset
from dubito.data.embedding import remembering_features
from dubito.evaluation.comparison import tables
from dubito.evaluation.study import overview
from dubito.evaluation.study.data import load_study_data
from dubito.evaluation.study.grid import run_study
from dubito.evaluation.study.sharing import ranks_writing_to
from dubito.evaluation.study.spec import Suite
from dubito.report.text import to_csv
from dubito.storage.files import PathLike, write_atomically


def run_suite(
    suite: Suite,
    out: PathLike,
    data_dir: PathLike | None = None,
    say: Callable[[str], None] = lambda message: None,
    bars: bool = False,
) -> pd.DataFrame:
    """Run each study, and give each method's NLL on each data set, and under its shifts."""
    for study in suite.studies:
        # One that is missing is refused before any work.
        load_study_data(study, data_dir) if study.domains else load_dataset(study.data, data_dir)
    folder, frames = Path(out).expanduser(), {}
    with ranks_writing_to(folder), remembering_features():
        for study in suite.studies:
            say(f"{study.data}:")
            results = run_study(study, folder / study.data, data_dir, say, bars)
            frames[study.data] = results.to_frame()
        return _summarise(suite, folder, frames)


def _summarise(suite: Suite, folder: Path, frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    results = pd.concat(frames, names=["data"]).reset_index(0)
    summary = pd.concat({k: tables.over_seeds(v) for k, v in frames.items()}, names=["data"])
    write_atomically(folder / "results.csv", to_csv(results))
    write_atomically(folder / "summary.csv", to_csv(summary.reset_index(0)))
    cuts = dict.fromkeys(cut for study in suite.studies for cut in study.cuts)
    write_atomically(folder / "report.html", overview.render(suite.title, results, list(cuts)))
    nll = overview.table(results, "nll")
    if not any(study.domains and len(study.domains.names) > 1 for study in suite.studies):
        return nll
    shifted = overview.table(results, "nll", shifted=True)
    return pd.concat([nll, shifted.rename(index=lambda name: f"{name}, shifted")]).fillna("–")
