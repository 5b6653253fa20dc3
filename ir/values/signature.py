"""What a function takes and gives, and the binding of a call's arguments to its parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from twinvm.base.diagnostics import printable
from twinvm.base.errors import ArgumentError, MemoryLimitError, counted, suggest
from twinvm.ir.module import LEFT_OUT, Module
from twinvm.ir.types import FunctionType, TupleType, Type, display_name, type_symbols
from twinvm.ir.values.conversion import Converter, Measured
from twinvm.ir.values.data import Value


class Arguments(NamedTuple):
    """Converted values in the parameters' order, and the size of each symbol."""

    values: list[Value]
    symbols: dict[str, int]


@attrs.frozen(repr=False)
class Signature:
    """`parameters` maps names to types, in order, and `result` is a type."""

    name: str
    names: tuple[str, ...]
    type: FunctionType
    module: Module = attrs.field(eq=False)
    symbols: tuple[str, ...] = ()
    """The symbolic dimensions that the arguments decide."""

    @property
    def parameters(self) -> dict[str, Type]:
        return dict(zip(self.names, self.type.params, strict=True))

    @property
    def result(self) -> Type:
        return self.type.result

    def stored(self) -> dict[str, object]:
        """The values that a model's file holds for those of the parameters that are its weights."""
        return {name: each for name, each in self.module.weights.items() if name in self.names}

    def __repr__(self) -> str:
        if not self.name.startswith("@"):
            return printable(str(self.type))
        listed = ", ".join(f"%{name}: {type_}" for name, type_ in self.parameters.items())
        return printable(f"{self.name}({listed}) -> {self.result}")


def global_signature(module: Module, name: str) -> Signature:
    """For a function that has one type."""
    signature = written_signature(module, name)
    if not has_one_type(module, signature.name[1:]):
        raise ArgumentError(
            f"{signature.name} is generic, so it has no one type to be used at",
            module.definitions[signature.name[1:]].span,
            "annotate its parameters with particular types, or call it from a function that does",
        )
    return signature


def has_one_type(module: Module, name: str) -> bool:
    return name in module.functions and not module.functions[name].type_params


def written_signature(module: Module, name: str) -> Signature:
    """That of a generic function has `_` or type parameters in it."""
    name = name.removeprefix("@")
    if not (function := module.functions.get(name) or module.generics.get(name)):
        known = [f"@{each}" for each in own_functions(module)]
        listing = f"it has: {', '.join(known[:20])}" if known else "it defines no function to call"
        advice = _why_left_out(module, name) or suggest(f"@{name}", known) or listing
        raise ArgumentError(f"the program has no function @{name}", help=advice)
    names = tuple(param.name for param in function.params)
    return Signature(f"@{name}", names, function.type, module, function.dim_params)


def _why_left_out(module: Module, name: str) -> str | None:
    main = module.functions.get("main")
    notes = main.attributes.get(LEFT_OUT) if main else None
    listed = map(str, notes) if isinstance(notes, list | tuple) else ()
    return next((note for note in listed if note.startswith(f"@{name} ")), None)


def closure_signature(module: Module, type_: Type) -> Signature:
    """For a function value, whose type has no symbol left. Its parameters go by position."""
    assert isinstance(type_, FunctionType)
    return Signature("the closure", tuple(map(str, range(len(type_.params)))), type_, module)


def arrange_arguments(
    signature: Signature, args: Sequence[object], keywords: Mapping[str, object]
) -> Sequence[object]:
    """One argument for each parameter, in order."""
    if len(args) == len(signature.names) and not keywords:
        return args
    if len(args) > len(signature.names):
        message = f"takes {counted(len(signature.names), 'argument')}, found {len(args)}"
        raise _error(signature, message)
    rest = signature.names[len(args) :]
    for name in keywords:
        if name not in signature.names:
            advice = suggest(str(name), signature.names)
            raise _error(signature, f"has no parameter `{name}`", advice)
        if name not in rest:
            raise _error(signature, f"is given `{name}` twice")
    if missing := [f"`{name}`" for name in rest if name not in keywords]:
        raise _error(signature, f"needs a value for {', '.join(missing)}")
    return [*args, *(keywords[name] for name in rest)]


def bind_arguments(
    signature: Signature,
    args: Sequence[object],
    keywords: Mapping[str, object],
    carried: Iterable[Measured] = (),
) -> Arguments:
    """`carried` has the shapes of further arguments, which are in the engine already."""
    converter = Converter(signature.module, f"argument `{{}}` of {signature.name}")
    arranged = arrange_arguments(signature, args, keywords)
    for each in carried:
        converter.check_shape(*each)
    try:
        values = list(map(converter.convert, arranged, signature.type.params, signature.names))
    except MemoryError:
        raise MemoryLimitError("there is no memory to convert the arguments") from None
    converter.finish()
    for name in signature.symbols:
        converter.symbols.setdefault(name, 0)  # It stands only in, say, an empty list.
    return Arguments(values, converter.symbols)


def _error(signature: Signature, message: str, advice: str | None = None) -> ArgumentError:
    advice = advice or f"its signature is {signature}"
    return ArgumentError(f"{signature.name} {message}", help=advice)


def own_functions(module: Module) -> list[str]:
    """The functions that the program itself defines, which Python can call."""
    return [name for name in module.definitions if display_name(name) == name]


def entry_points(module: Module) -> list[str]:
    """Those of them that can be compiled before they are called."""
    return [name for name in own_functions(module) if has_one_type(module, name)]


def check_open_sizes(function: str, types: Sequence[Type], sizes: Mapping[str, int]) -> None:
    """`sizes` must give whole numbers to symbols in the `types` of parameters, or to `?`."""
    open_sizes = type_symbols(TupleType(tuple(types)))
    for name, size in sizes.items():
        if name not in open_sizes:
            advice = f"it has: {', '.join(open_sizes) or 'none'}"
            raise ArgumentError(f"{function} has no open size named `{name}`", help=advice)
        if type(size) is not int or not 0 <= size < 2**63:
            raise ArgumentError(f"the size `{name}` must be a whole number, found {size!r}")
