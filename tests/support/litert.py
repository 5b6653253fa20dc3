"""Writes small TFLite models, and runs them on LiteRT's reference kernels."""

import os
import pickle
import signal
import subprocess
import sys

import attrs
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers


def reference_interpreter(path, resolver=OpResolverType.BUILTIN_REF, **options):
    return Interpreter(str(path), experimental_op_resolver_type=resolver, **options)


def invoke(interpreter, inputs):
    """The outputs of a first run on `inputs`."""
    return stream(interpreter, [inputs])[0]


def stream(interpreter, frames):
    """The outputs for each list of inputs in turn, starting from a fresh state."""
    details = interpreter.get_input_details()
    for each, value in zip(details, frames[0], strict=True):
        if tuple(each["shape"]) != value.shape:
            interpreter.resize_tensor_input(each["index"], value.shape)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    results = []
    for inputs in frames:
        for each, value in zip(details, inputs, strict=True):
            interpreter.set_tensor(each["index"], value)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        results.append(tuple(interpreter.get_tensor(each["index"]) for each in outputs))
    return results


class Peer:
    """LiteRT in another process, since it aborts on many of the models that it does not accept."""

    def __enter__(self):
        self._server = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        return self

    def __exit__(self, *error):
        self._server.communicate()

    def stream(self, content, frames, resolver=OpResolverType.BUILTIN_REF):
        """As `stream`, or the reason why LiteRT gives nothing."""
        return self._ask((content, frames, resolver))

    def restart(self):
        """Leave behind any memory that a model has damaged."""
        self._ask(None)

    def _ask(self, request):
        pickle.dump(request, self._server.stdin)
        self._server.stdin.flush()
        return pickle.load(self._server.stdout)


def _serve():
    """A child answers until it dies. Then this answers for it, and forks the next."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(result):
        answers.write(pickle.dumps(result))
        answers.flush()

    while os.fork():
        if not os.wait()[1]:
            return
        answer("LiteRT aborted")
    while sys.stdin.buffer.peek():
        content, frames, resolver = pickle.load(sys.stdin.buffer) or os._exit(1)
        signal.alarm(30)
        try:
            result = stream(
                Interpreter(model_content=content, experimental_op_resolver_type=resolver), frames
            )
        except (RuntimeError, ValueError) as error:
            result = str(error)
        signal.alarm(0)
        answer(result)
    os._exit(0)


def random_array(rng, shape, dtype, low=None, high=None):
    """Integers span their dtype, unless it has 32 bits or more."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.uniform(-2 if low is None else low, 2 if high is None else high, shape).astype(
            dtype
        )
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (-9, 9)
    low, high = limits[0] if low is None else low, limits[1] if high is None else high
    return np.asarray(rng.integers(low, high, shape, endpoint=True)).astype(dtype)


@attrs.frozen(eq=False)
class Tensor:
    """With `value` it is a constant, unless `is_input`; then the test passes that value in."""

    dtype: str
    shape: tuple = ()
    value: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    is_input: bool = False
    is_state: bool = False
    signature: tuple | None = None
    name: str = ""
    sparsity: object = None

    def like(self, **changes):
        """An operator's result, with this one's dtype and quantisation."""
        return Tensor(**{"dtype": self.dtype, "scale": self.scale, "zero": self.zero} | changes)


@attrs.frozen
class Operator:
    """`options` is the name of their table, less "Options", or "struct"; and its fields."""

    name: str
    inputs: list
    outputs: list
    options: tuple = ()
    intermediates: list = ()


@attrs.frozen
class Graph:
    operators: list
    inputs: list | None = None
    """By default, the tensors marked as inputs."""
    outputs: list | None = None
    """By default, those of the last operator."""
    signatures: dict = attrs.Factory(dict)
    """For each one's name, its inputs and its outputs by name."""

    def tensors(self):
        used = [
            t for each in self.operators for t in (*each.inputs, *each.outputs, *each.intermediates)
        ]
        return list(
            dict.fromkeys(filter(None, [*(self.inputs or ()), *used, *(self.outputs or ())]))
        )

    def parameters(self):
        return self.inputs or [each for each in self.tensors() if each.is_input]


def table(name, /, **fields):
    made = getattr(schema, name + "T")()
    assert fields.keys() <= vars(made).keys(), fields
    vars(made).update(fields)
    return made


def serialized(*graphs):
    names = list(dict.fromkeys(each.name for graph in graphs for each in graph.operators))
    buffers = [table("Buffer")]
    subgraphs = [_subgraph(graph, names, buffers) for graph in graphs]
    codes = list(map(_operator_code, names))
    model = table("Model", version=3, operatorCodes=codes, subgraphs=subgraphs, buffers=buffers)
    model.signatureDefs = [
        _signature(graph, index, name)
        for index, graph in enumerate(graphs)
        for name in graph.signatures
    ]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _signature(graph, index, key):
    inputs, outputs = (
        [
            table("TensorMap", name=name, tensorIndex=graph.tensors().index(x))
            for name, x in side.items()
        ]
        for side in graph.signatures[key]
    )
    return table(
        "SignatureDef", signatureKey=key, subgraphIndex=index, inputs=inputs, outputs=outputs
    )


def _operator_code(name):
    code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    return table(
        "OperatorCode",
        builtinCode=0 if code < 127 and code % 3 == 1 else code,
        # Files fill the old field, the new one or both.
        deprecatedBuiltinCode=min(code, 127) if code % 3 else 0,
        customCode=name if code == schema.BuiltinOperator.CUSTOM else None,
        version=2 if name == "BROADCAST_TO" else 1,
    )


def _subgraph(graph, names, buffers):
    tensors = graph.tensors()

    def indices(listed):
        return [tensors.index(each) if each else -1 for each in listed]

    operators = []
    for each in graph.operators:
        made = table("Operator", opcodeIndex=names.index(each.name), inputs=indices(each.inputs))
        made.outputs, made.intermediates = indices(each.outputs), indices(each.intermediates)
        if each.options[:1] == ("struct",):
            made.customOptions = list(np.int32(list(each.options[1].values())).tobytes())
        elif not hasattr(schema.BuiltinOperator, each.name):
            made.customOptions = list(flexbuffers.Dumps(each.options[1] if each.options else {}))
        elif each.options:
            kind, fields = each.options
            made.builtinOptionsType = getattr(schema.BuiltinOptions, kind + "Options")
            made.builtinOptions = table(kind + "Options", **fields)
        operators.append(made)
    return table(
        "SubGraph",
        tensors=[_tensor(each, number, buffers) for number, each in enumerate(tensors)],
        inputs=indices(graph.parameters()),
        outputs=indices(graph.operators[-1].outputs if graph.outputs is None else graph.outputs),
        operators=operators,
    )


def _tensor(tensor, number, buffers):
    made = table(
        "Tensor",
        name=tensor.name or f"t{number}",
        type=getattr(schema.TensorType, tensor.dtype.upper()),
        shape=list(tensor.shape),
        shapeSignature=tensor.signature and list(tensor.signature),
        isVariable=tensor.is_state,
        sparsity=tensor.sparsity,
    )
    if tensor.value is not None and not tensor.is_input:
        made.buffer = len(buffers)
        buffers.append(table("Buffer", data=_stored(tensor)))
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale).tolist()
        made.quantization = table(
            "QuantizationParameters",
            scale=scales,
            zeroPoint=np.broadcast_to(tensor.zero, len(scales)).tolist(),
            quantizedDimension=tensor.axis,
        )
    return made


def _stored(tensor):
    raw = np.frombuffer(tensor.value.tobytes(), "uint8")
    if tensor.dtype != "int4":
        return raw
    pairs = np.pad(raw & 15, (0, raw.size % 2))
    return pairs[::2] | pairs[1::2] << 4


if __name__ == "__main__":
    _serve()
