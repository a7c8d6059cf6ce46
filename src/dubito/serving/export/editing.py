"""What a trace cannot do: text going in, labels coming out, and each constant stored once."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from onnx_ir.passes import common as passes

_ML, _ML_OPSET = "ai.onnx.ml", 3


def read_text(
    proto: onnx.ModelProto, name: str, lookups: Sequence[tuple[dict[str, float], float]]
) -> None:
    """Make an input take strings, which a lookup for each column turns into what it took before."""
    graph, numbers = proto.graph, f"{name}/numbers"
    _rename(graph, name, numbers)
    _retype(graph.input, name, TensorProto.STRING)
    cells, found = ([f"{name}/{step}{i}" for i in range(len(lookups))] for step in ("in", "out"))
    nodes = [helper.make_node("Split", [name], cells, axis=1)]
    nodes += [
        helper.make_node(
            "LabelEncoder",
            [cell],
            [result],
            domain=_ML,
            keys_strings=list(known),
            values_floats=list(known.values()),
            default_float=other,
        )
        for cell, result, (known, other) in zip(cells, found, lookups, strict=True)
    ]
    nodes.append(helper.make_node("Concat", found, [numbers], axis=1))
    for place, node in enumerate(nodes):
        graph.node.insert(place, node)
    # The trace may have asked for an earlier version, for trees.
    others = [each for each in proto.opset_import if each.domain != _ML]
    del proto.opset_import[:]
    proto.opset_import.extend([*others, helper.make_opsetid(_ML, _ML_OPSET)])


def plain_labels(classes: np.ndarray) -> np.ndarray:
    """The classes in a type that ONNX has: numbers and booleans as they are, the rest as text."""
    typed = pd.Series(classes).infer_objects().to_numpy()
    return typed if typed.dtype.kind in "biuf" else np.array([*map(str, classes)], object)


def give_labels(proto: onnx.ModelProto, name: str, labels: np.ndarray) -> None:
    """Make an output give the label at each position that it gave before."""
    graph, table = proto.graph, numpy_helper.from_array(labels, f"{name}/labels")
    _rename(graph, name, f"{name}/position")
    graph.initializer.append(table)
    graph.node.append(helper.make_node("Gather", [table.name, f"{name}/position"], [name]))
    _retype(graph.output, name, table.data_type)


def without_repeats(proto: onnx.ModelProto) -> onnx.ModelProto:
    """With each constant stored once, and one of any nodes that do the same to the same inputs,
    as members' frozen layers do.
    """
    model = onnx_ir.from_proto(proto)
    passes.LiftConstantsToInitializersPass(size_limit=0)(model)
    passes.DeduplicateHashedInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    return onnx_ir.to_proto(model)


def in_pieces(proto: onnx.ModelProto, rows: int) -> None:
    """Make the graph loop over so many rows at a time, which bounds its working memory."""
    graph, node = proto.graph, helper.make_node
    given = [each.name for each in graph.input]
    wanted = {each.name: each.type.tensor_type.elem_type for each in graph.output}
    for name in (*given, *wanted):
        _rename(graph, name, f"{name}/piece")
    constants = {"pieces/rows": [rows], "pieces/1": [1], "pieces/on": True}
    graph.initializer.extend(numpy_helper.from_array(np.array(x), n) for n, x in constants.items())

    def ends(stage: str) -> list[onnx.ValueInfoProto]:
        """Whether to go on, and the pieces of each output so far."""
        sequence = helper.make_tensor_sequence_value_info
        flag = helper.make_tensor_value_info(f"pieces/on/{stage}", TensorProto.BOOL, ())
        return [flag, *(sequence(f"{y}/{stage}", kind, None) for y, kind in wanted.items())]

    steps = [
        node("Identity", ["pieces/on/before"], ["pieces/on/after"]),
        node("Mul", ["pieces/number", "pieces/rows"], ["pieces/start"]),
        node("Add", ["pieces/start", "pieces/rows"], ["pieces/stop"]),
        *(node("Slice", [x, "pieces/start", "pieces/stop"], [f"{x}/piece"]) for x in given),
        *graph.node,
        *(node("SequenceInsert", [f"{y}/before", f"{y}/piece"], [f"{y}/after"]) for y in wanted),
    ]
    number = helper.make_tensor_value_info("pieces/number", TensorProto.INT64, ())
    body = helper.make_graph(steps, "piece", [number, *ends("before")], ends("after"))
    nothing, found = ([f"{y}/{stage}" for y in wanted] for stage in ("none", "all"))
    loop = [
        node("Shape", given[:1], ["pieces/all rows"], end=1),
        # Whole numbers divide towards 0, so even no rows make one piece.
        node("Sub", ["pieces/all rows", "pieces/1"], ["pieces/last row"]),
        node("Div", ["pieces/last row", "pieces/rows"], ["pieces/last"]),
        node("Add", ["pieces/last", "pieces/1"], ["pieces/counts"]),
        node("Squeeze", ["pieces/counts"], ["pieces/count"]),
        *(node("SequenceEmpty", [], [f"{y}/none"], dtype=kind) for y, kind in wanted.items()),
        node("Loop", ["pieces/count", "pieces/on", *nothing], found, body=body),
        *(node("ConcatFromSequence", [f"{y}/all"], [y], axis=0) for y in wanted),
    ]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(loop)


def give_defaults(proto: onnx.ModelProto, defaults: Mapping[str, np.ndarray]) -> None:
    """Let a caller leave these inputs out."""
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in defaults.items())


def _retype(ends: Iterable[onnx.ValueInfoProto], name: str, kind: int) -> None:
    next(end for end in ends if end.name == name).type.tensor_type.elem_type = kind


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            if old in names:
                names[:] = [new if name == old else name for name in names]
