"""What must hold of a run besides its agreeing with the interpreter."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from twinvm.base.errors import (
    ArgumentError,
    Error,
    InternalError,
    LimitError,
    RunError,
    TypeCheckError,
)
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.compare.bits import Difference, first_difference
from twinvm.ir import equality
from twinvm.ir.dtypes import Array
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, parse_module
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.catalogue import built_in_operators, known_operators
from twinvm.ir.ops.expansion import expansion_key
from twinvm.ir.ops.printing import silenced
from twinvm.ir.values.conversion import Converter
from twinvm.ir.values.data import Data, Value, parts
from twinvm.ir.values.signature import Signature, bind_arguments
from twinvm.ir.walk import all_bindings

POISONS = (0xFF, 0x5A)
"""One reads as NaN, -1 or an invalid bool, and the other as a large finite number."""


@contextmanager
def inputs_unchanged(args: Sequence[object]) -> Iterator[None]:
    """Raise `InternalError` if an array in `args` is written to, and put its elements back."""
    saved = [(array, array.copy()) for array in distinct_arrays(args)]
    try:
        yield
    finally:
        changed = [(array, copy) for array, copy in saved if array.tobytes() != copy.tobytes()]
        for array, copy in changed:
            with suppress(ValueError):  # It is read-only.
                np.copyto(array, copy)
        if changed:
            raise InternalError("the run wrote to one of its inputs")


@silenced()
def require_repeatable(result: Value, run_with_poison: Callable[[int], Value]) -> None:
    """Raise `InternalError` unless the result is the same whatever fresh and freed memory holds."""
    for byte in POISONS:
        try:
            difference = first_difference(result, run_with_poison(byte))
        except LimitError:
            return
        except (RunError, ArgumentError) as error:
            difference = Difference("the outcome", "a result", type(error).__name__)
        if difference:
            message = f"the result changes when memory is filled with {byte:#x}: {difference}"
            raise InternalError(message)


def require_own_result(result: Value, args: Sequence[object]) -> None:
    """Raise `InternalError` unless the caller may write to `result`, and can tell its types."""
    given = list(distinct_arrays(args))
    for array in distinct_arrays([result]):
        if not array.flags.writeable or any(np.may_share_memory(array, each) for each in given):
            raise InternalError("an array of the result is not the caller's own")
    if any(isinstance(each, Data) and not each.type_name for each in _distinct([result])):
        raise InternalError("a `Data` of the result does not name its type")


def as_result(signature: Signature, args: Sequence[object], value: object) -> Value:
    """`value` at the type of a call's result. An `ArgumentError` if it cannot have that type."""
    symbols = dict(bind_arguments(signature, args, {}).symbols)
    converter = Converter(signature.module, "`{}`", symbols)
    converted = converter.convert(value, signature.result, "result")
    converter.finish()
    return converted


def type_mismatch(signature: Signature, args: Sequence[object], result: Value) -> Difference | None:
    """How `result` is not of the type that inference gave it, if it is not."""
    try:
        converted = as_result(signature, args, result)
    except ArgumentError as error:
        return Difference("the result", "one of its inferred type", f"ill-typed ({error.message})")
    return first_difference(converted, result)


@room_to_nest()
@ieee_environment()
def printing_mismatch(module: Module) -> Difference | None:
    """How `module` changes by being printed and parsed, if it does."""
    if not _can_be_spelled(module):
        return None
    try:
        change = equality.first_difference(
            module, check_module(parse_module(str(module), "<printed>"))
        )
    except Error as error:
        return Difference("the printed text", "the same module", f"refused ({error.message})")
    return (
        Difference("the printed text", "the same module", f"another ({change})") if change else None
    )


def _can_be_spelled(module: Module) -> bool:
    """Not if it calls a user's operator or function that is not registered here."""
    values = (each.value for f in module.functions.values() for each in all_bindings(f.body))
    calls = {expansion_key(each): each for each in values if isinstance(each, OpCall)}
    known = known_operators()
    try:
        return all(
            known.get(call.operator.name) is call.operator
            and repr(call.operator.bind(call.attributes, call.span)) == repr(call.attributes)
            for call in calls.values()
            if call.operator.name not in built_in_operators()
        )
    except TypeCheckError:
        return False


def distinct_arrays(values: Sequence[object]) -> Iterator[Array]:
    return (each for each in _distinct(values) if isinstance(each, np.ndarray))


def _distinct(values: Sequence[object]) -> Iterator[object]:
    """All that is in `values`, each once however often it is shared."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            pending += parts(value) or ()
            yield value
