"""The runtimes to compare with. ONNX Runtime has a process of its own, as odd nodes crash it."""

import multiprocessing
import os
import warnings

import numpy as np
from onnx.reference import ReferenceEvaluator

_PATIENCE_SECONDS = 20


class PeerRefuses(Exception):
    pass


def run_reference(model, feed):
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ReferenceEvaluator(model).run(None, feed))
    except Exception as error:
        raise PeerRefuses(str(error)) from None


class Peer:
    def __init__(self):
        self._process = self._pipe = None

    def run(self, model, feed):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=[theirs], daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((model.SerializeToString(), feed))
            if not self._pipe.poll(_PATIENCE_SECONDS):
                raise TimeoutError
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise PeerRefuses("it crashed or hung") from None
        if isinstance(answer, str):
            raise PeerRefuses(answer)
        return answer

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _unzipped(result):
    """The rows of a `ZipMap` as a matrix."""
    is_zipped = isinstance(result, list) and result and isinstance(result[0], dict)
    return np.array([[*row.values()] for row in result], "float32") if is_zipped else result


def _serve(pipe):
    os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"  # Or it would refuse the newest opset.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Where it would describe its crashes.
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    while True:
        model, feed = pipe.recv()
        try:
            session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
            answer = list(map(_unzipped, session.run(None, feed)))
        except Exception as error:
            answer = str(error)
        pipe.send(answer)
