"""The places where a value meets the type expected of it, and what to say when it does not fit."""

from __future__ import annotations

from typing import NamedTuple

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import NOWHERE, Span
from twinvm.ir.nodes import Atom, Call, Construct, Global, If, Var
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    components,
    display_name,
    is_list,
)
from twinvm.ir.walk import mentioned

_LONGEST_QUOTE = 200
_LOGICAL = ("&&", "||")


class Site(NamedTuple):
    """Reads as "`subject` has type ..., but `demand` ..."."""

    span: Span
    subject: str
    demand: str

    def mismatch(self, found: Type, expected: Type, advice: str | None = None) -> TypeCheckError:
        message = f"{self.subject} has type {quote(found)}, but {self.demand} {quote(expected)}"
        return TypeCheckError(message, self.span, advice or _advise(found, expected))


@attrs.define(eq=False)
class Origin:
    """The call for which a generic function is being checked."""

    subject: str
    span: Span
    types: tuple[Type, ...]
    outer: Origin | None

    def notes(self) -> tuple[tuple[str, Span], ...]:
        """This call and those that led to it, leaving out the middle of a long chain."""
        chain = [self]
        while chain[-1].outer:
            chain.append(chain[-1].outer)
        del chain[2:-1]
        return tuple(
            (f"in {call.subject}, called with {', '.join(map(quote, call.types))}", call.span)
            for call in chain
        )


def quote(type_: Type) -> str:
    text = str(type_)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def describe(atom: Atom, otherwise: str = "this value") -> str:
    named = mentioned(atom)
    if isinstance(named, Global):
        return f"`@{display_name(named.name)}`"
    return f"`%{named.name}`" if isinstance(named, Var) and named.name else otherwise


def _locate(atom: Atom, user: Span) -> Span:
    """A named variable's span is that of its binding, which says nothing about this use."""
    is_named = isinstance(atom, Var) and atom.name
    return user if is_named or atom.span is NOWHERE else atom.span


def argument(call: Call, index: int) -> Site:
    if call.span.form == "loop":
        subject = f"one value of this loop's {describe(call.args[index], 'counter')}"
        return Site(call.span, subject, "another has type")
    subject = f"argument {index + 1} of {describe(call.callee, 'this call')}"
    return Site(call.span, subject, "the function takes")


def field(construct: Construct, index: int) -> Site:
    subject = f"field {index + 1} of `{display_name(construct.constructor.name)}`"
    return Site(construct.span, subject, "here it must be")


def condition(branch: If) -> Site:
    form = branch.span.form or "if"
    subject = "this operand" if form in _LOGICAL else "the condition"
    return Site(_locate(branch.condition, branch.span), subject, f"`{form}` needs a scalar")


def branch(result: Atom, span: Span, demand: str = "the expected type is") -> Site:
    if span.form in _LOGICAL:
        return Site(_locate(result, span), "this operand", f"`{span.form}` needs a scalar")
    return Site(_locate(result, span), "this branch", demand)


def result(atom: Atom, span: Span) -> Site:
    return Site(_locate(atom, span), "the result", "the function is to return")


def annotation(var: Var) -> Site:
    subject = f"the value of `%{var.name}`" if var.name else "this value"
    return Site(var.span, subject, "it is declared as")


def _advise(found: Type, expected: Type) -> str | None:
    """Advice on the first difference between two types."""
    match found, expected:
        case TensorType(), TensorType((), "bool") if found.dtype != "bool":
            return "compare it, as in `... != 0`"
        case TensorType(), TensorType() if found.dtype != expected.dtype:
            cast = f'`cast(..., dtype="{expected.dtype}")`'
            return f"dtypes are never promoted: write {cast} around the {found.dtype}"
        case TensorType(), TensorType() if found.rank != expected.rank:
            if expected.dtype == "bool" and not expected.shape:
                return "reduce it with `all` or `any`; per element, use `where` or `(a) & (b)`"
            ranks = f"the ranks differ: {found.rank} and {expected.rank}"
            if found.rank and expected.rank:
                return ranks
            return f"{ranks}; where a scalar stands for a tensor, write `full_like(tensor, scalar)`"
        case TensorType(), TensorType() if found.shape != expected.shape:
            if found.shape[::-1] == expected.shape:
                return "the shapes would fit after a `transpose`"
            return None
        case AdtType(), AdtType() if found.name != expected.name:
            if display_name(found.name) == display_name(expected.name):
                return f"this program's own `{display_name(found.name)}` is not the prelude's"
            return None
        case TensorType() | FunctionType() | AdtType(), TupleType((_,)):
            return "a type in parentheses is a tuple of one field"
        case FunctionType(), TensorType() | TupleType() | AdtType():
            return "did you mean to call the function?"
        case TupleType(), TensorType() if found.fields:
            return "take one field of the tuple, as in `%t.0`"
        case AdtType(), TensorType() if is_list(found) and expected.rank:
            return f'`[1, 2]` is a list; write `tensor([1, 2], dtype="{expected.dtype}")`'
        case TensorType(), AdtType() if is_list(expected) and found.rank:
            return "`@unstack(%x)` is the list of a tensor's rows"
    if type(found) is not type(expected) or len(components(found)) != len(components(expected)):
        return None
    advice = map(_advise, components(found), components(expected))
    return next(filter(None, advice), None)
