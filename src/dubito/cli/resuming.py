"""The checkpoints of `dubito fit`, which stay until a model is saved.

They are in MODEL.checkpoint. A fit that starts afresh while that holds another's takes a numbered
folder inside it, so that forgetting --resume costs nothing.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from dubito.cli.console import say
from dubito.errors import CheckpointMismatch, DubitoError
from dubito.model.file import write_model
from dubito.model.model import Model
from dubito.model.prepared import PreparedFit
from dubito.storage import archive
from dubito.storage.replacing import taking_turn_at


def fit_and_save(fit: PreparedFit, out: Path, resume: bool) -> Model:
    """Train, from an interrupted fit if `resume` says so, and write the model."""
    root = Path(f"{out.expanduser()}.checkpoint")
    earlier = _interrupted(root)
    if resume and earlier:
        model = _resume(fit, out, earlier)
    else:
        if earlier:
            say(
                f"Starting afresh, as --resume was not given. The interrupted fit stays in {root} "
                "until a model is saved: to go on from it, press Ctrl-C and add --resume."
            )
        elif resume:
            say(f"There is no checkpoint at {root}, so the fit starts from the beginning.")
        unused = (root / str(number) for number in count(2) if not (root / str(number)).exists())
        model = _start(fit, out, next(unused) if earlier else root)
    for folder in (*_interrupted(root), root):
        _clear(folder)
    return model


def _start(fit: PreparedFit, out: Path, folder: Path) -> Model:
    try:
        return _run(fit, out, folder)
    except DubitoError as error:
        # A full disk should not cost the training, but other errors would only come again.
        if not isinstance(error.__cause__, OSError):
            _clear(folder)
        raise


def _resume(fit: PreparedFit, out: Path, folders: list[Path]) -> Model:
    """Go on from the furthest of the fits that had these data and settings."""
    causes = []
    for folder in sorted(folders, key=_epochs_done, reverse=True) if folders[1:] else folders:
        say(f"Resuming from {folder}.")
        try:
            return _run(fit, out, folder)
        except CheckpointMismatch as error:
            causes.append(error.cause)
    raise CheckpointMismatch(causes[0], "leave out --resume")


def _run(fit: PreparedFit, out: Path, folder: Path) -> Model:
    runtime = replace(fit.plan.runtime, checkpoint=folder, runs=count())
    try:
        model = replace(fit, plan=replace(fit.plan, runtime=runtime)).run()
        with taking_turn_at(out):
            write_model(out, model)
    except KeyboardInterrupt:
        say("Interrupted. Run the same command with --resume to go on.")
        raise
    except DubitoError as error:
        if isinstance(cause := error.__cause__, OSError) and _files(folder):
            raise DubitoError(f"{error} With --resume, the fit goes on from {folder}.") from cause
        raise
    return model


def _interrupted(root: Path) -> list[Path]:
    numbered = (folder for folder in sorted(root.glob("*")) if folder.name.isdigit())
    return [folder for folder in (*numbered, root) if _files(folder)]


def _files(folder: Path) -> list[Path]:
    return list(folder.glob("run-*.checkpoint"))


def _epochs_done(folder: Path) -> int:
    try:
        return sum(archive.read(file, "checkpoint")["epochs"] for file in _files(folder))
    except DubitoError:
        return -1


def _clear(folder: Path) -> None:
    for file in _files(folder):
        file.unlink()
    with suppress(OSError):
        folder.rmdir()
