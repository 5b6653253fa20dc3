"""Records the primitives and checks that an operator's definition asks for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

import attrs

from twinvm.base.errors import RunError, TypeCheckError
from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Atom, Binding, Check, Constant, Expr, Message, Require, Var
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import UNIT, Type

_current: ContextVar[Trace] = ContextVar("trace")


@attrs.define
class Trace:
    """The expansion of one call of the operator `origin`."""

    origin: str
    span: Span
    symbols: SymbolSupply
    advice: str | None = None
    """For a refusal that has none of its own."""
    bindings: list[Binding] = attrs.field(factory=list)
    operands: Message = ()
    """Describes the call's arguments, to end every shape error with."""

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def bind(self, value: Expr, type_: Type) -> Var:
        var = Var("", type_, span=self.span)
        self.bindings.append(Binding(var, value))
        return var

    def refuse(self, message: Message, advice: str | None = None) -> NoReturn:
        text = "".join(map(str, self._named(*message, *self.operands)))
        raise TypeCheckError(text, self.span, advice or self.advice)

    def require(self, any_zero: tuple[Dim, ...], message: Message) -> None:
        intervals = [dims.bounds(dim) for dim in any_zero]
        if (0, 0) in intervals:
            return
        undecided = tuple(
            dim for dim, (low, high) in zip(any_zero, intervals, strict=True) if low <= 0 <= high
        )
        if not undecided:
            self.refuse(message)
        self.bind(Require(undecided, self._named(*message, *self.operands), span=self.span), UNIT)

    def check(self, condition: Atom, error: type[RunError], message: Message) -> None:
        self.bind(Check(condition, error, self._named(*message), span=self.span), UNIT)

    def _named(self, *message: str | Dim | Var | Constant) -> Message:
        return (f"`{self.origin}` ", *message)


def current_trace() -> Trace:
    return _current.get()
