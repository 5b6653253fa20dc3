"""An operator written in Python from other operators, with the builder."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from twinvm.base.errors import ArgumentError, Error, ParseError, TypeCheckError
from twinvm.base.source import Source, Span
from twinvm.custom.definitions import Definition, parameters_of
from twinvm.ir import nodes
from twinvm.ir.builder.expressions import Expr, Tuple, as_expr
from twinvm.ir.inference.drafts import expansion_at
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.inference.rules import field_type
from twinvm.ir.nodes import Atom, Block, Var
from twinvm.ir.ops.expansion import Traced, opened, spread
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.flatten import flatten
from twinvm.ir.types import TensorType, TupleType, Type
from twinvm.ir.walk import ATOMS, map_operands


class Composite(Definition):
    """It expands to calls of those operators, each of which may have implementations in turn."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        super().__init__(name, *parameters_of(function), function.__doc__)
        self._function = function

    def _spread(self, args: Sequence[Traced]) -> Sequence[Traced]:
        return args

    def _trace(self, *args: Any, **attributes: Any) -> Traced:
        params = {tensor: Var("", tensor.type) for tensor in spread(args)}

        def expr(arg: Traced) -> Expr:
            return (
                Expr(params[arg], arg.type) if isinstance(arg, Tensor) else Tuple([*map(expr, arg)])
            )

        body = self._built([*map(expr, args)], attributes)
        try:
            flat = flatten(graph.Function(tuple(params.values()), body._term))
        except ParseError as error:
            raise TypeCheckError(
                error.message, error.span, "a composite sees only its arguments"
            ) from None
        known: dict[Atom, Atom] = {p: x.atom for p, x in zip(flat.params, params, strict=True)}
        return self._opened(self._replay(flat.body, known))

    def _built(self, args: list[Expr], attributes: dict[str, Any]) -> Expr:
        named = dict(zip((each.name for each in self._arguments), args, strict=False))
        try:
            result: Any = (
                self._function(**named, **attributes) if attributes else self._function(*args)
            )
            return as_expr(result)
        except TypeCheckError:
            raise
        except ArgumentError as error:
            raise TypeCheckError(error.message, error.span, error.help) from None
        except Exception as error:
            if isinstance(error, Error):
                raise
            raise TypeCheckError(
                f"the composite `{self.__name__}` raised {type(error).__name__}: {error}",
                raised_at(error),
                "a composite builds expressions with `tw.op`; a function on arrays is a "
                "`tw.external`, and loops over elements are a `@tw.kernel`",
            ) from error

    def _replay(self, block: Block, known: dict[Atom, Atom]) -> Atom:
        """Put the block's calls into the trace, all at the span of the composite's own call."""
        trace = current_trace()
        for binding in block.bindings:
            value = map_operands(binding.value, lambda atom: known.get(atom, atom))
            type_: Type
            match value:
                case nodes.OpCall():
                    type_ = operator_type(value)
                case nodes.MakeTuple(fields):
                    type_ = TupleType(tuple(field.type for field in fields))
                case nodes.Project(whole):
                    type_ = field_type(value, whole.type)
                case nodes.Overloaded(args):
                    meaning = expansion_at(value, [arg.type for arg in args], {})
                    given: dict[Atom, Atom] = dict(zip(meaning.params, args, strict=True))
                    known[binding.var] = self._replay(meaning.body, given)
                    continue
                case _ if isinstance(value, ATOMS):
                    known[binding.var] = value
                    continue
                case _:
                    message = "a composite may hold only operator calls, constants and tuples"
                    raise TypeCheckError(message, value.span, "choose per element with `where`")
            known[binding.var] = trace.bind(attrs.evolve(value, span=trace.span), type_)
        return known.get(block.result, block.result)

    def _opened(self, result: Atom) -> Traced:
        trace, type_ = current_trace(), result.type
        if isinstance(type_, TensorType):
            return opened(trace, result)
        fields = type_.fields if isinstance(type_, TupleType) else ()
        if not fields or not all(isinstance(field, TensorType) for field in fields):
            trace.refuse((f"must return a tensor or a tuple of tensors, not {type_}",))
        parts = (
            trace.bind(nodes.Project(result, k, span=trace.span), t) for k, t in enumerate(fields)
        )
        return tuple(opened(trace, part) for part in parts)


def raised_at(error: BaseException) -> Span:
    """The line of the user's function that a caught exception came through."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = frames[min(1, len(frames) - 1)]
    return Span(Source(frame.filename), frame.lineno or 0)
