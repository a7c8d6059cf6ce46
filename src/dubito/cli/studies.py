"""The commands that run studies."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Out = Annotated[Path, Option(metavar="DIR", help="The folder for the report and the results.")]


def demo(out: Out = Path("dubito-demo")) -> None:
    """Compare one network with an ensemble on bundled digits."""
    benchmark("digits", out)


def benchmark(
    study: Annotated[str, Argument(help="A TOML file, or a preset such as mnist-quick.")],
    out: Out,
    data_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Read data sets from here, and download nothing."),
    ] = None,
) -> None:
    """Compare methods under shift. A rerun does only what is missing."""
    from dubito.study.grid import run_study
    from dubito.study.spec import read_study

    results = run_study(read_study(study), out, data_dir, _say, bars=sys.stderr.isatty())
    print(f"{results}\nReport: {(out.expanduser() / 'report.html').resolve().as_uri()}")


def _say(message: str) -> None:
    print(message, file=sys.stderr)
