"""Writes the primitives of a trace as operators, which are all that a program may hold."""

from collections.abc import Mapping, Sequence
from typing import Any

from twinvm.base.search import reachable
from twinvm.ir import dims, nodes, walk
from twinvm.ir.gradients.code import Code, witness_type
from twinvm.ir.gradients.operators import convolutions, index_maps
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.nodes import Atom, Binding, Expr, Var, tensor_type
from twinvm.ir.syntax.derivatives import STOP_GRADIENT
from twinvm.ir.types import type_symbols

_RENAMED = {
    "absolute": "abs",
    "remainder": "mod",
    "select": "where",
    "bit_and": "bitwise_and",
    "bit_or": "bitwise_or",
    "bit_xor": "bitwise_xor",
    "bit_not": "bitwise_not",
    "shift_left": "left_shift",
    "shift_right": "right_shift",
}
_FOLDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_SCANS = {"add": "cumsum", "multiply": "cumprod"}
_SCATTERS = {
    "replace": "update",
    "add": "add",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
}


class Speller:
    """Writes only what is asked for, and no check: the call itself has made those."""

    def __init__(
        self,
        bindings: Sequence[Binding],
        known: dict[Atom, Atom],
        results: Mapping[Atom, tuple[Var, int | None]],
        code: Code,
    ) -> None:
        self.code = code
        self.known = known
        """What the trace's variables are called in `code`."""
        self._results = results
        """Those that the call itself gives, perhaps as a field."""
        self._bindings: dict[Atom, Binding] = {each.var: each for each in bindings}
        self._order = {var: k for k, var in enumerate(self._bindings)}
        self._measures = {
            name: each.var for each in bindings for name in walk.symbols_bound(each.value)
        }

    def atom(self, atom: Atom) -> Atom:
        self._write([atom])
        return self.known.get(atom, atom)

    def bind_sizes(self, binding: Binding) -> None:
        """Bring into scope the sizes of `binding` that depend on data."""
        self._write(self._sizes(binding))

    def _write(self, wanted: Sequence[Atom]) -> None:
        needed = [var for var in reachable(wanted, self._needs) if self._is_unwritten(var)]
        for var in sorted(needed, key=self._order.__getitem__):
            self.known[var] = self._written(self._bindings[var])

    def _is_unwritten(self, atom: Atom) -> bool:
        return atom in self._bindings and atom not in self.known

    def _needs(self, atom: Atom) -> list[Atom]:
        if not self._is_unwritten(atom):
            return []
        binding = self._bindings[atom]
        return [
            *([] if atom in self._results else walk.operands(binding.value)),
            *self._sizes(binding),
        ]

    def _sizes(self, binding: Binding) -> list[Atom]:
        if not self._measures:
            return []
        types = [binding.var.type, *(arg.type for arg in walk.operands(binding.value))]
        names = [*walk.symbols_read(binding.value), *(n for t in types for n in type_symbols(t))]
        return [self._measures[name] for name in names if name in self._measures]

    def _written(self, binding: Binding) -> Atom:
        code, type_ = self.code, binding.var.type
        if binding.var in self._results:
            result, index = self._results[binding.var]
            return code.seen_as(result if index is None else code.field(result, index), type_)
        expr: Expr = walk.map_operands(binding.value, lambda atom: self.known.get(atom, atom))
        match expr:
            case nodes.PrimCall(primitive, args, attributes):
                return code.seen_as(_primitive(primitive.name, args, attributes, code), type_)
            case nodes.OpCall():
                return code.seen_as(code.bind(expr, operator_type(expr)), type_)
            case nodes.Project(whole, index):
                return code.seen_as(code.field(whole, index), type_)
            case nodes.Measure(size, symbol):
                sizes = code.op("stack", code.make_tuple([size, code.number(0, "int64")]))
                witness = code.op("dyn.zeros", sizes, dtype="bool")
                return code.seen_as(witness, witness_type(dims.symbol(symbol)))
        assert isinstance(expr, walk.ATOMS), expr
        return expr


def _primitive(name: str, args: Sequence[Atom], given: Mapping[str, Any], code: Code) -> Atom:
    match name:
        case "iota":
            value = index_maps.tabulated(given["value"], given["shape"], code)
            return index_maps.broadcast(value, given["shape"], code)
        case "remap":
            return index_maps.remapped(
                args[0], args[1] if args[1:] else None, given["shape"], given["index"], code
            )
        case "reshape":
            return code.reshape(args[0], given["shape"])
        case "concat":
            return code.op("concatenate", code.make_tuple(args), **given)
        case "bitcast":
            return code.op("reinterpret", code.call(STOP_GRADIENT, args, args[0].type), **given)
        case "scatter":
            places = code.reshape(args[1], [1, *tensor_type(args[1]).shape])
            return code.op("scatter_nd", args[0], places, args[2], mode=_SCATTERS[given["combine"]])
        case "argsort":
            return code.op("argsort", *args, dtype="int64")
        case "fold" | "blocked_sum":
            return code.op(_FOLDS[given.get("combine", "add")], *args, axis=given["axes"])
        case "overruled":
            return args[0]
        case "scan":
            return code.op(_SCANS[given["combine"]], *args, axis=given["axis"])
        case "conv":
            return convolutions.convolved(args[0], args[1], convolutions.Geometry(**given), code)
        case "conv_transpose":
            weights = convolutions.by_input(args[1], given["groups"], code)
            return convolutions.spread(args[0], weights, convolutions.Geometry(**given), code)
    return code.op(_RENAMED.get(name, name), *args, **given)
