"""The types of values. They compare structurally, and print as the text format writes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import DType
from twinvm.ir.symbol_names import ANY_NAME

MAX_RANK = 32

PRELUDE = "<prelude>"
"""Starts the names of the prelude's types and functions, so a program may define its own `List`."""


def display_name(name: str) -> str:
    return name.removeprefix(PRELUDE)


def shape_text(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))})"


@attrs.frozen(cache_hash=True)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    def with_sizes(self, sizes: Mapping[str, Dim]) -> TensorType:
        """With the symbols that `sizes` names replaced."""
        return TensorType(tuple(dims.substitute(dim, sizes) for dim in self.shape), self.dtype)

    def __str__(self) -> str:
        return f"Tensor[{shape_text(self.shape)}, {self.dtype}]" if self.shape else self.dtype


@attrs.frozen(cache_hash=True)
class TupleType:
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({_listed(self.fields)}{',' if len(self.fields) == 1 else ''})"


@attrs.frozen(cache_hash=True)
class FunctionType:
    params: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"fn ({_listed(self.params)}) -> {self.result}"


@attrs.frozen(cache_hash=True)
class AdtType:
    """An algebraic data type, defined under `name` in its module, applied to type arguments."""

    name: str
    args: tuple[Type, ...] = ()

    def __str__(self) -> str:
        return display_name(self.name) + (f"[{_listed(self.args)}]" if self.args else "")


@attrs.frozen
class TypeParam:
    """The `T` of `def @f[T]` or `type List[T]`."""

    name: str

    def __str__(self) -> str:
        return self.name


@attrs.frozen
class TensorPattern(TypeParam):
    """`Tensor[S, D]`: a tensor whose shape or dtype a type parameter names. It is never checked."""

    shape: Shape | str
    dtype: DType

    @classmethod
    def of(cls, shape: Shape | str, dtype: DType) -> TensorPattern:
        sizes = shape if isinstance(shape, str) else shape_text(shape)
        return cls(f"Tensor[{sizes}, {dtype}]", shape, dtype)


@attrs.frozen(eq=False)
class Hole:
    """A type left to inference. A checked module has none."""

    def __str__(self) -> str:
        return "_"


Type: TypeAlias = TensorType | TupleType | FunctionType | AdtType | TypeParam | Hole

MAX_TYPE_SIZE = 15_000
"""How many tensors, tuples, functions and data types one type may spell out."""

UNIT = TupleType(())
LIST = PRELUDE + "List"
OPTION = PRELUDE + "Option"


def _listed(types: tuple[Type, ...]) -> str:
    return ", ".join(map(str, types))


def is_list(type_: Type) -> bool:
    return isinstance(type_, AdtType) and type_.name == LIST


def components(type_: Type) -> tuple[Type, ...]:
    match type_:
        case TupleType(parts) | AdtType(_, parts):
            return parts
        case FunctionType(params, result):
            return (*params, result)
    return ()


def with_components(type_: Type, parts: Sequence[Type]) -> Type:
    match type_:
        case TupleType():
            return TupleType(tuple(parts))
        case AdtType(name):
            return AdtType(name, tuple(parts))
        case FunctionType():
            return FunctionType(tuple(parts[:-1]), parts[-1])
    return type_


def leaves(type_: Type) -> Iterator[TensorType | TypeParam | Hole]:
    pending = [type_]
    while pending:
        if isinstance(part := pending.pop(), TensorType | TypeParam | Hole):
            yield part
        else:
            pending += components(part)[::-1]


def map_leaves(type_: Type, change: Callable[[TensorType | TypeParam | Hole], Type]) -> Type:
    match type_:
        case TupleType(fields):
            return TupleType(tuple(map_leaves(field, change) for field in fields))
        case AdtType(name, args):
            return AdtType(name, tuple(map_leaves(arg, change) for arg in args))
        case FunctionType(params, result):
            changed = tuple(map_leaves(param, change) for param in params)
            return FunctionType(changed, map_leaves(result, change))
    return change(type_)


def map_dims(type_: Type, change: Callable[[Dim], Dim]) -> Type:
    return map_leaves(
        type_,
        lambda leaf: (
            TensorType(tuple(map(change, leaf.shape)), leaf.dtype)
            if isinstance(leaf, TensorType)
            else leaf
        ),
    )


def instantiate(type_: Type, args: Mapping[str, Type]) -> Type:
    """Replace the type parameters that `args` names."""
    return map_leaves(
        type_, lambda leaf: args.get(leaf.name, leaf) if isinstance(leaf, TypeParam) else leaf
    )


def dims_in(type_: Type) -> Iterator[Dim]:
    return (dim for leaf in leaves(type_) if isinstance(leaf, TensorType) for dim in leaf.shape)


def forget_sizes(type_: Type, is_forgotten: Callable[[Dim], bool]) -> Type:
    return map_dims(type_, lambda size: dims.ANY if is_forgotten(size) else size)


def writable(type_: Type) -> Type:
    """With `?` for each size that program text could not state."""
    return forget_sizes(type_, lambda size: not dims.is_writable(size))


def forget_symbols(type_: Type, is_hidden: Callable[[str], bool]) -> Type:
    """Turn into `?` every dimension that mentions a symbol going out of scope."""
    return forget_sizes(type_, lambda size: any(map(is_hidden, dims.symbols_of(size))))


def has_open_size(type_: Type) -> bool:
    """Whether some dimension is `?`."""
    return ANY_NAME in type_symbols(type_)


@lru_cache(4096)
def type_symbols(type_: Type) -> tuple[str, ...]:
    """The symbols that `type_` mentions, `?` included."""
    return dims.symbols_of(*dims_in(type_))


@lru_cache(4096)
def erased(type_: Type) -> Type:
    """`type_` with `?` for every size. Values of one erased type are represented alike."""
    return map_dims(type_, lambda _: dims.ANY)
