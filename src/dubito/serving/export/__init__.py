"""A fitted model as one ONNX graph, by tracing its `forward`. No method is known here."""
