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
from twinvm.vm.llvm.text import CONTEXT, Reg, integer
from twinvm.vm.native.registers import Registers
from twinvm.vm.native.writer import Writer
from twinvm.vm.runtime.layout import WORD, Status
from twinvm.vm.runtime.run import Run, words_at

_COUNTS = 2 * WORD


def write_call(
    writer: Writer, registers: Registers, call: CallExternal, external: External
) -> None:
    arguments = writer.table("arguments")
    writer.store(integer(len(call.inputs)), arguments)
    writer.store(integer(len(call.outputs)), writer.at(arguments, WORD))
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
        writer.store(integer(site), writer.field(CONTEXT, "site"))
        failed = writer.call("tw_host_external", [CONTEXT, integer(call.external)], "i32")
        writer.unwind_if(writer.compare("icmp ne", failed, 0))
        return
    outputs = list(zip(call.outputs, counts[len(call.inputs) :], strict=True))
    for output, count in outputs:
        size = writer.binary("mul", count, dtypes.itemsize(output.tensor.dtype))
        writer.clear(registers.data(output), size)
    code = writer.load("ptr", writer.at(writer.table("externals"), WORD * call.external))
    status = writer.call(code, tensors, "i32")
    writer.call("tw_reset_float_mode", [])
    with writer.failing_if(writer.compare("icmp ne", status, 0)):
        writer.store(status, arguments)
        message = (f"`{external.name}` failed with status ", Blank("int32"))
        writer.fail(Status.FAILED, Site(call.span, message=message))
    for output, count in outputs:
        if output.tensor.dtype == "bool":
            writer.call("tw_normalize_bools", [registers.data(output), count])


def _describe(
    writer: Writer, registers: Registers, buffer: Register, tensor: Reg, shape: Reg, span: Span
) -> Reg:
    """Fill in a `DLTensor`, and give its number of elements."""
    rank, (code, bits) = buffer.tensor.rank, dlpack_type(buffer.tensor.dtype)
    strides, count = writer.at(shape, WORD * rank), integer(1)
    for axis, size in reversed(list(enumerate(registers.shape(buffer, span)))):
        writer.store(size, writer.at(shape, WORD * axis))
        writer.store(count, writer.at(strides, WORD * axis))
        count = writer.binary("mul", count, size)
    fields = {
        "data": registers.data(buffer),
        "device_type": integer(CPU, "i32"),
        "device_id": integer(0, "i32"),
        "ndim": integer(rank, "i32"),
        "code": integer(code, "i8"),
        "bits": integer(bits, "i8"),
        "lanes": integer(1, "i16"),
        "shape": shape,
        "strides": strides,
        "byte_offset": integer(0),
    }
    for name, value in fields.items():
        writer.store(value, writer.field(tensor, "dl_" + name))
    return count


def read_operands(run: Run) -> tuple[list[Operand], list[Operand]]:
    """The inputs and the outputs of the call that machine code is waiting on."""
    inputs, outputs = run.arguments(2)
    tensors = (DLTensor * (inputs + outputs)).from_address(run.context.arguments + _COUNTS)
    operands = [
        Operand(
            each.dl_data,
            tuple(words_at(each.dl_shape, each.dl_ndim)),
            dtypes.BY_DLPACK_TYPE[each.dl_code, each.dl_bits],
        )
        for each in tensors
    ]
    return operands[:inputs], operands[inputs:]
