import numpy as np
import onnx
import onnxruntime
import pytest

import dubito


@pytest.fixture
def agree(tmp_path):
    """Exports, and holds every output to the estimator's own, for one row and for many."""

    def run(estimator, X, feeds=None, level=0.8, **options):
        path = tmp_path / "model.onnx"
        assert dubito.export(estimator, path, level=level, **options) < 1e-4
        onnx.checker.check_model(path, full_check=True)
        session, p = onnxruntime.InferenceSession(path), estimator.predict_dist(X)
        expected = {"prediction": p.point, "aleatoric": p.aleatoric, "epistemic": p.epistemic}
        if isinstance(estimator, dubito.Classifier):
            sets = estimator.predict_set(X, level)
            expected |= {"probabilities": p.probs, "confidence": p.confidence, "set": sets}
        else:
            lower, upper = estimator.predict_interval(X, level)
            expected |= {"std": p.std, "lower": lower, "upper": upper}
        if estimator.dubito_model_.reference:
            expected["unfamiliar"] = estimator.unfamiliar(X)
        assert {output.name for output in session.get_outputs()} == expected.keys()
        for rows in (slice(1), slice(None)):
            given = {name: x[rows] for name, x in (feeds or {"x": X}).items()}
            found = session.run([*expected], given)
            for got, (name, values) in zip(found, expected.items(), strict=True):
                if values.dtype.kind == "f":
                    assert (got.shape, got.dtype) == (values[rows].shape, values.dtype), name
                    np.testing.assert_allclose(got, values[rows], 1e-5, 1e-4, err_msg=name)
                else:
                    assert got.tolist() == values[rows].tolist(), name
        return path

    return run
