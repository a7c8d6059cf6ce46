"""The commands that run studies."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dubito.cli.checks import check_device
from dubito.cli.console import say, show
from dubito.evaluation.study.named import find_study

Out = Annotated[Path, Option(metavar="DIR", help="The folder for the report and the results.")]
Device = Annotated[
    str | None, Option(metavar="D", help="Where to run, whatever the study says: auto, cpu, cuda.")
]


def demo(out: Out = Path("dubito-demo"), device: Device = None) -> None:
    """Compare one network with an ensemble on bundled digits."""
    benchmark("digits", out, device=device)


def benchmark(
    study: Annotated[str, Argument(help="A TOML file, or a preset such as mnist-quick.")],
    out: Out,
    data_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Read data sets from here, and download nothing.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Train for N epochs.")] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Use only the first N seeds.")] = None,
    rows: Annotated[int | None, Option(metavar="N", help="Train on the first N rows.")] = None,
    test_rows: Annotated[int | None, Option(metavar="N", help="Test on the first N rows.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Run this method or data set alone; repeatable."),
    ] = None,
    device: Device = None,
) -> None:
    """Compare methods under shift. A rerun does only what is missing."""
    check_device(device)
    find_study(study)
    from dubito.evaluation.study.grid import run_study
    from dubito.evaluation.study.shorten import shorten, shorten_all
    from dubito.evaluation.study.spec import Suite, read_study
    from dubito.evaluation.study.suite import run_suite

    spec = read_study(study, device, data_dir)
    cuts = {"epochs": epochs, "seeds": seeds, "rows": rows, "test_rows": test_rows}
    if isinstance(spec, Suite):
        table = run_suite(shorten_all(spec, only or (), **cuts), out, data_dir, say, True)
        results = f"Test NLL\n{table.to_string()}"
    else:
        results = str(run_study(shorten(spec, only=only or (), **cuts), out, data_dir, say, True))
    if os.environ.get("LOCAL_RANK", "0") == "0":  # Under torchrun, once on each machine.
        show(f"{results}\nReport: {(out.expanduser() / 'report.html').resolve().as_uri()}")
