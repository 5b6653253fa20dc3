"""Turns a graph's operators, in order, into bindings that are named after their tensors."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from twinvm.base.errors import ArgumentError, LoadError, TypeCheckError
from twinvm.importers.common import Selection
from twinvm.importers.tflite.folding import as_expr, converted
from twinvm.importers.tflite.model import DAMAGE, Graph, Operator, Tensor
from twinvm.importers.tflite.node import CONVERTERS, Node, Operand, Result
from twinvm.ir import dims
from twinvm.ir.builder.control import Scope
from twinvm.ir.builder.expressions import Expr, ascribe, const, var
from twinvm.ir.builder.location import here, label
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.types import TensorType

MOST_NESTED = 16
_CONVERSIONS_PER_OPERATOR = 64
"""Subgraphs are inlined, and a loop's again when its shapes change. This bounds that work."""


def needed_for(graph: Graph, outputs: Sequence[Tensor]) -> Graph:
    """The part of `graph` that computes `outputs`."""
    needed: set[Tensor | None] = set(outputs)
    kept = []
    for operator in reversed(graph.operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return Graph(graph.inputs, tuple(outputs), tuple(reversed(kept)))


def unsupported_uses(main: Graph, graphs: Sequence[Graph]) -> Iterator[str]:
    """A description of each operator that `main` may run and we cannot."""
    reached = [main]
    for graph in reached:
        for operator in graph.operators:
            tensors = [each for each in operator.inputs + operator.outputs if each]
            kinds = [each.kind for each in tensors if not each.is_supported]
            if operator.name not in CONVERTERS.by_name:
                yield operator.name
            elif kinds:
                yield f"{operator.name} on {kinds[0]}"
            called = [k for name, k in operator.options.items() if name.endswith("subgraph_index")]
            reached += [g for k, g in enumerate(graphs) if k in called and g not in reached]


class Importer:
    def __init__(self, graphs: Sequence[Graph], source: str) -> None:
        self._graphs = graphs
        self._source = source
        self._numbers = count(1)
        self._depth = 0
        self._budget = _CONVERSIONS_PER_OPERATOR * sum(len(each.operators) for each in graphs)

    def main(self, graph: Graph, selection: Selection) -> tuple[list[Expr], Expr]:
        """The parameters and the body of `@main`."""
        if len(set(graph.inputs)) < len(graph.inputs):
            raise LoadError("the model lists an input twice", here())
        inputs = [self._parameter(each, k) for k, each in enumerate(graph.inputs)]
        scope = Scope()
        return inputs, scope.ret(selection.result(self._run(graph, inputs, scope)))

    def _parameter(self, tensor: Tensor, position: int) -> Expr:
        if not tensor.is_supported or tensor.kind == "complex64":
            raise LoadError(
                f"the input {tensor.name!r} has the unsupported type {tensor.kind}", here()
            )
        suffix = f"_{position}" if position else ""
        shape = [
            size if size >= 0 else dims.symbol((f"axis{axis}" if axis else "batch") + suffix)
            for axis, size in enumerate(tensor.signature)
        ]
        return var(tensor.name, shape=shape, dtype=tensor.dtype)

    def _inline(self, index: int, args: Sequence[Expr]) -> Expr:
        if self._depth >= MOST_NESTED:
            raise LoadError(f"subgraphs are nested more than {MOST_NESTED} deep", here())
        graph, scope = self._graphs[index], Scope()
        self._depth += 1
        named = [self._named(scope, *pair) for pair in zip(graph.inputs, args, strict=True)]
        results = self._run(graph, named, scope)
        self._depth -= 1
        return scope.ret(tuple(results))

    def _run(self, graph: Graph, inputs: Sequence[Expr], scope: Scope) -> list[Expr]:
        values = {
            tensor: Operand(tensor, x) for tensor, x in zip(graph.inputs, inputs, strict=True)
        }

        def operand(tensor: Tensor) -> Operand:
            if tensor not in values:
                values[tensor] = _stored(tensor)
            return values[tensor]

        for operator in graph.operators:
            with label(operator.outputs[0].name if operator.outputs else "", self._source):
                given = tuple(operand(each) if each else None for each in operator.inputs)
                for tensor, result in self._results(operator, given):
                    if isinstance(result, Expr):
                        values[tensor] = Operand(tensor, self._named(scope, tensor, result))
                    else:
                        values[tensor] = Operand(tensor, as_expr(result, tensor.dtype), result)
        return [operand(each).expr for each in graph.outputs]

    def _results(
        self, operator: Operator, inputs: tuple[Operand | None, ...]
    ) -> list[tuple[Tensor, Result]]:
        node = Node(operator, inputs, self._inline)
        self._budget -= 1
        if self._budget < 0:
            raise LoadError("the subgraphs are used too many times over to be inlined", here())
        try:
            results = converted(node, CONVERTERS.by_name[node.name])
            pairs = list(zip(operator.outputs, results, strict=True))
        except (TypeCheckError, ArgumentError) as error:
            node.refuse(f"cannot be imported: {error.message}")
        except DAMAGE as error:
            node.refuse(f"has inputs, outputs or options that do not fit together: {error}")
        for tensor, result in pairs:
            if result.dtype not in (tensor.dtype, object):
                node.refuse(f"gives {result.dtype} here, where the model expects {tensor.dtype}")
        return pairs

    def _named(self, scope: Scope, tensor: Tensor, value: Expr) -> Expr:
        """Bind `value`, with a symbol for each size that depends on data."""
        if dims.ANY in value.shape:
            shape = tuple(map(self._measured, value.shape))
            value = ascribe(value, TensorType(shape, value.dtype))
        return scope.let(tensor.name, value)

    def _measured(self, size: Dim) -> Dim:
        return dims.symbol(f"size{next(self._numbers)}") if size == dims.ANY else size


def _stored(tensor: Tensor) -> Operand:
    if tensor.is_state:
        start = np.array(tensor.zero_point, tensor.dtype)
        return Operand(tensor, op.full(start, shape=tensor.shape))
    if tensor.data is None:
        raise LoadError(f"the tensor {tensor.name!r} is used before anything computes it", here())
    return Operand(tensor, const(tensor.data), tensor.data)
