"""Checks and runs the models that `tw.to_onnx` writes."""

import numpy as np
import onnx
import onnxruntime

from twinvm.fuzz.compare.bits import Tolerance, first_difference
from twinvm.fuzz.others import adapters
from twinvm.ir.dtypes import FLOAT_FORMATS, NARROW
from twinvm.ir.onnx.exporter import export_onnx


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def run_onnxruntime(module, *args):
    exported = export_onnx(module)
    model = exported.model()
    onnx.checker.check_model(model, full_check=True)
    return adapters.onnxruntime(model.SerializeToString(), exported.feeds(args))


def assert_close(found, expected, least=0):
    """Floats may differ by some roundings of their dtype, and integers by `least`."""
    for actual, wanted in zip(found, expected, strict=True):
        dtype = str(getattr(wanted, "dtype", None))
        error = 4 * FLOAT_FORMATS[dtype].epsilon if dtype in NARROW else 2e-5
        if least:
            actual = np.where(abs(actual.astype(float) - wanted) <= least, wanted, actual)
        assert not first_difference(wanted, actual, Tolerance(error, error))


def node_types(graph):
    """Those inside a node follow it."""
    inside = ([t for each in node.attribute for t in node_types(each.g)] for node in graph.node)
    return [
        t for node, inner in zip(graph.node, inside, strict=True) for t in (node.op_type, *inner)
    ]
