"""A function of a module, as an ONNX model.

Tuples and records among its parameters and in its result are spread out, and lists are sequences.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from twinvm.base.discovery import import_all
from twinvm.base.errors import CompileError, LoadError
from twinvm.base.files import writing
from twinvm.base.floatenv import ieee_environment
from twinvm.base.naming import unused_name
from twinvm.base.nesting import room_to_nest
from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.module import Module
from twinvm.ir.nodes import Constant, Function, field_types
from twinvm.ir.onnx import operators
from twinvm.ir.onnx.control import Again, DeadEnd
from twinvm.ir.onnx.evaluator import Evaluator
from twinvm.ir.onnx.graph import REFUSED, Graph
from twinvm.ir.onnx.values import Cell, Closure, Slot, Value, edges, filled_in, slots
from twinvm.ir.onnx.writer import Writer, no_form
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.transforms.matches import compile_matches
from twinvm.ir.transforms.monomorphise import monomorphise
from twinvm.ir.types import LIST, AdtType, TensorType, TupleType, Type, map_dims
from twinvm.ir.values.data import Data
from twinvm.ir.values.signature import check_open_sizes, global_signature

if TYPE_CHECKING:
    import onnx

    from twinvm.ir.onnx.protos import Outside


MOST_BYTES_INSIDE = 1_800_000_000
"""Of weights. Protocol Buffers stop at 2 GiB, and the nodes need room too."""


@attrs.frozen
class Exported:
    """A graph in which every node has an ONNX form."""

    name: str
    graph: Graph
    outputs: list[tuple[str, Type]]

    @property
    def approximated(self) -> set[tuple[str, Span]]:
        """The operator calls that round in other places than twinvm does."""
        return {(node.origin, node.span) for node in self.graph.all_nodes() if not node.is_exact}

    def model(self, outside: Outside | None = None) -> onnx.ModelProto:
        if importlib.util.find_spec("onnx") is None:
            advice = "install it with: pip install 'twinvm[onnx]'"
            raise LoadError("writing an ONNX model needs the package `onnx`", help=advice)
        from twinvm.ir.onnx.protos import model_proto

        return model_proto(self.graph, self.name, self.outputs, outside)

    def save(self, path: Path) -> list[Path]:
        """Write the model. If it is too large for one file, its weights go in another beside it."""
        weights = {
            id(edge.value): edge.value.nbytes
            for edge in self.graph.reads()
            if isinstance(edge, Constant)
        }
        if sum(weights.values()) <= MOST_BYTES_INSIDE:
            with writing(path) as file:
                file.write(self.model().SerializeToString())
            return [path]
        beside = path.with_name(f"{path.name}.data")
        with writing(path) as file, writing(beside) as data:
            file.write(self.model((beside.name, data)).SerializeToString())
            file.flush()  # On a full disk, neither of the pair is replaced.
        return [path, beside]

    def feeds(self, args: Any) -> dict[str, Any]:
        """The model's inputs by name, for the function's arguments in order."""
        names = (each.name for each in self.graph.inputs)
        return dict(zip(names, spread_out(tuple(args)), strict=True))


def spread_out(value: Any) -> list[Any]:
    """The arrays, and lists of arrays, that stand for a value among a model's inputs or outputs."""
    if isinstance(value, Data):
        value = tuple(value.fields)
    if isinstance(value, tuple):
        return [leaf for part in value for leaf in spread_out(part)]
    return [value]


@room_to_nest()
@ieee_environment()
def export_onnx(
    module: Module, function: str = "main", sizes: Mapping[str, int] | None = None
) -> Exported:
    """`sizes` fixes symbols of the parameters. What has no ONNX form is a `CompileError`."""
    import_all(operators)
    signature, sizes = global_signature(module, function), sizes or {}
    function = signature.name.removeprefix("@")
    stated = module.output_names if function == "main" else ()
    if module.functions[function].type_params:
        raise no_form(f"the generic function `@{function}`", module.functions[function].span)
    module = compile_matches(monomorphise(module, [function]))
    entry = module.functions[function]
    check_open_sizes(signature.name, entry.type.params, sizes)
    out = Writer(signature.name, entry.span, SymbolSupply())
    with out.active():
        args = _arguments(module, entry, signature.names, sizes, out)
        symbols = {name: sizes.get(name, dims.symbol(name)) for name in entry.dim_params}
        try:
            result = Evaluator(module, out).call(Closure(entry, {}, symbols), args)
        except DeadEnd as end:
            message = f"`@{function}` never gives a result: {end.cause.message}"
            raise CompileError(message, end.cause.span) from None
        assert not isinstance(result, Again)
        out.origin, out.span = signature.name, entry.span
        template = _template(module, _sized(entry.result_type, symbols), "a result", entry.span)
        out.graph.outputs += edges(template, result)
    if not out.graph.outputs:
        raise no_form("a result with no tensor in it", entry.span)
    out.graph.prune()
    for node in out.graph.all_nodes():
        if node.op_type == REFUSED:
            advice = f"it needs {node.attributes['what']}, which ONNX has no node for"
            raise no_form(f"this call of `{node.origin}`", node.span, advice)
    types = [slot.type for slot in slots(template)]
    outputs = _output_names(stated, len(types), {each.name for each in out.graph.inputs})
    return Exported(function, out.graph, list(zip(outputs, types, strict=True)))


def _arguments(
    module: Module, entry: Function, names: tuple[str, ...], sizes: Mapping[str, int], out: Writer
) -> tuple[Value, ...]:
    templates = [
        _template(module, _sized(p.type, sizes), "a parameter", p.span) for p in entry.params
    ]
    taken: set[str] = set()
    for name, template in zip(names, templates, strict=True):
        for path, slot in zip(_paths(name, template), slots(template), strict=True):
            out.add_input(slot.type, _unused(path, taken))
    inputs = iter(out.graph.inputs)
    return tuple([filled_in(template, inputs) for template in templates])


def _sized(type_: Type, sizes: Mapping[str, Dim]) -> Type:
    return map_dims(type_, lambda size: dims.substitute(size, sizes))


def _template(
    module: Module, type_: Type, role: str, span: Span, inside: tuple[Type, ...] = ()
) -> Value:
    def each_of(types: tuple[Type, ...]) -> tuple[Value, ...]:
        return tuple(_template(module, each, role, span, (*inside, type_)) for each in types)

    match type_:
        case TensorType():
            return Slot(type_)
        case TupleType(fields):
            return each_of(fields)
        case AdtType(name, (TensorType() as item,)) if name == LIST:
            return Slot(item, is_sequence=True)
        case AdtType(name) if len(module.types[name].constructors) == 1 and type_ not in inside:
            (only,) = module.types[name].constructors
            return Cell(only, each_of(field_types(module.types, only, type_)))
    advice = "a model takes and gives tensors, lists of tensors, and tuples and records of those"
    raise no_form(f"{role} of type {type_}", span, advice)


def _paths(name: str, template: Value) -> Iterator[str]:
    parts = template.fields if isinstance(template, Cell) else template
    if not isinstance(parts, tuple):
        yield name
        return
    for index, part in enumerate(parts):
        yield from _paths(f"{name}.{index}", part)


def _output_names(stated: tuple[str, ...], count: int, taken: set[str]) -> list[str]:
    if len(stated) != count or not all(stated):
        stated = ("output",) if count == 1 else tuple(f"output_{k}" for k in range(count))
    return [_unused(name, taken) for name in stated]


def _unused(name: str, taken: set[str]) -> str:
    taken.add(name := unused_name(name, taken))
    return name
