"""What is known of a value while a model is imported: its elements, as numbers or dimensions.

Exporters compute shapes with ordinary nodes. Following that arithmetic turns it back into symbols.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import Error
from twinvm.interp.operators import CallSite
from twinvm.ir import dims, dtypes, nodes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import Array, DType, dtype_of
from twinvm.ir.ops.shapes import is_positive
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term

_MOST_ELEMENTS = 1 << 12


@attrs.frozen(eq=False)
class Symbolic:
    """An integer or bool tensor with symbols in it. `elements` holds each as a `Dim`."""

    elements: Array
    dtype: DType


Known: TypeAlias = Array | Symbolic | tuple["Known", ...]


def _differ(a: Dim, b: Dim) -> Dim:
    return is_positive(a - b) + is_positive(b - a)


def _truncated(a: Dim, b: Dim) -> Dim | None:
    if not dims.provably_at_most(0, b):
        return None
    return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b


# Each gives an element of the result, or None if it cannot. Bools are 0 and 1.
_ARITHMETIC: Mapping[str, Callable[..., Dim | None]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negative": lambda a: -a,
    "abs": lambda a: dims.maximum(a, -a),
    "divide": _truncated,
    "floor_mod": lambda a, b: a % b if dims.provably_at_most(1, b) else None,
    "maximum": dims.maximum,
    "minimum": dims.minimum,
    "where": lambda condition, a, b: b + condition * (a - b),
    "logical_and": lambda a, b: a * b,
    "logical_or": dims.maximum,
    "logical_not": lambda a: 1 - a,
}
_TESTS: Mapping[str, Callable[..., Dim]] = {
    "equal": lambda a, b: 1 - _differ(a, b),
    "not_equal": _differ,
    "less": lambda a, b: is_positive(b - a),
    "greater": lambda a, b: is_positive(a - b),
    "less_equal": lambda a, b: 1 - is_positive(a - b),
    "greater_equal": lambda a, b: 1 - is_positive(b - a),
}
_FOLDS: Mapping[str, Callable[[list[Dim]], Dim]] = {
    "prod": dims.product,
    "sum": dims.total,
    "max": lambda items: dims.maximum(*items),
    "min": lambda items: dims.minimum(*items),
}
# These only move the elements of their first argument.
_MOVES = {
    *("reshape", "squeeze", "expand_dims", "transpose", "broadcast_to", "tile", "reverse"),
    *("concatenate", "stack", "split", "strided_slice", "take", "gather", "gather_nd"),
}


@attrs.define
class Knowledge:
    definitions: dict[Term, Term] = attrs.field(factory=dict)
    """The term that each bound variable stands for."""
    _values: dict[Term, Known | None] = attrs.field(factory=dict)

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
        return tuple(args) if isinstance(term, graph.MakeTuple) else _call(term, args)


def _call(call: graph.OpCall, args: list[Known]) -> Known | None:
    if call.operator.name == "dimensions":
        return _settled(np.array(call.attributes["values"], object), call.attributes["dtype"])
    if any(isinstance(each, DimExpr) for each in _leaves(tuple(call.attributes.values()))):
        return None
    if not any(isinstance(each, Symbolic) for each in _leaves(tuple(args))):
        return _run(call, args)
    if call.operator.name in _MOVES:
        return _moved(call, args)
    tensors = [each for each in args if not isinstance(each, tuple)]
    is_integral = all(np.dtype(each.dtype).kind != "f" for each in tensors)
    return _computed(call, tensors) if is_integral and len(tensors) == len(args) else None


def _run(call: graph.OpCall, args: list[Any]) -> Known | None:
    """The result on numbers. A call that fails, or is too large, is left for run time."""
    site = nodes.OpCall(call.operator, tuple(nodes.Var("") for _ in args), call.attributes)
    try:
        return CallSite.of(site).run(args, {}, room=8 * _MOST_ELEMENTS)
    except Error:
        return None


def _moved(call: graph.OpCall, args: list[Known]) -> Known | None:
    """Run the operator on the elements' serial numbers."""
    if any(isinstance(each, Symbolic) for each in _leaves(tuple(args[1:]))):
        return None
    table: list[Dim] = []

    def numbered(value: Known) -> Known:
        if isinstance(value, tuple):
            return tuple(map(numbered, value))
        items = elements(value)
        table.extend(items.ravel())
        return np.arange(len(table) - items.size, len(table)).reshape(items.shape)

    def restored(numbers: Any) -> Any:
        if isinstance(numbers, tuple):
            return tuple(map(restored, numbers))
        return _settled(np.array(table, object)[numbers], str(next(_leaves(args[0])).dtype))

    result = _run(call, [numbered(args[0]), *args[1:]])
    return None if result is None else restored(result)


def _computed(call: graph.OpCall, args: list[Array | Symbolic]) -> Known | None:
    name, items, dtype = call.operator.name, list(map(elements, args)), str(args[-1].dtype)
    if name == "cast" and call.attributes["dtype"] in ("int32", "int64"):
        return _settled(items[0], call.attributes["dtype"])
    if name in _FOLDS and items[0].ndim == 1 and call.attributes["axis"] in (None, (0,), (-1,)):
        shape = (1,) * call.attributes["keepdims"]
        return _settled(np.full(shape, _FOLDS[name](items[0].tolist()), object), dtype)
    function = _ARITHMETIC.get(name) or _TESTS.get(name)
    if function is None:
        return None
    result = np.array(np.frompyfunc(function, len(items), 1)(*items), object)
    if any(each is None for each in result.flat):
        return None
    return _settled(result, "bool" if name in _TESTS else dtype)


def elements(value: Array | Symbolic) -> Array:
    """The elements as Python numbers and dimensions."""
    if isinstance(value, Symbolic):
        return value.elements
    return (value.astype("int64") if dtype_of(value) == "bool" else value).astype(object)


def _settled(items: Any, dtype: DType) -> Array | Symbolic | None:
    """A plain array if no symbol is left. Numbers that would wrap around are not followed."""
    items = np.array(items, object)
    numbers = [each for each in items.flat if isinstance(each, int)]
    if dtype in dtypes.FLOAT or not all(
        dtypes.lowest(dtype) <= each <= dtypes.highest(dtype) for each in numbers
    ):
        return None
    return items.astype(dtype) if len(numbers) == items.size else Symbolic(items, dtype)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
