"""The constraints that each kind of expression puts on the types of its drafted operands."""

from collections.abc import Sequence

from twinvm.base.errors import TypeCheckError, counted
from twinvm.base.source import Span
from twinvm.ir import nodes
from twinvm.ir.inference import sites
from twinvm.ir.inference.literals import adapted_type
from twinvm.ir.inference.open_dtypes import open_dtypes_in
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.inference.scope import Scope
from twinvm.ir.inference.sites import Site, describe, quote
from twinvm.ir.inference.solver import Solver, Unsolved
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Block, DataType, Var, field_types
from twinvm.ir.subtyping import same_form
from twinvm.ir.types import AdtType, FunctionType, Hole, TensorType, TupleType, Type, components

CONDITION = TensorType((), "bool")


def field_type(projection: nodes.Project, tuple_: Type) -> Type:
    index, span = projection.index, projection.span
    if not isinstance(tuple_, TupleType):
        found = f"{describe(projection.value)} has type {quote(tuple_)}"
        advice = (
            "index a tensor with brackets, as in `%x[0]`"
            if isinstance(tuple_, TensorType)
            else None
        )
        raise TypeCheckError(f"only a tuple has a field {index}, but {found}", span, advice)
    if not 0 <= index < len(tuple_.fields):
        advice = f"it has {counted(len(tuple_.fields), 'field')}, counted from 0"
        raise TypeCheckError(f"the tuple {quote(tuple_)} has no field {index}", span, advice)
    return tuple_.fields[index]


def _unsolved(atom: Atom, span: Span) -> Unsolved:
    return Unsolved(
        f"the type of {describe(atom, 'an operand')} cannot be inferred",
        span,
        "annotate the parameter that it comes from, or the result of the recursive function",
    )


def hides_its_form(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return any(map(hides_its_form, type_.fields))
    return isinstance(type_, Hole)


def _check_field_count(constructor: nodes.Constructor, found: int, span: Span) -> None:
    if found != len(constructor.fields):
        fields = counted(len(constructor.fields), "field")
        raise TypeCheckError(f"`{constructor.name}` has {fields}, found {found}", span)


class Rules:
    def __init__(self, module: Module, solver: Solver) -> None:
        self._module = module
        self._solver = solver

    def require_known(self, param: Var) -> None:
        """A global's parameter gets no default type, since the host may call it."""
        solver = self._solver

        def check() -> None:
            if isinstance(solver.peek(param.type), Hole):
                advice = "annotate it, or declare `[T]` to take any type"
                message = f"the type of {describe(param)} cannot be inferred"
                raise Unsolved(message, param.span, advice)

        if isinstance(param.type, Hole):
            solver.defer(check)

    def operator(self, call: nodes.OpCall, scope: Scope) -> Type:
        solver, span = self._solver, call.span
        if all(solver.is_settled(arg.type) for arg in call.args):
            return operator_type(call)

        def inferred() -> Type:
            types = [solver.snapshot(arg.type, span) for arg in call.args]
            for arg, type_ in zip(call.args, types, strict=True):
                if solver.has_holes(type_):
                    raise _unsolved(arg, span)
            return adapted_type(solver, call, types)

        must_wait = any(solver.has_holes(arg.type) for arg in call.args)
        result = solver.unknown(scope) if must_wait else inferred()
        if must_wait or any(open_dtypes_in(arg.type) for arg in call.args):
            site = Site(span, f"this `{call.operator.name}`", "it is used as")
            solver.defer(lambda: solver.flow(inferred(), result, site))
        return result

    def shown_types(self, atoms: Sequence[Atom], span: Span) -> tuple[Type, ...]:
        """The types of `atoms`, once all is known but what is inside data types and functions."""
        types = tuple(self._solver.snapshot(atom.type, span) for atom in atoms)
        for atom, type_ in zip(atoms, types, strict=True):
            if hides_its_form(type_):
                raise _unsolved(atom, span)
        return types

    def projection(self, projection: nodes.Project, scope: Scope) -> Type:
        solver, value, span = self._solver, projection.value, projection.span

        def field() -> Type:
            form = solver.peek(value.type)
            if isinstance(form, Hole):
                raise _unsolved(value, span)
            if isinstance(form, TupleType) and 0 <= projection.index < len(form.fields):
                return solver.head(form.fields[projection.index])
            return field_type(projection, solver.snapshot(form, span))

        if not isinstance(solver.peek(value.type), Hole):
            return field()
        result = solver.unknown(scope)
        solver.defer(
            lambda: solver.flow(field(), result, Site(span, "this field", "it is used as"))
        )
        return result

    def call(self, call: nodes.Call) -> Type:
        form = FunctionType(tuple(Hole() for _ in call.args), Hole())
        site = Site(call.span, describe(call.callee), "it is called as")
        signature = self._solver.expose(call.callee.type, form, site)
        if not isinstance(signature, FunctionType):
            found = quote(self._solver.snapshot(signature, call.span))
            message = f"only a function can be called, but {site.subject} has type {found}"
            raise TypeCheckError(message, call.span)
        self.check_arity(call, len(signature.params))
        for index, (arg, param) in enumerate(zip(call.args, signature.params, strict=True)):
            self._solver.flow(arg.type, param, sites.argument(call, index))
        return self._solver.head(signature.result)

    def check_arity(self, call: nodes.Call, wanted: int) -> None:
        if len(call.args) != wanted:
            takes = f"{describe(call.callee, 'this function')} takes {counted(wanted, 'argument')}"
            signature = quote(self._solver.snapshot(call.callee.type, call.span))
            message = f"{takes}, found {len(call.args)}"
            raise TypeCheckError(message, call.span, f"its type is {signature}")

    def construct(self, construct: nodes.Construct, scope: Scope, expected: Type | None) -> Type:
        constructor = construct.constructor
        _check_field_count(constructor, len(construct.fields), construct.span)
        params = self._data_type(constructor, construct.span).type_params
        if isinstance(expected, AdtType) and expected.name == constructor.adt:
            adt = expected
        else:
            adt = AdtType(constructor.adt, tuple(self._solver.unknown(scope) for _ in params))
        declared = field_types(self._module.types, constructor, adt)
        fields = zip(construct.fields, declared, strict=True)
        for index, (atom, type_) in enumerate(fields):
            self._solver.flow(atom.type, type_, sites.field(construct, index))
        return adt

    def _data_type(self, constructor: nodes.Constructor, span: Span) -> DataType:
        data_type = self._module.types.get(constructor.adt)
        if (
            not data_type
            or constructor not in data_type.constructors[constructor.tag : constructor.tag + 1]
        ):
            message = f"`{constructor.name}` is not a constructor of a data type of this module"
            raise TypeCheckError(message, span)
        return data_type

    def condition(self, branch: nodes.If) -> None:
        self._solver.flow(branch.condition.type, CONDITION, sites.condition(branch))

    def join(self, arms: Sequence[Block], scope: Scope, expected: Type | None, span: Span) -> Type:
        """The type of an `if` or a `match`."""
        solver, results = self._solver, [arm.result for arm in arms]
        if expected:
            for result in results:
                solver.flow(result.type, expected, sites.branch(result, span))
            return expected
        types = {solver.head(result.type) for result in results}
        if len(types) == 1 and solver.is_settled(only := types.pop()):
            return scope.admit(only)
        joined = solver.unknown(scope)
        for result in results:
            solver.flow(result.type, joined, sites.branch(result, span, "another has type"))
        return joined

    def pattern_fields(
        self, pattern: nodes.TuplePattern | nodes.ConstructorPattern, subject: Type
    ) -> tuple[Type, ...]:
        """The types of the parts that `pattern` takes a `subject` apart into."""
        form: Type = TupleType(tuple(Hole() for _ in pattern.fields))
        if isinstance(pattern, nodes.ConstructorPattern):
            _check_field_count(pattern.constructor, len(pattern.fields), pattern.span)
            data_type = self._data_type(pattern.constructor, pattern.span)
            form = AdtType(data_type.name, tuple(Hole() for _ in data_type.type_params))
        site = Site(pattern.span, "the value being matched", "this pattern is for")
        found = self._solver.expose(subject, form, site)
        if not same_form(found, form):
            raise site.mismatch(self._solver.snapshot(found, pattern.span), form)
        if isinstance(pattern, nodes.ConstructorPattern) and isinstance(found, AdtType):
            return field_types(self._module.types, pattern.constructor, found)
        return components(found)
