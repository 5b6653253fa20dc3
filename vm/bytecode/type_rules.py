"""The type rule of each instruction.

Sizes are proved before bytecode is made, partly by checks that run. So two types agree here unless
they differ in structure, dtype or rank, or in a size that cannot be equal.
"""

from collections.abc import Sequence

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType, dtype_of
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    components,
    erased,
    map_dims,
)
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Register, Role, is_counted
from twinvm.vm.bytecode.program import Bytecode, Function
from twinvm.vm.bytecode.records import Records


class FaultError(Exception):
    """What is wrong with one instruction."""


def expect(condition: object, fault: str) -> None:
    if not condition:
        raise FaultError(fault)


@attrs.frozen
class TypeRules:
    program: Bytecode
    records: Records

    def check(self, instruction: op.Instruction, function: Function) -> None:
        match instruction:
            case op.CallKernel():
                self._kernel(instruction)
            case op.LoadConstant(dst, index):
                expect(0 <= index < len(self.program.constants), "there is no such constant")
                value = self.program.constants[index]
                expect(value.flags.c_contiguous, "the constant is not dense")
                _agree(TensorType(value.shape, dtype_of(value)), dst.type)
            case op.Retain(src) | op.Release(src):
                expect(is_counted(src.type), "a scalar has no references")
            case op.Allocate(dst):
                expect(_tensor(dst).rank, "a scalar needs no memory")
            case op.View(dst, src, offset):
                _inside(_tensor(dst), _tensor(src), offset)
            case op.Move(dst, src):
                # Only here may a failed check stand between the types, or the code be unreachable.
                _agree(erased(src.type), dst.type)
            case op.Recycle(dst, src) | op.Compact(dst, src):
                expect(_tensor(dst).rank, "a scalar needs no memory")
                _agree(src.type, dst.type)
            case op.Append(dst, front, back, axis):
                _joins(_tensor(front), _tensor(back), axis, _tensor(dst))
            case op.GetExtent(dst, src, axis):
                expect(0 < axis < _tensor(src).rank, f"{src} has no inner axis {axis}")
                _scalar(dst, ["int64"])
            case op.Reshape(dst, src):
                _same_elements(_tensor(src), _tensor(dst))
            case op.CallExternal(index, inputs, outputs):
                expect(0 <= index < len(self.program.externals), "there is no such external")
                for buffer in inputs + outputs:
                    _tensor(buffer)
            case op.BindAxis(_, src, axis):
                expect(0 <= axis < _tensor(src).rank, f"{src} has no axis {axis}")
            case op.BindScalar(_, src):
                _scalar(src, ["int64"])
            case op.JumpUnless(condition) | op.Check(condition):
                _scalar(condition, dtypes.BOOL)
            case op.Pack(dst, fields, tag):
                _all_agree(fields, self._fields(dst, tag))
            case op.GetField(dst, src, index, tag):
                types = self._fields(src, tag)
                expect(0 <= index < len(types), f"{src} has no field {index}")
                _agree(types[index], dst.type)
            case op.Switch(src, targets):
                expect(isinstance(src.type, AdtType), f"{src} is not of a data type")
                expect(len(targets) == self._alternatives(src), "it needs a label per constructor")
            case op.MakeClosure(dst, name, captures, sizes):
                type_ = self._function(name, sizes)
                _all_agree(captures, type_.params[: len(captures)])
                _agree(FunctionType(type_.params[len(captures) :], type_.result), dst.type)
            case op.CallOnce(dst, name, args, sizes):
                _call(self._function(name, sizes), args, dst.type)
                if not args or not all(isinstance(r.type, AdtType) for r in (args[-1], dst)):
                    raise FaultError("its last argument and its result must be of data types")
            case op.Call(dst, name, args, sizes):
                _call(self._function(name, sizes), args, dst.type)
            case op.TailCall(name, args, sizes):
                _call(self._function(name, sizes), args, function.result_type)
            case op.CallClosure(dst, closure, args):
                _call(closure.type, args, dst.type)
            case op.TailCallClosure(closure, args):
                _call(closure.type, args, function.result_type)
            case op.Return(src):
                _agree(src.type, function.result_type)
        for piece in instruction.operands(Role.QUOTE):
            if isinstance(piece, Register):
                _scalar(piece, dtypes.INTEGER)

    def _kernel(self, call: op.CallKernel) -> None:
        expect(0 <= call.kernel < len(self.program.kernels), "there is no such kernel")
        kernel = self.program.kernels[call.kernel]
        expect(len(call.dims) == len(kernel.dims), f"the kernel takes {len(kernel.dims)} sizes")
        sizes = dict(zip(kernel.dims, call.dims, strict=True))
        for kind, buffers, declared in (
            ("inputs", call.inputs, kernel.inputs),
            ("outputs", call.outputs, kernel.outputs),
            ("scratch buffers", call.scratch, kernel.scratch),
        ):
            expect(len(buffers) == len(declared), f"the kernel has {len(declared)} {kind}")
            for buffer, type_ in zip(buffers, declared, strict=True):
                _same_elements(_tensor(buffer), type_.with_sizes(sizes))

    def _function(self, name: str, sizes: Sequence[Dim]) -> FunctionType:
        expect(name in self.program.functions, "there is no such function")
        callee = self.program.functions[name]
        expect(len(sizes) == len(callee.dim_params), f"it takes {len(callee.dim_params)} sizes")
        values = dict(zip(callee.dim_params, sizes, strict=True))
        type_: Type = FunctionType(tuple(param.type for param in callee.params), callee.result_type)
        type_ = map_dims(type_, lambda dim: dims.substitute(dim, values)) if values else type_
        assert isinstance(type_, FunctionType)
        return type_

    def _fields(self, register: Register, tag: int) -> tuple[Type, ...]:
        expect(0 <= tag < self._alternatives(register), f"{register.type} has no tag {tag}")
        return self.records.of(register.type, tag).fields

    def _alternatives(self, register: Register) -> int:
        match register.type:
            case TupleType():
                return 1
            case AdtType(name) if name in self.program.types:
                return len(self.program.types[name].constructors)
        raise FaultError(f"{register} is {register.type}, which has no fields")


def _call(callee: Type, args: Sequence[Register], result: Type) -> None:
    if not isinstance(callee, FunctionType):
        raise FaultError(f"{callee} cannot be called")
    _all_agree(args, callee.params)
    _agree(callee.result, result)


def _tensor(register: Register) -> TensorType:
    if not isinstance(register.type, TensorType):
        raise FaultError(f"{register} is {register.type}, not a tensor")
    return register.type


def _scalar(register: Register, allowed: Sequence[DType]) -> None:
    if (type_ := _tensor(register)).rank or type_.dtype not in allowed:
        raise FaultError(f"{register} is {type_}, not a scalar of {' or '.join(allowed)}")


def _all_agree(registers: Sequence[Register], types: Sequence[Type]) -> None:
    expect(len(registers) == len(types), f"it needs {len(types)} values, not {len(registers)}")
    for register, type_ in zip(registers, types, strict=True):
        _agree(register.type, type_)


def _agree(found: Type, wanted: Type) -> None:
    if not _may_equal(found, wanted):
        raise FaultError(f"{found} is used as {wanted}")


def _may_equal(a: Type, b: Type) -> bool:
    if a == b:
        return True
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return (a.dtype, a.rank) == (b.dtype, b.rank) and not any(map(_differ, a.shape, b.shape))
    if isinstance(a, AdtType) and isinstance(b, AdtType) and a.name != b.name:
        return False
    if type(a) is not type(b) or len(components(a)) != len(components(b)):
        return False
    return all(map(_may_equal, components(a), components(b)))


def _differ(a: Dim, b: Dim) -> bool:
    return a != b and dims.ANY not in (a, b) and isinstance(a - b, int)


def _same_elements(found: TensorType, wanted: TensorType) -> None:
    if found == wanted:
        return
    is_sized = dims.ANY not in found.shape + wanted.shape
    if found.dtype != wanted.dtype or (is_sized and _differ(found.size, wanted.size)):
        raise FaultError(f"{found} is used as {wanted}")


def _joins(front: TensorType, back: TensorType, axis: int, whole: TensorType) -> None:
    expect(0 <= axis < whole.rank == front.rank == back.rank, f"they have no common axis {axis}")
    length = front.shape[axis] + back.shape[axis]
    for part in (front, back):
        _agree(TensorType((*part.shape[:axis], length, *part.shape[axis + 1 :]), part.dtype), whole)


def _inside(view: TensorType, whole: TensorType, offset: Dim) -> None:
    expect(whole.rank, "a scalar cannot be viewed")
    item_size = dtypes.itemsize(view.dtype)
    expect(not isinstance(offset, int) or offset % item_size == 0 <= offset, "it is misaligned")
    if dims.ANY not in view.shape + whole.shape:
        room = whole.size * dtypes.itemsize(whole.dtype) - offset - view.size * item_size
        expect(not isinstance(room, int) or room >= 0, "it reaches past the end")
