"""The instruction that advances a vector of chains, and the form in which it takes its operands.

Wrapping sums are the same in any grouping, so small integers may take several links in one step.
"""

from collections.abc import Callable

import attrs

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.builder import LoopBuilder
from twinvm.ir.loops.nodes import Literal, Operand, Value
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Apply, Formula, Read
from twinvm.vm.kernels.group import Group
from twinvm.vm.kernels.schedules.contraction.constants import is_constant
from twinvm.vm.kernels.schedules.contraction.operands import Range, fits, range_of
from twinvm.vm.kernels.schedules.writer import KernelWriter
from twinvm.vm.llvm.machine import Machine

LONGEST_BUNCH = 4

_PMADDWD = {
    4: "llvm.x86.sse2.pmadd.wd",
    8: "llvm.x86.avx2.pmadd.wd",
    16: "llvm.x86.avx512.pmaddw.d.512",
}

_PMADDUBSW = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}

_FUSED = Decision("arithmetic: fused multiply-add")
_WRAPPING = Decision("arithmetic: whole integers")
_PAIRS = Decision("arithmetic: pairs of 16 bits", needs=("x86_64",))
_BYTES = Decision("arithmetic: fours of 8 bits", needs=("avx512vnni", "avxvnni", "dotprod"))
_SHIFTED = Decision("arithmetic: left operand shifted into range", needs=_BYTES.needs)
_BUNCHES = Decision("arithmetic: small bytes, added in 16 bits", ("avx2",), unless=_BYTES.needs)
_ZERO_POINT = Decision("arithmetic: a run-time zero point is taken out", ("avx2", "dotprod"))


def multiply_add(loops: LoopBuilder, total: Operand, a: Operand, b: Operand) -> Value:
    if _FUSED.made_if(total.dtype in dtypes.FLOAT):
        return loops.apply(prim.fma, a, b, total)
    _WRAPPING.made()
    return loops.apply(prim.add, loops.apply(prim.multiply, a, b), total)


def _pairs(loops: LoopBuilder, total: Operand, a: Operand, b: Operand) -> Value:
    _PAIRS.made()
    return _added(loops, total, loops.intrinsic(_PMADDWD[total.width], "int32", total.width, a, b))


def _small_bytes(loops: LoopBuilder, total: Operand, a: Operand, b: Operand) -> Value:
    """Its `total` has 16 bits."""
    _BUNCHES.made()
    name = _PMADDUBSW[total.width // 2]
    return _added(loops, total, loops.intrinsic(name, "int16", total.width, a, b))


def settled(loops: LoopBuilder, total: Operand, partial: Operand) -> Value:
    """`total`, plus the sums of 16 bits that a bunch of steps has left."""
    return _pairs(loops, total, partial, loops.variable(1, "int16", partial.width))


def _added(loops: LoopBuilder, total: Operand, products: Operand) -> Value:
    """Unfenced, LLVM regroups the additions of neighbouring steps, and runs out of registers."""
    floats = loops.bitcast(loops.apply(prim.add, products, total), "float32")
    fence = f"llvm.arithmetic.fence.v{floats.width}f32"
    return loops.bitcast(loops.intrinsic(fence, "float32", floats.width, floats), total.dtype)


def _vnni(loops: LoopBuilder, total: Operand, a: Operand, b: Operand) -> Value:
    _BYTES.made()
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.width}"
    return loops.intrinsic(name, "int32", total.width, total, a, b)


def _sdot(loops: LoopBuilder, total: Operand, a: Operand, b: Operand) -> Value:
    _BYTES.made()
    return loops.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", "int32", 4, total, b, a)


@attrs.frozen
class Arithmetic:
    dtype: DType
    """Of the sums."""
    width: int
    left: DType
    right: DType
    step: Callable[[LoopBuilder, Operand, Operand, Operand], Value] = multiply_add
    temporaries: int = 0
    """The vector registers that a step needs beside its operands."""
    by_lane: bool = False
    """Whether a step can take its left operand from any lane of a register."""
    shift: int = 0
    """Added to the left operand to make it fit. Each sum is then too large by a known amount."""
    zero_point: Formula | None = None
    """The same, for a number that is known only at run time. It is alike at every position."""
    bunch: int = 0
    """If set, so many steps at a time add up in sums of their own, which are then `settled`."""

    @property
    def depth(self) -> int:
        """The links in one step."""
        return dtypes.itemsize(self.dtype) // dtypes.itemsize(self.left)

    def as_left(self, formula: Formula) -> Formula:
        steps = list(formula.steps)
        if self.zero_point:
            _ZERO_POINT.made()
            point = len(self.zero_point.steps) - 1
            steps.append(Apply(prim.add, (len(steps) - 1, point), self.dtype))
        if _SHIFTED.made_if(self.shift):
            steps.append(Literal.of(self.shift, self.dtype))
            steps.append(Apply(prim.add, (len(steps) - 2, len(steps) - 1), self.dtype))
        if self.left != self.dtype:
            steps.append(Apply(prim.cast, (len(steps) - 1,), self.left))
        return attrs.evolve(formula, steps=tuple(steps))


def choose_arithmetic(
    writer: KernelWriter, left: Formula, right: Formula, may_shift: bool = True
) -> Arithmetic:
    machine, group = writer.machine, writer.group
    dtype = left.dtype
    width = max(machine.vector_bytes // dtypes.itemsize(dtype), 1)
    by_lane = machine.architecture == "aarch64" and width <= 4
    plain = Arithmetic(dtype, width, dtype, dtype, multiply_add, dtype in dtypes.INTEGER, by_lane)
    if dtype != "int32" or not is_constant(right, group):
        return plain
    lefts, rights = range_of(left, group), range_of(right, group)
    is_matmul = group.stage.primitive is contraction.matmul
    bunch = _bunch_for(right, group) if is_matmul else 0
    if fits(rights, "int8") and (bytewise := _bytewise(machine, width, bunch)):
        shift = _shift_into(lefts, bytewise.left)
        if shift == 0 or (shift and may_shift):
            return attrs.evolve(bytewise, shift=shift)
        if is_matmul and (terms := _less_zero_point(left)):
            shift = _shift_into(range_of(terms[0], group), bytewise.left)
            if shift is not None:
                return attrs.evolve(bytewise, shift=shift, zero_point=terms[1])
    if machine.architecture == "x86_64" and fits(lefts, "int16") and fits(rights, "int16"):
        return Arithmetic(dtype, width, "int16", "int16", _pairs, temporaries=1)
    return plain


def _bunch_for(right: Formula, group: Group) -> int:
    facts = [group.slots[read.slot].constant for read in right.reads]
    return min((each.small_run for each in facts if each), default=0) // 2


def _less_zero_point(formula: Formula) -> tuple[Formula, Formula] | None:
    """If it subtracts one number from every element: the two sides of that difference."""
    is_uniform: list[bool] = []
    for step in formula.steps:
        match step:
            case Apply(_, args):
                is_uniform.append(all(is_uniform[arg] for arg in args))
            case Read(_, offset, _, guard):
                is_uniform.append(isinstance(offset, int) and guard is None)
            case _:
                is_uniform.append(isinstance(step, Literal))
    match formula.steps[-1]:
        case Apply(prim.subtract, (x, point)) if is_uniform[point]:
            first, second = (Formula(formula.shape, formula.steps[: n + 1]) for n in (x, point))
            return first, second
    return None


def _bytewise(machine: Machine, width: int, bunch: int) -> Arithmetic | None:
    if machine.has("avx512vnni") or (machine.has("avxvnni") and width == 8):
        return Arithmetic("int32", width, "uint8", "int8", _vnni)
    if machine.has("dotprod"):
        return Arithmetic("int32", width, "int8", "int8", _sdot, by_lane=True)
    if bunch and machine.has("avx2"):
        return Arithmetic("int32", width, "uint8", "int8", _small_bytes, 2, bunch=bunch)
    return None


def _shift_into(values: Range, dtype: DType) -> int | None:
    """What to add so that `values`, and the 0 of padding, fit in `dtype`."""
    low, high = min(values[0], 0), max(values[1], 0)
    shift = 0 if fits((low, high), dtype) else int(dtypes.lowest(dtype) - low)
    return shift if high + shift <= dtypes.highest(dtype) else None
