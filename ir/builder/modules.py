"""Data types, the prelude, and whole programs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from twinvm.base.collector import collector_paused
from twinvm.base.errors import ArgumentError, suggest
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.ir import nodes
from twinvm.ir.builder import preview
from twinvm.ir.builder.control import Function, free_vars
from twinvm.ir.builder.expressions import Expr, ExprLike, as_expr, previews, terms
from twinvm.ir.builder.location import here
from twinvm.ir.builder.types import TypeLike, as_type, type_param_names
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, with_prelude
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.flatten import flatten
from twinvm.ir.text.prelude import prelude_function, prelude_names, prelude_types
from twinvm.ir.types import PRELUDE, AdtType, FunctionType, TypeParam, display_name
from twinvm.ir.walk import globals_mentioned


class DataType:
    """An algebraic data type. Call it for the type itself: `tree()`, or `tree("int32")`."""

    def __init__(self, name: str, type_params: Sequence[TypeParam] = ()) -> None:
        self._name = name
        self._type_params = type_param_names(type_params)
        self._constructors: list[nodes.Constructor] = []
        self._span = here()

    def __call__(self, *args: TypeLike) -> AdtType:
        return AdtType(self._name, tuple(map(as_type, args)))

    def constructor(self, name: str, *fields: TypeLike) -> Callable[..., Expr]:
        """Add an alternative, and return the function that makes its values and patterns."""
        types = tuple(map(as_type, fields))
        self._constructors.append(
            nodes.Constructor(name, self._name, len(self._constructors), types)
        )
        return _maker(self._constructors[-1], self._type_params)

    def record(self, /, **fields: TypeLike) -> Callable[..., Expr]:
        """Like `constructor`, for the only one. `value["name"]` reads its fields."""
        types = tuple(map(as_type, fields.values()))
        self._constructors.append(
            nodes.Constructor(self._name, self._name, 0, types, tuple(fields))
        )
        return _maker(self._constructors[-1], self._type_params)

    def _definition(self) -> nodes.DataType:
        if len(self._constructors) > 1 and any(each.field_names for each in self._constructors):
            raise ArgumentError(f"the record `{self._name}` can have no other constructor", here())
        return nodes.DataType(self._name, self._type_params, tuple(self._constructors), self._span)


def _maker(constructor: nodes.Constructor, type_params: tuple[str, ...]) -> Callable[..., Expr]:
    adt = AdtType(constructor.adt, tuple(map(TypeParam, type_params)))
    signature = FunctionType(constructor.fields, adt)

    def make(*fields: ExprLike) -> Expr:
        given = list(map(as_expr, fields))
        construct = graph.Construct(constructor, terms(given), span=here())
        return Expr(construct, preview.called(signature, previews(given), type_params, False))

    return make


class _Prelude:
    """The prelude's functions, data types and constructors: `prelude.map`, `prelude.Some`."""

    def __getattr__(self, name: str) -> Any:
        if PRELUDE + name in prelude_names():
            function = prelude_function(PRELUDE + name)
            mention = nodes.Global(PRELUDE + name, span=here())
            return Expr(mention, function.type, function.type_params)
        for data_type in prelude_types().values():
            if data_type.name == PRELUDE + name:
                return lambda *args: AdtType(PRELUDE + name, tuple(map(as_type, args)))
            for constructor in data_type.constructors:
                if constructor.name == name:
                    return _maker(constructor, data_type.type_params)
        if name == "None_":
            return getattr(self, "None")
        advice = suggest(name, dir(self))
        raise AttributeError(f"the prelude has no `{name}`" + (f"; {advice}" if advice else ""))

    def __dir__(self) -> Iterable[str]:
        names = [each.name for adt in prelude_types().values() for each in adt.constructors]
        names += map(display_name, (*prelude_names(), *prelude_types()))
        return ["None_" if name == "None" else name for name in names]


prelude = _Prelude()


def module(functions: Expr | Mapping[Any, Expr], types: Iterable[DataType] = ()) -> Module:
    """A checked module of functions, by name or by `GlobalVar`.

    A lone function becomes `@main`. So does any other expression, taking its free variables.
    """
    return module_using(Module({}), functions, types)


def module_using(
    library: Module,
    functions: Expr | Mapping[Any, Expr],
    types: Iterable[DataType] = (),
) -> Module:
    """`module`, with the definitions of the unchecked `library` too if a function mentions one."""
    named = functions.items() if isinstance(functions, Mapping) else [("main", _main(functions))]
    flat: dict[str, nodes.Function] = {}
    for key, function in named:
        if (name := _global_name(key)) in flat:
            raise ArgumentError(f"`@{name}` is defined twice", here())
        flat[name] = _flattened(name, function)
    defined = _data_types(types)
    with room_to_nest(), ieee_environment(), collector_paused():
        mentioned = (name for function in flat.values() for name in globals_mentioned(function))
        if library.functions and any(name in library.functions for name in mentioned):
            flat, defined = {**flat, **library.functions}, {**library.types, **defined}
        return check_module(with_prelude(Module(flat, defined)))


def _main(body: ExprLike) -> Expr:
    expr = as_expr(body)
    return expr if isinstance(expr._term, graph.Function) else Function(free_vars(expr), expr)


def _global_name(key: object) -> str:
    name = key._term.name if isinstance(key, Expr) and isinstance(key._term, nodes.Global) else key
    if not isinstance(name, str) or name.startswith(PRELUDE):
        raise ArgumentError(
            f"a function is named by a string or `GlobalVar`, found {key!r}", here()
        )
    return name.removeprefix("@")


def _flattened(name: str, function: Expr) -> nodes.Function:
    if not isinstance(function, Expr) or not isinstance(function._term, graph.Function):
        raise ArgumentError(f"`@{name}` must be a `tw.Function`, found {function!r}", here())
    _require_unique(
        (f"%{each.name}" for each in function._term.params), f"a parameter of `@{name}`"
    )
    return flatten(function._term)


def _data_types(types: Iterable[DataType]) -> dict[str, nodes.DataType]:
    definitions = [each._definition() for each in dict.fromkeys(types)]
    _require_unique((each.name for each in definitions), "a data type")
    _require_unique((c.name for each in definitions for c in each.constructors), "a constructor")
    return {each.name: each for each in definitions}


def _require_unique(names: Iterable[str], what: str) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ArgumentError(f"`{name}` is the name of {what} twice", here())
        seen.add(name)
