"""The types that values from Python show by themselves, and generic functions at those types."""

import contextlib
from collections.abc import Sequence

from twinvm.base.errors import ArgumentError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.base.search import reachable
from twinvm.ir import dims, dtypes, nodes
from twinvm.ir.gradients import check_module
from twinvm.ir.inference.open_dtypes import SOME
from twinvm.ir.module import Module
from twinvm.ir.types import (
    LIST,
    AdtType,
    Hole,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    leaves,
)
from twinvm.ir.values.arrays import array_in, describe
from twinvm.ir.values.signature import Signature
from twinvm.ir.walk import globals_mentioned

CALLER = "<call>"

_PYTHON_DTYPES = {bool: "bool", int: "int32", float: "float32"}


def evident_type(value: object, name: str, advice: str) -> Type:
    """The type that `value` has, or an `ArgumentError` with `advice`."""
    if type(value) in _PYTHON_DTYPES:
        return TensorType((), _PYTHON_DTYPES[type(value)])
    signature = getattr(value, "signature", None)
    if isinstance(signature, Signature) and not (signature.symbols or is_open(signature.type)):
        return signature.type
    if isinstance(value, tuple):
        return TupleType(tuple(evident_type(field, name, advice) for field in value))
    if isinstance(value, list) and value:
        return AdtType(LIST, (_widest([evident_type(item, name, advice) for item in value]),))
    if hasattr(value, "__array__"):
        with contextlib.suppress(
            TypeError, RuntimeError, BufferError
        ):  # Given a type, it says why.
            if (array := array_in(value)).dtype.name in dtypes.ALL:
                return TensorType(array.shape, array.dtype.name)
    raise ArgumentError(f"cannot tell the type of `{name}` from {describe(value)}", help=advice)


def _widest(types: list[Type]) -> Type:
    """The first of `types`, with `?` for each size that they do not share."""
    first = types[0]
    if not isinstance(first, TensorType):
        return first
    shapes = [each.shape for each in types if isinstance(each, TensorType)]
    axes = zip(*(shape for shape in shapes if len(shape) == first.rank), strict=True)
    return TensorType(tuple(s[0] if len(set(s)) == 1 else dims.ANY for s in axes), first.dtype)


def is_open(type_: Type) -> bool:
    return any(isinstance(leaf, Hole | TypeParam) for leaf in leaves(type_))


@room_to_nest()
def argument_types(signature: Signature, args: Sequence[object]) -> tuple[Type, ...]:
    """For a call of a generic function. A Python number adapts as a literal does."""

    def type_of(value: object, written: Type, name: str) -> Type:
        if not is_open(written):
            return written
        if type(value) in (int, float):
            is_wide = isinstance(value, int) and abs(value) > dtypes.highest("int32")
            return TensorType((), SOME["int64" if is_wide else _PYTHON_DTYPES[type(value)]])
        return evident_type(value, name, f"annotate that parameter of {signature.name}")

    return tuple(map(type_of, args, signature.type.params, signature.names))


@room_to_nest()
@ieee_environment()
def calling_module(signature: Signature, types: Sequence[Type]) -> Module:
    """A checked module whose function `CALLER` calls a generic function on values of `types`."""
    params, result = tuple(map(nodes.Var, signature.names, types)), nodes.Var("")
    call = nodes.Call(nodes.Global(signature.name[1:]), params)
    caller = nodes.Function(params, nodes.Block((nodes.Binding(result, call),), result))
    whole = check_module(Module({CALLER: caller}), signature.module, CALLER)
    needed = reachable([CALLER], lambda name: list(globals_mentioned(whole.functions[name])))
    return Module({name: whole.functions[name] for name in needed}, whole.types)
