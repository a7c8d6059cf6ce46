"""The flags of the commands that fit and use a model. Their work is in the modules they import."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from dubito import choices
from dubito.cli import checks
from dubito.cli.costs import Deciding
from dubito.cli.flags import (
    ByClass,
    Confidence,
    Cost,
    Data,
    Defer,
    Explain,
    Group,
    Level,
    Masks,
    MaxError,
    ModelOut,
    ModelPath,
    Quantile,
    Report,
    Target,
    Task,
    Time,
    Weight,
    reads_tables,
)
from dubito.errors import DubitoError, check_choice, check_count
from dubito.storage.replacing import MODEL, PREDICTIONS, REPORT, taking_turn_at

_ALARM = 3
"""The exit status of monitor. Python itself uses 1, and a mistake gives 2."""

Device = Annotated[str, Option(metavar="D", help="Where to run: auto, cpu, cuda, cuda:1 or mps.")]


def _columns(text: str) -> Any:
    return Option(metavar="COL", help=f"{text}; may be repeated.")


def _check_inputs(model: Path, data: str, device: str) -> None:
    checks.check_device(device)
    checks.check_model(model)
    checks.check_data(data)


@reads_tables
def fit(
    data: Data,
    out: ModelOut,
    target: Annotated[
        list[str] | None, _columns("The column to predict: a name, a position or last")
    ] = None,
    masks: Masks = None,
    group: Group = None,
    time: Time = None,
    weight: Weight = None,
    likelihood: Annotated[
        str, Option(metavar="L", help="For a number: gaussian, positive, count or 'bounded(0, 5)'.")
    ] = "auto",
    method: Annotated[str, Option(metavar="M", help="See dubito methods.")] = "auto",
    task: Task = None,
    backbone: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The pretrained network for images and texts: a Hugging Face name, a folder or "
            "none.",
        ),
    ] = "auto",
    net: Annotated[str, Option(metavar="NAME", help="mlp, lenet5, resnet20 or unet.")] = "auto",
    epochs: Annotated[int | None, Option(metavar="N", help="Train for at most N epochs.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same model.")] = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from an interrupted fit.")] = False,
    ignore: Annotated[
        list[str] | None, _columns("Leave out this column, or this value in masks or tags")
    ] = None,
    category: Annotated[list[str] | None, _columns("Read this column as categories")] = None,
    number: Annotated[list[str] | None, _columns("Read this column as numbers")] = None,
    device: Device = "auto",
    options: Any = None,
) -> None:
    """Train a model on a table, images or texts."""
    if task is not None:
        check_choice("task", task, choices.TASKS)
    check_count("--seed", seed, 0)
    if epochs is not None:
        check_count("epochs", epochs)
    checks.check_method(method)
    checks.check_call("network", net, choices.NETWORKS)
    checks.check_call("likelihood", likelihood, choices.LIKELIHOODS)
    checks.check_device(device)
    checks.check_output(out, MODEL, data)
    checks.check_data(data)
    from dubito.cli.fitting import run
    from dubito.data.files.training import Roles

    first, more = (target[0], target[1:]) if target else (None, [])
    roles = Roles(
        first, task, ignore or (), category or (), number or (), more, weight, group, time
    )
    settings: dict[str, Any] = {"method": method, "epochs": "auto" if epochs is None else epochs}
    settings |= {"net": net, "backbone": backbone, "likelihood": likelihood}
    run(
        data,
        masks,
        out,
        roles,
        options,
        settings | {"random_state": seed, "device": device},
        resume,
    )


@reads_tables
def wrap(
    data: Data,
    out: ModelOut,
    target: Annotated[str, Option(metavar="COL", help="The column of true targets.")],
    prediction: Annotated[
        list[str],
        Option(
            metavar="COL[=CLASS]",
            help="The column of saved predictions: a number, or the probability of a class. Give "
            "one for each class, or of two classes for one.",
        ),
    ],
    group: Group = None,
    time: Time = None,
    weight: Weight = None,
    task: Task = None,
    ignore: Annotated[list[str] | None, _columns("Leave this column out")] = None,
    options: Any = None,
) -> None:
    """Give a log of another model's predictions their uncertainty."""
    if task is not None:
        check_choice("task", task, choices.TASKS)
    checks.check_output(out, MODEL, data)
    checks.check_data(data)
    from dubito.cli.wrapping import run
    from dubito.data.files.training import Roles

    roles = Roles(target, task, ignore or (), weight=weight, group=group, time=time)
    run(data, out, prediction, roles, options)


def serve(
    model: ModelPath,
    host: Annotated[
        str, Option(metavar="H", help="Where to listen. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    level: Level = 0.9,
    quantile: Quantile = None,
    by_class: ByClass = False,
    explain: Explain = False,
    cost: Cost = None,
    defer: Defer = None,
    max_error: MaxError = None,
    confidence: Confidence = 0.95,
    device: Device = "auto",
) -> None:
    """Answer POST /predict over HTTP, with the columns of predict."""
    checks.check_level(level, quantile or ())
    (deciding := Deciding(cost or (), defer, max_error, confidence)).check()
    checks.check_device(device)
    checks.check_model(model)
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise DubitoError("serve needs FastAPI and uvicorn. Run: pip install 'dubito[serve]'")
    from dubito.cli.predicting import Asked
    from dubito.cli.serving import run

    run(model, host, port, Asked(level, by_class, explain, deciding, (), quantile or ()), device)


@reads_tables
def predict(
    model: ModelPath,
    data: Data,
    out: Annotated[
        Path | None,
        Option(
            "--out", "-o", metavar="CSV", help="Standard output if left out; for masks, a folder."
        ),
    ] = None,
    level: Level = 0.9,
    keep: Annotated[list[str] | None, _columns("Copy this column to the output")] = None,
    quantile: Quantile = None,
    by_class: ByClass = False,
    explain: Explain = False,
    cost: Cost = None,
    defer: Defer = None,
    max_error: MaxError = None,
    confidence: Confidence = 0.95,
    device: Device = "auto",
    options: Any = None,
) -> None:
    """Predict each row, with its uncertainty."""
    checks.check_level(level, quantile or ())
    (deciding := Deciding(cost or (), defer, max_error, confidence)).check()
    # Only the model can tell whether a folder is wanted.
    if (out := None if str(out) == "-" else out) and not out.expanduser().is_dir():
        checks.check_output(out, PREDICTIONS, data, model)
    _check_inputs(model, data, device)
    from dubito.cli.predicting import Asked, run

    asked = Asked(level, by_class, explain, deciding, keep or (), quantile or ())
    run(model, data, out, asked, options, device)


@reads_tables
def evaluate(
    model: ModelPath,
    data: Data,
    target: Target = None,
    masks: Masks = None,
    weight: Weight = None,
    level: Level = 0.9,
    shift: Annotated[
        list[str] | None, Option(metavar="S", help="Score images under a shift, such as rotation.")
    ] = None,
    by: Annotated[str | None, Option(metavar="COL", help="Score each group of rows too.")] = None,
    by_class: ByClass = False,
    cost: Cost = None,
    defer: Defer = None,
    report: Report = None,
    json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    device: Device = "auto",
    options: Any = None,
) -> None:
    """Score a model on labelled rows."""
    checks.check_level(level)
    (deciding := Deciding(cost or (), defer)).check()
    for each in shift or ():
        checks.check_call("shift", each, choices.SHIFTS)
    if report:
        checks.check_output(report, REPORT, data, model)
    _check_inputs(model, data, device)
    from dubito.cli.labelled import Labelled
    from dubito.cli.predicting import open_model
    from dubito.cli.scoring import evaluate

    opened = open_model(model, device, by_class)
    rows = Labelled(opened, data, options, target or (), weight, by, masks=masks)
    evaluate(rows, level, deciding, shift or (), report, json)


@reads_tables
def monitor(
    model: ModelPath,
    data: Data,
    time: Annotated[
        str | None, Option(metavar="COL", help="Each row's date or period, if not fit's --time.")
    ] = None,
    period: Annotated[str, Option(metavar="P", help="day, week, month, quarter or year.")] = "auto",
    target: Target = None,
    masks: Masks = None,
    report: Report = None,
    json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    device: Device = "auto",
    options: Any = None,
) -> None:
    """Estimate a model's scores without labels. An alarm gives exit status 3."""
    check_choice("period", period, choices.PERIODS)
    if report:
        checks.check_output(report, REPORT, data, model)
    _check_inputs(model, data, device)
    from dubito.cli.labelled import Labelled
    from dubito.cli.monitoring import run
    from dubito.cli.predicting import open_model

    rows = Labelled(open_model(model, device), data, options, target or (), masks=masks)
    if run(rows, time, period, report, json):
        raise Exit(_ALARM)


@reads_tables
def calibrate(
    model: ModelPath,
    data: Data,
    out: ModelOut,
    target: Target = None,
    masks: Masks = None,
    weight: Weight = None,
    group: Annotated[str | None, Option(metavar="COL", help="The subject of each row.")] = None,
    update: Annotated[
        bool,
        Option("--update", help="Add to the calibration, from the newest rows in order of time."),
    ] = False,
    device: Device = "auto",
    options: Any = None,
) -> None:
    """Refresh sets and intervals from new labelled rows."""
    if update and (weight or group):
        flag = "--weight" if weight else "--group"
        raise DubitoError(f"--update counts each row once, as it arrives. Leave {flag} out.")
    checks.check_output(out, MODEL, data)
    _check_inputs(model, data, device)
    from dubito.cli.labelled import Labelled
    from dubito.cli.predicting import open_model
    from dubito.cli.scoring import calibrate, update_with

    work = update_with if update else calibrate
    with taking_turn_at(out, reading=model):
        opened = open_model(model, device)
        work(
            Labelled(opened, data, options, target or (), weight, group, "--group", masks=masks),
            out,
        )


@reads_tables
def adapt(
    model: ModelPath, data: Data, out: ModelOut, device: Device = "auto", options: Any = None
) -> None:
    """Fit a model to rows from where it is used, with no labels."""
    checks.check_output(out, MODEL, data)
    _check_inputs(model, data, device)
    from dubito.cli.adapting import run

    with taking_turn_at(out, reading=model):
        run(model, data, out, options, device)
