"""`dubito wrap`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dubito.cli.console import say
from dubito.cli.fitting import show_scores
from dubito.data.files.options import Options
from dubito.data.files.targets import CLASSIFICATION, REGRESSION, as_labels
from dubito.data.files.training import Roles, Training, read_training
from dubito.data.tables import cells
from dubito.data.tables.frame import Frame, reasons
from dubito.errors import DubitoError, counted, listed
from dubito.model.base_estimator import model_of
from dubito.model.calibrating import calibrated
from dubito.model.file import write_model
from dubito.model.wrapping.sources import class_named_by
from dubito.model.wrapping.wrap import wrap
from dubito.storage.files import using_temporary_folder
from dubito.uncertainty.likelihoods.categorical import Categorical


def run(path: str, out: Path, predictions: Sequence[str], roles: Roles, options: Options) -> None:
    roles, denied = roles.without_none()
    with using_temporary_folder():
        data = read_training(path, roles, options, say)
        if not isinstance(data.x, pd.DataFrame):
            raise DubitoError(f"{path} has no columns of predictions. Give a table.")
        named = dict(_column_and_class(text, data) for text in predictions)
        task = roles.task or _task(data, list(named))
    if task != data.task:
        data = _with_task(data, task)
    classes = _classes_in_order(named, data) if task == CLASSIFICATION else None
    if classes is not None:
        pairs = zip(named, classes[-len(named) :], strict=True)
        say(" ".join(f"{name!r} is the probability of {label!r}." for name, label in pairs))
    model = model_of(wrap(task=task, columns=list(named), classes=classes))
    sampling = replace(data.sampling, **denied)
    model = replace(model, layout=data.layout)
    model = calibrated(
        model, data.x, data.y, sampling.sample_weight, sampling.groups, sampling.time
    )
    assert isinstance(model.inputs, Frame)
    model = replace(model, inputs=(inputs := replace(model.inputs, forms=data.forms)))
    say(f"Read {counted(len(data.y), 'row')}, for {task} of {data.layout.target!r}.")
    if inputs.aside:
        say(f"Set aside: {reasons(inputs.aside)}.")
    if shortfall := model.conformal.shortfall(0.9):
        raise DubitoError(shortfall)
    write_model(out, model)
    say(f"Saved {out}.")
    show_scores(model, roles, "a calibration that never saw")


def _column_and_class(text: str, data: Training) -> tuple[str, str | None]:
    """From COL or COL=CLASS. A column's own name may hold the sign."""
    name, _, label = (text, "", "") if text in data.x else text.rpartition("=")
    if name not in data.x:
        raise DubitoError(
            f"--prediction {text!r} names no column beside the target. The table has "
            f"{listed(data.x.columns, 30)}."
        )
    return name, label or None


def _task(data: Training, columns: list[str]) -> str:
    """Few whole numbers look like classes, but a forecast of them is no probability."""
    if len(columns) > 1:
        return CLASSIFICATION
    column = data.x[columns[0]]
    are_numbers = pd.to_numeric(pd.Series(data.y), errors="coerce").notna().all()
    is_probability = column.dtype.kind != "f" or column.dropna().between(0, 1).all()
    fits = len(pd.unique(data.y)) == 2 and is_probability
    return REGRESSION if are_numbers and not fits else data.task


def _with_task(data: Training, task: str) -> Training:
    """For targets that are numbers, which either task could have."""
    if task == REGRESSION:
        return replace(data, y=pd.to_numeric(data.y).astype(float), task=task)
    return replace(data, y=as_labels("--target", pd.Series(data.y).map(cells.spell)), task=task)


def _classes_in_order(named: dict[str, str | None], data: Training) -> list[Any]:
    """Of one column, the class that it is not about comes first."""
    labels = {cells.spell(label): label for label in Categorical.of(data.y).classes.tolist()}
    found = [_class_of(name, label, labels) for name, label in named.items()]
    if len(named) == 1 and len(labels) == 2:
        second = _usual_positive(labels) if found[0] is None else found[0]
        if second is not None:
            return [*(label for label in labels.values() if label != second), second]
    elif None not in found and set(labels.values()) <= set(found) and len(set(found)) == len(found):
        return found
    raise DubitoError(
        f"Cannot tell which of the classes {listed(labels)} each prediction is for. Give "
        "--prediction COL=CLASS for each class, or of two classes for one."
    )


def _class_of(column: str, stated: str | None, labels: dict[str, Any]) -> Any:
    """The one that was stated, or else the one that the column's name ends in."""
    if stated is None:
        place = class_named_by(column, [*labels])
        return None if place is None else [*labels.values()][place]
    alike = (
        label for text, label in labels.items() if cells.loosely(text) == cells.loosely(stated)
    )
    are_whole = all(isinstance(label, int) for label in labels.values()) and stated.isdigit()
    return labels.get(stated, next(alike, int(stated) if are_whole else stated))


def _usual_positive(labels: dict[str, Any]) -> Any:
    """Such as 1, true or yes."""
    truths = [
        int(t) if t in ("0", "1") else cells.to_booleans([t])[0] for t in map(cells.loosely, labels)
    ]
    return list(labels.values())[truths.index(1)] if sorted(truths) == [0, 1] else None
