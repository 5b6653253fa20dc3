"""Turns a graph's operators, in order, into bindings that are named after their tensors."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import attrs
import numpy as np

from twinvm.base.discovery import import_all
from twinvm.base.errors import ArgumentError, LoadError, TypeCheckError
from twinvm.base.naming import unused_name
from twinvm.base.source import Source, Span
from twinvm.importers.common import RUN_WHAT_PRECEDES, needs_name
from twinvm.importers.formulas import with_sizes
from twinvm.importers.tflite import operators
from twinvm.importers.tflite.folding import as_expr, converted
from twinvm.importers.tflite.model import DAMAGE, Graph, Operator, Tensor
from twinvm.importers.tflite.node import CONVERTERS, Node, Operand, Result
from twinvm.importers.tflite.state import Budget
from twinvm.ir import dims
from twinvm.ir.builder.control import Scope
from twinvm.ir.builder.expressions import Expr, const, var
from twinvm.ir.builder.location import at, here
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

import_all(operators)


def unsupported_uses(main: Graph) -> Iterator[str]:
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
            reached += operator.subgraphs


@attrs.frozen
class Importer:
    _source: str
    _budget: Budget
    _shapes: Mapping[Tensor, Sequence[Dim | None]] = attrs.Factory(dict)
    """For some inputs, a shape in place of their own."""
    _numbers: Iterator[int] = attrs.field(init=False, factory=lambda: count(1))

    def parameters(self, tensors: Mapping[str, Tensor]) -> dict[str, Expr]:
        return {name: self._parameter(name, x, k) for k, (name, x) in enumerate(tensors.items())}

    def _parameter(self, name: str, tensor: Tensor, position: int) -> Expr:
        if not tensor.is_supported or tensor.kind == "complex64":
            raise LoadError(f"the input {name!r} has the unsupported type {tensor.kind}", here())
        suffix = f"_{position}" if position else ""
        stated = [None if size < 0 else size for size in tensor.signature]
        shape = [
            self._symbol((f"axis{axis}" if axis else "batch") + suffix) if size is None else size
            for axis, size in enumerate(self._shapes.get(tensor, stated))
        ]
        return var(name, shape=shape, dtype=tensor.dtype)

    def inline(self, graph: Graph, args: Sequence[Expr]) -> Expr:
        scope = Scope()
        named = [self.named(scope, *pair) for pair in zip(graph.inputs, args, strict=True)]
        return scope.ret(tuple(self.run(graph, named, scope)))

    def run(self, graph: Graph, inputs: Sequence[Expr], scope: Scope) -> list[Expr]:
        values = {
            tensor: Operand(tensor, x) for tensor, x in zip(graph.inputs, inputs, strict=True)
        }

        def operand(tensor: Tensor) -> Operand:
            if tensor not in values:
                values[tensor] = _stored(tensor)
            return values[tensor]

        for operator in graph.operators:
            name = operator.outputs[0].name if operator.outputs else ""
            with at(Span(Source(self._source), label=name, form=operator.name)):
                given = tuple(operand(each) if each else None for each in operator.inputs)
                for tensor, result in self._results(operator, given):
                    if isinstance(result, Expr):
                        values[tensor] = Operand(tensor, self.named(scope, tensor, result))
                    else:
                        values[tensor] = Operand(tensor, as_expr(result, tensor.dtype), result)
        return [operand(each).expr for each in graph.outputs]

    def _results(
        self, operator: Operator, inputs: tuple[Operand | None, ...]
    ) -> list[tuple[Tensor, Result]]:
        node = Node(operator, inputs, self.inline)
        self._budget.spend()
        try:
            results = converted(node, CONVERTERS.by_name[node.name])
            pairs = list(zip(operator.outputs, results, strict=True))
        except (TypeCheckError, ArgumentError) as error:
            raise LoadError(error.message, here(), RUN_WHAT_PRECEDES) from None
        except DAMAGE as error:
            node.refuse(f"has inputs, outputs or options that do not fit together: {error}")
        for tensor, result in pairs:
            if result.dtype not in (tensor.dtype, object):
                node.refuse(f"gives {result.dtype} here, where the model expects {tensor.dtype}")
        return pairs

    def named(self, scope: Scope, tensor: Tensor, value: Expr) -> Expr:
        """Bind `value`, with a symbol for each size that depends on data or is a long formula."""
        if any(map(needs_name, value.shape)):
            value = with_sizes(value, list(map(self._measured, value.shape)))
        return scope.let(tensor.name, value)

    def _measured(self, size: Dim) -> Dim:
        return self._symbol(f"size{next(self._numbers)}") if needs_name(size) else size

    def _symbol(self, name: str) -> Dim:
        """One that `shapes=` does not use, as that would make two sizes equal."""
        stated = {str(size) for shape in self._shapes.values() for size in shape}
        return dims.symbol(unused_name(name, stated))


def _stored(tensor: Tensor) -> Operand:
    if tensor.is_state:
        zeros = np.broadcast_to(tensor.blank, tensor.shape)
        return Operand(tensor, op.full(tensor.blank, shape=tensor.shape), zeros)
    if tensor.data is None:
        raise LoadError(f"the tensor {tensor.name!r} is used before anything computes it", here())
    return Operand(tensor, const(tensor.data), tensor.data)
