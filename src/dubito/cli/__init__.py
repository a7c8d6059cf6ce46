"""The command line. Commands import the library when they run, so that --help stays instant."""

import atexit
import gc
import sys
import warnings
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer

import dubito
from dubito.cli import exporting, models, studies
from dubito.cli.console import say, show
from dubito.errors import ColumnWarning, DubitoError
from dubito.storage.files import NO_ROOM, silence

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    models.fit,
    models.wrap,
    models.predict,
    models.evaluate,
    models.monitor,
    models.calibrate,
    models.adapt,
    models.serve,
):
    app.command()(_command)
app.command()(exporting.export)
app.command()(studies.demo)
app.command()(studies.benchmark)


def _show_version(asked: bool) -> None:
    if asked:
        show(f"dubito {dubito.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Fast neural-network ensembles with honest uncertainty, tested under shift."""


@app.command()
def methods() -> None:
    """List the methods and their options."""
    from dubito.methods.registry import summaries

    show("\n".join(summaries()))


def main() -> None:
    """Run a command. A user's mistake gives one message and exit status 2."""
    # Collecting garbage among torch's half a million objects takes a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            app(prog_name="dubito")
    except DubitoError as error:
        say(f"dubito: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"dubito: {_cause(error)}")
        sys.exit(2)
    except MemoryError:
        say("dubito: There is not enough memory. Use fewer rows or columns, or a larger machine.")
        sys.exit(2)


def _cause(error: OSError) -> str:
    if error.errno not in NO_ROOM:
        return str(error)
    with suppress(OSError):
        silence(sys.stdout)
    return f"{error.strerror}, so the output is incomplete. Free some space, and run it again."


def _show_warning(
    shown: set[str], message: Warning | str, category: type[Warning], *place: Any, **more: Any
) -> None:
    # The commands report on columns themselves, once for a whole file.
    if not issubclass(category, ColumnWarning) and str(message) not in shown:
        shown.add(str(message))
        say(f"Warning: {message}")
