"""Checks a monomorphic module's scopes, symbols and types, to catch a pass that breaks them.

Where a value flows, its type need only *fit*: sizes may be stated more or less exactly on each
side. A primitive's operands and result must agree exactly, since kernels trust them.
"""

from collections.abc import Iterable, Sequence

import attrs

from twinvm.base.errors import InternalError
from twinvm.ir import dims, nodes, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var, field_types
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    erased,
    has_open_size,
    leaves,
    type_symbols,
)
from twinvm.vm.passes.nodes import Close

_BOOL = TensorType((), "bool")


def check_after_pass(module: Module, after: str) -> None:
    """Raise `InternalError`, naming the pass that made `module`, if it breaks a rule of the IR."""
    for name, function in module.functions.items():
        try:
            _Checker(module).function(function)
        except InternalError as fault:
            message = f"after the pass `{after}`, in @{name}: {fault.message}"
            raise InternalError(message, fault.span) from fault


@attrs.frozen
class _Checker:
    module: Module
    scope: dict[Var | str, None] = attrs.field(factory=dict)
    ever_bound: set[Var] = attrs.field(factory=set)

    def function(self, function: nodes.Function) -> None:
        _expect(not function.type_params, "a function is still polymorphic", function)
        self._block(function.body, function.result_type, function.dim_params, function.params)

    def _block(
        self, block: Block, type_: Type, symbols: Iterable[str] = (), params: Iterable[Var] = ()
    ) -> None:
        outer = len(self.scope)
        self.scope.update(dict.fromkeys(symbols))
        for param in params:
            self._bind(param)
        for binding in block.bindings:
            self._binding(binding)
            is_last = binding is block.bindings[-1]
            _expect(
                is_last or not isinstance(binding.value, nodes.Fail), "code follows", binding.value
            )
        self._use(block.result)
        _fit([block.result.type], [type_], block.result)
        while len(self.scope) > outer:
            self.scope.popitem()

    def _binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        for operand in walk.operands(value):
            self._use(operand)
        self._see(walk.symbols_read(value), value)
        self.scope.update(dict.fromkeys(walk.symbols_bound(value)))
        if isinstance(value, nodes.Function):
            self._bind(var)
            self.function(value)
            _fit([value.type], [var.type], value)
        else:
            self._type(value, var.type)
            self._bind(var)

    def _type(self, expr: Expr, type_: Type) -> None:
        match expr:
            case nodes.PrimCall(primitive, args, attributes):
                types = [arg.type for arg in args]
                is_open = not any(map(has_open_size, (*types, type_)))
                _expect(is_open, f"{primitive} meets a `?`", expr)
                found = primitive.rule(*types, **attributes)
                _expect(found == type_, f"{primitive} gives {found}, not {type_}", expr)
            case nodes.Call(nodes.Global(name), args, dim_args):
                callee = self.module.functions[name]
                _expect(len(dim_args) == len(callee.dim_params), "sizes are miscounted", expr)
                _fit([FunctionType(_types(args), type_)], [callee.type], expr)
            case nodes.Call(closure, args):
                _fit([FunctionType(_types(args), type_)], [closure.type], expr)
            case Close(name, captures, dim_args):
                callee = self.module.functions[name]
                _expect(len(dim_args) == len(callee.dim_params), "sizes are miscounted", expr)
                rest = FunctionType(callee.type.params[len(captures) :], callee.result_type)
                leading = _types(callee.params[: len(captures)])
                _fit([*_types(captures), type_], [*leading, rest], expr)
            case nodes.MakeTuple(fields):
                _fit([TupleType(_types(fields))], [type_], expr)
            case nodes.Project(value, index):
                _fit(self._fields(value.type)[index : index + 1], [type_], expr)
            case nodes.Construct(constructor, fields):
                assert isinstance(type_, AdtType)
                _fit(_types(fields), field_types(self.module.types, constructor, type_), expr)
            case nodes.If(condition, then, otherwise):
                _fit([condition.type], [_BOOL], expr)
                self._block(then, type_)
                self._block(otherwise, type_)
            case nodes.Match():
                self._match(expr, type_)
            case nodes.Ascribe(value, wanted):
                _fit([value.type, wanted], [type_, type_], expr)
            case nodes.Check(condition):
                _fit([condition.type], [_BOOL], expr)
            case nodes.Measure(value):
                _fit([value.type], [TensorType((), "int64")], expr)
            case _ if isinstance(expr, walk.ATOMS):
                _fit([expr.type], [type_], expr)

    def _fields(self, type_: Type) -> tuple[Type, ...]:
        """Those of a tuple, or of a data type with one constructor."""
        if not isinstance(type_, AdtType):
            return type_.fields if isinstance(type_, TupleType) else ()
        only, *others = self.module.types[type_.name].constructors
        return () if others else field_types(self.module.types, only, type_)

    def _match(self, match: nodes.Match, type_: Type) -> None:
        for clause in match.clauses:
            pattern, subject = clause.pattern, match.subject.type
            if isinstance(pattern, nodes.ConstructorPattern):
                assert isinstance(subject, AdtType)
                fields = field_types(self.module.types, pattern.constructor, subject)
                for part, field in zip(pattern.fields, fields, strict=True):
                    if isinstance(part, Var):
                        _fit([field], [part.type], match)
            self._block(clause.body, type_, params=walk.pattern_vars(pattern))

    def _bind(self, var: Var) -> None:
        _expect(var not in self.ever_bound, f"%{var.name} is bound twice", var)
        is_concrete = all(isinstance(leaf, TensorType) for leaf in leaves(var.type))
        _expect(is_concrete, f"%{var.name} has the open type {var.type}", var)
        self._see(type_symbols(var.type), var)
        self.ever_bound.add(var)
        self.scope[var] = None

    def _use(self, atom: Atom) -> None:
        _expect(
            not isinstance(atom, nodes.Instance), "a polymorphic function is still mentioned", atom
        )
        if isinstance(atom, Var):
            _expect(atom in self.scope, f"%{atom.name} is out of scope", atom)
        elif isinstance(atom, nodes.Global):
            _expect(atom.name in self.module.functions, f"@{atom.name} is missing", atom)

    def _see(self, symbols: Iterable[str], where: Expr) -> None:
        for name in symbols:
            is_bound = name in self.scope or dims.symbol(name) == dims.ANY
            _expect(is_bound, f"the symbol {name} is out of scope", where)


def _types(atoms: Iterable[Atom]) -> tuple[Type, ...]:
    return tuple(atom.type for atom in atoms)


def _fit(found: Sequence[Type], wanted: Sequence[Type], where: Expr) -> None:
    if list(map(erased, found)) != list(map(erased, wanted)):
        texts = (", ".join(map(str, types)) for types in (found, wanted))
        raise InternalError("found {} in place of {}".format(*texts), where.span)


def _expect(condition: bool, fault: str, where: Expr) -> None:
    if not condition:
        raise InternalError(fault, where.span)
