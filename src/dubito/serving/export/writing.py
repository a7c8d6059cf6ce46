"""`export`: trace, check, and only then write."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

import dubito
from dubito.core.fitted import Fitted
from dubito.core.recording import allowing_float32
from dubito.data.tables.columns import Date
from dubito.data.tables.reading import TEXT
from dubito.errors import DubitoError, check_number
from dubito.model.base_estimator import Estimator, model_of
from dubito.model.file import warn_of_rows
from dubito.model.model import Model
from dubito.serving.export import unfamiliar
from dubito.serving.export.inputs import GraphInputs, graph_inputs, with_any_length
from dubito.serving.export.outputs import answered
from dubito.serving.export.unfamiliar import Safeguard
from dubito.storage.files import PathLike, write_atomically
from dubito.storage.records import walk
from dubito.storage.replacing import GRAPH, check_replaceable
from dubito.uncertainty.likelihoods.regression import RegressionLikelihood
from dubito.use.drift.watch import DriftMonitor

FORMAT = 1
_INSTALL = "Run: pip install 'dubito[onnx]'"
_TRACED_ROWS, _PIECE = 3, 8192
_ROWS_FOR_MASKS = 4


def export(
    estimator: Estimator[Any], path: PathLike, *, level: float = 0.9, example: Any = None
) -> float | None:
    """Write a fitted estimator as one ONNX graph, with its encoding, calibration and safeguard.

    Nothing is written unless ONNX Runtime agrees with the estimator.

    Parameters
    ----------
    estimator : Classifier or Regressor
        The fitted model. Its modules may take a tensor or a dictionary.
    path : str or Path
        The file to write.
    level : float
        The level of the graph's sets or intervals, between 0 and 1.
    example : array_like, DataFrame, dict or None
        A few rows of X, for modules that `wrap` holds or that made-up rows do not suit.

    Returns
    -------
    float or None
        The largest difference between the two, or None if ONNX Runtime is not installed.
    """
    if not isinstance(estimator, Estimator):
        raise DubitoError(
            f"export takes a fitted Classifier or Regressor; got a {type(estimator).__name__}. "
            "Open a file with dubito.load, and give a module to dubito.wrap."
        )
    return write_graph(model_of(estimator), path, level, example)


def write_graph(model: Model, path: PathLike, level: float, example: Any = None) -> float | None:
    """`export`, for a model."""
    check_number("level", level, 0, 1, "()")
    check_replaceable(path, GRAPH)
    if not (find_spec("onnx") and find_spec("onnx_ir")):
        raise DubitoError(f"Exporting needs the packages onnx and onnx-ir. {_INSTALL}")
    model = model.with_sets(None)
    example = example if example is None else model.as_rows(example)
    inputs = graph_inputs(model.inputs, example)
    inputs = inputs.first(_ROWS_FOR_MASKS) if model.dense else inputs
    # A module that does not suit the rows gets its usual message here, and not one from the trace.
    model.fitted(inputs.encoded)
    if shortfall := model.conformal.shortfall(level):
        warnings.warn(f"The graph's sets and intervals are unbounded. {shortfall}", stacklevel=3)
    safeguard = None
    if model.reference:
        safeguard = Safeguard(DriftMonitor(model.inputs, model.reference), inputs.left_out)
    graph = None
    if free := with_any_length(inputs):
        with suppress(DubitoError):  # The module needs the length that it was trained on.
            model.fitted(free.encoded)
            graph = _with_any_safeguard(model, free, level, safeguard)
    elif _is_small(model):
        with allowing_float32(), suppress(DubitoError):  # Its doubt may be smaller than rounding.
            graph = _checked(model, inputs, level, safeguard)
    content, difference, cautions = graph or _with_any_safeguard(model, inputs, level, safeguard)
    for caution in cautions:
        warnings.warn(caution, stacklevel=3)
    write_atomically(path, content)
    warn_of_rows(path, (model.fitted, model.reference and model.reference.neighbours))
    return difference


def _is_small(model: Model) -> bool:
    """Whether it is so quick that moving its numbers about takes much of its time."""
    return any(each.replays for each in walk(model.fitted, Fitted))


def _with_any_safeguard(
    model: Model, inputs: GraphInputs, level: float, safeguard: Safeguard | None
) -> tuple[bytes, float | None, list[str]]:
    """As `_checked`, but without the safeguard if that alone cannot be exported."""
    try:
        return _checked(model, inputs, level, safeguard)
    except DubitoError as error:
        if safeguard is None:
            raise
        content, difference, cautions = _checked(model, inputs, level, None)
        lacks = f"The graph has no output {unfamiliar.NAME!r}. {error}"
        return content, difference, [lacks, *cautions]


def _checked(
    model: Model, inputs: GraphInputs, level: float, safeguard: Safeguard | None
) -> tuple[bytes, float | None, list[str]]:
    """The file's content, its largest difference from the model, and what to warn of."""
    content, fixed = _graph(model, inputs, float(level), safeguard)
    places = f"The network turns a tensor into a Python value ({'; '.join(fixed[:3])})"
    cautions = [f"{places}. The graph keeps that value whatever its input."] if fixed else []
    if find_spec("onnxruntime") is None:
        return content, None, [f"The graph is unchecked without onnxruntime. {_INSTALL}", *cautions]
    from dubito.serving.export.checking import check

    cure = "Serve the model with dubito.load, or look for a step that is random or in float64."
    if fixed:
        cure = f"{places}. Write x.shape[0] for len(x), and torch.where for an if on values."
    return content, check(content, model, inputs, safeguard, cure), cautions


def _graph(
    model: Model, inputs: GraphInputs, level: float, safeguard: Safeguard | None
) -> tuple[bytes, list[str]]:
    """The file's content, and the lines of a user's code whose values it has fixed."""
    import onnx

    from dubito.serving.export import editing
    from dubito.serving.export.tracing import trace

    threshold = model.calibration.threshold(level)

    def forward(given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        x = inputs.encode(given)
        predicted, shaped = answered(model, x, inputs.read_values(given, x))
        outputs = {name: shaped(each) for name, each in predicted.outputs(threshold).items()}
        return outputs | {unfamiliar.NAME: safeguard(given, x)} if safeguard else outputs

    sample = {}
    for name, x in inputs.feeds.items():
        # The check must see another length than the trace did, too.
        rows = x[:_TRACED_ROWS]
        if name in inputs.token_inputs:
            rows = np.concatenate([rows, np.zeros_like(rows[:, :1])], 1)
        looked_up = name == TEXT and inputs.lookups
        sample[name] = torch.zeros(rows.shape).float() if looked_up else torch.from_numpy(rows)
    axes = {name: {0: "rows"} for name in sample}
    for name in inputs.defaults:
        axes[name][0] = f"rows or 1 of {name.rpartition('/')[0]}"
    for name in inputs.token_inputs:
        axes[name][1] = f"{name.rpartition('/')[0]} tokens".strip()
    proto, fixed = trace(forward, sample, axes)
    if model.dense and not model.dense.of_images and inputs.token_inputs:
        for output in (each for each in proto.graph.output if each.name != unfamiliar.NAME):
            output.type.tensor_type.shape.dim[1].dim_param = "tokens"
    proto = editing.without_repeats(proto)
    editing.give_defaults(proto, inputs.defaults)
    if inputs.lookups:
        editing.read_text(proto, TEXT, inputs.lookups)
    if _is_small(model):
        editing.in_pieces(proto, _PIECE)
    about = {
        "format": FORMAT,
        "method": model.method,
        "task": model.likelihood.task,
        "level": level,
        "columns": inputs.names,
        "forms": getattr(model.inputs, "forms", {}),
        "zones": {c.name: c.zone for c in walk(model.inputs, Date) if c.zone},
        "missing": model.layout.missing or (),
    }
    if inputs.preprocessing:
        about["preprocessing"] = inputs.preprocessing
    each = list(model.likelihood.each_target.values())
    if each:
        about["targets"] = list(model.likelihood.each_target)
    if model.likelihood.task == RegressionLikelihood.task:
        about["likelihood"] = [*map(str, each)] if each else str(model.likelihood)
    elif each:
        # Each target has labels of its own, so a prediction stays a position among them.
        about["classes"] = [editing.plain_labels(part.labels).tolist() for part in each]
    else:
        labels = editing.plain_labels(model.likelihood.labels)
        editing.give_labels(proto, "prediction", labels)
        about["classes"] = labels.tolist()
    proto.producer_name, proto.producer_version = "dubito", dubito.__version__
    onnx.helper.set_model_props(proto, {"dubito": json.dumps(about)})
    return proto.SerializeToString(), fixed
