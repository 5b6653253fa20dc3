"""Reads the body of a function with its closures known, and writes what is left for run time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.ir import dims, nodes, walk
from twinvm.ir.dims import Dim
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.closures import StoredClosures
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators.composites import composite_body
from twinvm.ir.gradients.survey import Survey
from twinvm.ir.gradients.values import Closure, Frame, Slot, Value
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.nodes import Atom, Block, Expr, Pattern, Var, tensor_type
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    components,
    erased,
    type_symbols,
)


class Evaluator(ABC):
    """A function-typed atom is a function whose code it cannot see, such as a callback."""

    def __init__(self, additions: Additions, survey: Survey) -> None:
        self.additions = additions
        self.survey = survey
        self.stored = StoredClosures(additions, survey)
        self.is_inside = False
        """Whether the code being written may come to be differentiated."""

    @abstractmethod
    def call_closure(self, closure: Closure, args: Sequence[Value], code: Code) -> Value: ...

    def block(self, block: Block, frame: Frame, code: Code) -> Value:
        for binding in block.bindings:
            code.span = frame.blame or binding.value.span
            frame.values[binding.var] = self._expr(binding.var, binding.value, frame, code)
        return self._read(block.result, frame)

    def call(self, callee: Value, args: Sequence[Value], code: Code) -> Value:
        if isinstance(callee, Closure):
            return self.call_closure(callee, args, code)
        assert isinstance(callee, Var)
        if isinstance(signature := callee.type, FunctionType):
            atoms = self.residuals(args, signature.params, code)
            return self.received(code.call(callee, atoms, signature.result), code)
        signature = self.stored.signature(callee)
        atoms = [callee, *self.residuals(args, signature.params, code)]
        return code.call(self.stored.applier(callee), atoms, signature.result)

    # Between known values and those of run time

    def residual(self, value: Value, type_: Type, code: Code) -> Atom:
        """`value` as one of run time, in which functions are as `type_` has them."""
        assert not isinstance(value, Slot)
        if isinstance(value, tuple):
            return code.make_tuple(self.residuals(value, components(type_), code))
        if not isinstance(value, Closure) and erased(value.type) == erased(type_):
            return value
        if self.stored.holds(type_):
            return self.stored.store(value, type_, code)
        if isinstance(type_, TupleType):
            fields = tuple([self._field(value, k, code) for k in range(len(type_.fields))])
            return self.residual(fields, type_, code)
        if isinstance(type_, FunctionType):
            return self._as_function(value, type_, code)

        def arm(tag: int, fields: Sequence[Atom], _: Sequence[Atom], code: Code) -> Atom:
            types = self.additions.constructors(type_)[tag][1]
            return code.construct(type_, tag, self.residuals(fields, types, code))

        assert not isinstance(value, Closure)
        return code.walk("converted", [value], type_, arm)

    def _as_function(self, callee: Value, type_: FunctionType, code: Code) -> Atom:
        body, params = code.nested(), [code.var(param, "x") for param in type_.params]
        result = self.call(callee, [self.received(param, body) for param in params], body)
        block = body.block(self.residual(result, type_.result, body))
        return code.closure(params, block, type_.result)

    def residuals(self, values: Sequence[Value], types: Sequence[Type], code: Code) -> list[Atom]:
        return [self.residual(*pair, code) for pair in zip(values, types, strict=True)]

    def received(self, atom: Atom, code: Code) -> Value:
        """A value from outside. Each function in it stands on its own, or is stored."""
        if not self.survey.holds_function(atom.type) or isinstance(atom.type, FunctionType):
            return atom
        if not isinstance(atom.type, TupleType):
            return self.residual(atom, self.stored.lowered(atom.type), code)
        count = len(atom.type.fields)
        return tuple([self.received(code.field(atom, k), code) for k in range(count)])

    def conformed(self, value: Value, type_: Type, code: Code) -> Value:
        """`value` with at least the sizes that `type_` states."""
        if isinstance(value, tuple):
            pairs = zip(value, components(type_), strict=True)
            return tuple([self.conformed(*pair, code) for pair in pairs])
        if isinstance(value, Closure | Slot) or isinstance(type_, FunctionType):
            return value
        return code.conformed(value, self.stored.lowered(type_))

    def _field(self, whole: Value, index: int, code: Code) -> Value:
        assert not isinstance(whole, Closure | Slot)
        return whole[index] if isinstance(whole, tuple) else code.field(whole, index)

    def _stored(self, atom: Atom, frame: Frame, code: Code) -> Atom:
        type_ = self.stored.lowered(frame.type(atom.type))
        return self.residual(self._read(atom, frame), type_, code)

    # Expressions

    def _read(self, atom: Atom, frame: Frame) -> Value:
        match atom:
            case Var():
                return frame.values.get(atom, atom)
            case nodes.Global(name):
                module = self.additions.module
                blame = module.blame(name, frame.blame or atom.span)
                return Closure(module.functions[name], name, blame=blame)
            case nodes.Instance(function, type_args):
                closure = self._read(function, frame)
                assert isinstance(closure, Closure)
                given = zip(closure.function.type_params, map(frame.type, type_args), strict=True)
                return attrs.evolve(closure, types=tuple(dict((*closure.types, *given)).items()))
        return atom

    def _expr(self, var: Var, expr: Expr, frame: Frame, code: Code) -> Value:
        match expr:
            case nodes.OpCall():
                return self._operator(var, expr, frame, code)
            case nodes.MakeTuple(fields):
                return tuple([self._read(field, frame) for field in fields])
            case nodes.Project(whole, index):
                return self._field(self._read(whole, frame), index, code)
            case nodes.Function():
                captured = [frame.values[each] for each in self.survey.captures(var, expr)]
                sizes = [
                    each for each in frame.sizes.items() if each[0] in self.survey.symbols(expr)
                ]
                types = tuple(frame.types.items())
                return Closure(expr, var, tuple(captured), tuple(sizes), types, frame.blame)
            case nodes.Call():
                return self.conformed(self._call(expr, frame, code), frame.type(var.type), code)
            case nodes.Ascribe(value, type_, binds):
                return self._ascribed(self._read(value, frame), type_, set(binds), frame, code)
            case nodes.Match(subject, (clause,)) if self._cannot_fail(clause.pattern):
                self._take_apart(clause.pattern, self._read(subject, frame), frame, code)
                return self.block(clause.body, frame.nested(), code)
            case nodes.Construct() | nodes.If() | nodes.Match():
                type_ = self.stored.lowered(frame.type(var.type))
                return code.bind(self._of_data(expr, type_, frame, code), type_, var.name)
        assert isinstance(expr, walk.ATOMS)
        return self._read(expr, frame)

    def _call(self, call: nodes.Call, frame: Frame, code: Code) -> Value:
        callee = self._read(call.callee, frame)
        if call.dim_args:
            assert isinstance(callee, Closure)
            sizes = [dims.substitute(size, frame.sizes) for size in call.dim_args]
            sizes = [code.symbol_for(size) if dims.is_large(size) else size for size in sizes]
            given = zip(callee.function.dim_params, sizes, strict=True)
            callee = attrs.evolve(callee, sizes=tuple(given))
        return self.call(callee, [self._read(arg, frame) for arg in call.args], code)

    def _operator(self, var: Var, written: nodes.OpCall, frame: Frame, code: Code) -> Value:
        args = [self._stored(arg, frame, code) for arg in written.args]
        args = list(map(code.opened, args)) if self.is_inside else args
        call = _restated(written, args, frame, code)
        if (type_ := _type_as_text(call)) is None:
            # The sizes that are known here are left to the run.
            names = {name for arg in written.args for name in type_symbols(arg.type)}
            names.update(walk.symbols_read(written))
            sizes = {k: code.symbol_for(size) for k, size in frame.sizes.items() if k in names}
            vague = attrs.evolve(frame, sizes=sizes)
            pairs = zip(args, written.args, strict=True)
            args = [code.opened(code.seen_as(arg, vague.type(old.type))) for arg, old in pairs]
            call = _restated(written, args, vague, code)
            type_ = operator_type(call)
        if self.is_inside and (inner := composite_body(call)):
            return self.block(inner, Frame(blame=code.span), code)
        return code.keep(code.var(type_, var.name), call)

    def _ascribed(
        self, value: Value, written: Type, unbound: set[str], frame: Frame, code: Code
    ) -> Value:
        """Give the `unbound` symbols their sizes, and then check the others."""

        def measured(part: Value, type_: Type) -> Value:
            if unbound.isdisjoint(type_symbols(type_)):
                return part
            if isinstance(type_, TupleType):
                fields = enumerate(type_.fields)
                return tuple([measured(self._field(part, k, code), each) for k, each in fields])
            if isinstance(type_, TensorType):
                assert isinstance(part, walk.ATOMS)
                part = code.opened(part)
                for stated, size in zip(type_.shape, tensor_type(part).shape, strict=True):
                    if (name := dims.symbol_name(stated)) in unbound:
                        unbound.remove(name)
                        frame.sizes[name] = code.symbol_for(size) if dims.is_large(size) else size
            return part

        return self.conformed(measured(value, written), frame.type(written), code)

    # Data types and branches

    def _cannot_fail(self, pattern: Pattern) -> bool:
        if isinstance(pattern, Var | nodes.Wildcard):
            return True
        is_only = (
            isinstance(pattern, nodes.TuplePattern)
            or len(self.additions.types[pattern.constructor.adt].constructors) == 1
        )
        return is_only and all(map(self._cannot_fail, pattern.fields))

    def _take_apart(self, pattern: Pattern, value: Value, frame: Frame, code: Code) -> None:
        if isinstance(pattern, Var):
            frame.values[pattern] = self.conformed(value, frame.type(pattern.type), code)
        elif not isinstance(pattern, nodes.Wildcard):
            for index, field in enumerate(pattern.fields):
                if not isinstance(field, nodes.Wildcard):
                    self._take_apart(field, self._field(value, index, code), frame, code)

    def _of_data(
        self, expr: nodes.Construct | nodes.If | nodes.Match, type_: Type, frame: Frame, code: Code
    ) -> Expr:
        def arm(block: Block, inner: Code) -> Block:
            return inner.block(
                self.residual(self.block(block, frame.nested(), inner), type_, inner)
            )

        if isinstance(expr, nodes.Construct):
            constructor, types = self.additions.constructors(type_)[expr.constructor.tag]
            fields = [self._read(field, frame) for field in expr.fields]
            return nodes.Construct(constructor, tuple(self.residuals(fields, types, code)))
        if isinstance(expr, nodes.If):
            condition = self._stored(expr.condition, frame, code)
            return nodes.If(condition, *(arm(each, code.nested()) for each in walk.blocks(expr)))
        subject, clauses = self._stored(expr.subject, frame, code), []
        for clause in expr.clauses:
            inner = code.nested()
            pattern = self._pattern(clause.pattern, subject.type, frame, inner)
            clauses.append(nodes.Clause(pattern, arm(clause.body, inner)))
        return nodes.Match(subject, tuple(clauses), expr.partial)

    def _pattern(self, pattern: Pattern, type_: Type, frame: Frame, code: Code) -> Pattern:
        if isinstance(pattern, nodes.Wildcard):
            return pattern
        if isinstance(pattern, Var):
            var = code.var(type_, pattern.name)
            self._take_apart(pattern, var, frame, code)
            return var
        types = components(type_)
        if isinstance(pattern, nodes.ConstructorPattern):
            assert isinstance(type_, AdtType)
            constructor, types = self.additions.constructors(type_)[pattern.constructor.tag]
            pattern = attrs.evolve(pattern, constructor=constructor)
        pairs = zip(pattern.fields, types, strict=True)
        return attrs.evolve(pattern, fields=tuple([self._pattern(*p, frame, code) for p in pairs]))


def _restated(call: nodes.OpCall, args: Sequence[Atom], frame: Frame, code: Code) -> nodes.OpCall:
    sizes: dict[str, Dim] = frame.sizes
    call = walk.substitute_dims(call, sizes) if sizes else call
    return attrs.evolve(call, args=tuple(args), span=code.span)


def _type_as_text(call: nodes.OpCall) -> Type | None:
    """None if it is refused, or has a size that would be read as one of `newshape`'s codes."""
    if all(formula.symbols for formula in walk.formulas_read(call)):
        with suppress(TypeCheckError):
            return operator_type(call)
    return None
