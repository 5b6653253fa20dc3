"""Reads the values that need no evaluation: attributes and tensor literals."""

import math
from collections.abc import Mapping

import numpy as np

from twinvm.base.errors import ParseError, suggest
from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.nodes import Constant, Literal
from twinvm.ir.operator import Parameter
from twinvm.ir.text.metadata import ExpressionNode, Metadata
from twinvm.ir.text.numbers import Number, read_number, starts_number
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import Scanner
from twinvm.ir.text.tvm_habits import pass_over
from twinvm.ir.types import MAX_RANK, TypeParam

_COMPUTED_ELEMENTS = "for computed values, write `stack` in place of `tensor`: `stack([a, b])`"


class LiteralReader:
    def __init__(self, scanner: Scanner, types: TypeReader) -> None:
        self._scanner = scanner
        self._types = types
        self._scalars: dict[tuple[str, DType | None], Array] = {}
        self.metadata = Metadata(scanner)

    def attribute(
        self, into: dict[str, object], declared: Mapping[str, Parameter] | None = None
    ) -> bool:
        """Read `name=value` or `meta[relay.attrs.X][n]`, if that is what comes next."""
        scanner = self._scanner
        if scanner.kind != "name":
            return False
        if scanner.text == "meta" and scanner.code.startswith("[relay.attrs.", scanner.end):
            into.update(self.metadata.read_attributes(declared or {}))
            return True
        if scanner.peek() != "=":
            return False
        span = scanner.span()
        name = scanner.take("name", "an attribute")
        if name in into:
            scanner.fail(f"the attribute `{name}` is given twice", span=span)
        scanner.advance()
        if name == "virtual_device":
            pass_over(scanner)
            return True
        value = self.value()
        if not isinstance(value, np.ndarray | ExpressionNode):
            into[name] = value
        return True

    def value(self) -> object:
        """Read the value of an attribute."""
        scanner = self._scanner
        if scanner.text == "[":
            return tuple([self.value() for _ in scanner.items("[", "]")])
        if scanner.text == "(":
            if (size := scanner.attempt(self._types.dimension)) is not None:
                return size
            return tuple([self.value() for _ in scanner.items("(", ")")])
        if scanner.kind == "string":
            return scanner.take("string", "a string")
        if scanner.text in dtypes.ALL:
            return scanner.advance()
        if scanner.text in self._types.tensor_parameters:
            return TypeParam(scanner.advance())
        if scanner.accept("None") or (
            scanner.text not in self._types.symbols and scanner.accept("nullptr")
        ):
            return None
        if scanner.text == "meta":
            return self.metadata.read_reference()
        if scanner.text in ("true", "false", "none"):
            scanner.unexpected("a value", f"did you mean `{scanner.text.title()}`?")
        if scanner.kind == "local":
            scanner.unexpected("a value", "an attribute is fixed, so it cannot be a variable")
        start = scanner.start
        if starts_number(scanner.peek() if scanner.text == "-" else scanner.text):
            number = read_number(scanner)
            if scanner.text not in ("+", "-", "*", "/"):
                return number.as_python()
            scanner.seek(start)
        elif scanner.kind != "name" and scanner.text != "-":
            scanner.unexpected("a value")
        return self._types.dimension()

    def scalar(self, span: Span) -> Constant:
        number = read_number(self._scanner)
        spelling = number.digits, number.dtype
        if spelling not in self._scalars:
            dtype = number.natural_dtype
            try:
                self._scalars[spelling] = frozen(number.value(dtype), dtype)
            except ParseError:
                if number.dtype:
                    raise
                bound = dtypes.lowest if number.digits.startswith("-") else dtypes.highest
                nearest = frozen(bound(dtype), dtype)
                return Literal(nearest, number.digits, overflows=True, span=number.span)
        if number.dtype:
            return Constant(self._scalars[spelling], span=span)
        return Literal(self._scalars[spelling], number.digits, span=number.span)

    def tensor(self) -> Array:
        """Read `tensor([1, 2], dtype="int8", shape=[2, 1])`, whose attributes are optional."""
        scanner = self._scanner
        span = scanner.span()
        scanner.advance()
        numbers: list[Number] = []
        options: dict[str, object] = {}
        shape = None
        for _ in scanner.items("(", ")"):
            if shape is None:
                shape = self._elements(numbers, MAX_RANK)
            elif not self.attribute(options):
                scanner.unexpected("`dtype=` or `shape=`")
        if shape is None:
            scanner.fail("a tensor literal needs elements, as in `tensor([1, 2])`", span=span)
        dtype = self._dtype(options.pop("dtype", None), numbers, span)
        array = frozen([number.value(dtype) for number in numbers], dtype)
        array = self._reshaped(array, options.pop("shape", shape), span)
        for name in options:
            advice = suggest(name, ("dtype", "shape"))
            scanner.fail(f"`tensor` has no attribute `{name}`", advice, span)
        return array

    def _elements(self, into: list[Number], rank_left: int) -> tuple[int, ...]:
        scanner = self._scanner
        if scanner.text != "[":
            into.append(read_number(scanner, _COMPUTED_ELEMENTS if self._at_term() else None))
            if scanner.text in ("+", "-", "*", "/", "**"):
                scanner.unexpected("`,` or `]`", _COMPUTED_ELEMENTS)
            return ()
        if not rank_left:
            scanner.fail(f"a tensor has at most {MAX_RANK} dimensions")
        rows: list[tuple[int, ...]] = []
        for _ in scanner.items("[", "]"):
            start = scanner.start
            rows.append(self._elements(into, rank_left - 1))
            if rows[-1] != rows[0]:
                message = f"this row has shape {list(rows[-1])}, but the first has {list(rows[0])}"
                scanner.fail(message, span=scanner.span_at(start))
        return (len(rows), *(rows[0] if rows else ()))

    def _at_term(self) -> bool:
        scanner = self._scanner
        if scanner.kind == "name":
            return scanner.text in self._types.symbols or scanner.peek() == "("
        return scanner.kind in ("local", "global") or scanner.text in ("(", "-")

    def _dtype(self, given: object, numbers: list[Number], span: Span) -> DType:
        if given is not None and given not in dtypes.ALL:
            advice = suggest(str(given), dtypes.ALL)
            self._scanner.fail(f"there is no dtype named `{given}`", advice, span)
        stated = given or next((number.dtype for number in numbers if number.dtype), None)
        for number in numbers:
            if number.dtype not in (None, stated):
                message = f"this element is {number.dtype}, but the tensor is {stated}"
                self._scanner.fail(message, span=number.span)
        natural = {number.natural_dtype for number in numbers}
        widest = next((each for each in ("float32", "int64", "int32") if each in natural), None)
        return str(stated or widest or "float32")

    def _reshaped(self, array: Array, shape: object, span: Span) -> Array:
        if (
            isinstance(shape, tuple)
            and len(shape) <= MAX_RANK
            and all(type(size) is int and size >= 0 for size in shape)
            and math.prod(size or 1 for size in shape) * array.itemsize < 1 << 63
            and math.prod(shape) == array.size
        ):
            return array.reshape(shape)
        message = f"`shape` must be a list of sizes that multiply to {array.size}"
        raise ParseError(message, span)


def frozen(values: object, dtype: DType) -> Array:
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array
