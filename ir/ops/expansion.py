"""Traces a call of an operator, which gives its type and the primitives that compute it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import TypeAlias, get_origin

from twinvm.base.errors import TypeCheckError, counted
from twinvm.ir import dims, dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.nodes import (
    Ascribe,
    Atom,
    Block,
    Check,
    Constant,
    MakeTuple,
    Message,
    OpCall,
    Project,
    Var,
)
from twinvm.ir.operator import REQUIRED, Operator, Parameter
from twinvm.ir.ops.checks import refuse, require_dtype
from twinvm.ir.ops.narrowing import require_computable
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import Trace
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import (
    LIST,
    UNIT,
    AdtType,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    forget_symbols,
)
from twinvm.ir.walk import formulas_read, symbols_bound

Traced: TypeAlias = Tensor | tuple[Tensor, ...]
_OPERANDS_QUOTED = 6


def expand(call: OpCall, symbols: SymbolSupply) -> Block:
    """The checks and primitives that compute `call`, or a `TypeCheckError`.

    Each `?` in an argument's type, and each size that depends on data, becomes a fresh symbol.
    """
    return _traced(call, _trace_for(call, symbols))


def checks_before_refusal(call: OpCall, symbols: SymbolSupply) -> Block:
    """The checks that a refused call makes on its way to the sizes that it refuses.

    A run makes them first, so that the same failure comes whether sizes were known early or late.
    """
    trace = _trace_for(call, symbols)
    with suppress(TypeCheckError):
        _traced(call, trace)
    while trace.bindings and not isinstance(trace.bindings[-1].value, Check):
        trace.bindings.pop()
    done = trace.bind(MakeTuple((), span=call.span), UNIT)
    return Block(tuple(trace.bindings), done)


def _trace_for(call: OpCall, symbols: SymbolSupply) -> Trace:
    return Trace(call.operator.name, call.span, symbols, call.operator.advice)


def _traced(call: OpCall, trace: Trace) -> Block:
    operator = call.operator
    _check_arity(call)
    with trace.active():
        pairs = zip(operator.arguments, call.args, strict=False)
        args = [_argument(trace, operator, parameter, atom) for parameter, atom in pairs]
        tensors = spread(args)
        trace.operands = _describe_operands(tensors)
        if tensors:
            require_dtype(tensors[0], operator.accepts, "data")
        for formula in formulas_read(call):
            require_computable(formula)
        result = applied(operator.definition, call, args)
    if isinstance(result, Tensor):
        return Block(tuple(trace.bindings), result.atom)
    fields = MakeTuple(tuple(field.atom for field in result), span=call.span)
    packed = trace.bind(fields, TupleType(tuple(field.type for field in result)))
    return Block(tuple(trace.bindings), packed)


def result_type(call: OpCall) -> Type:
    block = expand(call, SymbolSupply())
    local = {name for binding in block.bindings for name in symbols_bound(binding.value)}
    return forget_symbols(block.result.type, local.__contains__)


def expansion_key(call: OpCall) -> Hashable:
    """With the arguments' types, this decides the expansion of a call up to its span."""
    literals = call.operator.reads_literals and tuple(
        arg.value.tobytes() if isinstance(arg, Constant) else None for arg in call.args
    )
    # `repr` tells 0.0 from -0.0, which `==` does not.
    return call.operator, repr(call.attributes), literals


def _check_arity(call: OpCall) -> None:
    declared = call.operator.arguments
    least = sum(parameter.default is REQUIRED for parameter in declared)
    if not least <= len(call.args) <= len(declared):
        is_exact = least == len(declared)
        wanted = counted(least, "argument") if is_exact else f"{least} to {len(declared)} arguments"
        names = f" ({', '.join(parameter.name for parameter in declared)})" if declared else ""
        message = f"takes {wanted}{names}, found {len(call.args)}"
        advice = call.operator.attributes_advice if len(call.args) > least else call.operator.advice
        raise TypeCheckError(f"`{call.operator.name}` {message}", call.span, advice)


def _argument(trace: Trace, operator: Operator, parameter: Parameter, atom: Atom) -> Traced:
    type_ = atom.type
    is_list = isinstance(type_, AdtType) and type_.name == LIST
    if get_origin(parameter.annotation) is not tuple:
        if not isinstance(type_, TensorType):
            advice = "`[1, 2]` is a list; a tensor is written `tensor([1, 2])`" if is_list else None
            if isinstance(type_, TypeParam):
                advice = (
                    f"`{type_}` may be any type: leave out `: {type_}` to check each use instead"
                )
            trace.refuse((f"needs a tensor for `{parameter.name}`, found {type_}",), advice)
        if isinstance(atom, Constant) and not operator.reads_literals:
            atom = trace.bind(atom, type_)
        return opened(trace, atom)
    fields = type_.fields if isinstance(type_, TupleType) else ()
    if not fields or not all(isinstance(field, TensorType) for field in fields):
        advice = "`[a, b]` is a list; a tuple is written `(a, b)`" if is_list else None
        trace.refuse((f"needs a tuple of tensors for `{parameter.name}`, found {type_}",), advice)
    return tuple(
        opened(trace, trace.bind(Project(atom, index, span=trace.span), field))
        for index, field in enumerate(fields)
    )


def spread(args: Sequence[Traced]) -> list[Tensor]:
    """The tensors in `args`, with tuples spread out."""
    return [tensor for arg in args for tensor in ((arg,) if isinstance(arg, Tensor) else arg)]


def opened(trace: Trace, atom: Atom) -> Tensor:
    """A tensor with a new symbol for each `?`."""
    type_ = atom.type
    assert isinstance(atom, Var | Constant)
    assert isinstance(type_, TensorType)
    if dims.ANY not in type_.shape:
        return Tensor(atom, type_)
    names = {k: trace.symbols.fresh() for k, dim in enumerate(type_.shape) if dim == dims.ANY}
    shape = tuple(dims.symbol(names[k]) if k in names else d for k, d in enumerate(type_.shape))
    named = TensorType(shape, type_.dtype)
    opening = Ascribe(atom, named, tuple(names.values()), span=trace.span)
    return Tensor(trace.bind(opening, named), named)


def _describe_operands(tensors: list[Tensor]) -> Message:
    pieces: list[str | dims.Dim] = []
    for tensor in tensors[:_OPERANDS_QUOTED]:
        pieces.append(", " if pieces else "; it was given ")
        if tensor.shape:
            sizes = [piece for size in tensor.shape for piece in (", ", size)][1:]
            pieces += ["Tensor[(", *sizes, f"), {tensor.dtype}]"]
        else:
            pieces.append(tensor.dtype)
    return (*pieces, ", ...") if len(tensors) > _OPERANDS_QUOTED else tuple(pieces)


def applied(definition: Callable[..., Traced], call: OpCall, args: Sequence[Traced]) -> Traced:
    """Trace a `definition` of the call's operator, with narrow floats widened if it `widens`."""
    narrow = next((each.dtype for each in spread(args) if each.dtype in dtypes.NARROW), None)
    if not (call.operator.widens and narrow):
        return definition(*args, **call.attributes)

    def recast(value: Traced, old: DType, new: DType) -> Traced:
        cast = tuple(each.cast(new) if each.dtype == old else each for each in spread([value]))
        return cast[0] if isinstance(value, Tensor) else cast

    if any(each.dtype in dtypes.FLOAT and each.dtype != narrow for each in spread(args)):
        refuse(f"cannot mix {narrow} with other float dtypes", "use `cast`")
    wide = dtypes.computed_in(narrow)
    widened = [recast(arg, narrow, wide) for arg in args]
    result = definition(*widened, **call.attributes)
    stated = call.attributes.get("out_dtype") or call.attributes.get("dtype")
    return result if stated == wide else recast(result, wide, narrow)
