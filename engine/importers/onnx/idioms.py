"""Recognises operators that exporters spell out node by node, and uses the library's whole ones.

A pattern is a tuple of an operator's name and its operands, a number, or a name for an operand.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from twinvm.importers.bindings import Bindings, term_of
from twinvm.ir import dtypes
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.types import TensorType

Pattern: TypeAlias = tuple[Any, ...] | list[Any] | str | float
"""A list is a choice between patterns."""
Captures: TypeAlias = dict[str, Any]
"""The term that each name stands for, and under "axis" the one that every reduction runs along."""

_COMMUTATIVE = ("add", "multiply")
_REDUCTIONS = ("max", "mean", "sum")

_SHIFTED = ("subtract", "x", ("max", "x"))
_TOTAL = ("sum", ("exp", _SHIFTED))
_SOFTMAXES = {
    "nn.softmax": ("divide", ("exp", _SHIFTED), _TOTAL),
    "nn.log_softmax": ("subtract", _SHIFTED, ("log", _TOTAL)),
}

_DEVIATION = ("subtract", "x", ("mean", "x"))
_SQUARE = [("power", _DEVIATION, 2.0), ("multiply", _DEVIATION, _DEVIATION)]
_STANDARDIZED = ("divide", _DEVIATION, ("sqrt", ("add", ("mean", _SQUARE), "epsilon")))
_LAYER_NORM = ("add", ("multiply", _STANDARDIZED, "gamma"), "beta")


def _gated(gate: Pattern) -> Pattern:
    """`0.5 * x * (1 + gate)`, in any order."""
    return [
        ("multiply", ("multiply", "x", ("add", gate, 1.0)), 0.5),
        ("multiply", ("multiply", "x", 0.5), ("add", gate, 1.0)),
        ("multiply", ("multiply", ("add", gate, 1.0), 0.5), "x"),
    ]


_CUBE = [("power", "x", 3.0), ("multiply", ("multiply", "x", "x"), "x")]
_CUBIC = ("add", "x", ("multiply", _CUBE, 0.044715))
_GELUS = {
    "none": _gated(("erf", [("divide", "x", math.sqrt(2)), ("multiply", "x", math.sqrt(0.5))])),
    "tanh": _gated(("tanh", ("multiply", _CUBIC, math.sqrt(2 / math.pi)))),
}


def recognised(value: Expr, bindings: Bindings) -> Expr:
    """`value`, or one operator that computes it, up to rounding, from further back.

    Nodes that compute in float16 were asked to round one by one, and so are left as they are.
    """
    if not isinstance(value.type, TensorType) or value.dtype not in dtypes.REAL:
        return value
    matcher = _Matcher(bindings, len(value.shape))

    def uses(pattern: Pattern) -> Iterator[tuple[Expr, Captures]]:
        for found in matcher.matches(pattern, term_of(value), {}):
            if (x := bindings.atom(found["x"])) is not None and x.type == value.type:
                yield x, found

    for approximate, pattern in _GELUS.items():
        for x, _ in uses(pattern):
            return op.nn.gelu(x, approximate=approximate)
    for name, pattern in _SOFTMAXES.items():
        for x, found in uses(pattern):
            return op[name](x, axis=found["axis"])
    for x, found in uses(_LAYER_NORM):
        gamma, beta = bindings.atom(found["gamma"]), bindings.atom(found["beta"])
        epsilon = matcher.number(found["epsilon"])
        if gamma is None or beta is None or epsilon is None or found["axis"] != matcher.rank - 1:
            continue
        if gamma.shape == beta.shape == x.shape[-1:]:
            return op.nn.layer_norm(x, gamma, beta, epsilon=epsilon)
    return value


@attrs.frozen
class _Matcher:
    bindings: Bindings
    rank: int

    def matches(self, pattern: Pattern, term: Term, found: Captures) -> Iterator[Captures]:
        """Each way to extend `found` so that `term` fits `pattern`."""
        match pattern:
            case list():
                for choice in pattern:
                    yield from self.matches(choice, term, found)
            case str():
                if found.get(pattern, term) is term:
                    yield found | {pattern: term}
            case float():
                number = self.number(term)
                if number is not None and math.isclose(number, pattern, rel_tol=1e-7):
                    yield found
            case (name, *operands):
                call = self.bindings.knowledge.resolved(term)
                if isinstance(call, graph.OpCall) and call.operator.name == name:
                    yield from self._call(operands, call, found)

    def _call(
        self, operands: Sequence[Pattern], call: graph.OpCall, found: Captures
    ) -> Iterator[Captures]:
        if call.operator.name in _REDUCTIONS:
            axes = np.ravel(call.attributes["axis"] or ()).tolist()
            if len(axes) != 1 or not call.attributes["keepdims"] or call.attributes["exclude"]:
                return
            found = {"axis": axes[0] % self.rank} | found
            if found["axis"] != axes[0] % self.rank:
                return
        for args in (call.args, call.args[::-1])[: 1 + (call.operator.name in _COMMUTATIVE)]:
            yield from self._all(operands, args, found)

    def _all(
        self, patterns: Sequence[Pattern], args: Sequence[Term], found: Captures
    ) -> Iterator[Captures]:
        if not patterns:
            yield found
            return
        for more in self.matches(patterns[0], args[0], found):
            yield from self._all(patterns[1:], args[1:], more)

    def number(self, term: Term) -> float | None:
        value = self.bindings.knowledge.value(term)
        return float(value.item()) if isinstance(value, np.ndarray) and value.size == 1 else None
