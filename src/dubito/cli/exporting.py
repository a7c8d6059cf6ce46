"""`dubito export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dubito.cli import checks
from dubito.cli.console import say
from dubito.cli.flags import Level, ModelPath
from dubito.storage.replacing import GRAPH


def export(
    model: ModelPath,
    out: Annotated[Path, Option("--out", "-o", metavar="ONNX", help="Where to save the graph.")],
    level: Level = 0.9,
) -> None:
    """Write a model as one ONNX graph, to serve without dubito."""
    checks.check_level(level)
    checks.check_output(out, GRAPH, model)
    checks.check_model(model)
    from dubito.cli.predicting import open_model
    from dubito.serving.export.writing import write_graph

    difference = write_graph(open_model(model, "cpu"), out, level)
    checked = "" if difference is None else f" ONNX Runtime matches it within {difference:.0e}."
    say(f"Saved {out} ({out.expanduser().stat().st_size / 1e6:.1f} MB).{checked}")
