"""Literals take the dtypes that operators need.

An operator states no rule for its dtypes, so it is asked: traced with the open dtypes at their
defaults, and then with as few of them changed as possible.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, combinations

import attrs

from twinvm.base.errors import ParseError, TypeCheckError
from twinvm.ir.dtypes import INTEGER, DType, dtype_of
from twinvm.ir.inference.open_dtypes import (
    OpenDType,
    current,
    default_of,
    dtypes_in,
    map_dtypes,
    open_dtypes_in,
)
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.inference.solver import Solver
from twinvm.ir.nodes import Atom, Constant, Literal, OpCall, Var
from twinvm.ir.text.numbers import Number
from twinvm.ir.text.read_literals import frozen
from twinvm.ir.types import TupleType, Type

_ANOTHER = {"int32": "int64", "int64": "int32", "float32": "float64"}
"""For each default, a dtype that shows whether a result's dtype follows an operand's."""


@attrs.frozen(eq=False)
class LiteralUse(Var):
    """A drafted literal, whose type has an open dtype."""

    literal: Literal = attrs.field(kw_only=True)

    def constant(self) -> Constant:
        (dtype,) = dtypes_in(self.type)
        return constant_of(self.literal, default_of(dtype))


def constant_of(literal: Literal, dtype: DType | None) -> Constant:
    """The digits rounded once to `dtype`, or to their default, or a `ParseError`."""
    default = dtype_of(literal.value)
    if dtype in (None, default) and not literal.overflows:
        return Constant(literal.value, span=literal.span)
    dtype = dtype or default
    value = Number(literal.digits, None, literal.span).value(dtype)
    return Constant(frozen(value, dtype), span=literal.span)


def refuse_lost_fraction(call: OpCall) -> None:
    """`1 / 3 * %x` is never 0 by adapting. At its default dtype it keeps Relay's meaning."""
    match call.operator.name, call.args:
        case "divide", (LiteralUse() as top, LiteralUse() as bottom):
            above, below = top.constant().value, bottom.constant().value
            dtype = dtype_of(above)
            has_adapted = dtype in INTEGER and dtype != dtype_of(top.literal.value)
            if has_adapted and 0 < abs(int(above)) < abs(int(below)):
                message = f"`{above} / {below}` is 0 in {dtype}, the dtype that it must have here"
                advice = f"divide last, as in `%x * {above} / {below}`, or `cast` to a float"
                raise TypeCheckError(message, call.span, advice)


def adapted_type(solver: Solver, call: OpCall, types: Sequence[Type]) -> Type:
    """The type of `call` on operands of `types`, after deciding the open dtypes that it must."""
    try:
        result = _type_with(call, types, {})
    except TypeCheckError as error:
        for dtype, needed in _first_fit(call, types, error).items():
            solver.unify(dtype, needed)
        result = _type_with(call, types, {})
    return _left_open(solver, call, types, result)


def _type_with(call: OpCall, types: Sequence[Type], choice: Mapping[DType, DType]) -> Type:
    def operand(arg: Atom, type_: Type) -> Atom:
        if isinstance(arg, Constant):
            return arg
        type_ = map_dtypes(type_, lambda dtype: default_of(choice.get(current(dtype), dtype)))
        if isinstance(arg, LiteralUse) and call.operator.reads_literals:
            with suppress(ParseError):  # This dtype may not be its last.
                return constant_of(arg.literal, *dtypes_in(type_))
        return Var("", type_)

    args = tuple(map(operand, call.args, types))
    return operator_type(OpCall(call.operator, args, call.attributes, span=call.span))


def _selections(types: Sequence[Type]) -> Iterator[list[OpenDType]]:
    """The open dtypes of each operand, then of each two, and so on."""
    groups = dict.fromkeys(tuple(found) for found in map(open_dtypes_in, types) if found)
    for count in range(1, len(groups) + 1):
        for chosen in combinations(groups, count):
            yield list(chain(*chosen))


def _first_fit(call: OpCall, types: Sequence[Type], error: TypeCheckError) -> dict[DType, DType]:
    """What some open dtypes must become: another operand's dtype, or else some float."""
    present = {default_of(each): each for each in dtypes_in(TupleType(tuple(types)))}
    present.setdefault("float32", OpenDType("float32"))
    errors = [error]
    for selection in _selections(types):
        for needed in present.values():
            choice: dict[DType, DType] = dict.fromkeys(selection, needed)
            if all(dtype.may_become(needed) for dtype in selection):
                try:
                    _type_with(call, types, choice)
                except TypeCheckError as other:
                    errors.append(other)
                else:
                    return choice
    # If the dtypes can be made to fit, the fault that remains is the one to report.
    raise next((each for each in errors if "dtype" not in each.message), error) from None


def _left_open(solver: Solver, call: OpCall, types: Sequence[Type], result: Type) -> Type:
    """`result`, with an open dtype where it follows open operands: `1 / 3` may yet be a float."""
    found = dtypes_in(result)
    for selection in _selections(types):
        followed = [dtype for dtype in selection if dtype.default == selection[0].default]
        if (default := followed[0].default) not in found:
            continue
        try:
            other = dtypes_in(_type_with(call, types, dict.fromkeys(followed, _ANOTHER[default])))
        except TypeCheckError:
            continue
        if other != found:
            for dtype in followed:
                solver.unify(dtype, followed[0])
            tied = [a if a == b else followed[0] for a, b in zip(found, other, strict=True)]
            return _with_dtypes(result, iter(tied))
    return result


def _with_dtypes(type_: Type, dtypes: Iterator[DType]) -> Type:
    return map_dtypes(type_, lambda _: next(dtypes))
