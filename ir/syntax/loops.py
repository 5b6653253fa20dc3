"""Loops, each of which becomes a local function that calls itself in tail position."""

from collections.abc import Sequence
from functools import partial

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir.dtypes import INTEGER, DType
from twinvm.ir.nodes import ConstructorPattern, DataType, Pattern, TuplePattern, Var, Wildcard
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.calls import Operand, constant, operation, overloaded, required, separated
from twinvm.ir.syntax.graph import DataTypes, Term
from twinvm.ir.syntax.patterns import Step, chained, unpacked
from twinvm.ir.types import TensorType, TupleType, Type, is_list


def _of_loop(span: Span) -> Span:
    return span.of_form("loop")


@attrs.frozen
class Loop:
    """The `variables` start as `initial`, and each round's `body` gives their next values.

    The value of a body, and of the whole loop, is a lone variable's as it is, or else a tuple.
    """

    variables: tuple[Var, ...]
    initial: tuple[Term, ...]
    span: Span = attrs.field(converter=_of_loop)
    _itself: Var = attrs.field(init=False, factory=lambda: Var("loop"))

    def while_(self, condition: Term, body: Term) -> Term:
        span = self.span.of_form("while")
        return self._run(graph.If(condition, self._again(body), self._state(), span=span))

    def over_list(self, item: Pattern, items: Term, list_type: DataType, body: Term) -> Term:
        span = self.span
        advice = "for the rows of a tensor, write `in @unstack(%x)`; to count, `in range(%n)`"
        need = "`for` takes a `range(...)` or a list"
        items = required(items, is_list, need, span.of_form("for"), advice)
        left, rest = Var("items", span=span), Var("rest", span=span)
        first = ConstructorPattern(list_type.constructors[0], (item, rest), span=span)
        clauses = ((first, self._again(body, rest)), (Wildcard(span=span), self._state()))
        return self._run(graph.Match(left, clauses, span=span), (left, items))

    def over_range(self, counter: Var, bounds: Sequence[Term], body: Term, span: Span) -> Term:
        """`bounds` are the arguments of Python's `range`."""
        if not 1 <= len(bounds) <= 3:
            raise TypeCheckError(f"`range` takes 1 to 3 arguments, found {len(bounds)}", span)
        names = ["stop"] if len(bounds) == 1 else ["start", "stop", "step"][: len(bounds)]
        named = {name: Var(name, span=span) for name in names}
        steps: list[Step] = list(zip(named.values(), bounds, strict=True))
        apply = partial(_apply, span)
        stop, first = named["stop"], _zero_like(list(named.values()), span)
        if "start" in named:
            first = apply("add", first, named["start"])
        if step := named.get("step"):
            refuses_zero = operation("arange", span.of_form("range"), step, step, step)
            steps.append((Var("", span=span), refuses_zero))
            rises, moved = (
                apply("less", apply("zeros_like", step), step),
                apply("add", counter, step),
            )
            short = apply("less", counter, stop), apply("greater", counter, stop)
            goes_on = apply("where", rises, *short)
            has_wrapped = apply("not_equal", rises, apply("greater", moved, counter))
            following = apply("where", has_wrapped, stop, moved)
        else:
            goes_on = apply("less", counter, stop)
            following = apply("add", counter, apply("ones_like", counter))
        round_ = graph.If(goes_on, self._again(body, following), self._state(), span=span)
        return self._run(round_, (counter, first), steps)

    def _state(self) -> Term:
        if len(self.variables) == 1:
            return self.variables[0]
        return graph.MakeTuple(self.variables, span=self.span)

    def _again(self, body: Term, *progress: Term) -> Term:
        """Evaluate `body`, and start the next round with its value."""
        following = self._copies()
        if (count := len(following)) > 1:
            need = f"the body of this loop must give a tuple of its {count} variables' next values"
            body = required(body, lambda type_: _field_count(type_) == count, need, self.span)
        whole = following[0] if len(following) == 1 else TuplePattern(following, span=self.span)
        steps = unpacked(whole if following else Wildcard(span=self.span), body)
        return chained(steps, graph.Call(self._itself, (*following, *progress), span=self.span))

    def _run(self, round_: Term, progress: Step | None = None, before: Sequence[Step] = ()) -> Term:
        """`progress` is one more variable, with its first value, which the steps `before` serve."""
        params, firsts = self.variables, self._copies()
        args: tuple[Term, ...] = firsts
        if progress:
            params, args = (*params, progress[0]), (*args, progress[1])
        function = graph.Function(params, round_, span=self.span)
        steps = [*zip(firsts, self.initial, strict=True), *before, (self._itself, function)]
        return chained(steps, graph.Call(self._itself, args, span=self.span))

    def _copies(self) -> tuple[Var, ...]:
        return tuple(Var(each.name, span=each.span) for each in self.variables)


def _field_count(type_: Type) -> int:
    return len(type_.fields) if isinstance(type_, TupleType) else 0


def _apply(span: Span, name: str, *args: Term) -> Term:
    return operation(name, span, *args)


def counter_dtype(bounds: Sequence[Type], span: Span) -> DType:
    """That of the bounds. An int32 among them may be a literal, which adapts to the others."""
    found = "int32"
    for each in bounds:
        if not isinstance(each, TensorType) or each.shape or each.dtype not in INTEGER:
            advice = 'convert a float with `cast(%n, "int32")`'
            raise TypeCheckError(f"`range` takes integer scalars, found {each}", span, advice)
        found = each.dtype if found == "int32" else found
    return found


def _zero_like(bounds: Sequence[Var], span: Span) -> Term:
    """A 0 of the bounds' dtype. It is fixed, so that no use makes the counter a float."""

    def expand(operands: tuple[Operand, ...], _: DataTypes) -> Term:
        return constant(0, counter_dtype([each.type for each in operands], span), span)

    total = separated(([each] for each in bounds), " + ")
    return overloaded(["zeros_like(", *total, ")"], expand, span)
