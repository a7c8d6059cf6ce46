"""`dubito evaluate`, `calibrate` and `monitor`, and the scores that `fit` prints."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from dubito.cli.console import say, say_report, show
from dubito.cli.dense.reading import DenseRows, new_rows
from dubito.cli.labelled import Labelled
from dubito.data.sources import InMemory
from dubito.errors import DubitoError, counted
from dubito.evaluation.dense.assessing import assess_densely
from dubito.evaluation.evaluate import dense_page_on
from dubito.evaluation.one_model.assessing import assess_predictions
from dubito.model.calibrating import calibrated
from dubito.model.file import write_model
from dubito.model.model import Model
from dubito.model.predict_table import GUARANTEE
from dubito.report.page import write_page
from dubito.report.text import aligned
from dubito.use.predict.maps import targets_for


def read(rows: Labelled, labelled: bool = True) -> DenseRows:
    """With any backbone's pass made."""
    if rows.targets or rows.weight or rows.by:
        raise DubitoError(f"{rows.path} has no columns. Leave out the flags that name one.")
    found = new_rows(rows.model, rows.path, rows.masks, rows.options, labelled)
    return found._replace(x=cast(InMemory, rows.model.embedded(found.x, verbose=True)))


def evaluate(
    rows: Labelled, level: float, shifts: Sequence[str], report: Path | None, as_json: bool
) -> None:
    model = rows.model
    assert model.dense
    if shifts:
        raise DubitoError(
            "With masks, shifts need arrays. Give those to dubito.evaluate in Python."
        )
    x, y, _ = read(rows)
    found = assess_densely(model, x, targets_for(model, x, y), level)
    for warning in found.warnings:
        say(f"Warning: {warning}")
    if report:
        write_page(report, dense_page_on(found, model.dense, rows.name))
    if as_json:
        show(json.dumps(found.to_json(), indent=2))
    else:
        show(f"Scores on {_counted(model, found.rows)}:\n{aligned(found.against_baseline())}")
        show(found.breakdown_text())
    for note in found.notes:
        say(note)
    if report:
        say_report(report)


def calibrate(rows: Labelled, out: Path) -> None:
    x, y, _ = read(rows)
    model = calibrated(rows.model, x, y)
    write_model(out, model)
    say(f"Saved {out}.")
    show_held_out(model, "that it was calibrated on")


def show_held_out(model: Model, which: str) -> None:
    """They set the thresholds, so their coverage would say nothing."""
    if not model.held_out:
        say("Warning: too few rows to hold any out, so there are no scores. Add rows.")
        return
    model, (scored,) = model.with_sets(None), model.held_out
    found = replace(assess_predictions(model, scored), scores=model.held_out_scores() or {})
    table = found.against_baseline()
    table[0][-1] = f"90% {table[0][-1]}"
    rows = len(np.unique(cast(np.ndarray, scored.origin)))
    show(f"Scores on {_counted(model, rows)} {which}:\n{aligned(table)}")
    for caution in model.cautions(0.9):
        say(f"Warning: {caution}")
    say(GUARANTEE)


def _counted(model: Model, rows: int) -> str:
    return counted(rows, "image" if model.dense and model.dense.of_images else "sentence")
