"""`dubito fit`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any

from dubito import methods
from dubito.api.estimators import Classifier, Regressor
from dubito.api.fitting import check_settings
from dubito.api.model_file import Model
from dubito.cli.console import GUARANTEE, aligned, check_output, say, show
from dubito.data.inputs import Inputs
from dubito.data.tables.frame import Frame
from dubito.data.tables.leaks import LeakWarning
from dubito.errors import DubitoError, check_choice, check_count, counted, listed
from dubito.evaluation.assessment import assess
from dubito.io.options import Options
from dubito.io.targets import CLASSIFICATION, REGRESSION
from dubito.io.training import Roles, Training, read_training

_MOST_LISTED = 60


def run(
    path: str, out: Path, roles: Roles, options: Options, settings: dict[str, Any], resume: bool
) -> None:
    if roles.task is not None:
        check_choice("task", roles.task, [CLASSIFICATION, REGRESSION])
    check_count("--seed", settings["random_state"], 0)
    methods.parse(settings["method"])
    check_settings(Classifier(**settings).get_params())
    check_output(out, path)
    data = read_training(path, roles, options, say)

    def review(inputs: Inputs, leaks: list[LeakWarning]) -> None:
        say(_reading(data, inputs))
        for leak in leaks:
            flags = " ".join(f"--ignore {quote(name)}" for name in leak.columns)
            say(f"Warning: {leak} For that, add {flags}")

    with _checkpoint(out, resume) as folder:
        kind = Classifier if data.task == CLASSIFICATION else Regressor
        estimator = kind(**settings, checkpoint=folder, verbose=True)
        model = replace(estimator._fit(data.x, data.y, review), layout=data.layout)
        if isinstance(model.inputs, Frame):
            model = replace(model, inputs=replace(model.inputs, forms=data.forms))
        estimator._model = model
        estimator.save(out)
    say(f"Saved {out}, fitted by {model.method}.")
    _show_scores(model)


def _reading(data: Training, inputs: Inputs) -> str:
    """How each column was read, and which task follows from the target."""
    lines = [f"Read {counted(len(data.y), 'row')}."]
    if isinstance(inputs, Frame):
        read = inputs.describe()
        if not data.layout.header:
            lines[0] += " There is no header, so columns are named by position."
        names = [name for name in data.layout.names if name != data.layout.target]
        width = min(max(map(len, names)), 32)
        shown = [f"  {name[:60]:{width}}  {read.get(name, 'ignored')}" for name in names]
        lines += shown[:_MOST_LISTED]
        if rest := names[_MOST_LISTED:]:
            aside = [name for name in rest if name in inputs.aside]
            lines.append(
                f"  and {len(rest):,} more" + f"; set aside: {listed(aside)}" * bool(aside)
            )
    elif inputs.spec.is_image:
        lines = ["Read {:,} images of {}×{}×{}.".format(len(data.y), *inputs.shape)]
    target = f" of {data.layout.target!r}" if data.layout.target else ""
    if data.task == CLASSIFICATION:
        other, found = REGRESSION, f"into {listed(sorted(set(data.y.tolist())))}"
    else:
        other, found = CLASSIFICATION, f"from {data.y.min():.6g} to {data.y.max():.6g}"
    lines.append(f"Task: {data.task}{target}, {found}.")
    if "whole" in data.reason:
        lines[-1] += f" Inferred since {data.reason}; if that is wrong, give --task {other}."
    return "\n".join(lines)


def _show_scores(model: Model) -> None:
    if model.held_out is None:
        say("Warning: too few rows to hold any out, so there are no scores. Add rows.")
        return
    found = assess(model.conformal, *model.held_out)
    # These rows set the thresholds, so their coverage is right by construction.
    scores = {name: value for name, value in found.scores.items() if name != "coverage"}
    table = replace(found, scores=scores).against_baseline()
    table[0][-1] = f"90% {table[0][-1]}"
    show(f"Held-out scores on {counted(found.rows, 'row')}, by members that never trained on them:")
    show(aligned(table))
    for warning in found.warnings:
        say(f"Warning: {warning}")
    if found.scores["nll"] >= found.baseline["nll"]:
        say("Warning: the model is no better than the baseline. Add rows, or telling columns.")
    say(GUARANTEE)


@contextmanager
def _checkpoint(out: Path, resume: bool) -> Iterator[Path]:
    """A folder beside the model, which stays only if the fit is cut short."""
    folder = Path(f"{out.expanduser()}.checkpoint")

    def clear() -> None:
        for file in folder.glob("*.checkpoint"):
            file.unlink()
        with suppress(OSError):
            folder.rmdir()

    if earlier := any(folder.glob("*.checkpoint")):
        say(f"Resuming from {folder}." if resume else "Starting afresh, as --resume was not given.")
    elif resume:
        say(f"There is no checkpoint at {folder}, so the fit starts from the beginning.")
    if not resume:
        clear()
    try:
        yield folder
    except KeyboardInterrupt:
        say("Interrupted. Run the same command with --resume to go on.")
        raise
    except DubitoError as error:
        if earlier and resume and "another checkpoint folder" in str(error):
            raise DubitoError(
                str(error).replace("choose another checkpoint folder", "leave out --resume")
            ) from None
        # A full disk should not cost the training.
        if isinstance(error.__cause__, OSError) and any(folder.glob("*.checkpoint")):
            raise DubitoError(f"{error} With --resume, the fit goes on from {folder}.") from error
        if not (earlier and resume):
            clear()
        raise
    clear()
