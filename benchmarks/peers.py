"""Peers that more than one suite runs."""

import sys
from pathlib import Path
from typing import Any

import onnxruntime


def onnx_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    """ONNX Runtime at its defaults, which include every graph optimisation."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def openvino_model(model: Path, threads: int) -> Any:
    """OpenVINO's compiled model, held to float32: by default it takes bfloat16 where it can."""
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    return openvino().Core().compile_model(model, "CPU", options)


def openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO would report to its makers.
    import openvino

    return openvino
