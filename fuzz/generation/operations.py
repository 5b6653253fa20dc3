"""Steps that call operators."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import NOWHERE
from twinvm.fuzz.generation.draft import (
    SMALL,
    Local,
    Scope,
    conformed,
    is_small_tensor,
    listed,
    tupled,
)
from twinvm.fuzz.generation.sizes import (
    concrete,
    elements,
    hidden,
    is_sized,
    is_static,
    loosened,
    sizes_of,
)
from twinvm.fuzz.generation.supply import (
    condition,
    obtain,
    random_dtype,
    random_tensor_type,
    tensor,
)
from twinvm.fuzz.operators.cases import Case, Operand, Size
from twinvm.fuzz.operators.catalogue import draw_case
from twinvm.fuzz.operators.values import Edges, random_values
from twinvm.ir import dims, dtypes
from twinvm.ir.attributes import convert
from twinvm.ir.nodes import OpCall, Var
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.ops.expansion import result_type
from twinvm.ir.text.spelling import attribute_texts
from twinvm.ir.types import TensorType, TupleType, Type, leaves

_MOST_ELEMENTS = 500_000
_LONG_ROWS = (60_000, 200_000)
_SIZES = {Size.EMPTY: 1, Size.SCALAR: 1, Size.SMALL: 8, Size.ODD: 8}


def operation(scope: Scope) -> None:
    """Call an operator as its recipe says, if possible on the result of an earlier step."""
    operator = scope.rng.choice(scope.draft.style.operators)
    first = scope.pick(lambda type_: _can_feed(scope, operator, type_)) if scope.flag(0.7) else None
    for source in dict.fromkeys([first, None]):
        case = _draw(scope, operator, source)
        if case and (result := _result_type(case)) and _is_affordable(result):
            _write(scope, case, source, result)
            return


def _can_feed(scope: Scope, operator: Operator, type_: Type) -> bool:
    if not isinstance(type_, TensorType) or not is_sized(type_):
        return False
    accepted = scope.draft.style.palette.among(operator.accepts)
    return type_.dtype in accepted and (not scope.depth or elements(type_) <= SMALL)


def _draw(scope: Scope, operator: Operator, first: Local | None) -> Case | None:
    rng, style = scope.rng, scope.draft.style
    size = rng.choices(list(_SIZES), list(_SIZES.values()))[0]
    may_fail = style.may_fail and scope.flag()
    if first:
        assert isinstance(first.type, TensorType)
        shape = sizes_of(first.type)
        return draw_case(operator, rng, first.type.dtype, size, first=shape, may_fail=may_fail)
    size = Size.LARGE if style.large and not scope.depth else size
    return draw_case(operator, rng, random_dtype(scope, operator.accepts), size, may_fail=may_fail)


def _result_type(case: Case) -> Type | None:
    """A custom operator has no recipe of its own, so it may refuse the call that was drawn."""
    grouped = case.grouped([operand.type for operand in case.operands])
    args = tuple(Var("", TupleType(each) if isinstance(each, tuple) else each) for each in grouped)
    operator = case.operator
    try:
        return result_type(OpCall(operator, args, operator.bind(case.attributes, NOWHERE)))
    except TypeCheckError:
        if operator.name in built_in_operators():
            raise
        return None


def _is_affordable(type_: Type) -> bool:
    return sum(elements(t) for t in leaves(type_) if isinstance(t, TensorType)) <= _MOST_ELEMENTS


def _write(scope: Scope, case: Case, first: Local | None, result: Type) -> None:
    operands = [
        _operand(scope, operand, None if index else first)
        for index, operand in enumerate(case.operands)
    ]
    args = [tupled(arg) if isinstance(arg, tuple) else arg for arg in case.grouped(operands)]
    bound = case.operator.bind(case.attributes, NOWHERE)
    stated = {name: bound[name] for name in case.attributes}
    attributes = _with_symbols(scope, case.operator, stated)
    if attributes != stated or not all(is_static(operand.type) for operand in operands):
        result = loosened(result, scope.rng, 1)
    call = f"{case.operator.name}({listed([*args, *attribute_texts(attributes)])})"
    for _ in range(2 if scope.flag(0.04) else 1):  # Twice is for common subexpressions.
        local = scope.bind(call, result)
    if isinstance(result, TupleType) and scope.flag(0.7):
        index = scope.rng.randrange(len(result.fields))
        scope.bind(f"{scope.use(local) if scope.flag() else local}.{index}", result.fields[index])


def _operand(scope: Scope, operand: Operand, given: Local | None) -> Local:
    if given is None and operand.value is None and scope.flag(0.3):
        given = scope.pick(lambda other: concrete(other) == operand.type)
    if given:
        return conformed(scope.use(given), operand.type) if operand.static else scope.use(given)
    style = scope.draft.style
    type_ = loosened(operand.type, scope.rng, 0 if operand.static else style.dynamism)
    if operand.dtype in dtypes.INTEGER and operand.usual is None and scope.flag(0.4):
        # Small integers would never overflow an accumulator.
        low, high = dtypes.lowest(operand.dtype), dtypes.highest(operand.dtype)
        operand = attrs.evolve(operand, usual=(max(low, -(2**61)), min(high, 2**61)))
    return tensor(scope, operand.values(scope.rng, style.edges), type_)


def _with_symbols(scope: Scope, operator: Operator, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes, with symbols for some of the sizes where the operator takes them."""

    def symbolic(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(symbolic, value))
        return (
            hidden(value) if type(value) is int and value > 0 and value in scope.symbols else value
        )

    attributes = dict(stated)
    for name, value in stated.items() if scope.symbols and scope.flag() else ():
        with suppress(ValueError):
            attributes[name] = convert(symbolic(value), operator.attributes[name].annotation)
    return attributes


def arithmetic(scope: Scope) -> None:
    """An expression of a few cheap operators, for fusion and algebraic rewrites to work on."""
    local = scope.take(
        lambda type_: _is_numeric(type_) and (not scope.depth or is_small_tensor(type_))
    )
    if local is None:
        shape = (scope.rng.randint(2, 70),)
        local = obtain(scope, TensorType(shape, random_dtype(scope, dtypes.NUMERIC)))
    type_ = local.type
    assert isinstance(type_, TensorType)

    def leaf() -> str:
        if scope.flag(0.2):
            number = np.array(scope.rng.choice((0, 1, 1, 2, 3)), type_.dtype)
            return scope.draft.speller.constant(number)
        return str(local if scope.flag(0.4) else obtain(scope, type_))

    text = str(local)
    for _ in range(scope.rng.randint(2, 4)):
        pair = scope.rng.sample([text, leaf()], 2)
        text = f"({pair[0]} {scope.rng.choice('++-***/')} {pair[1]})"
    scope.bind(text, type_)


def identities(scope: Scope) -> None:
    """What algebra would simplify, on values for which it must not."""
    rng, palette = scope.rng, scope.draft.style.palette
    dtype = rng.choice(palette.among((*dtypes.FLOAT, random_dtype(scope, dtypes.SIGNED))))
    edges = Edges.MILD if palette.finite else Edges.NONFINITE
    values = random_values(rng, (rng.randint(20, 40),), dtype, edges)
    values[:2] = np.array([0, -0.0]).astype(dtype)
    local = tensor(scope, values)
    number = scope.draft.speller.constant(np.array(rng.choice((0, 0, 1, -1))).astype(dtype))
    pair = [str(local), number if scope.flag(0.8) else str(local)]
    left, right = pair if scope.flag(0.7) else reversed(pair)
    results = [f"{left} {symbol} {right}" for symbol in rng.sample("++-*/", 2)]
    scope.bind(tupled(results), TupleType((local.type,) * 2))


def long_reduction(scope: Scope) -> None:
    """So few results from so many elements that threads must share each one."""
    rng = scope.rng
    usual = (*dtypes.FLOAT, "float32", random_dtype(scope, dtypes.NUMERIC))
    dtype = rng.choice(scope.draft.style.palette.among(usual))
    rows = rng.choice(((), (), (2,), (3,)))
    row = Operand((*rows, rng.randint(*_LONG_ROWS)), dtype)
    local = _operand(scope, row, None)
    data = rng.choice((f"{local}", f"{local} * {local}", f"abs({local})"))
    operator = rng.choice(("sum", "sum", "mean", "max"))
    scope.bind(f"{operator}({data}, axis=[-1])", loosened(TensorType(rows, dtype), rng, 1))


def _is_numeric(type_: Type) -> bool:
    return isinstance(type_, TensorType) and is_sized(type_) and type_.dtype != "bool"


def unsized_operation(scope: Scope) -> None:
    """Use a tensor whose size depends on the data, in a way that is valid at any size."""
    local = scope.take(lambda type_: isinstance(type_, TensorType) and not is_sized(type_))
    if local is None:
        source = scope.take(is_small_tensor) or obtain(scope, random_tensor_type(scope))
        assert isinstance(source.type, TensorType)
        found = TensorType((dims.ANY, source.type.rank), "int32")
        local = scope.use(scope.bind(f"argwhere({source})", found))
    type_ = local.type
    assert isinstance(type_, TensorType)
    opened = TensorType((dims.ANY,) * type_.rank, type_.dtype)
    names = [scope.draft.name("k") for _ in type_.shape]
    named = f"({local}: Tensor[{tupled(names)}, {type_.dtype}])"
    flat = f"reshape({local}, newshape=[{' * '.join(names)}], allowzero=True)"
    options: Sequence[tuple[str, Type]] = [
        (f'sum(cast({local}, dtype="float32"))', TensorType((), "float32")),
        (f'shape_of({local}, dtype="int64")', TensorType((type_.rank,), "int64")),
        (f"concatenate(({local}, reverse({local}, axis=0)), axis=0)", opened),
        (f"where({local} == {local}, {local}, zeros_like({local}))", opened),
        (f"transpose({local})", opened),
        (f"{{ {named}; {flat} }}", TensorType((dims.ANY,), type_.dtype)),
    ]
    scope.bind(*scope.rng.choice(options))


def size_mismatch(scope: Scope) -> None:
    """Two sizes that only the run can compare, and that differ."""
    size, dtype = scope.rng.randint(2, 5), random_dtype(scope, dtypes.NUMERIC)
    local = obtain(
        scope, TensorType((scope.rng.choice((size, hidden(size), hidden(size))),), dtype)
    )
    forgotten = f"({local}: Tensor[(?), {dtype}])"
    wanted = TensorType((size + 1,), dtype)
    if scope.flag():
        scope.bind(f"({forgotten}: {wanted})", wanted)
    else:
        scope.bind(f"{forgotten} + {obtain(scope, wanted)}", TensorType((hidden(size + 1),), dtype))


def overdrawn_size(scope: Scope) -> None:
    """A call whose result would have a negative size, which only inlining shows, in a branch."""
    size, dtype = scope.rng.randint(1, 3), random_dtype(scope, dtypes.SIGNED)
    inner, outer = scope.draft.name("@f"), scope.draft.name("@f")
    param, result = f"%x: Tensor[(1, 1, n), {dtype}]", f"Tensor[(1, 1, n - 4), {dtype}]"
    scope.draft.definitions += [
        f"def {inner}({param}, %left: int32) -> {result} {{\n"
        f"if (%left > 0) {{ {inner}(%x, %left - 1) }}\n"
        "else { nn.max_pool1d(%x, pool_size=[5]) } }",
        f"def {outer}({param}) {{ sum(abs({inner}(%x, 1))) }}",
    ]
    local = obtain(scope, TensorType((1, 1, size), dtype))
    choice = f"if ({condition(scope)}) {{ {outer}({local}) }} else {{ sum({local}) }}"
    local = scope.bind(choice, TensorType((), dtype))
    if scope.flag():  # It must fail even if nothing reads it.
        scope.use(local)
