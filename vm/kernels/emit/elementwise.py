"""The elementwise primitives as LLVM instructions.

LLVM leaves division by zero, oversized shifts and out-of-range conversions undefined, so each is
given its meaning here. Nothing carries a fast-math flag.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.nodes import Compute, Literal
from twinvm.vm.llvm.text import FunctionText, Reg, element_type

Lowering: TypeAlias = Callable[[FunctionText, DType, Sequence[Reg]], Reg]


def literal(value: Literal) -> Reg:
    element = element_type(value.dtype)
    if element in ("float", "double"):
        return Reg(f"bitcast (i{dtypes.bits(value.dtype)} {value.bits} to {element})", element)
    return Reg(str(value.bits), element)


def lower(text: FunctionText, statement: Compute, args: Sequence[Reg]) -> Reg:
    name, target = statement.primitive.name, statement.target
    dtype = statement.operands[-1].dtype
    if name == "bitcast":
        return text.convert("bitcast", args[0], element_type(target.dtype), target.width)
    args = [text.splat(arg, target.width) for arg in args]
    if name == "cast":
        return _cast(text, args[0], dtype, target.dtype)
    if name in ("maximum", "minimum") and dtype in dtypes.FLOAT:
        for position, operand in enumerate(statement.operands):
            if isinstance(operand, Literal) and operand.value == operand.value:
                return _clamp(text, name, args[1 - position], args[position], operand)
    return _LOWERINGS[name](text, dtype, args)


def convert_half(text: FunctionText, x: Reg) -> Reg:
    """A float32 to the bits of a float16, or the reverse."""
    if x.element == "float":
        return text.convert("bitcast", text.convert("fptrunc", x, "half"), "i16")
    return text.convert("fpext", text.convert("bitcast", x, "half"), "float")


def _by_kind(dtype: DType, floating: str, signed: str, unsigned: str) -> str:
    return floating if dtype in dtypes.FLOAT else signed if dtype in dtypes.SIGNED else unsigned


def _binary(floating: str, integer: str) -> Lowering:
    return lambda text, dtype, args: text.binary(_by_kind(dtype, floating, integer, integer), *args)


def _comparison(floating: str, signed: str, unsigned: str) -> Lowering:
    predicates = f"fcmp {floating}", f"icmp {signed}", f"icmp {unsigned}"
    return lambda text, dtype, args: text.compare(_by_kind(dtype, *predicates), *args)


def _intrinsic(floating: str, signed: str = "", unsigned: str = "") -> Lowering:
    return lambda text, dtype, args: text.overloaded(
        _by_kind(dtype, floating, signed, unsigned), *args
    )


def _negative(text: FunctionText, dtype: DType, args: Sequence[Reg]) -> Reg:
    (x,) = args
    if dtype in dtypes.FLOAT:
        return text.define(f"fneg {x}", x.element, x.width)
    return text.binary("sub", x.constant(0), x)


def _absolute(text: FunctionText, dtype: DType, args: Sequence[Reg]) -> Reg:
    if dtype in dtypes.SIGNED:
        return text.overloaded("abs", args[0], Reg("false", "i1"))
    return text.overloaded("fabs", *args) if dtype in dtypes.FLOAT else args[0]


def _division(opcode: str) -> Lowering:
    def lowering(text: FunctionText, dtype: DType, args: Sequence[Reg]) -> Reg:
        x, y = args
        if dtype in dtypes.FLOAT:
            # LLVM 22 takes a lane in which it knows both operands to be 0 for a 0, and not for a
            # NaN, and then drops the `select` that leaves that lane out of a sum.
            result = text.binary("f" + opcode, x, y)
            return text.overloaded("arithmetic.fence", result) if x.width > 1 else result
        # 0 and -1 can trap. Dividing by 1 instead gives the right remainder, and a quotient that
        # only needs multiplying by the divisor.
        if dtype in dtypes.SIGNED:
            traps = text.compare("icmp ule", text.binary("add", y, 1), y.constant(1))
        else:
            traps = text.compare("icmp eq", y, 0)
        safe = text.select(traps, y.constant(1), y)
        result = text.binary(_by_kind(dtype, "", "s", "u") + opcode, x, safe)
        return result if opcode == "rem" else text.select(traps, text.binary("mul", x, y), result)

    return lowering


def _shift(signed: str, unsigned: str) -> Lowering:
    def lowering(text: FunctionText, dtype: DType, args: Sequence[Reg]) -> Reg:
        x, count = args
        opcode, last = _by_kind(dtype, "", signed, unsigned), x.constant(dtypes.bits(dtype) - 1)
        if opcode == "ashr":
            return text.binary(opcode, x, text.overloaded("umin", count, last))
        fits = text.compare("icmp ule", count, last)
        return text.select(fits, text.binary(opcode, x, count), x.constant(0))

    return lowering


def _select(text: FunctionText, dtype: DType, args: Sequence[Reg]) -> Reg:
    condition, then, otherwise = args
    if dtype in dtypes.FLOAT and then.width == 1:
        # Unoptimised, LLVM 22 would fold a load of it into a blend, which reads 16 bytes.
        then = text.define(f"freeze {then}", then.element)
    return text.select(condition, then, otherwise)


def _clamp(text: FunctionText, name: str, x: Reg, bound: Reg, known: Literal) -> Reg:
    """An extremum with a number known now is one comparison, which a NaN fails and so survives."""
    is_maximum = name == "maximum"
    winning_zero = 0 if is_maximum else 1 << (dtypes.bits(known.dtype) - 1)
    predicate = ("ol" if is_maximum else "og") + ("e" if known.bits == winning_zero else "t")
    return text.select(text.compare(f"fcmp {predicate}", x, bound), bound, x)


def _cast(text: FunctionText, x: Reg, source: DType, target: DType) -> Reg:
    element = element_type(target)
    widening = dtypes.bits(target) > dtypes.bits(source) or source == "bool"
    if target == "bool":
        return _LOWERINGS["not_equal"](text, source, [x, x._replace(name="zeroinitializer")])
    if element == x.element:
        return x
    if target in dtypes.FLOAT:
        resize = "fpext" if widening else "fptrunc"
        return text.convert(_by_kind(source, resize, "sitofp", "uitofp"), x, element)
    if source in dtypes.FLOAT:
        return _saturate(text, x, source, target)
    return text.convert(_by_kind(source, "", "sext", "zext") if widening else "trunc", x, element)


def _saturate(text: FunctionText, x: Reg, source: DType, target: DType) -> Reg:
    """What `llvm.fptosi.sat` means, in a form that stays in vector registers."""
    low, high = dtypes.lowest(target), dtypes.highest(target)
    zero, floor, top, ceiling = (
        text.splat(literal(Literal.of(float(bound), source)), x.width)
        for bound in (0, low, high, high + 1)
    )
    if dtypes.bits(target) < 32:
        # Both bounds are exact as floats, and every vector unit converts to signed 32 bits.
        if low:
            x = text.select(text.compare("fcmp ord", x, x), x, zero)
        x = text.select(text.compare("fcmp ogt", x, floor), x, floor)
        x = text.select(text.compare("fcmp olt", x, top), x, top)
        return text.convert("trunc", text.convert("fptosi", x, "i32"), element_type(target))
    plain = text.convert(_by_kind(target, "", "fptosi", "fptoui"), x, element_type(target))
    below = text.select(text.compare("fcmp ord", x, x), plain.constant(low), plain.constant(0))
    bounded = text.select(text.compare("fcmp ogt", x, floor), plain, below)
    return text.select(text.compare("fcmp oge", x, ceiling), plain.constant(high), bounded)


_LOWERINGS: dict[str, Lowering] = {
    "add": _binary("fadd", "add"),
    "subtract": _binary("fsub", "sub"),
    "multiply": _binary("fmul", "mul"),
    "negative": _negative,
    "absolute": _absolute,
    "divide": _division("div"),
    "remainder": _division("rem"),
    **{name: _intrinsic(name) for name in ("fma", "sqrt", "floor", "ceil", "trunc", "rint")},
    "maximum": _intrinsic("maximum", "smax", "umax"),
    "minimum": _intrinsic("minimum", "smin", "umin"),
    "equal": _comparison("oeq", "eq", "eq"),
    "not_equal": _comparison("une", "ne", "ne"),
    "less": _comparison("olt", "slt", "ult"),
    "less_equal": _comparison("ole", "sle", "ule"),
    "bit_and": _binary("", "and"),
    "bit_or": _binary("", "or"),
    "bit_xor": _binary("", "xor"),
    "bit_not": lambda text, _, args: text.binary("xor", args[0], -1),
    "shift_left": _shift("shl", "shl"),
    "shift_right": _shift("ashr", "lshr"),
    "select": _select,
}
