"""Places every buffer of a static dataflow function, so that it runs with no heap."""

from collections.abc import Mapping, Sequence

import attrs

from twinvm.ir import dtypes
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register, Role
from twinvm.vm.bytecode.program import Function
from twinvm.vm.codegen.placement import Placement, Placer
from twinvm.vm.kernels.kernel import Kernel
from twinvm.vm.passes.shapes import static_size

_BOOKKEEPING = (op.LoadConstant, op.Move, op.Reshape, op.Allocate, op.Pack, op.GetField, op.Return)
_WORK = (op.CallKernel, op.Check, op.Fail)


@attrs.frozen
class Dataflow:
    function: Function
    roots: Mapping[Register, Register]
    """For each tensor that is reshaped or taken from a tuple, the buffer that it lies in."""
    results: Sequence[Register]
    workspace: Placement
    """It leaves out the results, which kernels write straight to the caller's memory."""


def obstacle_to_dataflow(function: Function) -> op.Instruction | None:
    """The first instruction that needs the runtime, in code whose memory is not yet planned."""
    return next((it for it in function.code if not isinstance(it, _BOOKKEEPING + _WORK)), None)


def plan_dataflow(function: Function, kernels: Sequence[Kernel], alignment: int) -> Dataflow:
    roots, results = _follow_buffers(function)
    work = [each for each in function.code if isinstance(each, _WORK)]
    written = {buffer for each in work for buffer in each.operands(Role.WRITE_BUFFER)}
    sizes = {buffer: bytes_of(buffer) for buffer in written.difference(results)}
    return Dataflow(function, roots, results, Placer(kernels, roots, alignment).place(work, sizes))


def bytes_of(buffer: Register) -> int:
    size = static_size(buffer.type)
    assert size is not None, buffer.type
    return size * dtypes.itemsize(buffer.tensor.dtype)


def _follow_buffers(function: Function) -> tuple[dict[Register, Register], list[Register]]:
    """The roots and the results. Tuples and reshapes then cost nothing."""
    roots: dict[Register, Register] = {}
    tuples: dict[Register, list[Register]] = {}
    for instruction in function.code:
        match instruction:
            case op.Move(dst, src) | op.Reshape(dst, src):
                roots[dst] = roots.get(src, src)
            case op.Pack(dst, fields):
                tuples[dst] = [roots.get(field, field) for field in fields]
            case op.GetField(dst, src, index):
                roots[dst] = tuples[roots.get(src, src)][index]
            case op.Return(src):
                return roots, tuples[roots.get(src, src)]
    return roots, []
