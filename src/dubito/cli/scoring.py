"""`dubito evaluate` and `dubito calibrate`: the commands that read labelled rows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dubito import shifts
from dubito.api.model_file import write_model
from dubito.arrays import to_weights
from dubito.cli.console import GUARANTEE, aligned, say, show
from dubito.cli.predicting import embedded, open_model, parts_of
from dubito.errors import DubitoError, counted
from dubito.evaluation.assessment import assess, assess_predictions
from dubito.evaluation.evaluate import compare_each, write_report
from dubito.evaluation.results import Results
from dubito.evaluation.trials import Subject, TestData
from dubito.io.new_rows import NewRows
from dubito.io.options import Options
from dubito.io.targets import HOLDS, match_labels
from dubito.likelihoods.several_mixtures import as_table
from dubito.report.assessment import Assessment
from dubito.report.cell import CLEAN

_MOST_GROUPS = 50


class _Rows(NamedTuple):
    x: Any
    y: np.ndarray
    by: pd.Series | None
    weight: np.ndarray | None


class Labelled:
    """A model, and a file whose rows `read` gives with their targets."""

    def __init__(
        self,
        model: Path,
        path: str,
        options: Options,
        device: str,
        targets: Sequence[str],
        weight: str | None,
        by: str | None = None,
    ) -> None:
        self.path, self.options = path, options
        self.targets, self.weight, self.by = targets, weight, by
        self.model = open_model(model, device)

    def read(self) -> _Rows:
        """The rows whose targets the model could give."""
        model, keep = self.model, [self.by] if self.by else []
        likelihoods = list(model.likelihood.each_target.values()) or [model.likelihood]
        rows = NewRows(
            model.inputs,
            model.layout,
            self.options,
            say,
            HOLDS[model.likelihood.task],
            self.targets,
            keep,
            "--by",
            self.weight,
            len(likelihoods),
        )
        xs, ys, groups, weights = [], [], [], []
        for part in parts_of(rows, self.path):
            xs.append(part.x)
            ys.append(part.y)
            weights.append(part.weight)
            # A copy, since a chunk's column is a view that keeps all of its cells alive.
            groups += [pd.Series(np.array(v), name=k) for k, v in part.kept.items() if self.by]
        y = pd.concat(ys, ignore_index=True)
        everything, y = len(y), y[(y.notna() & ~y.isin([np.inf, -np.inf])).all(axis=1)]
        if y.empty:
            raise DubitoError(f"No row of {self.path} has a target. Give labelled rows.")
        if blank := everything - len(y):
            say(f"Left out {counted(blank, 'row')} with no target.")
        columns, known = [], np.ones(len(y), bool)
        for likelihood, (_, column) in zip(likelihoods, y.items(), strict=True):
            if len(classes := likelihood.labels):
                places = match_labels(column, classes, say)
                known &= places >= 0
            columns.append(classes[places] if len(classes) else column.to_numpy())
        used = y.index.to_numpy()[known]
        x = pd.concat(xs).iloc if isinstance(xs[0], pd.DataFrame) else np.concatenate(xs)
        return _Rows(
            embedded(model, x[used], self.options),
            (as_table(columns) if model.likelihood.each_target else columns[0])[known],
            pd.concat(groups).iloc[used] if groups else None,
            to_weights(pd.concat(weights).iloc[used], len(used)) if self.weight else None,
        )


def evaluate(
    rows: Labelled, level: float, shift_names: Sequence[str], report: Path | None, as_json: bool
) -> None:
    chosen = shifts.parse(list(shift_names))
    inputs = rows.model.inputs
    if chosen and not inputs.reads_images_alone:
        raise DubitoError(
            "--shift alters images, and this model reads a table or texts. Leave it out: evaluate "
            "on rows from another time or place instead, and the columns that drifted are named."
        )
    x, y, by, weight = rows.read()
    each = assess(rows.model, x, y, level, by, weight=weight)
    shifted = pd.DataFrame()
    if chosen or (report and inputs.spec.is_image and not inputs.backbones):
        subject = Subject(rows.model, rows.model.predict, rows.model.params.get("random_state"))
        test = TestData(x, y, chosen, weight=weight)
        results = Results(*compare_each({rows.model.method: subject}, test))
        shifted = results.to_frame().query(f"shift != {CLEAN!r}")
        if report:
            results.to_html(report)
    elif report:
        write_report(each, report)
    contents = {}
    for found in each:
        own = shifted[shifted["method"] == found.target] if found.target and chosen else shifted
        contents[found.target] = found.to_json()
        if chosen:
            levels = own.drop(columns=["method", "seed"])
            contents[found.target]["shifts"] = json.loads(levels.to_json(orient="records"))
        if not as_json:
            _tabulate(found, own)
    if as_json:
        show(json.dumps(contents.get(None, {"targets": contents}), indent=2))
    for note in each[0].notes:
        say(note)
    for warning in dict.fromkeys(warning for found in each for warning in found.warnings):
        say(f"Warning: {warning}")
    if report:
        say(f"Report: {report.expanduser().resolve().as_uri()}")


def calibrate(rows: Labelled, out: Path) -> None:
    x, y, _, weight = rows.read()
    befores = assess(rows.model, x, y, weight=weight)
    model = rows.model.calibrated(x, y, weight)
    if model.conformal.shortfall(0.9):
        raise DubitoError(
            f"{rows.path} has {counted(len(y), 'labelled row')}, and a level of 0.9 needs at least "
            "9. Label more; a few hundred give steady coverage."
        )
    write_model(out, model)
    for before, view in zip(befores, model.each_target().values() or [model], strict=True):
        after = assess_predictions(view, view.held_out[0])
        table = before.table(
            {"before": {name: before.scores[name] for name in after.scores}, "after": after.scores}
        )
        show(f"Scores{_for(before)} on the {len(y):,} calibration rows:\n{aligned(table)}")
    say(f"Saved {out}. {GUARANTEE} They must be rows that the model did not train on.")


def update_with(rows: Labelled, out: Path) -> None:
    x, y, _, _ = rows.read()
    model = rows.model.updated(x, y)
    write_model(out, model)
    for before, after in zip(assess(rows.model, x, y), assess(model, x, y), strict=True):
        names = [name for name in after.scores if name in ("coverage", "width", "set_size")]
        pairs = {"before": before, "after": after}.items()
        table = after.table({when: {n: found.scores[n] for n in names} for when, found in pairs})
        show(f"Scores{_for(before)} on the {counted(len(y), 'new row')}:\n{aligned(table)}")
    say(
        f"Saved {out}. Coverage now holds in the long run, as long as each new label is given once "
        "and lies within any limits of the model's."
    )


def _for(found: Assessment) -> str:
    return f" for {found.target!r}" if found.target else ""


def _tabulate(found: Assessment, shifted: pd.DataFrame) -> None:
    show(
        f"Scores{_for(found)} on {counted(found.rows, 'row')}:\n{aligned(found.against_baseline())}"
    )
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
