"""Reads types and the dimensions in them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from twinvm.base.errors import counted, suggest
from twinvm.base.nesting import MAX_NESTING
from twinvm.base.source import Span
from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.symbol_names import is_spellable
from twinvm.ir.text.namespace import Alias, Namespace
from twinvm.ir.text.numbers import SUFFIXES, read_number
from twinvm.ir.text.scanner import Scanner, abridged
from twinvm.ir.types import (
    MAX_RANK,
    MAX_TYPE_SIZE,
    AdtType,
    FunctionType,
    Hole,
    TensorPattern,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    components,
    instantiate,
    type_symbols,
)

NOT_SYMBOLS = ("_", "None", "Any")
"""Other languages' ways to write `?`. As names, they would make unrelated sizes equal."""

_SMALL_INTEGER = re.compile("[0-9]{1,18}")
_NICKNAMES = SUFFIXES | {"float": "float32", "double": "float64", "int": "int32"}


class TypeReader:
    def __init__(self, scanner: Scanner, namespace: Namespace) -> None:
        self._scanner = scanner
        self._namespace = namespace
        self._parameters: tuple[str, ...] = ()
        self.symbols: set[str] = set()
        """The names of the dimensions read so far."""
        self.tensor_parameters: set[str] = set()
        """The type parameters in scope that have stood for a shape or a dtype."""

    @contextmanager
    def parameters(self) -> Iterator[tuple[str, ...]]:
        """Read an optional `[A, B]`, whose names are types inside the `with`."""
        scanner, outer = self._scanner, self._parameters
        names: dict[str, None] = {}
        for _ in scanner.items("[", "]") if scanner.text == "[" else ():
            span = scanner.span()
            name = self.new_name("a type parameter")
            if name in names or name in outer:
                scanner.fail(f"there is already a type parameter `{name}`", span=span)
            names[name] = None
        self._parameters = (*outer, *names)
        yield tuple(names)
        self._parameters = outer
        self.tensor_parameters -= names.keys()

    def new_name(self, wanted: str) -> str:
        if self._scanner.text in ("Tensor", "fn", "_", *dtypes.ALL):
            self._scanner.unexpected(wanted, "that name is built in")
        return self._scanner.take("name", wanted)

    def annotation(self, introducer: str) -> Type:
        return self.type() if self._scanner.accept(introducer) else Hole()

    def type(self) -> Type:
        scanner = self._scanner
        if scanner.text in dtypes.ALL:
            return TensorType((), scanner.advance())
        if scanner.text == "(":
            return TupleType(self.types("(", ")"))
        if scanner.accept("Tensor"):
            return self._tensor()
        if scanner.accept("_"):
            return Hole()
        if scanner.accept("fn"):
            params = self.types("(", ")")
            scanner.expect("->", "and the result's type")
            scanner.enter("brackets")
            result = self.type()
            scanner.leave("brackets")
            return FunctionType(params, result)
        return self._named()

    def types(self, opening: str, closing: str) -> tuple[Type, ...]:
        return tuple([self.type() for _ in self._scanner.items(opening, closing)])

    def _named(self) -> Type:
        scanner, known = self._scanner, self._namespace.types
        span = scanner.span()
        name = scanner.take("name", "a type")
        if name in self._parameters and scanner.text != "[":
            return TypeParam(name)
        args = self.types("[", "]") if scanner.text == "[" else ()
        if alias := self._namespace.aliases.get(name):
            return self._spelled_out(name, alias, args, span)
        if name not in known:
            candidates = [
                *known,
                *self._namespace.aliases,
                *self._parameters,
                *dtypes.ALL,
                "Tensor",
            ]
            declare = f"declare a type parameter as in `def @f[{abridged(name)}](...)`"
            advice = _suggest_dtype(name, candidates) or (declare if len(name) == 1 else None)
            scanner.fail(f"there is no type named `{abridged(name)}`", advice, span)
        self._check_count(name, len(known[name].type_params), len(args), span)
        return AdtType(known[name].name, args)

    def _check_count(self, name: str, wanted: int, found: int, span: Span) -> None:
        if found != wanted:
            message = f"`{name}` takes {counted(wanted, 'type argument')}, found {found}"
            self._scanner.fail(message, span=span)

    def _spelled_out(self, name: str, alias: Alias, args: tuple[Type, ...], span: Span) -> Type:
        self._check_count(name, len(alias.type_params), len(args), span)
        type_ = instantiate(alias.type, dict(zip(alias.type_params, args, strict=True)))
        # A few short aliases can stand for a type of any size.
        level, size = [type_], 0
        for _ in range(MAX_NESTING):
            level = [part for each in level for part in components(each)]
            if not level or (size := size + len(level)) > MAX_TYPE_SIZE:
                break
        if level:
            self._scanner.fail(f"spelled out, `{name}` is too large a type", span=span)
        self.symbols.update(type_symbols(type_))
        return type_

    def _tensor(self) -> Type:
        scanner = self._scanner
        scanner.expect("[", "as in `Tensor[(2, 3), float32]`")
        span = scanner.span()
        shape: Shape | str
        if scanner.text == "(":
            shape = tuple([self._size() for _ in scanner.items("(", ")")])
            if len(shape) > MAX_RANK:
                scanner.fail(f"a tensor has at most {MAX_RANK} dimensions", span=span)
        else:
            shape = self._tensor_parameter(
                "a shape", "write a tensor type as `Tensor[(2, 3), float32]`"
            )
        scanner.expect(",", "and a dtype")
        if scanner.text in dtypes.ALL:
            dtype = scanner.advance()
        else:
            near = (
                None
                if scanner.text in self._parameters
                else _suggest_dtype(scanner.text, list(dtypes.ALL))
            )
            dtype = self._tensor_parameter(
                "a dtype", near or f"the dtypes are {', '.join(dtypes.ALL)}"
            )
        scanner.expect("]")
        if isinstance(shape, str) or dtype not in dtypes.ALL:
            return TensorPattern.of(shape, dtype)
        return TensorType(shape, dtype)

    def _tensor_parameter(self, wanted: str, advice: str) -> str:
        scanner = self._scanner
        if scanner.text not in self._parameters:
            if len(scanner.text) == 1 and scanner.text.isupper():
                advice = f"declare a type parameter as in `def @f[{scanner.text}](...)`"
            scanner.unexpected(wanted, advice)
        self.tensor_parameters.add(scanner.text)
        return scanner.advance()

    def _size(self) -> Dim:
        scanner = self._scanner
        if scanner.accept("?"):
            return dims.ANY
        start, end = scanner.start, scanner.end
        size = self.dimension()
        if isinstance(size, int) and size < 0:
            advice = "write `?` or a name for a size that is known only at run time"
            scanner.fail(
                f"a size cannot be negative, found {size}",
                advice,
                scanner.span_at(start, end - start),
            )
        return size

    def dimension(self) -> Dim:
        scanner = self._scanner
        result = self._product()
        while scanner.text in ("+", "-"):
            span = scanner.span()
            sign = 1 if scanner.advance() == "+" else -1
            result = self._within_limits(result + sign * self._product(), span)
        return result

    def _product(self) -> Dim:
        scanner = self._scanner
        result = self._factor()
        while scanner.text in ("*", "/"):
            span = scanner.span()
            operator, right = scanner.advance(), self._factor()
            if operator == "/" and right == 0:
                scanner.fail("this dimension divides by zero", span=span)
            result = result * right if operator == "*" else dims.floor_divide(result, right)
            result = self._within_limits(result, span)
        return result

    def _factor(self) -> Dim:
        scanner = self._scanner
        sign = -1 if scanner.accept("-") else 1
        if scanner.kind == "number":
            if _SMALL_INTEGER.fullmatch(scanner.text):  # Most of a model's text, so worth speed.
                return sign * int(scanner.advance())
            return sign * int(read_number(scanner).value("int64"))
        span = scanner.span()
        if scanner.text == "(":
            inner = [self.dimension() for _ in scanner.items("(", ")")]
            if len(inner) != 1:
                scanner.fail("expected one dimension in these parentheses", span=span)
            return sign * inner[0]
        if scanner.text in NOT_SYMBOLS:
            scanner.unexpected("a dimension", "in a type, write `?` for any size")
        name = scanner.take("name", "a dimension")
        if scanner.text != "(":
            if not is_spellable(name):
                scanner.fail("a dimension's name cannot be empty or start with ? or #", span=span)
            self.symbols.add(name)
            return sign * dims.symbol(name)
        if name not in dims.EXTREMA:
            advice = f"dimensions may use {', '.join(dims.EXTREMA)}"
            scanner.fail(f"there is no function `{abridged(name)}` on dimensions", advice, span)
        operands = [self.dimension() for _ in scanner.items("(", ")")]
        if not 1 <= len(operands) <= MAX_RANK:
            scanner.fail(f"`{name}` takes 1 to {MAX_RANK} dimensions", span=span)
        return sign * self._within_limits(dims.EXTREMA[name](*operands), span)

    def _within_limits(self, dim: Dim, span: Span) -> Dim:
        if any(abs(coefficient) > dtypes.highest("int64") for _, coefficient in dims.terms(dim)):
            self._scanner.fail("this dimension does not fit in int64", span=span)
        if dims.measures(dim).parts > dims.MOST_WRITTEN_PARTS:
            message = f"multiplied out, this dimension has over {dims.MOST_WRITTEN_PARTS} parts"
            self._scanner.fail(message, span=span)
        return dim


def _suggest_dtype(name: str, candidates: list[str]) -> str | None:
    return suggest(_NICKNAMES.get(name, name), candidates)
