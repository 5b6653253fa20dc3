"""What specialising needs to know of a module's functions as they are written."""

from functools import cached_property

from twinvm.base.search import circles, reachable
from twinvm.base.source import Span
from twinvm.ir import walk
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.module import Module
from twinvm.ir.nodes import Function, Global, Match, Var
from twinvm.ir.syntax.derivatives import JVP, VJP
from twinvm.ir.types import FunctionType, TupleType, Type, type_symbols


def first_derivative(module: Module) -> Span | None:
    """Where the program asks for a derivative, if it does."""
    if VJP not in module.functions and JVP not in module.functions:
        return None
    atoms = (walk.mentioned(a) for f in module.functions.values() for a in walk.atoms_read(f))
    return next((a.span for a in atoms if isinstance(a, Global) and a.name in (VJP, JVP)), None)


class Survey:
    def __init__(self, additions: Additions) -> None:
        self._additions = additions
        self._functions = additions.module.functions
        self._mentions = {
            name: list(walk.globals_mentioned(function))
            for name, function in self._functions.items()
        }
        self._free: dict[Function, tuple[list[Var], set[str]]] = {}
        self._sizes: dict[Function, int] = {}

    def holds_function(self, type_: Type) -> bool:
        return any(isinstance(part, FunctionType) for part in self._additions.parts(type_))

    def is_first_order(self, signature: FunctionType) -> bool:
        return not self.holds_function(TupleType((*signature.params, signature.result)))

    def stands_alone(self, name: str) -> bool:
        """Whether nothing that a caller passes can bear on the derivatives that it takes."""
        function = self._functions[name]
        return not function.type_params and self.is_first_order(function.type)

    @cached_property
    def differentiating(self) -> set[str]:
        """The functions that take a derivative, or have one taken that depends on them."""
        callers: dict[str, list[str]] = {}
        for caller, names in self._mentions.items():
            for name in names:
                callers.setdefault(name, []).append(caller)
        found = reachable(
            (name for name in (VJP, JVP) if name in callers),
            lambda name: () if self.stands_alone(name) else callers.get(name, ()),
        )
        return set(found) - {VJP, JVP}

    @cached_property
    def _recursive(self) -> set[str]:
        found = {name for name, names in self._mentions.items() if name in names}
        return found.union(*(circle for circle in circles(self._mentions) if len(circle) > 1))

    def is_recursive(self, name: str | Var, function: Function) -> bool:
        return name in (self._recursive if isinstance(name, str) else self._scan(function)[0])

    def captures(self, name: str | Var, function: Function) -> list[Var]:
        if isinstance(name, str):
            return []
        return [var for var in self._scan(function)[0] if var is not name]

    def symbols(self, function: Function) -> set[str]:
        """All that it mentions, whether or not it binds them."""
        return self._scan(function)[1]

    def size(self, function: Function) -> int:
        if function not in self._sizes:
            self._sizes[function] = sum(1 for _ in walk.all_bindings(function.body))
        return self._sizes[function]

    def _scan(self, function: Function) -> tuple[list[Var], set[str]]:
        if function not in self._free:
            types = [function.type, *(atom.type for atom in walk.atoms_read(function))]
            names: set[str] = set()
            for binding in walk.all_bindings(function.body):
                types.append(binding.var.type)
                names.update(walk.symbols_read(binding.value))
                for clause in binding.value.clauses if isinstance(binding.value, Match) else ():
                    types += [var.type for var in walk.pattern_vars(clause.pattern)]
            self._free[function] = walk.free_vars(function), names.union(*map(type_symbols, types))
        return self._free[function]
