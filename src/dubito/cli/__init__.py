"""The command line. Commands import the library when they run, so that --help stays instant."""

import sys
from typing import Annotated

import typer

import dubito
from dubito.cli import studies
from dubito.errors import DubitoError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(studies.demo)
app.command()(studies.benchmark)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dubito {dubito.__version__}")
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
    from dubito.methods import _summaries

    print("\n".join(_summaries()))


def main() -> None:
    """Run a command. A user's mistake gives one message and exit status 2."""
    try:
        app(prog_name="dubito")
    except (DubitoError, OSError) as error:
        print(f"dubito: {error}", file=sys.stderr)
        sys.exit(2)
