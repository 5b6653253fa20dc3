"""twinvm as an `onnx.backend.base.Backend`: `prepare(model).run(inputs)`.

Ranks are static in twinvm. Where a model leaves an input's rank open, or has an integer input
decide one, it is compiled once for each rank or value that it is run with.
"""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from twinvm import api
from twinvm.base.errors import ArgumentError, LoadError, TypeCheckError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.importers.onnx import protos
from twinvm.importers.onnx.graphs import inputs_of, translate
from twinvm.importers.onnx.refusals import NeedsMore
from twinvm.importers.onnx.small_integers import SMALL_INTEGERS
from twinvm.importers.onnx.survey import NEWEST_OPSET
from twinvm.importers.options import LoadOptions
from twinvm.ir import dims, dtypes
from twinvm.ir.dtypes import Array
from twinvm.ir.types import LIST, OPTION, AdtType, TensorType, Type
from twinvm.ir.values.data import Data
from twinvm.ir.values.program import Program

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_NEWEST = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
_PROGRAMS_KEPT = 64


class _Prepared(BackendRep):
    def __init__(
        self, model: onnx.ModelProto, engine: str, options: Mapping[str, Any], float16: Any = None
    ) -> None:
        self._loading = LoadOptions(float16=float16)
        self._model, self._engine, self._options = model, engine, options
        self._inputs = {each.name: each.type for each in inputs_of(model.graph)}
        self._open_types: set[str] = set()
        self._open_values: set[str] = set()
        self._programs: dict[Hashable, Program] = {}
        self._runs = itertools.count()
        try:
            self._program({})
        except NeedsMore as error:
            self._note(error)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """The outputs, by position or name, for inputs in a list or a mapping.

        Random operators draw from `seed`, which is by default the number of runs so far.
        """
        given = self._by_name(inputs)
        while True:
            try:
                program = self._program(given)
                break
            except NeedsMore as error:
                self._note(error)
        arguments = [_argument(given[name], type_) for name, type_ in self._inputs.items()]
        seed = kwargs.get("seed", next(self._runs))
        result = program(*[*arguments, seed][: len(program["main"].signature.names)])
        names = [each.name for each in self._model.graph.output]
        results = map(_result, [result] if len(names) == 1 else result, self._model.graph.output)
        return namedtupledict("Outputs", names)(*results)

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                raise ArgumentError(f"expected {len(self._inputs)} inputs, found {len(listed)}")
            return dict(zip(self._inputs, listed, strict=True))
        if inputs.keys() != self._inputs.keys():
            raise ArgumentError(f"expected the inputs {list(self._inputs)}, found {list(inputs)}")
        return inputs

    def _note(self, error: NeedsMore) -> None:
        """Specialise on what the import lacked, unless that is data or would not help."""
        kinds = [self._inputs.get(name, onnx.TypeProto()).tensor_type for name in error.values]
        integers = set(map(protos.code_for, dtypes.INTEGER))
        is_new = error.types - self._open_types or error.values - self._open_values
        if not is_new or any(kind.elem_type not in integers for kind in kinds):
            raise error
        self._open_types |= error.types
        self._open_values |= error.values

    @room_to_nest()
    @ieee_environment()
    def _program(self, given: Mapping[str, Any]) -> Program:
        types = {name: _type_like(given[name], self._inputs[name]) for name in self._open_types}
        values = {name: _array(given[name], self._inputs[name]) for name in self._open_values}
        key = frozenset(types.items()), frozenset((k, repr(v.tolist())) for k, v in values.items())
        if key not in self._programs:
            module = translate(self._model, None, self._loading, types, values or None)
            build: Any = api.interpret if self._engine == "interp" else api.compile
            if len(self._programs) >= _PROGRAMS_KEPT:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = build(module, **self._options)
        return self._programs[key]


def _array(value: Any, declared: onnx.TypeProto) -> Array:
    return np.array(value, protos.dtype_for(declared.tensor_type.elem_type))


def _type_like(value: Any, declared: onnx.TypeProto) -> Type:
    """The declared type at the rank of `value`, or of a vector if it holds no tensor."""
    if declared.HasField("optional_type"):
        return AdtType(OPTION, (_type_like(value, declared.optional_type.elem_type),))
    if declared.HasField("sequence_type"):
        first = value[0] if value else None
        return AdtType(LIST, (_type_like(first, declared.sequence_type.elem_type),))
    shape = (dims.ANY,) * (1 if value is None else np.ndim(value))
    return TensorType(shape, protos.dtype_for(declared.tensor_type.elem_type))


def _argument(value: Any, declared: onnx.TypeProto) -> Any:
    if declared.tensor_type.elem_type in SMALL_INTEGERS:
        return _array(value, declared)
    if not declared.HasField("optional_type"):
        return value
    return Data("None") if value is None else Data("Some", value)


def _result(value: Any, declared: onnx.ValueInfoProto) -> Any:
    if (code := declared.type.tensor_type.elem_type) in SMALL_INTEGERS:
        return value.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    return next(iter(value.fields), None) if isinstance(value, Data) else value


class _Backend(Backend):
    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        engine: Literal["vm", "interp"] = "vm",
        **kwargs: Any,
    ) -> _Prepared:
        """Import and compile `model`, taking `float16` and the options of `tw.compile`."""
        if not cls.supports_device(device):
            raise ArgumentError(f"twinvm runs on the device 'CPU', not {device!r}")
        if engine not in ("vm", "interp"):
            raise ArgumentError(f"`engine` is 'vm' or 'interp', found {engine!r}")
        known = ["limits", *["opt_level", "threads", "target", "native"] * (engine == "vm")]
        options = {k: v for k, v in kwargs.items() if k in known}
        return _Prepared(model, engine, options, kwargs.get("float16"))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            _Prepared(model, "interp", {})
        except (LoadError, TypeCheckError):
            return False
        return cls.supports_device(device)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Run one node on tensors, at the opset `opset_version` or else the newest."""
        names = [name for name in node.input if name]
        listed = [inputs[name] for name in names] if isinstance(inputs, Mapping) else inputs
        given = dict(zip(names, map(np.asarray, listed), strict=True))
        params = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
            )
            for name, value in given.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", _NEWEST))
        graph = onnx.helper.make_graph([node], node.name or node.op_type, params, results)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
