"""`dubito predict`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch

from dubito.api.deciding import Policy
from dubito.api.explaining import Explainer
from dubito.api.model import Model
from dubito.api.model_file import read_model
from dubito.cli.console import GUARANTEE, say
from dubito.cli.costs import Deciding
from dubito.data.sources import InMemory
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError, counted
from dubito.io.new_rows import NewRows, Part
from dubito.io.options import Options
from dubito.likelihoods.distribution import rounded
from dubito.report.tables import to_csv
from dubito.storage.files import using_temporary_folder, writing


class Asked(NamedTuple):
    """What the output should hold."""

    level: float
    by_class: bool
    explain: bool
    deciding: Deciding
    keep: Sequence[str]
    quantiles: Sequence[float]


def run(
    model_path: Path, path: str, out: Path | None, asked: Asked, options: Options, device: str
) -> None:
    model, level, header = open_model(model_path, device, asked.by_class), asked.level, True
    threshold = model.calibration.threshold(level)
    is_number = not len(model.likelihood.labels)
    if asked.quantiles and not is_number:
        raise DubitoError(
            "--quantile is for a number, and this model predicts classes. Leave it out: each "
            "class has a column of probabilities."
        )
    monitor = model.monitor() if model.reference else None
    policy, explainer = (
        policy_of(model, asked.deciding),
        Explainer(model) if asked.explain else None,
    )
    new_rows, deferred = NewRows(model.inputs, model.layout, options, say, keep=asked.keep), 0
    with writing(out) if out else nullcontext(sys.stdout.buffer) as file:
        for part in parts_of(new_rows, path):
            x, done = embedded(model, part.x, options), 0
            words = explainer.sentences(x) if explainer else {}
            for predicted, flags in model.flagged(x, monitor):
                rows = slice(done, done + len(predicted))
                done = rows.stop
                columns = predicted.columns(threshold)
                columns |= _quantiles(model, predicted, asked.quantiles)
                columns["unfamiliar"] = flags if monitor else ""
                for name, column in policy.columns(predicted, flags).items() if policy else ():
                    is_amount = is_number or name.endswith("_cost")
                    columns[name] = rounded(torch.tensor(column)) if is_amount else column
                    deferred += column.sum() if name.endswith("deferred") else 0
                columns |= {name: column[rows] for name, column in words.items()}
                kept = {
                    f"input_{name}" if name in columns else name: np.asarray(cells, object)[rows]
                    for name, cells in part.kept.items()
                }
                file.write(to_csv(pd.DataFrame(kept | columns), header).encode(errors="replace"))
                file.flush()
                header = False
    if policy and not is_number:
        say(_on_deferral(int(deferred), len(policy.rules), asked.deciding))
    for caution in () if model.conformal.shortfall(level) else model.cautions(level):
        say(f"Warning: {caution}")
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


def _quantiles(model: Model, predicted: Any, levels: Sequence[float]) -> dict[str, np.ndarray]:
    each = zip(model.views(), predicted.marginals or [predicted], strict=True)
    return {
        f"{name}_quantile_{q}" if name else f"quantile_{q}": rounded(
            own.predictive.quantile(q), own.std
        )
        for name, own in each
        for q in levels
    }


def parts_of(rows: NewRows, path: str) -> Iterator[Part]:
    """The file's rows. A pipe or a packed file is first copied to the temporary folder."""
    with using_temporary_folder():
        yield from rows.parts(path)


def embedded(model: Model, x: Any, options: Options) -> Any:
    """The rows after the one pass of the model's backbones, if it has any."""
    return cast(InMemory, model.embedded(x, bool(options.skip_broken), verbose=True)).x


def open_model(path: Path, device: str, by_class: bool = False) -> Model:
    model = read_model(path, resolve_device(device))
    return model.by_class if by_class else model


def policy_of(model: Model, deciding: Deciding) -> Policy | None:
    """The rule that the flags ask for, if any."""
    if not deciding.asked:
        return None
    classes = [
        label for view in model.views().values() for label in view.likelihood.labels.tolist()
    ]
    return Policy.of(model, **deciding.arguments(classes))


def _on_deferral(count: int, targets: int, deciding: Deciding) -> str:
    note = f"Deferred {counted(count, 'row' if targets == 1 else 'label')}."
    if deciding.max_error is None:
        return note
    return (
        f"{note} With {100 * deciding.confidence:g}% confidence, at most "
        f"{100 * deciding.max_error:g}% of the others are wrong in the long run, if new rows "
        "resemble the calibration rows."
    )
