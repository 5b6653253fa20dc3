"""Where symbolic dimensions get their values: from a call's arguments, or from a checked tensor."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.subtyping import same_form
from twinvm.ir.symbol_names import ANY_NAME
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    components,
    forget_sizes,
    instantiate,
    map_dims,
    type_symbols,
    writable,
)


def symbols_in(type_: Type) -> list[str]:
    return [name for name in type_symbols(type_) if name != ANY_NAME]


def measurable_symbols(type_: Type) -> Iterator[str]:
    """The symbols that can be read off a value: bare sizes of tensors, perhaps inside tuples."""
    if isinstance(type_, TensorType):
        yield from filter(None, map(dims.symbol_name, type_.shape))
    elif isinstance(type_, TupleType):
        for field in type_.fields:
            yield from measurable_symbols(field)


def solve_symbols(params: Sequence[Type], args: Sequence[Type]) -> dict[str, Dim]:
    """For each symbol that is a bare size in `params`, the best of the sizes `args` have there.

    A size that cannot be checked at run time must be taken as it is, so it comes first.
    """
    best: dict[str, tuple[int, Dim]] = {}

    def visit(param: Type, arg: Type, is_checkable: bool) -> None:
        # Dtypes may still be open, and are compared later.
        if isinstance(param, TensorType) and isinstance(arg, TensorType) and param.rank == arg.rank:
            for name, size in zip(map(dims.symbol_name, param.shape), arg.shape, strict=True):
                rank = 4 if size == dims.ANY else 2 * is_checkable + (not isinstance(size, int))
                if name and name != ANY_NAME and rank < best.get(name, (5,))[0]:
                    best[name] = rank, size
        elif same_form(param, arg):
            for pair in zip(components(param), components(arg), strict=True):
                visit(*pair, is_checkable and isinstance(param, TupleType | FunctionType))

    for param, arg in zip(params, args, strict=True):
        visit(param, arg, True)
    return {name: size for name, (_, size) in best.items()}


def name_open_sizes(
    param: Type, arg: Type, sizes: dict[str, Dim], fresh: Callable[[str], str]
) -> tuple[Type, tuple[str, ...]]:
    """`arg` with a new symbol for each `?` that one of `sizes` depends on, and those symbols.

    `sizes` is updated to use them.
    """
    names: list[str] = []

    def named(declared: Dim, size: Dim) -> Dim:
        name = dims.symbol_name(declared)
        if name and sizes.get(name) == dims.ANY:
            names.append(fresh(name))
            sizes[name] = size = dims.symbol(names[-1])
        return size

    def visit(param: Type, arg: Type) -> Type:
        if same_form(param, arg):
            if isinstance(param, TensorType) and isinstance(arg, TensorType):
                return TensorType(tuple(map(named, param.shape, arg.shape)), arg.dtype)
            if isinstance(param, TupleType):
                return TupleType(tuple(map(visit, param.fields, components(arg))))
        return arg

    return visit(param, arg), tuple(names)


def kept_small(result: Type) -> Type:
    """A call's `result` without large sizes. Those that no run could measure again stay longer."""
    if isinstance(result, TupleType):
        return TupleType(tuple(map(kept_small, result.fields)))
    is_measurable = isinstance(result, TensorType)
    return forget_sizes(result, dims.is_large) if is_measurable else writable(result)


def specialise(
    signature: FunctionType, sizes: Mapping[str, Dim], type_args: Mapping[str, Type]
) -> FunctionType:
    """A function's type at one use. Sizes go first, as `type_args` are over the user's symbols."""

    def sized(dim: Dim) -> Dim:
        is_open = any(sizes.get(name) == dims.ANY for name in dims.symbols_of(dim))
        return dims.ANY if is_open else dims.substitute(dim, sizes)

    known = _without_negative_results(map_dims(signature, sized)) if sizes else signature
    special = instantiate(known, type_args)
    assert isinstance(special, FunctionType)
    return special


def _without_negative_results(type_: Type) -> Type:
    """A run fails before it makes such a tensor, and text could not state its type."""
    if isinstance(type_, FunctionType):
        return FunctionType(type_.params, _without_negative_results(type_.result))
    if isinstance(type_, TupleType):
        return TupleType(tuple(map(_without_negative_results, type_.fields)))
    if isinstance(type_, AdtType):
        return AdtType(type_.name, tuple(map(_without_negative_results, type_.args)))
    return forget_sizes(type_, lambda size: isinstance(size, int) and size < 0)
