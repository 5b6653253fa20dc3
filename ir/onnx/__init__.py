"""Writes programs as ONNX models. Only `protos` and `exporter` need the `onnx` package."""
