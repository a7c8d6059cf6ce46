"""Running a new graph in ONNX Runtime, against dubito's own predictions."""

import math

import numpy as np
import onnxruntime

from dubito.errors import DubitoError
from dubito.model.model import Model
from dubito.serving.export.inputs import GraphInputs
from dubito.serving.export.outputs import answered
from dubito.serving.export.tracing import first_line
from dubito.serving.export.unfamiliar import NAME, Safeguard

_TOLERANCE = 1e-4


def check(
    content: bytes, model: Model, inputs: GraphInputs, safeguard: Safeguard | None, cure: str
) -> float:
    """The largest difference, for one row and for many. An error if it is too large."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    expected = _expected(model, inputs)
    feeds, worst, batches = inputs.feeds, 0.0, (slice(1), slice(None))
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        names = [*expected, NAME] if safeguard else [*expected]
        runs = [session.run(names, {n: x[rows] for n, x in feeds.items()}) for rows in batches]
    except Exception as error:  # Its errors have no narrower base.
        message = f"ONNX Runtime cannot run the graph: {first_line(error)} {cure}"
        raise DubitoError(message) from error
    for rows, found in zip(batches, runs, strict=True):
        if safeguard:
            _check_flags(found.pop(), safeguard, inputs, rows)
        for got, (name, (values, unit)) in zip(found, expected.items(), strict=True):
            alike = got.shape == values[rows].shape
            gap = float((abs(got - values[rows]).T / unit[rows].T).max()) if alike else np.inf
            if not gap <= _TOLERANCE:
                raise DubitoError(
                    f"The graph's {name} would differ from the model's by {gap:.2g}, and the limit "
                    f"is {_TOLERANCE:g}. {cure}"
                )
            worst = max(worst, gap)
    return worst


def _check_flags(found: np.ndarray, safeguard: Safeguard, inputs: GraphInputs, rows: slice) -> None:
    """A row on the limit may fall on either side."""
    ratios = np.where(inputs.unseen, math.inf, safeguard.ratios(inputs.encoded).numpy())[rows]
    if found.shape != ratios.shape or (found != (ratios > 1))[abs(ratios - 1) > 0.01].any():
        raise DubitoError("Its flags would differ from the model's. Serve it with dubito.load.")


def _expected(model: Model, inputs: GraphInputs) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each output that the others follow from, and the unit of its differences in each row."""
    predicted, shaped = answered(model, inputs.encoded, inputs.values)
    outputs, scales = predicted.outputs(math.inf), model.likelihood.output_scales(predicted)
    return {
        name: (shaped(outputs[name]).numpy(), shaped(scale).numpy())
        for name, scale in scales.items()
    }
