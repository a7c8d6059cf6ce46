"""`dubito evaluate` and `dubito calibrate`: the commands that read labelled rows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dubito import shifts
from dubito.api.model_file import write_model
from dubito.cli.console import GUARANTEE, aligned, check_output, say, show
from dubito.cli.predicting import embedded, open_model, parts_of
from dubito.errors import DubitoError, check_number, counted
from dubito.evaluation.assessment import assess, assess_predictions
from dubito.evaluation.evaluate import compare, write_report
from dubito.evaluation.results import Results
from dubito.evaluation.trials import Subject, TestData
from dubito.io.new_rows import NewRows
from dubito.io.options import Options
from dubito.io.targets import HOLDS, match_labels
from dubito.report.assessment import Assessment
from dubito.report.cell import CLEAN

_MOST_GROUPS = 50


class Labelled:
    """A model, and a file whose rows `read` gives with their targets."""

    def __init__(
        self,
        model: Path,
        path: str,
        options: Options,
        device: str,
        target: str | None,
        by: str | None = None,
    ) -> None:
        self.model_path, self.path, self.options = model, path, options
        self.target, self.by = target, by
        self.model = open_model(model, device)

    def read(self) -> tuple[Any, np.ndarray, pd.Series | None]:
        """The inputs, targets and groups of the rows whose target the model could give."""
        model, keep = self.model, [self.by] if self.by else []
        classes, holds = model.likelihood.labels, HOLDS[model.likelihood.task]
        rows = NewRows(
            model.inputs, model.layout, self.options, say, holds, self.target, keep, "--by"
        )
        xs, ys, groups = [], [], []
        for part in parts_of(rows, self.path):
            xs.append(part.x)
            ys.append(part.y)
            # A copy, since a chunk's column is a view that keeps all of its cells alive.
            groups += [pd.Series(np.array(v), name=k) for k, v in part.kept.items() if self.by]
        y = pd.concat(ys, ignore_index=True)
        everything, y = len(y), y[y.notna() & ~y.isin([np.inf, -np.inf])]
        if y.empty:
            raise DubitoError(f"No row of {self.path} has a target. Give labelled rows.")
        if blank := everything - len(y):
            say(f"Left out {counted(blank, 'row')} with no target.")
        if len(classes):
            places = match_labels(y, classes, say)
            y = pd.Series(classes[places], y.index)[places >= 0]
        used = y.index.to_numpy()
        x = pd.concat(xs).iloc if isinstance(xs[0], pd.DataFrame) else np.concatenate(xs)
        by = pd.concat(groups).iloc[used] if groups else None
        return embedded(model, x[used], self.options), y.to_numpy(), by


def evaluate(
    rows: Labelled, level: float, shift_names: Sequence[str], report: Path | None, as_json: bool
) -> None:
    check_number("--level", level, 0, 1, "()")
    chosen = shifts.parse(list(shift_names))
    inputs = rows.model.inputs
    if chosen and not inputs.reads_images_alone:
        raise DubitoError(
            "--shift alters images, and this model reads a table or texts. Leave it out: evaluate "
            "on rows from another time or place instead, and the columns that drifted are named."
        )
    if report:
        check_output(report, rows.path, rows.model_path)
    x, y, by = rows.read()
    found = assess(rows.model, x, y, level, by)
    shifted = pd.DataFrame()
    if chosen or (report and inputs.spec.is_image and not inputs.backbones):
        subject = Subject(rows.model, rows.model.predict, rows.model.params.get("random_state"))
        results = Results(*compare({rows.model.method: subject}, TestData(x, y, chosen)))
        shifted = results.to_frame().query(f"shift != {CLEAN!r}")
        if report:
            results.to_html(report)
    elif report:
        write_report(found, report)
    if as_json:
        content = found.to_json()
        if chosen:
            levels = shifted.drop(columns=["method", "seed"])
            content["shifts"] = json.loads(levels.to_json(orient="records"))
        show(json.dumps(content, indent=2))
    else:
        _tabulate(found, shifted)
    for note in found.notes:
        say(note)
    for warning in found.warnings:
        say(f"Warning: {warning}")
    if report:
        say(f"Report: {report.expanduser().resolve().as_uri()}")


def calibrate(rows: Labelled, out: Path) -> None:
    check_output(out, rows.path)
    x, y, _ = rows.read()
    before = assess(rows.model, x, y)
    model = rows.model.calibrated(x, y)
    if model.conformal.shortfall(0.9):
        raise DubitoError(
            f"{rows.path} has {counted(len(y), 'labelled row')}, and a level of 0.9 needs at least "
            "9. Label more; a few hundred give steady coverage."
        )
    assert model.held_out is not None
    after = assess_predictions(model, model.held_out)
    write_model(out, model)
    table = before.table(
        {"before": {name: before.scores[name] for name in after.scores}, "after": after.scores}
    )
    show(f"Scores on the {len(y):,} calibration rows:\n{aligned(table)}")
    say(f"Saved {out}. {GUARANTEE} They must be rows that the model did not train on.")


def _tabulate(found: Assessment, shifted: pd.DataFrame) -> None:
    show(f"Scores on {counted(found.rows, 'row')}:\n{aligned(found.against_baseline())}")
    if found.groups:
        table = found.by_group(_MOST_GROUPS)
        show(f"\n{aligned(table)}")
        if len(found.groups) > _MOST_GROUPS:
            show(f"The largest {_MOST_GROUPS} of {len(found.groups):,} groups; --json has all.")
    if len(shifted):
        names = [name for name in found.baseline if name in shifted]
        levels = {
            f"{row['shift']} {row['level']:g}": dict(row[names]) for _, row in shifted.iterrows()
        }
        show(f"\n{aligned(found.table(levels))}")
