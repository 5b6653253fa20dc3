"""Forward mode. A function also takes and gives the derivatives of what is active."""

from collections.abc import Sequence

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Activity, Version
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.conversion import Conversion
from twinvm.ir.gradients.deltas import Delta
from twinvm.ir.gradients.mode import Mode
from twinvm.ir.gradients.terms import Terms
from twinvm.ir.nodes import Atom, Block, Expr, Pattern, Var
from twinvm.ir.types import TupleType, Type, components


class Forward(Mode):
    SUFFIX = "jvp"
    _found: dict[Atom, Delta]

    def _write_root(self, root: Version, result: Type) -> None:
        function = root.function
        code, conversion = Code(self._additions, function.span), Conversion(self._deltas)
        (*_, x, dx), y = function.params, function.body.result
        self._found = {x: conversion.to_delta(dx, x, root[x], code)}
        for binding in function.body.bindings:
            self._binding(binding.var, binding.value, code)
        pair = code.make_tuple([y, conversion.to_value(self._found.get(y), y, code)])
        self._additions.define(root.name, function.params, code.block(pair), result)

    def _write(self, version: Version) -> None:
        self._found, function = {}, version.function
        code, params = Code(self._additions, function.span), list(function.params)
        for param in function.params:
            types = self._deltas.packed_types(param.type, version[param])
            packed = [code.var(type_, "d" + param.name) for type_ in types]
            self._found[param] = self._deltas.unpack(iter(packed), version[param])
            params += packed
        body = self._block(function.body, version.result, code)
        result = self._type(function.result_type, version.result)
        self._additions.define(self._name(version), params, body, result)

    def _type(self, result: Type, activity: Activity) -> Type:
        return TupleType((result, *self._deltas.packed_types(result, activity)))

    def _packed(self, atom: Atom, activity: Activity, code: Code) -> list[Atom]:
        return self._deltas.pack(self._found.get(atom), atom.type, activity, code)

    def _block(self, block: Block, activity: Activity, code: Code) -> Block:
        """It gives its result, and then the `activity` parts of the derivative."""
        for binding in block.bindings:
            var, value = binding.var, binding.value
            is_tail = binding is block.tail and self._version[var]
            if is_tail and (whole := self._with_derivative(var, value, activity, code)):
                return code.block(whole)
            self._binding(var, value, code)
        return code.block(
            code.make_tuple([block.result, *self._packed(block.result, activity, code)])
        )

    def _with_derivative(self, var: Var, expr: Expr, activity: Activity, code: Code) -> Var | None:
        """A branch or a call that gives what a block does, if it can."""
        code.span, type_ = expr.span, self._type(var.type, activity)
        if isinstance(expr, nodes.If):
            return code.bind(
                walk.map_blocks(expr, lambda b: self._block(b, activity, code.nested())), type_
            )
        if isinstance(expr, nodes.Match):
            clauses = []
            for clause in expr.clauses:
                arm = code.nested()
                self._take_apart(
                    clause.pattern, self._found.get(expr.subject), expr.subject.type, arm
                )
                clauses.append(
                    nodes.Clause(clause.pattern, self._block(clause.body, activity, arm))
                )
            return code.bind(attrs.evolve(expr, clauses=tuple(clauses)), type_)
        if (
            not isinstance(expr, nodes.Call)
            or (callee := self._version.callees[expr]).result != activity
        ):
            return None
        pairs = zip(expr.args, callee.function.params, strict=True)
        packed = [atom for arg, param in pairs for atom in self._packed(arg, callee[param], code)]
        return code.call(self._name(callee), [*expr.args, *packed], type_)

    def _binding(self, var: Var, expr: Expr, code: Code) -> None:
        if not (activity := self._version[var]):
            code.keep(var, expr)
            return
        if isinstance(expr, nodes.Call):
            activity = self._version.callees[expr].result
        if whole := self._with_derivative(var, expr, activity, code):
            code.keep(var, nodes.Project(whole, 0, span=code.span))
            packed = [code.field(whole, k) for k in range(1, len(components(whole.type)))]
            self._found[var] = self._deltas.unpack(iter(packed), activity)
        else:
            code.keep(var, expr)
            self._found[var] = self._delta(var, expr, code)

    def _delta(self, var: Var, expr: Expr, code: Code) -> Delta:
        given = [self._found.get(atom) for atom in walk.operands(expr)]
        match expr:
            case nodes.OpCall(_, args):
                spread = [each for pair in zip(args, given, strict=True) for each in _spread(*pair)]
                derivative = self._version.operators[expr]
                found = derivative.forward(spread, var, self._deltas.tensors, code)
                return tuple(found) if isinstance(var.type, TupleType) else found[0]
            case nodes.MakeTuple():
                return self._deltas.made(var.type, 0, given, code)
            case nodes.Construct(constructor):
                return self._deltas.made(var.type, constructor.tag, given, code)
            case nodes.Project(whole, index):
                return self._deltas.fields(given[0], whole.type, 0, code)[index]
        return given[0]

    def _take_apart(self, pattern: Pattern, delta: Delta, type_: Type, code: Code) -> None:
        if isinstance(pattern, Var):
            self._found[pattern] = delta
        elif not isinstance(pattern, nodes.Wildcard):
            tag, types = 0, components(type_)
            if isinstance(pattern, nodes.ConstructorPattern):
                tag = pattern.constructor.tag
                _, types = self._additions.constructors(type_)[tag]
            fields = self._deltas.fields(delta, type_, tag, code)
            for each in zip(pattern.fields, fields, types, strict=True):
                self._take_apart(*each, code)


def _spread(arg: Atom, delta: Delta) -> Sequence[Terms | None]:
    fields = delta if isinstance(delta, tuple) else [delta] * (len(components(arg.type)) or 1)
    return [each if isinstance(each, Terms) else None for each in fields]
