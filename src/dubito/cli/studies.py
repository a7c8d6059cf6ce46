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
    epochs: Annotated[int | None, Option(metavar="N", help="Train for N epochs.")] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Use only the first N seeds.")] = None,
    rows: Annotated[int | None, Option(metavar="N", help="Train on the first N rows.")] = None,
    test_rows: Annotated[int | None, Option(metavar="N", help="Test on the first N rows.")] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run this method alone; may be repeated.")
    ] = None,
) -> None:
    """Compare methods under shift. A rerun does only what is missing."""
    from dubito.study.grid import run_study
    from dubito.study.shorten import shorten
    from dubito.study.spec import read_study

    spec = shorten(read_study(study), epochs, seeds, rows, test_rows, only or ())
    results = run_study(spec, out, data_dir, _say, bars=True)
    print(f"{results}\nReport: {(out.expanduser() / 'report.html').resolve().as_uri()}")


def _say(message: str) -> None:
    print(message, file=sys.stderr)
