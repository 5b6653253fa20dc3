"""Lifts every closure out to be a global that takes what it captured as leading parameters.

A call to a closure whose definition is in sight becomes a direct call, so a local recursive
function becomes a loop. A closure is built only where the function is used as a value.
"""

from collections.abc import Iterator

import attrs

from twinvm.base.naming import unused_name
from twinvm.ir import dims, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Call, Expr, Function, Global, Match, Var
from twinvm.ir.symbol_names import ANY_NAME
from twinvm.ir.types import FunctionType, type_symbols
from twinvm.vm.passes.nodes import Close

_MOST_CAPTURES_PASSED_ON = 32
"""A closure with more is built at once, so that closures which use it capture just that."""


def lift_closures(module: Module) -> Module:
    functions = dict(module.functions)
    for name, function in module.functions.items():
        functions[name] = walk.map_blocks(function, _Lifter(name, functions).block)
    return Module(functions, module.types)


@attrs.frozen
class _Lifter:
    owner: str
    functions: dict[str, Function]
    in_sight: dict[Atom, Close] = attrs.field(factory=dict)

    def block(self, block: Block) -> Block:
        bindings: list[Binding] = []

        def as_value(atom: Atom) -> Atom:
            closure = (
                Close(atom.name, (), ()) if isinstance(atom, Global) else self.in_sight.get(atom)
            )
            if closure is None:
                return atom
            bindings.append(Binding(Var("", atom.type), closure))
            return bindings[-1].var

        for binding in block.bindings:
            value = binding.value
            if isinstance(value, Function):
                closure = self._lift(binding.var, value)
                if len(closure.captures) > _MOST_CAPTURES_PASSED_ON:
                    bindings.append(Binding(binding.var, self.in_sight.pop(binding.var)))
                continue
            if isinstance(value, Call):
                value = self._direct(attrs.evolve(value, args=tuple(map(as_value, value.args))))
            else:
                value = walk.map_blocks(walk.map_operands(value, as_value), self.block)
            bindings.append(Binding(binding.var, value))
        result = as_value(block.result)
        return Block(tuple(bindings), result)

    def _direct(self, call: Call) -> Call:
        closure, type_ = self.in_sight.get(call.callee), call.callee.type
        if closure is None:
            return call
        assert isinstance(type_, FunctionType)
        leading = tuple(capture.type for capture in closure.captures)
        callee = Global(closure.function, FunctionType(leading + type_.params, type_.result))
        args = closure.captures + call.args
        return attrs.evolve(call, callee=callee, args=args, dim_args=closure.dim_args)

    def _lift(self, var: Var, function: Function) -> Close:
        captures: dict[Var, None] = {}
        symbols = list(_free_symbols(function))
        for free in walk.free_vars(function):
            if free in self.in_sight:
                other = self.in_sight[free]
                captures |= {each: None for each in other.captures if isinstance(each, Var)}
                symbols += dims.symbols_of(*other.dim_args)
            elif free is not var:
                captures[free] = None
                symbols += type_symbols(free.type)
        dim_params = tuple(name for name in dict.fromkeys(symbols) if name != ANY_NAME)
        name = unused_name(f"{self.owner}.{var.name or 'fn'}.{len(self.functions)}", self.functions)
        self.functions[name] = function  # Holds the name while the closures inside are lifted.
        dim_args = tuple(map(dims.symbol, dim_params))
        closure = self.in_sight[var] = Close(name, tuple(captures), dim_args, span=function.span)
        self.functions[name] = attrs.evolve(
            function,
            params=(*captures, *function.params),
            body=self.block(function.body),
            dim_params=dim_params,
        )
        return closure


def _free_symbols(function: Function) -> Iterator[str]:
    inside = list(walk.all_bindings(function.body))
    bound = {name for binding in inside for name in walk.symbols_bound(binding.value)}
    mentioned = list(type_symbols(function.type))
    for binding in inside:
        mentioned += (*type_symbols(binding.var.type), *_symbols_in(binding.value))
    return (name for name in mentioned if name not in bound)


def _symbols_in(expr: Expr) -> Iterator[str]:
    yield from walk.symbols_read(expr)
    typed: list[Atom] = [atom for atom in walk.operands(expr) if isinstance(atom, Global)]
    for clause in expr.clauses if isinstance(expr, Match) else ():
        typed += walk.pattern_vars(clause.pattern)
    for atom in typed:
        yield from type_symbols(atom.type)
