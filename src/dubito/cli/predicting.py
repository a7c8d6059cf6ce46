"""`dubito predict`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from dubito.cli.checks import check_output
from dubito.cli.console import say
from dubito.cli.costs import Deciding
from dubito.data.files.new_rows import NewRows, Part
from dubito.data.files.options import Options
from dubito.data.sources import InMemory
from dubito.engine.devices import resolve_device
from dubito.errors import DubitoError, counted
from dubito.model.file import read_model
from dubito.model.model import Model
from dubito.model.predict_table import TablePredictor
from dubito.report.text import to_csv
from dubito.storage.files import using_temporary_folder, writing
from dubito.storage.replacing import PREDICTIONS
from dubito.use.decide.rules import Policy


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
    model = open_model(model_path, device, asked.by_class)
    if out and not (model.dense and model.dense.of_images):
        check_output(out, PREDICTIONS, path, model_path)
    policy = policy_of(model, asked.deciding)
    answers = TablePredictor(model, asked.level, asked.quantiles, policy, asked.explain)
    if model.dense:
        _write_densely(answers, path, out, asked, options)
    else:
        _write_table(answers, path, out, asked, options)
    if policy and not answers.is_number:
        say(_on_deferral(answers.deferred, len(policy.rules), asked.deciding))
    for note in answers.notes():
        say(note)
    cure = "Label some of these, and run dubito calibrate."
    if model.held_out_sample and not model.is_adapted:
        cure += " Without labels, try dubito adapt."
    for warning in answers.warnings(cure):
        say(f"Warning: {warning}")


def _write_table(
    answers: TablePredictor, path: str, out: Path | None, asked: Asked, options: Options
) -> None:
    model, header = answers.model, True
    new_rows = NewRows(model.inputs, model.layout, options, say, keep=asked.keep)
    with writing(out) if out else nullcontext(sys.stdout.buffer) as file:
        for part in parts_of(new_rows, path):
            table = answers.table(embedded(model, part.x, options))
            for place, (name, cells) in enumerate(part.kept.items()):
                name = f"input_{name}" if name in table else name
                table.insert(place, name, np.asarray(cells, object))
            file.write(to_csv(table, header).encode(errors="replace"))
            file.flush()
            header = False


def _write_densely(
    answers: TablePredictor, path: str, out: Path | None, asked: Asked, options: Options
) -> None:
    # Their progress bars take a while to import.
    from dubito.cli.dense import reading
    from dubito.cli.dense.predicting import write_masks, write_words

    if asked.keep:
        raise DubitoError(f"{path} has no columns. Leave --keep out.")
    rows = reading.new_rows(answers.model, path, None, options, labelled=False)
    (write_masks if rows.names else write_words)(answers, rows, out)


def parts_of(rows: NewRows, path: str) -> Iterator[Part]:
    """The file's rows. A pipe or a packed file is first copied to the temporary folder."""
    with using_temporary_folder():
        yield from rows.parts(path)


def embedded(model: Model, x: Any, options: Options) -> Any:
    """The rows after the one pass of the model's backbones, if it has any."""
    return cast(InMemory, model.embedded(x, bool(options.skip_broken), verbose=True)).x


def open_model(path: Path, device: str, by_class: bool = False) -> Model:
    model = read_model(path, resolve_device(device))
    return model.with_sets(by_class or None)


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
