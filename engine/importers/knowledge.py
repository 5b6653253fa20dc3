"""What is known of a value while a model is imported: its elements, as numbers or dimensions.

Exporters compute shapes with ordinary nodes. Following that arithmetic turns it back into symbols.
"""

from collections.abc import Hashable
from typing import Any, TypeAlias, TypeGuard

import attrs

from twinvm.base.errors import Error
from twinvm.interp.operators import CallSite, evaluate_primitive
from twinvm.ir import dtypes, nodes, walk
from twinvm.ir.dims import Shape
from twinvm.ir.dtypes import Array, DType, dtype_of
from twinvm.ir.ops.expansion import expand, expansion_key
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.transforms.shape_arithmetic import elements_of, follow_arithmetic, follow_primitive
from twinvm.ir.types import TensorType, TupleType, Type, leaves

_MOST_ELEMENTS = 1 << 12


@attrs.frozen(eq=False)
class Symbolic:
    """An integer or bool tensor with dimensions in it, or None for elements that are not known."""

    elements: Array
    dtype: DType


Known: TypeAlias = Array | Symbolic | tuple["Known", ...]


@attrs.define
class Knowledge:
    definitions: dict[Term, Term] = attrs.field(factory=dict)
    """The term that each bound variable stands for."""
    item_shapes: dict[Term, Shape] = attrs.field(factory=dict)
    """For some sequences, the sizes that all their tensors share, which their type does not say."""
    _values: dict[Term, Known | None] = attrs.field(factory=dict)
    _results: dict[Hashable, Known | None] = attrs.field(factory=dict)
    """Of calls, by what decides them. Each layer of a model repeats the arithmetic of the last."""

    def resolved(self, term: Term) -> Term:
        """What computes `term`, behind any variables and ascriptions."""
        while term in self.definitions or isinstance(term, graph.Ascribe):
            term = term.value if isinstance(term, graph.Ascribe) else self.definitions[term]
        return term

    def value(self, term: Term) -> Known | None:
        term = self.resolved(term)
        if term not in self._values:
            self._values[term] = self._evaluate(term)
        return self._values[term]

    def _evaluate(self, term: Term) -> Known | None:
        if isinstance(term, nodes.Constant):
            return term.value if term.value.size <= _MOST_ELEMENTS else None
        if not isinstance(term, graph.OpCall | graph.MakeTuple | graph.Project):
            return None
        found = map(self.value, graph.operands(term))
        args = [each for each in found if each is not None]
        if len(args) < len(graph.operands(term)):
            return None
        if isinstance(term, graph.Project):
            return args[0][term.index] if isinstance(args[0], tuple) else None
        if isinstance(term, graph.MakeTuple):
            return tuple(args)
        params = tuple(nodes.Var("", _type_of(arg)) for arg in args)
        site = nodes.OpCall(term.operator, params, term.attributes)
        if (key := (expansion_key(site), _key_of(tuple(args)))) not in self._results:
            self._results[key] = _call(site, args)
        return self._results[key]


def _key_of(value: Known) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_key_of, value))
    content = tuple(value.elements.flat) if isinstance(value, Symbolic) else value.tobytes()
    return _type_of(value), content


def _call(site: nodes.OpCall, args: list[Known]) -> Known | None:
    """A call that fails, or is too large, is left for run time."""
    try:
        if not walk.symbols_read(site) and all(map(_is_numbers, args)):
            numbers: list[Any] = args
            return CallSite.of(site).run(numbers, {}, room=8 * _MOST_ELEMENTS)
        if all(_is_followed(leaf) for param in site.args for leaf in leaves(param.type)):
            return _followed(site, args)
    except Error:
        pass
    return None


def _followed(call: nodes.OpCall, args: list[Known]) -> Known | None:
    """The result, from following the primitives that `call` expands to."""
    block = expand(call, SymbolSupply())
    values: dict[nodes.Atom, Any] = dict(zip(call.args, map(elements, args), strict=True))

    def read(atom: nodes.Atom) -> Any:
        return elements_of(atom.value) if isinstance(atom, nodes.Constant) else values[atom]

    if call.operator.name == "floor_mod" and _is_followed(type_ := block.result.type):
        return _settled(follow_arithmetic("floor_mod", type_, list(map(read, call.args))), type_)
    for binding in block.bindings:
        variable, operands = binding.var, list(map(read, walk.operands(binding.value)))
        match binding.value:
            case nodes.PrimCall() as step if _is_followed(variable.type):
                value = follow_primitive(step, variable.type, operands, evaluate_primitive)
                values[variable] = value
            case nodes.Project(_, index):
                values[variable] = operands[0][index]
            case nodes.MakeTuple():
                values[variable] = tuple(operands)
            case nodes.Check(condition) if read(condition).item() == 1:
                pass
            case nodes.Require() if call.operator.name == "dimensions":
                pass  # That a formula fits is checked again wherever it ends up.
            case _:
                return None
    return _settled(read(block.result), block.result.type)


def _is_followed(type_: Type) -> TypeGuard[TensorType]:
    if not isinstance(type_, TensorType) or type_.dtype in dtypes.FLOAT:
        return False
    is_static = all(isinstance(size, int) for size in type_.shape)
    return is_static and isinstance(type_.size, int) and type_.size <= _MOST_ELEMENTS


def _is_numbers(value: Known) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_numbers, value))
    return not isinstance(value, Symbolic)


def _type_of(value: Known) -> Type:
    if isinstance(value, tuple):
        return TupleType(tuple(map(_type_of, value)))
    if isinstance(value, Symbolic):
        return TensorType(value.elements.shape, value.dtype)
    return TensorType(value.shape, dtype_of(value))


def elements(value: Known) -> Any:
    """The elements as Python numbers and dimensions."""
    if isinstance(value, tuple):
        return tuple(map(elements, value))
    return value.elements if isinstance(value, Symbolic) else elements_of(value)


def _settled(items: Any, type_: Type) -> Known:
    """A plain array if no symbol is left."""
    if isinstance(type_, TupleType):
        return tuple(map(_settled, items, type_.fields))
    assert isinstance(type_, TensorType)
    is_plain = all(isinstance(each, int) for each in items.flat)
    return items.astype(type_.dtype) if is_plain else Symbolic(items, type_.dtype)
