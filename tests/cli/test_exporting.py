import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd

SERVE = Path(__file__).parents[2] / "examples" / "serve_onnx.py"


def test_the_graph_gives_what_predict_does(dubito, home, tmp_path):
    model, new, graph = home[0] / "model", home[0] / "new.csv", tmp_path / "m.onnx"
    status, out, notes = dubito("export", model, "-o", graph, "--level", 0.8)
    assert (status, out) == (0, "")
    assert "ONNX Runtime matches" in notes
    served = runpy.run_path(str(SERVE))["predict"](graph, new)
    expected = pd.read_csv(io.StringIO(dubito("predict", model, new, "--level", 0.8)[1]))
    np.testing.assert_allclose(
        served.astype(float), expected[served.columns].astype(float), atol=1e-4
    )


def test_mistakes(dubito, home, tmp_path):
    model, graph = home[0] / "model", tmp_path / "m.onnx"
    for arguments, message in [
        ([model, "-o", model], "overwrite the input"),
        ([tmp_path / "none", "-o", graph], "no model file"),
        ([model, "-o", graph, "--level", 90], "--level must be"),
    ]:
        status, _, notes = dubito("export", *arguments)
        assert status == 2
        assert message in notes
    assert not graph.exists()
