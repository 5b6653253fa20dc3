"""What an export promises to a machine that has no heap, and little of a C library."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from twinvm.base.errors import CompileError, InternalError
from twinvm.base.search import circles
from twinvm.fuzz.generation.sizes import is_static
from twinvm.ir import dims
from twinvm.ir.target import Target
from twinvm.ir.types import TensorType, TupleType, Type, leaves
from twinvm.ir.values.signature import Signature
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Role
from twinvm.vm.compiler import Compilation
from twinvm.vm.export.exporter import Export
from twinvm.vm.llvm.machine import host_machine

_WITHOUT_A_HEAP = (
    *(op.LoadConstant, op.Move, op.Retain, op.Release, op.Pack, op.GetField),
    *(op.Allocate, op.Recycle, op.View, op.Reshape, op.CallKernel, op.Check, op.Fail),
    *(op.Label, op.Jump, op.JumpUnless, op.Call, op.TailCall, op.Return),
)
_MICROCONTROLLER = Target(triple="thumbv7em-none-eabi", cpu="cortex-m4")
_NOT_THERE = re.compile(rb"\0((?:floor|ceil|trunc|rint)f?|malloc|posix_memalign|pthread_\w+)\0")


def without_heap(
    exported: Callable[..., Export], signature: Signature, sizes: Mapping[str, int]
) -> Export:
    """Its triple names no system, but its objects link here."""
    target = Target(triple=f"{host_machine().architecture}-unknown-unknown-elf")
    given = (x.shape for x in leaves(TupleType(signature.type.params)) if isinstance(x, TensorType))
    first_axes = [(dims.symbol_name(shape[0]), shape[1:]) for shape in given if len(shape) > 1]
    batches = {name for name, others in first_axes if not dims.symbols_of(*others)}
    stated = {name: size for name, size in sizes.items() if size != 1 or name not in batches}
    export = exported(target=target, sizes=stated)
    for unstated in sorted(stated.keys() - {name for name, _ in first_axes})[:1]:
        with suppress(CompileError):
            exported(target=target, sizes={k: n for k, n in stated.items() if k != unstated})
            raise InternalError(f"an export with no heap guesses the size `{unstated}`")
    if needed := _NOT_THERE.search(exported(target=_MICROCONTROLLER, sizes=stated).object_code):
        raise InternalError(f"an export for a microcontroller needs `{needed[1].decode()}`")
    return export


def needs_no_heap(hosted: Export, whole: Compilation) -> bool:
    """It is sure not to, if it holds only tensors of static shapes and recurs only as a loop."""
    if hosted.workspace_size is not None:
        return True
    callees: dict[str, list[str]] = {}
    for name, function in whole.bytecode.functions.items():
        code = function.code
        registers = [*function.params, *(r for each in code for r in each.operands(Role.DEFINE))]
        types = [function.result_type, *(each.type for each in registers)]
        is_plain = all(type(each) in _WITHOUT_A_HEAP for each in code) and not function.dim_params
        if not (is_plain and all(map(_is_static_data, types))):
            return False
        callees[name] = [each.function for each in code if isinstance(each, op.Call)]
        if name in callees[name]:
            return False
        callees[name] += [each.function for each in code if isinstance(each, op.TailCall)]
    return all(len(circle) == 1 for circle in circles(callees))


def _is_static_data(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return all(map(_is_static_data, type_.fields))
    return isinstance(type_, TensorType) and is_static(type_)
