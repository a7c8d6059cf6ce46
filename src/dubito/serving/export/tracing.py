"""From a torch function to an ONNX graph.

This uses torch's TorchScript exporter. The newer one takes over a second for the smallest network,
and a model may hold dozens.
"""

import io
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import onnx
import torch
from torch import Tensor, nn

import dubito
from dubito.core.recording import exporting
from dubito.errors import DubitoError
from dubito.process import taking_turns
from dubito.serving.export.operators import Substitutions

OPSET = 17

_PASSING_ON = ("__torch_function__", "handle_torch_function")
_WRAPPERS = ("warnings.py", "_py_warnings.py", "_tensor.py")

Forward = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]


class Traced(NamedTuple):
    proto: onnx.ModelProto
    fixed: list[str]
    """The lines of a user's code that made a Python value of a tensor, which the graph fixes."""


def trace(
    forward: Forward, sample: Mapping[str, Tensor], axes: dict[str, dict[int, str]]
) -> Traced:
    """The graph of a function from named inputs to named outputs, with the inputs' free `axes`."""

    def substituted(given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        with exporting(), Substitutions():
            return forward(given)

    class Whole(nn.Module):
        def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
            return tuple(substituted(dict(zip(sample, given, strict=True))).values())

    file = io.BytesIO()
    with taking_turns(), _noting_fixed_values() as fixed, torch.no_grad(), _exporter_settings():
        # This run also builds what the model caches, which the trace then takes for constants.
        outputs = substituted(sample)
        try:
            torch.onnx.export(
                Whole().eval(),
                tuple(sample.values()),
                file,  # type: ignore[arg-type]
                input_names=list(sample),
                output_names=list(outputs),
                dynamic_axes=axes | {name: {0: "rows"} for name in outputs},
                opset_version=OPSET,
                autograd_inlining=False,
                # Folding would give each dropout pass its own copy of a transposed weight.
                do_constant_folding=False,
                dynamo=False,
            )
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            if re.search(r"\b2 ?Gi?B\b", str(error)):
                raise DubitoError(
                    "The model is too large for one ONNX file, which holds at most 2 GB. Fit fewer "
                    "members or draws, distill it, or serve it with dubito.load."
                ) from error
            raise DubitoError(
                f"torch cannot turn this model into ONNX: {first_line(error)} Write that step of "
                "the network in another way, or serve the model with dubito.load."
            ) from error
    proto = onnx.load_from_string(file.getvalue())
    # torch drops an input that nothing reads, which callers would still give.
    kept = {each.name for each in proto.graph.input}
    for name, x in ((name, x) for name, x in sample.items() if name not in kept):
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.numpy().dtype)
        sizes = [axes[name].get(axis, size) for axis, size in enumerate(x.shape)]
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, sizes))
    # torch leaves sizes open that it cannot infer, and guesses at some that it can.
    for declared, output in zip(proto.graph.output, outputs.values(), strict=True):
        shape = ["rows", *output.shape[1:]]
        kind = declared.type.tensor_type.elem_type
        declared.CopyFrom(onnx.helper.make_tensor_value_info(declared.name, kind, shape))
    return Traced(proto, list(dict.fromkeys(fixed)))


@contextmanager
def _noting_fixed_values() -> Iterator[list[str]]:
    """Collect the lines of a user's code that the tracer warns of, and show no warning."""
    lines: list[str] = []
    # transformers checks shapes in Python. The check of the graph shows that this does no harm.
    packages = filter(None, (torch, dubito, sys.modules.get("transformers")))
    ours = [Path(package.__path__[0]) for package in packages]

    def note(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is not torch.jit.TracerWarning:
            return
        # A substitution puts its own frames between a call and the warning about it.
        frames = traceback.extract_stack()[-2::-1]
        origin = next(
            f
            for f in frames
            if f.name not in _PASSING_ON and Path(f.filename).name not in _WRAPPERS
        )
        if not any(map(Path(origin.filename).is_relative_to, ours)):
            lines.append(f"{Path(origin.filename).name}, line {origin.lineno}")

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = note
        yield lines


def first_line(error: Exception) -> str:
    """The gist of an error that may go on to print a whole graph."""
    return re.split(r"\n| Please | \[Caused", str(error).strip())[0][:300].rstrip(". ") + "."


@contextmanager
def _exporter_settings() -> Iterator[None]:
    """No fused transformer layers, which ONNX lacks, and no printing of a graph that fails."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with mock.patch.object(torch._C, "_jit_onnx_log", create=True):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
