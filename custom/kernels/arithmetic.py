"""Arithmetic in a kernel. It is that of the operator library, with NumPy's promotion of dtypes."""

import operator as python
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from twinvm.base.errors import TypeCheckError
from twinvm.custom.kernels.code import Code
from twinvm.custom.kernels.values import (
    BOOL,
    FLOAT,
    INT,
    Kind,
    Refusal,
    Scalar,
    View,
    describe,
    is_number,
    kind_of,
    promoted,
)
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.nodes import Literal, Operand
from twinvm.ir.loops.proofs import reach
from twinvm.ir.nodes import Atom, Block, Constant, OpCall, PrimCall, Var
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.ops.expansion import expand
from twinvm.ir.primitives import elementwise, indexing
from twinvm.ir.rounding import converted
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import TensorType

_RING = {"add": python.add, "subtract": python.sub, "multiply": python.mul}
_ORDERED: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "minimum": dims.minimum,
    "maximum": dims.maximum,
}
_COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "equal": python.eq,
    "not_equal": python.ne,
    "less": python.lt,
    "less_equal": python.le,
    "greater": python.gt,
    "greater_equal": python.ge,
}
_ON_CONSTANT_INTEGERS: Mapping[str, Callable[[int, int], int]] = {
    **_RING,
    "floor_divide": lambda a, b: b and a // b,
    "floor_mod": lambda a, b: b and a % b,
    "minimum": min,
    "maximum": max,
    "bitwise_and": python.and_,
    "bitwise_or": python.or_,
    "bitwise_xor": python.xor,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "right_shift": lambda a, b: a >> (b if b >= 0 else 63),
}
_ON_CONSTANT_FLOATS = {**_RING, "divide": python.truediv}


def as_int64(integer: int) -> int:
    """A constant that fits a uint64 keeps its bits."""
    if not -(1 << 63) <= integer < 1 << 64:
        raise Refusal("this integer does not fit 64 bits", help="write a large number as a float")
    return _wrapped(integer)


def _wrapped(integer: int) -> int:
    return (integer + (1 << 63)) % (1 << 64) - (1 << 63)


class Arithmetic:
    def __init__(self, code: Code) -> None:
        self._code = code

    def operand(self, value: object, dtype: DType | None = None) -> Operand:
        """A number, in `dtype` or else in its own."""
        own = kind_of(value).dtype
        if isinstance(value, int | float):
            if dtype in dtypes.FLOAT or not isinstance(value, float):
                return Literal.of(converted(np.asarray(value, own), dtype or own), dtype or own)
            operand: Operand = Literal.of(value, own)
        elif isinstance(value, DimExpr):
            operand = self._code.index(value)
        else:
            scalar = self._code.read(value) if isinstance(value, View) else value
            assert isinstance(scalar, Scalar)
            operand = scalar.operand
        return self._code.cast(operand, dtype or own)

    def converted(self, value: object, kind: Kind) -> object:
        if kind_of(value) == kind:
            return value
        if isinstance(value, int | float) and kind == FLOAT:
            return float(value)
        if isinstance(value, int | float) and kind == INT and abs(value) < 1 << 63:
            return int(value)
        return Scalar(self.operand(value, kind.dtype), kind.weak)

    def truth(self, value: object) -> bool | Scalar:
        if isinstance(value, int | float) or not (is_number(value) or isinstance(value, View)):
            return bool(value)
        return Scalar(self.operand(value, "bool"))

    def negation(self, value: object) -> bool | Scalar:
        truth = self.truth(value)
        if isinstance(truth, bool):
            return not truth
        return Scalar(self._code.apply(elementwise.bit_not, truth.operand))

    def choice(self, condition: Scalar, then: object, otherwise: object) -> object:
        if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
            return tuple(
                self.choice(condition, *pair) for pair in zip(then, otherwise, strict=True)
            )
        kind = promoted(map(kind_of, (then, otherwise)))
        arms = [self.operand(arm, kind.dtype) for arm in (then, otherwise)]
        return Scalar(self._code.select(condition.operand, *arms), kind.weak)

    def integer(self, value: object, what: str) -> Dim | Operand:
        if isinstance(value, int | DimExpr):
            return value + 0
        if not is_number(value) or kind_of(value).dtype not in dtypes.INTEGER:
            advice = "divide with `//`, or convert with `int`" if is_number(value) else None
            raise Refusal(f"{what} must be an integer, found {describe(value)}", help=advice)
        return self.operand(value, "int64")

    def compare(self, name: str, a: object, b: object) -> object:
        if isinstance(a, DimExpr) and a == b:
            a = b = 0
        if isinstance(a, int | float) and isinstance(b, int | float):
            return _COMPARISONS[name](a, b)
        kinds = [kind_of(a), kind_of(b)]
        dtype = promoted(kinds).dtype
        if INT in kinds and dtype in dtypes.INTEGER and dtype != "uint64":
            dtype = "int64"  # A Python integer need not fit the other operand's dtype.
        return Scalar(self._call(find_operator(name), [self.operand(x, dtype) for x in (a, b)]))

    def binary(self, name: str, a: object, b: object) -> object:
        kind = promoted([kind_of(a), kind_of(b)])
        if kind == BOOL and name.startswith("bitwise"):
            if isinstance(a, bool) and isinstance(b, bool):
                return bool(_ON_CONSTANT_INTEGERS[name](a, b))
            return self.function(name.replace("bitwise", "logical"), [a, b])
        if (exact := _without_code(name, a, b)) is not None:
            return exact
        if name == "power" and isinstance(b, int) and b < 0:
            b = float(b)
        if name == "power" and type(b) is int and b == 2:
            return self.binary("multiply", a, a)
        return self.function(
            name, [self.converted(a, INT) if kind == BOOL else a, b], name == "divide"
        )

    def unary(self, name: str, value: object) -> object:
        if isinstance(value, float) and name in ("negative", "abs"):
            return -value if name == "negative" else abs(value)
        if isinstance(value, int | DimExpr):
            negative = self.binary("subtract", 0, value)
            if name == "abs":
                return self.binary("maximum", value, negative)
            return negative if name == "negative" else self.binary("subtract", negative, 1)
        if kind_of(value) == BOOL and name == "bitwise_not":
            return self.negation(value)
        return self.function(name, [value])

    def function(self, name: str, args: Sequence[object], is_real: bool = False) -> Scalar:
        """An operator on numbers of one dtype, which is a float if it needs one or `is_real`."""
        operator = find_operator(name)
        kind = promoted(map(kind_of, args))
        if kind.dtype not in dtypes.FLOAT and (is_real or operator.accepts == dtypes.FLOAT):
            kind = promoted([kind, FLOAT])
        return Scalar(self._call(operator, [self.operand(x, kind.dtype) for x in args]), kind.weak)

    def operator(
        self, operator: Operator, args: Sequence[object], attributes: Mapping[str, object]
    ) -> Scalar:
        """A call of `tw.op`. As in the builder, only Python's numbers change their dtype."""
        kinds = list(map(kind_of, args))
        common = promoted(kinds)
        operands = [
            self.operand(x, common.dtype if k.weak else None)
            for x, k in zip(args, kinds, strict=True)
        ]
        result = self._call(operator, operands, attributes)
        return Scalar(result, common.weak and result.dtype == common.dtype and not attributes)

    def _call(
        self, operator: Operator, args: list[Operand], given: Mapping[str, object] | None = None
    ) -> Operand:
        code = self._code
        try:
            attributes = operator.bind(given or {}, code.span)
            params, block = _expansion(
                operator,
                tuple(arg.dtype for arg in args),
                tuple(attributes.items()),
                repr(attributes),
            )
        except TypeCheckError as error:
            raise Refusal(error.message, help=error.help) from None
        known: dict[Atom, Operand] = dict(zip(params, args, strict=True))

        def read(atom: Atom) -> Operand:
            return (
                Literal.of(atom.value, atom.type.dtype)
                if isinstance(atom, Constant)
                else known[atom]
            )

        for binding in block.bindings:
            var, call = binding.var, binding.value
            match call, var.type:
                case PrimCall(primitive, atoms), TensorType((), dtype) if primitive.elementwise:
                    known[var] = code.compute(primitive, dtype, *map(read, atoms))
                case PrimCall(indexing.take, (Constant(table), row)), TensorType(()):
                    known[var] = code.load(code.table(table), code.symbol_for(read(row)))
                case _:
                    raise Refusal(f"`{operator.name}` does not work element by element")
        return read(block.result)


@lru_cache(maxsize=1024)
def _expansion(
    operator: Operator, types: tuple[DType, ...], attributes: tuple[tuple[str, Any], ...], _: str
) -> tuple[tuple[Var, ...], Block]:
    """The last argument, the attributes as text, tells 0.0 from -0.0."""
    params = tuple(Var("", TensorType((), dtype)) for dtype in types)
    return params, expand(OpCall(operator, params, dict(attributes)), SymbolSupply())


def _without_code(name: str, a: object, b: object) -> object | None:
    """The result as a constant or a formula, if it is one."""
    if isinstance(a, int) and isinstance(b, int):
        if name == "power" and b >= 0:
            return as_int64(a ** (b if abs(a) <= 1 else min(b, 64)))
        if name in _ON_CONSTANT_INTEGERS:
            return _wrapped(_ON_CONSTANT_INTEGERS[name](a, b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        fold = _ON_CONSTANT_FLOATS.get(name)
        return fold and float(fold(np.float64(a), np.float64(b)))
    if isinstance(a, int | DimExpr) and isinstance(b, int | DimExpr):
        formula = _formula(name, a, b)
        return formula if formula is not None and _is_tame(formula) else None
    return None


def _formula(name: str, a: Dim, b: Dim) -> Dim | None:
    """Sums and products wrap just as the machine's do. The rest need operands that never wrap."""
    if name in _RING:
        formula: Dim = _RING[name](a, b)
        return formula
    if not all((*reach(a), *reach(b))):
        return None
    if name in _ORDERED:
        return _ORDERED[name](a, b)
    if name == "floor_divide" and isinstance(b, int):
        return dims.floor_divide(a, b)
    if name == "floor_divide" and dims.provably_at_most(0, b):
        # Cancelling a factor would be wrong when that is 0.
        quotient = dims.floor_divide(a, b)
        return quotient if quotient == dims.from_terms([((dims.Quotient(a, b),), 1)]) else None
    return a % b if name == "floor_mod" and isinstance(b, int) and b else None


def _is_tame(formula: Dim) -> bool:
    """Whether it is small, and wrapping can only make it less than it really is."""
    terms = dims.terms(formula)
    is_small = all(abs(c) < 1 << 62 for _, c in terms) and dims.measures(formula).parts < 100
    return is_small and reach(formula)[0]
