"""The functions and data types that differentiating adds to a module."""

from collections.abc import Mapping, Sequence
from itertools import count

from twinvm.base.errors import TypeCheckError
from twinvm.base.search import reachable
from twinvm.base.source import Span
from twinvm.ir.inference.extent import Extents
from twinvm.ir.inference.symbols import symbols_in
from twinvm.ir.module import INSTANCE_OF, Module
from twinvm.ir.nodes import Block, Constructor, DataType, Function, Var, field_types
from twinvm.ir.symbol_names import SymbolSupply
from twinvm.ir.types import AdtType, TupleType, Type, components, display_name, erased

MOST_ADDED = 10_000


class Additions(SymbolSupply):
    """Whatever it names, text can spell, and nothing in `module` is called so."""

    def __init__(self, module: Module, span: Span) -> None:
        super().__init__()
        self.module = module
        self.span = span
        """Of a derivative that the program asks for, to blame for a limit."""
        self.functions: dict[str, Function] = {}
        self.types = dict(module.types)
        self.closure_types: set[str] = set()
        """The data types whose values stand for closures."""
        constructors = [each.name for type_ in module.types.values() for each in type_.constructors]
        names = [*module.functions, *module.generics, *module.types, *constructors]
        used = {name[name.rfind("<") :] for name in names}
        self._marks = (mark for k in count(1) if (mark := f"<{k}>") not in used)
        self._named = 0
        sizes = {name for function in module.functions.values() for name in function.dim_params}
        self._symbols = (name for k in count(1) if (name := f"s{k}") not in sizes)
        self._parts: dict[Type, list[Type]] = {}

    def fresh(self) -> str:
        return self._noted(next(self._symbols))

    def name(self, stem: str) -> str:
        self._named += 1
        if self._named > MOST_ADDED:
            message = f"this derivative would need more than {MOST_ADDED:,} functions and types"
            raise TypeCheckError(message, self.span, "pass functions through fewer layers of calls")
        return display_name(stem).partition("<")[0] + next(self._marks)

    def define(self, name: str, params: Sequence[Var], body: Block, result: Type) -> None:
        sizes = tuple(symbols_in(TupleType(tuple(param.type for param in params))))
        attributes = {INSTANCE_OF: name.partition("<")[0]}
        self.functions[name] = Function(
            tuple(params), body, result, (), sizes, attributes, span=body.result.span
        )

    def define_type(self, name: str, alternatives: Mapping[str, Sequence[Type]]) -> None:
        constructors = tuple(
            Constructor(label, name, tag, tuple(fields))
            for tag, (label, fields) in enumerate(alternatives.items())
        )
        self.types[name] = DataType(name, (), constructors)

    # What there is to know of a type.

    def constructors(self, type_: Type) -> list[tuple[Constructor, tuple[Type, ...]]]:
        """Those of a data type, each with the types of its fields."""
        assert isinstance(type_, AdtType)
        declared = self.types[type_.name].constructors
        return [(each, field_types(self.types, each, type_)) for each in declared]

    def parts(self, type_: Type) -> list[Type]:
        """`type_`, and the types of all that its values can hold, without their sizes."""
        if (type_ := erased(type_)) not in self._parts:
            self._parts[type_] = reachable([type_], self._held)
        return self._parts[type_]

    def _held(self, type_: Type) -> Sequence[Type]:
        if isinstance(type_, TupleType):
            return components(type_)
        if not isinstance(type_, AdtType):
            return ()
        Extents().limit(type_, self.span)  # It may hold itself at ever larger arguments.
        return [erased(field) for _, fields in self.constructors(type_) for field in fields]

    def fields(self, type_: Type) -> tuple[Type, ...] | None:
        """Those of a tuple, or of a data type that is as good as one, such as a record."""
        if isinstance(type_, TupleType):
            return type_.fields
        if not isinstance(type_, AdtType) or len(self.types[type_.name].constructors) != 1:
            return None
        ((_, fields),) = self.constructors(type_)
        return None if erased(type_) in self.parts(TupleType(fields)) else fields
