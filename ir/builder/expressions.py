"""Expressions, and what Python's operators and literals mean among them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from twinvm.base.errors import ArgumentError, TypeCheckError
from twinvm.base.floatenv import ieee_environment
from twinvm.ir import dims, dtypes, nodes
from twinvm.ir.attributes import Attributes
from twinvm.ir.builder import preview
from twinvm.ir.builder.constants import constant_array, is_number
from twinvm.ir.builder.location import here
from twinvm.ir.builder.types import DimLike, TypeLike, as_dtype, as_shape, as_type
from twinvm.ir.dims import Dim, DimExpr, Shape
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.inference.extent import Extents
from twinvm.ir.inference.operators import exact_operator_type
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.syntax.members import Member
from twinvm.ir.syntax.subscripts import Item, Slice, subscript, update
from twinvm.ir.text.prelude import prelude_types
from twinvm.ir.types import LIST, AdtType, Hole, TensorType, TupleType, Type, writable


def _infix(name: str, reflected: bool = False) -> Callable[[Expr, ExprLike], Expr]:
    def method(self: Expr, other: ExprLike) -> Any:
        if not isinstance(other, Expr | int | float | DimExpr | np.ndarray | np.generic):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        return apply_operator(find_operator(self._spelling(name)), operands, {})

    return method


@attrs.frozen(eq=False, repr=False)
class Expr:
    """A piece of a program. One that is used twice is still computed once."""

    _term: Term
    _preview: Type = attrs.field(factory=Hole)
    _type_params: tuple[str, ...] = ()

    __array_ufunc__ = None  # So that `array * expr` comes to `__rmul__`.

    @property
    def type(self) -> Type | None:
        """The type, if it follows from the operands' without inference."""
        return None if Extents().of(self._preview).has_holes else self._preview

    @property
    def shape(self) -> Shape:
        return self._tensor_type().shape

    @property
    def dtype(self) -> DType:
        return self._tensor_type().dtype

    def astype(self, dtype: npt.DTypeLike) -> Expr:
        return apply_operator(find_operator("cast"), [self], {"dtype": as_dtype(dtype)})

    def __call__(self, *args: ExprLike) -> Expr:
        given = list(map(as_expr, args))
        call = graph.Call(self._term, terms(given), span=here())
        sized = isinstance(self._term, nodes.Global)
        return Expr(call, preview.called(self._preview, previews(given), self._type_params, sized))

    @property
    def T(self) -> Expr:
        return apply_operator(find_operator("transpose"), [self], {})

    @property
    def at(self) -> _Places:
        """`x.at[key].set(v)` and `.add(v)` are copies of `x` with `x[key]` changed."""
        return _Places(self)

    def __getitem__(self, key: Key) -> Expr:
        """NumPy's indexing of a tensor, an item of a list, or a field of a tuple or a record."""
        if isinstance(key, str):
            if not key.isidentifier():
                raise ArgumentError(f"no field can be named {key!r}", here())
            return Expr(Member(key, None, here()).of(self._term))
        items, indices = _subscripts(key)
        syntax = subscript(self._term, items, here())
        if isinstance(self._preview, AdtType):
            return Expr(syntax, preview.item_of(self._preview))
        match self._preview, items:
            case TupleType(fields), [int(index)] if -len(fields) <= index < len(fields):
                field = graph.Project(self._term, index % len(fields), span=syntax.span)
                return Expr(field, fields[index])
        return Expr(syntax, preview.expanded(syntax, previews([self, *indices])))

    def __iter__(self) -> Iterator[Expr]:
        if not isinstance(self._preview, TupleType):
            message = f"only a tuple of known length can be unpacked, found {self._preview}"
            raise TypeCheckError(message, here(), "take fields one by one, as in `pair[0]`")
        return iter([self[index] for index in range(len(self._preview.fields))])

    __add__, __radd__ = _infix("add"), _infix("add", True)
    __sub__, __rsub__ = _infix("subtract"), _infix("subtract", True)
    __mul__, __rmul__ = _infix("multiply"), _infix("multiply", True)
    __truediv__, __rtruediv__ = _infix("divide"), _infix("divide", True)
    __floordiv__, __rfloordiv__ = _infix("floor_divide"), _infix("floor_divide", True)
    __mod__, __rmod__ = _infix("floor_mod"), _infix("floor_mod", True)
    __pow__, __rpow__ = _infix("power"), _infix("power", True)
    __matmul__, __rmatmul__ = _infix("matmul"), _infix("matmul", True)
    __and__, __rand__ = _infix("bitwise_and"), _infix("bitwise_and", True)
    __or__, __ror__ = _infix("bitwise_or"), _infix("bitwise_or", True)
    __xor__, __rxor__ = _infix("bitwise_xor"), _infix("bitwise_xor", True)
    __lshift__, __rlshift__ = _infix("left_shift"), _infix("left_shift", True)
    __rshift__, __rrshift__ = _infix("right_shift"), _infix("right_shift", True)
    __lt__, __le__ = _infix("less"), _infix("less_equal")
    __gt__, __ge__ = _infix("greater"), _infix("greater_equal")
    __eq__, __ne__ = _infix("equal"), _infix("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return apply_operator(find_operator("negative"), [self], {})

    def __abs__(self) -> Expr:
        return apply_operator(find_operator("abs"), [self], {})

    def __invert__(self) -> Expr:
        return apply_operator(find_operator(self._spelling("bitwise_not")), [self], {})

    def __bool__(self) -> bool:
        advice = "branch with `tw.If`, combine conditions with `&` and `|`, and compare with `is`"
        raise ArgumentError("an expression has no value until the program runs", here(), advice)

    def __repr__(self) -> str:
        name = f"%{self._term.name}: " if isinstance(self._term, nodes.Var) else ""
        return f"<Expr {name}{self._preview}>"

    def _spelling(self, name: str) -> str:
        is_bool = isinstance(self._preview, TensorType) and self._preview.dtype == "bool"
        return name.replace("bitwise", "logical") if is_bool else name

    def _tensor_type(self) -> TensorType:
        if isinstance(self._preview, Hole):
            advice = "give the variables it depends on types, or state its own with `tw.ascribe`"
            raise TypeCheckError("the type of this expression is not known yet", here(), advice)
        if not isinstance(self._preview, TensorType):
            raise TypeCheckError(f"expected a tensor, found {self._preview}", here())
        return self._preview


ExprLike: TypeAlias = (
    Expr | float | DimExpr | Array | np.generic | EllipsisType | Sequence["ExprLike"]
)
"""A number or a size adapts as in text, an array is a constant, and a list is a `List`."""

Key: TypeAlias = ExprLike | slice | str | tuple["Key", ...] | None


@attrs.frozen(eq=False)
class _Places:
    """What `x.at[key]` names."""

    _whole: Expr
    _key: Key = ...

    def __getitem__(self, key: Key) -> _Places:
        return _Places(self._whole, key)

    def set(self, value: ExprLike) -> Expr:
        return self._updated("set", value)

    def add(self, value: ExprLike) -> Expr:
        return self._updated("add", value)

    def _updated(self, method: str, value: ExprLike) -> Expr:
        whole, (items, indices) = self._whole, _subscripts(self._key)
        is_data = is_number(value) or isinstance(value, list)
        adapts = is_data and isinstance(whole._preview, TensorType)
        new = const(np.array(value), whole.dtype) if adapts else as_expr(value)
        syntax = update(whole._term, items, method, new._term, here())
        if not isinstance(value, DimExpr):
            preview.expanded(syntax, previews([whole, *indices, new]))
        return Expr(syntax, whole._preview)


def _subscripts(key: Key) -> tuple[list[Item], list[Expr]]:
    """The items of `key`, and the expressions among them."""
    indices: list[Expr] = []

    def index(part: Any) -> Dim | Term | None:
        if part is None or (isinstance(part, DimExpr) and part != dims.ANY):
            return part
        if isinstance(part, int | np.integer) and not isinstance(part, bool):
            return int(part)
        if isinstance(part, list | tuple):
            part = const(part, None if np.size(part) else "int32")
        indices.append(as_expr(part))
        return indices[-1]._term

    def item(part: Any) -> Item:
        if isinstance(part, slice):
            return Slice(*map(index, (part.start, part.stop, part.step)))
        return ... if part is ... else index(part)

    return list(map(item, (key or [...]) if isinstance(key, tuple) else [key])), indices


WILDCARD = nodes.Var("...")
"""What `...` stands for, until the expression that holds it is read as a pattern."""


def terms(exprs: Sequence[Expr]) -> tuple[Term, ...]:
    return tuple([expr._term for expr in exprs])


def previews(exprs: Sequence[Expr]) -> tuple[Type, ...]:
    return tuple([expr._preview for expr in exprs])


def var(
    name: str,
    type: TypeLike = None,
    *,
    shape: Sequence[DimLike] | None = None,
    dtype: npt.DTypeLike | None = None,
) -> Expr:
    """A variable of `type`, or a tensor of `shape` (a scalar) and `dtype` (float32).

    With none of the three, its type is inferred.
    """
    if not isinstance(name, str):
        raise ArgumentError(f"a variable's name is a string, found {name!r}", here())
    if shape is not None or dtype is not None:
        if type is not None:
            advice = "name the shape: `shape=(2, 3)`"
            raise ArgumentError("give a type, or a shape and a dtype, but not both", here(), advice)
        sizes = as_shape(() if shape is None else shape)
        type = TensorType(sizes, as_dtype("float32" if dtype is None else dtype))
    variable = nodes.Var(name, as_type(type), span=here())
    return Expr(variable, variable.type)


def const(value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Expr:
    """A constant. Python's numbers are int32 and float32, and NumPy's keep their dtype."""
    array = constant_array(value, None if dtype is None else as_dtype(dtype))
    constant = nodes.Constant(array, span=here())
    return Expr(constant, constant.type)


def Tuple(fields: Sequence[ExprLike]) -> Expr:
    given, span = list(map(as_expr, fields)), here()
    return Expr(graph.MakeTuple(terms(given), span=span), TupleType(previews(given)))


def ascribe(value: ExprLike, type: TypeLike) -> Expr:
    """`value` at `type`. Sizes in doubt are checked at run time, and new symbols are measured."""
    stated = as_type(type)
    return Expr(graph.Ascribe(as_expr(value)._term, stated, span=here()), stated)


def as_expr(value: ExprLike) -> Expr:
    match value:
        case Expr():
            return value
        case EllipsisType():
            return Expr(WILDCARD)
        case tuple():
            return Tuple(value)
        case list():
            items = list(map(as_expr, value))
            cons, nil = prelude_types()[LIST].constructors
            type_ = AdtType(LIST, (preview.joined(previews(items)),))
            return Expr(graph.list_of(terms(items), cons, nil, here()), type_)
        case DimExpr():
            return Expr(graph.Size(value, span=here()), TensorType((), "int32"))
        case int() | float() if type(value) in (int, float):
            literal = nodes.Literal(constant_array(value, None), repr(value), span=here())
            return Expr(literal, literal.type)
        case int() | float() | np.ndarray() | np.generic():
            return const(value)
    raise ArgumentError(f"expected an expression, found {value!r}", here())


def apply_operator(
    operator: Operator, args: Sequence[ExprLike], attributes: Mapping[str, object]
) -> Expr:
    """A Python number or a size takes the dtype of the last other operand, if the operator allows.

    If not, it has its default dtype, or else is a float, as in `sqrt(64)`.
    """
    with ieee_environment():
        bound = operator.bind(attributes, here())
        given = [
            arg if is_number(arg) or isinstance(arg, DimExpr) else as_expr(arg) for arg in args
        ]
        others = previews([arg for arg in given if isinstance(arg, Expr)])

        def call_at(dtype: DType | None) -> Expr:
            return _operator_call(operator, [_number_as(arg, dtype) for arg in given], bound)

        overflow = None
        if len(others) < len(given) and others and isinstance(others[-1], TensorType):
            dtype = others[-1].dtype
            try:
                return call_at(dtype)
            except TypeCheckError:
                pass
            except ArgumentError as error:
                overflow = error if dtype in dtypes.FLOAT else None
        try:
            return call_at(None)
        except TypeCheckError as mismatch:
            if given and not others:
                with contextlib.suppress(TypeCheckError):
                    return call_at("float32")
            raise overflow or mismatch from None


def _number_as(value: ExprLike, dtype: DType | None) -> Expr:
    if dtype and isinstance(value, DimExpr):
        return apply_operator(find_operator("dimensions"), [], {"values": value, "dtype": dtype})
    return const(value, dtype) if dtype and isinstance(value, int | float) else as_expr(value)


def _operator_call(operator: Operator, args: list[Expr], attributes: Attributes) -> Expr:
    span = here()
    call = graph.OpCall(operator, terms(args), attributes, span=span)
    if any(arg.type is None for arg in args):
        return Expr(call)
    atoms = tuple(
        arg._term if isinstance(arg._term, nodes.Constant) else nodes.Var("", arg._preview)
        for arg in args
    )
    type_ = exact_operator_type(nodes.OpCall(operator, atoms, attributes, span=span))
    # Programs compute with `x.shape`, so it keeps larger formulas than inference does.
    return Expr(call, writable(type_))
