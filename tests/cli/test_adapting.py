import io

import numpy as np
import pandas as pd

import dubito as library


def test_adapt_matches_the_library_and_predict_suggests_it(dubito, home, houses, tmp_path):
    model, rows, out = home[0] / "model", tmp_path / "larger.csv", tmp_path / "adapted"
    larger = houses(300, 2).drop(columns="price").eval("size = size + 20")
    larger.to_csv(rows, index=False)
    assert "try dubito adapt" in dubito("predict", model, rows)[2]
    status, said, _ = dubito("adapt", model, rows, "-o", out)
    assert status == 0
    assert "These 300 rows have shifted" in said
    _, predicted, notes = dubito("predict", out, rows)
    assert "dubito adapt" not in notes
    expected = library.load(model).adapt(larger).predict_interval(larger)[1]
    np.testing.assert_allclose(pd.read_csv(io.StringIO(predicted))["upper"], expected, atol=1e-3)


def test_ordinary_rows_leave_the_model_and_a_long_file_is_sampled(dubito, home, houses, tmp_path):
    model, out = home[0] / "model", tmp_path / "adapted"
    rows = houses(2500, 2).sort_values("size").to_csv(index=False).encode()
    status, said, _ = dubito("adapt", model, "-", "-o", out, stdin=rows)
    assert status == 0
    assert "These 2,000 rows show no shift" in said
    new = home[0] / "new.csv"
    assert dubito("predict", out, new)[1] == dubito("predict", model, new)[1]


def test_too_few_rows_write_nothing(dubito, home, houses, tmp_path):
    for count in (0, 5):
        rows = houses(count).to_csv(index=False).encode()
        status, _, said = dubito("adapt", home[0] / "model", "-", "-o", tmp_path / "m", stdin=rows)
        assert status == 2
        assert "rows" in said
    assert not (tmp_path / "m").exists()
