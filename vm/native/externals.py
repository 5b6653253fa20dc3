"""Calls to external functions, whose operands are described among the run's arguments.

There lie the number of inputs and of outputs, a `DLTensor` for each, and then shapes and strides.
"""

from ctypes import sizeof

from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.ops.custom_calls import External
from twinvm.vm.boundary.externals import Operand
from twinvm.vm.boundary.failures import Blank, Site
from twinvm.vm.bytecode.instructions import CallExternal
from twinvm.vm.bytecode.operands import Register
from twinvm.vm.dlpack import CPU, DLTensor, dlpack_type
from twinvm.vm.native.registers import Registers
from twinvm.vm.native.writer import Writer
from twinvm.vm.runtime.layout import WORD, Status
from twinvm.vm.runtime.run import Run, words_at

_COUNTS = 2 * WORD
_DTYPES = {dlpack_type(dtype): dtype for dtype in dtypes.ALL}


def write_call(
    writer: Writer, registers: Registers, call: CallExternal, external: External
) -> None:
    arguments = writer.table("arguments")
    writer.store("i64", len(call.inputs), arguments)
    writer.store("i64", len(call.outputs), writer.at(arguments, WORD))
    buffers = call.inputs + call.outputs
    end = _COUNTS + len(buffers) * sizeof(DLTensor)
    tensors, counts = [], []
    for index, buffer in enumerate(buffers):
        tensors.append(writer.at(arguments, _COUNTS + index * sizeof(DLTensor)))
        shape = writer.at(arguments, end)
        counts.append(_describe(writer, registers, buffer, tensors[-1], shape, call.span))
        end += 2 * WORD * buffer.tensor.rank
    writer.shared.need_arguments(end // WORD)

    if external.address is None:
        site = writer.shared.add_sites(Site(call.span))
        writer.store("i64", site, writer.field("%context", "site"))
        failed = writer.define(f"call i32 @tw_host_external(ptr %context, i64 {call.external})")
        writer.unwind_if(writer.define(f"icmp ne i32 {failed}, 0"))
        return
    outputs = list(zip(call.outputs, counts[len(call.inputs) :], strict=True))
    for output, count in outputs:
        size = writer.define(f"mul i64 {count}, {dtypes.itemsize(output.tensor.dtype)}")
        data = registers.data(output)
        writer.line(f"call void @llvm.memset.p0.i64(ptr {data}, i8 0, i64 {size}, i1 false)")
    code = writer.load("ptr", writer.at(writer.table("externals"), WORD * call.external))
    status = writer.define(f"call i32 {code}({', '.join(f'ptr {each}' for each in tensors)})")
    writer.line("call void @tw_reset_float_mode()")
    with writer.failing_if(writer.define(f"icmp ne i32 {status}, 0")):
        writer.store("i32", status, arguments)
        message = (f"`{external.name}` failed with status ", Blank("int32"))
        writer.fail(Status.FAILED, writer.shared.add_sites(Site(call.span, message=message)))
    for output, count in outputs:
        if output.tensor.dtype == "bool":
            writer.line(f"call void @tw_normalize_bools(ptr {registers.data(output)}, i64 {count})")


def _describe(
    writer: Writer, registers: Registers, buffer: Register, tensor: str, shape: str, span: Span
) -> str:
    """Fill in a `DLTensor`, and give its number of elements."""
    rank, (code, bits) = buffer.tensor.rank, dlpack_type(buffer.tensor.dtype)
    strides, count = writer.at(shape, WORD * rank), "1"
    for axis, size in reversed(list(enumerate(registers.shape(buffer, span)))):
        writer.store("i64", size, writer.at(shape, WORD * axis))
        writer.store("i64", count, writer.at(strides, WORD * axis))
        count = writer.define(f"mul i64 {count}, {size}")
    fields: list[tuple[str, str, str | int]] = [
        ("data", "ptr", registers.data(buffer)),
        ("device_type", "i32", CPU),
        ("device_id", "i32", 0),
        ("ndim", "i32", rank),
        ("code", "i8", code),
        ("bits", "i8", bits),
        ("lanes", "i16", 1),
        ("shape", "ptr", shape),
        ("strides", "ptr", strides),
        ("byte_offset", "i64", 0),
    ]
    for name, type_, value in fields:
        writer.store(type_, value, writer.field(tensor, "dl_" + name))
    return count


def read_operands(run: Run) -> tuple[list[Operand], list[Operand]]:
    """The inputs and the outputs of the call that machine code is waiting on."""
    inputs, outputs = run.arguments(2)
    tensors = (DLTensor * (inputs + outputs)).from_address(run.context.arguments + _COUNTS)
    operands = [
        Operand(
            each.dl_data,
            tuple(words_at(each.dl_shape, each.dl_ndim)),
            _DTYPES[each.dl_code, each.dl_bits],
        )
        for each in tensors
    ]
    return operands[:inputs], operands[inputs:]
