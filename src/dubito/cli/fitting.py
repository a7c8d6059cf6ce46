"""`dubito fit`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any

from dubito import methods
from dubito.cli.console import say, show
from dubito.cli.dense.reading import training_data
from dubito.cli.dense.scoring import show_held_out
from dubito.cli.resuming import fit_and_save
from dubito.data.files.conll import is_conll
from dubito.data.files.options import Options
from dubito.data.files.targets import CLASSIFICATION, REGRESSION
from dubito.data.files.training import Roles, Training, read_training
from dubito.data.tables.frame import Frame
from dubito.errors import counted, listed
from dubito.evaluation.one_model.assessing import assess_predictions
from dubito.methods.settings import Settings
from dubito.model.fitting import DEFAULT_LIKELIHOODS, prepare
from dubito.model.model import Model
from dubito.model.predict_table import GUARANTEE
from dubito.model.prepared import PreparedFit
from dubito.report.text import aligned
from dubito.storage.files import using_temporary_folder
from dubito.uncertainty.likelihoods.dense import Dense
from dubito.use.newness.kinds import NAMED
from dubito.use.newness.signs import HORIZON, SUBJECT

_MOST_LISTED = 60


def run(
    path: str,
    masks: str | None,
    out: Path,
    roles: Roles,
    options: Options,
    given: dict[str, Any],
    resume: bool,
) -> None:
    methods.parse(given["method"])
    settings = Settings(**given, verbose=True)
    if "likelihood" not in settings.unset:
        roles = roles._replace(task=roles.task or REGRESSION)
    roles, denied = roles.without_none()
    if masks or is_conll(path):
        data, ignore = training_data(path, masks, roles, options)
        settings = replace(settings, ignore=ignore)
    else:
        with using_temporary_folder():
            data = read_training(path, roles, options, say)
    likelihood = DEFAULT_LIKELIHOODS[data.task]
    file: dict[str, Any] = {"layout": data.layout, "forms": data.forms, "lines": data.lines}
    file["sampling"] = replace(data.sampling, **denied)
    skip_broken = bool(options.skip_broken)
    fit = prepare(settings, likelihood, data.x, data.y, skip_broken=skip_broken, **file)
    for note in fit.notes:
        say(note)
    if isinstance(found := fit.plan.likelihood, Dense):
        say(_dense_reading(data, found))
    else:
        say(_reading(data, fit))
        for caution in found.cautions(found.summary(data.y)):
            say(f"Warning: {caution}")
    for leak in fit.leaks:
        flags = " ".join(f"--ignore {quote(name)}" for name in leak.columns)
        say(f"Warning: {leak} For that, add {flags}")
    model = fit_and_save(fit, out, resume)
    say(f"Saved {out}, fitted by {model.method}.")
    if model.dense:
        show_held_out(model, "that the members which scored them never trained on")
    else:
        show_scores(model, roles, "members that never trained on")


def _dense_reading(data: Training, likelihood: Dense) -> str:
    rows, unit = ("image", "pixel") if likelihood.of_images else ("sentence", "word")
    found = f"Read {counted(len(data.y), rows)}.\nTask: {data.task} of each {unit}"
    found += f", into {listed(likelihood.labels, 20)}." if len(likelihood.labels) else "."
    if data.reason:
        other = REGRESSION if len(likelihood.labels) else CLASSIFICATION
        found += f" Inferred since {data.reason}; if that is wrong, give --task {other}."
    if likelihood.of_images and likelihood.ignore is not None:
        found += f" Pixels of {likelihood.ignore} have no target; for another value, give --ignore."
    elif likelihood.of_images and not len(likelihood.labels):
        found += " If 0 stands for no measurement, give --ignore 0."
    return found


def _reading(data: Training, fit: PreparedFit) -> str:
    """How each column was read, and which task follows from the target."""
    inputs, likelihood, rows = fit.inputs, fit.plan.likelihood, fit.source.rows or 0
    lines = [f"Read {counted(rows, 'row')}."]
    if inputs.backbones and not (isinstance(inputs, Frame) and data.layout.names):
        (backbone,) = inputs.backbones.values()
        lines = [f"Read {rows:,} {backbone.takes}, for {backbone}."]
    elif isinstance(inputs, Frame):
        read = inputs.describe()
        if not data.layout.header:
            lines[0] += " There is no header, so columns are named by position."
        names = [name for name in data.layout.names if name not in data.layout.targets]
        width = min(max(map(len, names)), 32)
        shown = [f"  {name[:60]:{width}}  {read.get(name, 'ignored')}" for name in names]
        lines += shown[:_MOST_LISTED]
        if rest := names[_MOST_LISTED:]:
            aside = [name for name in rest if name in inputs.aside]
            lines.append(f"  and {len(rest):,} more")
            if aside:
                lines[-1] += f"; set aside: {listed(aside)}"
    elif inputs.spec.is_image:
        lines = ["Read {:,} images of {}×{}×{}.".format(rows, *inputs.shape)]
    target = f" of {listed(data.layout.targets)}" if data.layout.target else ""
    other = REGRESSION if len(likelihood.labels) else CLASSIFICATION
    if likelihood.each_target:
        found = "each a yes/no label" if len(likelihood.labels) else "each a number"
    elif len(likelihood.labels):
        found = f"into {listed(likelihood.labels)}"
    else:
        found = f"from {data.y.min():.6g} to {data.y.max():.6g}"
    lines.append(f"Task: {data.task}{target}, {found}.")
    if data.reason:
        lines[-1] += f" Inferred since {data.reason}; if that is wrong, give --task {other}."
    if fit.likelihood_choice:
        lines.append(f"Likelihood: {fit.likelihood_choice}. For another, give --likelihood.")
    return "\n".join(lines)


def show_scores(model: Model, roles: Roles, by_whom: str) -> None:
    """Those on its held-out rows, and what a user should know of them."""
    if not model.held_out:
        say("Warning: too few rows to hold any out, so there are no scores. Add rows.")
        return
    grouped, timed = roles.group is not None, roles.time is not None
    members = f"{by_whom} " + ("their group" if grouped else "them")
    members += " or later rows" if timed else ""
    for name, view in (model.each_target() or {"": model}).items():
        found = assess_predictions(view, view.held_out[0])
        # These rows set the thresholds, so their coverage is right by construction.
        scores = {key: value for key, value in found.scores.items() if key != "coverage"}
        table = replace(found, scores=scores).against_baseline()
        table[2:2] = found.table({"": scores} | view.scores_by_kind())[2:]
        table[0][-1] = f"90% {table[0][-1]}"
        target = f" for {name!r}" if name else ""
        show(f"Held-out scores{target} on {counted(found.rows, 'row')}, by {members}:")
        show(aligned(table))
        for warning in found.warnings:
            say(f"Warning: {warning}")
        if found.scores["nll"] >= found.baseline["nll"]:
            say(
                f"Warning: the model is no better than the baseline{target}. Add "
                f"{'groups' if grouped else 'rows'}, or telling columns."
            )
    for note in _on_kinds(model):
        say(note)
    say(GUARANTEE)
    if timed or (model.signs and model.signs.clock):
        say("As later labels arrive, dubito calibrate --update keeps it under drift.")


def _on_kinds(model: Model) -> Iterator[str]:
    """What the further lines of the scores are for."""
    shown = {name for view in model.views().values() for name in view.scores_by_kind()}
    if model.signs and (subjects := model.signs.subjects) and NAMED[SUBJECT] in shown:
        yield (
            f"A row with a new {subjects.name!r} gets the doubt that was measured on subjects that "
            "were held out whole. If that column names no subjects, give --group none."
        )
    if model.signs and (clock := model.signs.clock) and NAMED[HORIZON] in shown:
        yield (
            f"A row with a later {clock.name!r} gets the doubt that was measured on later periods, "
            "the more the further ahead it is. If that column is no time, give --time none."
        )
