"""`dubito predict`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dubito.api.estimators import Estimator, load
from dubito.calibration.conformal import Conformal
from dubito.cli.console import GUARANTEE, check_output, say
from dubito.data.sources import open_source
from dubito.drift.monitor import DriftMonitor
from dubito.errors import DubitoError, check_number
from dubito.evaluation.assessment import interval, sets, shortfall
from dubito.io.new_rows import NewRows
from dubito.io.options import Options
from dubito.likelihoods.prediction import ClassPrediction, GaussianPrediction, Prediction
from dubito.report.tables import to_csv
from dubito.storage.files import writing


def run(
    model_path: Path,
    path: str,
    out: Path | None,
    level: float,
    keep: Sequence[str],
    options: Options,
) -> None:
    check_number("--level", level, 0, 1, "()")
    out = None if str(out) == "-" else out
    if out:
        check_output(out, path, model_path)
    estimator = open_model(model_path)
    model, header = estimator._fitted(), True
    monitor = DriftMonitor(model.inputs, model.reference) if model.reference else None
    with writing(out) if out else nullcontext(sys.stdout.buffer) as file:
        for part in NewRows(model.inputs, model.layout, options, say, keep=keep).parts(path):
            flags, done = monitor.add(part.x) if monitor else np.full(len(part.x), ""), 0
            for p in estimator._predictions(open_source(part.x)):
                rows = slice(done, done := done + len(p))
                columns = _columns(p, model.conformal, level) | {"unfamiliar": flags[rows]}
                kept = {
                    f"input_{name}" if name in columns else name: np.asarray(cells, object)[rows]
                    for name, cells in part.kept.items()
                }
                file.write(to_csv(pd.DataFrame(kept | columns), header).encode(errors="replace"))
                file.flush()
                header = False
    if short := shortfall(model.conformal, level):
        say(f"Warning: sets and intervals are unbounded. {short}")
    if not monitor:
        say(
            "No row is checked for being unfamiliar: the model has no summary of its training rows."
        )
        return
    for note in monitor.notes():
        say(note)
    if warning := monitor.warning():
        say(f"Warning: {warning} {GUARANTEE} Label some of these, and run dubito calibrate.")


def open_model(path: Path) -> Estimator[Any]:
    """Load a model, with a plain message for a path that is not one."""
    if not path.expanduser().is_file():
        raise DubitoError(f"There is no model file {path}. Check the path, or run dubito fit.")
    return load(path)


def _columns(p: Prediction, conformal: Conformal, level: float) -> dict[str, Any]:
    columns: dict[str, Any] = {"prediction": p.point}
    if isinstance(p, ClassPrediction):
        labels = [*map(str, p.classes)]
        columns["confidence"] = _rounded(p.confidence)
        columns |= {
            f"p_{label}": own for label, own in zip(labels, _rounded(p.probs).T, strict=True)
        }
        members = np.array([f'"{label}"' if "|" in label else label for label in labels], object)
        columns["set"] = ["|".join(members[inside]) for inside in sets(conformal, p, level)]
    else:
        assert isinstance(p, GaussianPrediction)
        columns["std"] = p.std
        columns["lower"], columns["upper"] = interval(conformal, p, level)
        # The digits that matter are set by the uncertainty, however large the target is.
        columns = {name: _rounded(values, p.std) for name, values in columns.items()}
    return columns | {"aleatoric": _rounded(p.aleatoric), "epistemic": _rounded(p.epistemic)}


def _rounded(values: np.ndarray, size: np.ndarray | None = None) -> np.ndarray:
    """To eight digits of `size`, or of each value itself."""
    size = np.maximum(abs(values if size is None else size), 1e-280)
    places = 7 - np.floor(np.log10(size))
    up, down = 10.0 ** places.clip(0), 10.0 ** (-places).clip(0)
    return np.round(values * up / down) * down / up
