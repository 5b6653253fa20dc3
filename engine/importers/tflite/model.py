"""Reads a TFLite flatbuffer into plain data, so that nothing later can trip over a damaged file."""

import inspect
import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import attrs
import numpy as np
import tflite
from flatbuffers import flexbuffers, number_types

from twinvm.base.errors import LoadError
from twinvm.importers.tflite.sparsity import densified
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType

T = TypeVar("T")

DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)
"""What reading a file raises when its parts do not fit together."""

DETECTION = "CUSTOM 'TFLite_Detection_PostProcess'"
"""The custom operator that ends the SSD detectors."""

LANDMARKS = (
    "CUSTOM 'Landmarks2TransformMatrix'",
    "CUSTOM 'TransformTensorBilinear'",
    "CUSTOM 'TransformLandmarks'",
)
"""Those of MediaPipe's face mesh. As for `DETECTION`, their options are a FlexBuffer."""

_POOL_FIELDS = ("filter_width", "filter_height", "fused_activation_function")
MEDIAPIPE = {
    "CUSTOM 'Convolution2DTransposeBias'": (),
    "CUSTOM 'MaxPoolingWithArgmax2D'": _POOL_FIELDS,
    "CUSTOM 'MaxUnpooling2D'": _POOL_FIELDS,
}
"""Their options are a C struct of integers: the padding, two strides, and then these."""
_C_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}

# Complex numbers travel as the bits of both halves, which lets every operator move them.
_CARRIERS = {**{dtype: dtype for dtype in dtypes.ALL}, "int4": "int8", "complex64": "uint64"}
_WIDE_CODE_SLOT = 10


@attrs.frozen(eq=False)
class Tensor:
    name: str
    """Unique within its graph."""
    kind: str
    """The file's name for the element type, in lower case."""
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """`shape`, with -1 for the sizes that may change."""
    data: Array | None
    is_state: bool
    scales: Array
    """Float32: none, one, or one for each position along `channel_axis`."""
    zero_points: Array
    channel_axis: int

    @property
    def is_supported(self) -> bool:
        return self.kind in _CARRIERS

    @property
    def dtype(self) -> DType:
        return _CARRIERS[self.kind]

    @property
    def limits(self) -> tuple[float, float]:
        if self.kind == "int4":
            return -8, 7
        return dtypes.lowest(self.dtype), dtypes.highest(self.dtype)

    @property
    def is_quantized(self) -> bool:
        return self.dtype in ("int8", "uint8", "int16") and bool(self.scales.any())

    @property
    def scale(self) -> np.float32:
        """Arithmetic on this rounds to float32."""
        return np.float32(self.scales[0])

    @property
    def unit(self) -> float:
        """`scale`, for the arithmetic that LiteRT does in float64."""
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if len(self.zero_points) else 0

    @property
    def blank(self) -> Array:
        """What fills a state that has been reset. LiteRT heeds a zero point only for int8."""
        return np.array(self.zero_point if self.dtype == "int8" else 0, self.dtype)


@attrs.frozen(eq=False)
class Operator:
    name: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    options: Mapping[str, Any]
    """By the schema's names. As in LiteRT, all are 0 if the file has none."""
    subgraphs: tuple["Graph", ...] = ()
    """IF's two branches, or WHILE's condition and body, once `without_effects` has found them."""


@attrs.frozen(eq=False)
class Signature:
    """A graph as its callers know it, with their names for its inputs and outputs."""

    name: str
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


@attrs.frozen(eq=False)
class Graph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    signatures: tuple[Signature, ...] = ()

    def computing(self, outputs: Sequence[Tensor], given: Sequence[Tensor] = ()) -> "Graph":
        """The part that computes `outputs`, when the tensors `given` are further inputs."""
        needed: set[Tensor | None] = set(outputs)
        supplied, kept = set(given), []
        for operator in reversed(self.operators):
            if any(each in needed and each not in supplied for each in operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        return Graph((*self.inputs, *given), tuple(outputs), tuple(reversed(kept)))


def read_model(content: bytes, source: str) -> tuple[Graph, ...]:
    """The model's graphs, the main one first."""
    if content[4:8] != b"TFL3":
        raise LoadError(f"{source} is not a TFLite model", help="it lacks the identifier `TFL3`")
    try:
        model = tflite.Model.GetRootAs(content)
        buffers = [_bytes(each, content) for each in _items(model.Buffers, model.BuffersLength)]
        names = list(map(_operator_name, _items(model.OperatorCodes, model.OperatorCodesLength)))
        signatures = defaultdict(list)
        for each in _items(model.SignatureDefs, model.SignatureDefsLength):
            signatures[each.SubgraphIndex()].append(each)
        graphs = enumerate(_items(model.Subgraphs, model.SubgraphsLength))
        main, *others = (_graph(each, buffers, names, signatures[k]) for k, each in graphs)
    except DAMAGE as error:
        raise LoadError(f"{source} is truncated or damaged: {error}") from None
    return main, *others


def enum_name(enum: type, value: int) -> str:
    return _enum_names(enum).get(value, f"{enum.__name__} {value}")


@cache
def _enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


def _items(item: Callable[[int], T], length: Callable[[], int]) -> Iterator[T]:
    return map(item, range(length()))


def _vector(found: Array | int, dtype: DType) -> Array:
    """The schema's readers give 0 for a vector that is absent."""
    return np.asarray(() if isinstance(found, int) else found, dtype)


def _integers(found: Array | int) -> tuple[int, ...]:
    return tuple(_vector(found, "int64").tolist())


def _bytes(buffer: Any, content: bytes) -> Array:
    if buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
        return np.frombuffer(content, "uint8", buffer.Size(), buffer.Offset())
    return _vector(buffer.DataAsNumpy(), "uint8")


def _operator_name(code: Any) -> str:
    # A file may fill either field. The package's `BuiltinCode` trusts the old one below 127.
    wide = code._tab.GetSlot(_WIDE_CODE_SLOT, 0, number_types.Int32Flags)
    name = enum_name(tflite.BuiltinOperator, max(wide, code.DeprecatedBuiltinCode()))
    return f"CUSTOM {_text(code.CustomCode())!r}" if name == "CUSTOM" else name


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _graph(
    graph: Any, buffers: Sequence[Array], operator_names: Sequence[str], signatures: Sequence[Any]
) -> Graph:
    tensors: dict[int, Tensor] = {}
    taken: set[str] = set()
    for index, raw in enumerate(_items(graph.Tensors, graph.TensorsLength)):
        unique = _text(raw.Name()) or f"tensor_{index}"
        while unique in taken:
            unique += f"_{index}"
        taken.add(unique)
        tensors[index] = _tensor(raw, unique, buffers)

    def listed(indices: Array | int) -> tuple[Tensor, ...]:
        return tuple(tensors[index] for index in _integers(indices))

    operators = tuple(
        Operator(
            name := operator_names[raw.OpcodeIndex()],
            tuple(None if k == -1 else tensors[k] for k in _integers(raw.InputsAsNumpy())),
            listed(raw.OutputsAsNumpy()),
            listed(raw.IntermediatesAsNumpy()),
            _custom_options(raw, name) if name.startswith("CUSTOM") else _options(raw),
        )
        for raw in _items(graph.Operators, graph.OperatorsLength)
    )

    def named(item: Callable[[int], Any], length: Callable[[], int]) -> dict[str, Tensor]:
        return {_text(each.Name()): tensors[each.TensorIndex()] for each in _items(item, length)}

    ways_in = tuple(
        Signature(
            _text(raw.SignatureKey()),
            named(raw.Inputs, raw.InputsLength),
            named(raw.Outputs, raw.OutputsLength),
        )
        for raw in signatures
    )
    return Graph(listed(graph.InputsAsNumpy()), listed(graph.OutputsAsNumpy()), operators, ways_in)


def _tensor(raw: Any, name: str, buffers: Sequence[Array]) -> Tensor:
    kind = enum_name(tflite.TensorType, raw.Type()).lower()
    shape = _integers(raw.ShapeAsNumpy())
    signature = _integers(raw.ShapeSignatureAsNumpy())
    if min(shape, default=0) < 0:
        signature, shape = shape, tuple(map(abs, shape))
    scales, zero_points, axis = np.zeros(0, "float32"), np.zeros(0, "int32"), 0
    if quantization := raw.Quantization():
        scales = _vector(quantization.ScaleAsNumpy(), "float32")
        zero_points = _vector(quantization.ZeroPointAsNumpy(), "int32")
        axis = quantization.QuantizedDimension()
        if quantization.DetailsType():
            kind += " quantised by blocks"
    stored = buffers[raw.Buffer()] if raw.Buffer() else np.zeros(0, "uint8")
    data = None
    if kind in _CARRIERS and (len(stored) or 0 in shape) and not raw.IsVariable():
        elements = _elements(stored, kind)
        if sparsity := raw.Sparsity():
            elements = densified(elements, shape, sparsity)
        # Four-bit elements may end in half a byte of padding.
        data = (elements[: math.prod(shape)] if kind == "int4" else elements).reshape(shape)
    is_fixed = len(signature) != len(shape)
    signature = shape if is_fixed else signature
    return Tensor(name, kind, shape, signature, data, raw.IsVariable(), scales, zero_points, axis)


def _elements(stored: Array, kind: str) -> Array:
    if kind == "int4":
        signed = stored.view("int8")
        return np.stack([signed << 4 >> 4, signed >> 4], axis=-1).ravel()
    return stored.astype("bool") if kind == "bool" else stored.view(_CARRIERS[kind])


def _custom_options(operator: Any, name: str) -> Mapping[str, Any]:
    stored = _vector(operator.CustomOptionsAsNumpy(), "uint8").tobytes()
    if name not in MEDIAPIPE:
        is_read = stored and name in (DETECTION, *LANDMARKS)
        return defaultdict(int, flexbuffers.Loads(stored) if is_read else {})
    fields = ("stride_w", "stride_h", *MEDIAPIPE[name])
    padding, *values = struct.unpack_from(f"<{1 + len(fields)}i", stored)
    return defaultdict(int, zip(fields, values, strict=True), padding=_C_PADDINGS[padding])


def _options(operator: Any) -> Mapping[str, Any]:
    options: dict[str, Any] = defaultdict(int)
    schema = getattr(tflite, enum_name(tflite.BuiltinOptions, operator.BuiltinOptionsType()), None)
    if schema and (table := operator.BuiltinOptions()):
        reader = schema()
        reader.Init(table.Bytes, table.Pos)
        options.update({name: read(reader) for name, read in _fields(schema).items()})
    return options


@cache
def _fields(schema: type) -> dict[str, Callable[[Any], Any]]:
    """The generated readers by the schema's names: `StrideW` reads `stride_w`."""
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name.removesuffix("AsNumpy")).lower(): read
        for name, read in vars(schema).items()
        if inspect.isfunction(read) and read.__code__.co_argcount == 1
    }
