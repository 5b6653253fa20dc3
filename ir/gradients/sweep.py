"""The way back through straight code, which is the body of one pullback."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from twinvm.ir import nodes, walk
from twinvm.ir.gradients.activity import Activity, Version
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.deltas import Delta, Deltas, Leaf, restricted, without
from twinvm.ir.gradients.terms import Terms
from twinvm.ir.nodes import Atom, Binding, Pattern, Var
from twinvm.ir.types import TensorType, Type, components


@attrs.frozen
class Sweep:
    """One pullback being written, with the derivatives that it has found so far."""

    deltas: Deltas
    version: Version
    code: Code
    found: dict[Atom, Delta] = attrs.field(factory=dict)

    def give(self, atom: Atom, delta: Delta) -> None:
        delta = restricted(delta, self.version[atom])
        self.found[atom] = self.deltas.add(self.found.get(atom), delta, atom.type, self.code)

    def give_packed(
        self, atoms: Sequence[Atom], activities: Sequence[Activity], packed: Sequence[Atom]
    ) -> None:
        rest = iter(packed)
        for atom, activity in zip(atoms, activities, strict=True):
            self.give(atom, self.deltas.unpack(rest, activity))

    def take(self, atom: Atom, activity: Activity) -> list[Leaf]:
        """The derivative of the other parts stays."""
        delta = self.found.pop(atom, None)
        if rest := without(delta, activity):
            self.found[atom] = rest
        return self.deltas.leaves(delta, atom.type, activity)

    def leaves(self, variables: Sequence[Var]) -> list[Leaf]:
        found = ((self.found.get(var), var.type, self.version[var]) for var in variables)
        return [leaf for each in found for leaf in self.deltas.leaves(*each)]

    def passed(self, leaves: Sequence[Leaf], types: Sequence[Type]) -> list[Atom]:
        """Each as a plain tensor, if that is the type for it, and otherwise packed."""
        return [
            self.deltas.tensors.dense(terms, wanted, self.code)
            if isinstance(wanted, TensorType)
            else self.deltas.pack_leaf(terms, own, self.code)
            for (terms, own), wanted in zip(leaves, types, strict=True)
        ]

    def run(self, steps: Sequence[Step]) -> None:
        for step in reversed(steps):
            step(self)

    def through(self, binding: Binding) -> None:
        """Back through a binding that has no pullback of its own."""
        var, code = binding.var, self.code
        if (delta := self.found.pop(var, None)) is None:
            return
        code.span = binding.value.span
        match binding.value:
            case nodes.OpCall() as call:
                self._through_operator(call, var, delta)
            case nodes.MakeTuple(fields):
                self._give_fields(fields, self.deltas.fields(delta, var.type, 0, code))
            case nodes.Construct(constructor, fields):
                self._give_fields(
                    fields, self.deltas.fields(delta, var.type, constructor.tag, code)
                )
            case nodes.Project(whole, index):
                places = range(len(components(whole.type)))
                self.give(whole, tuple([delta if k == index else None for k in places]))
            case nodes.Match(subject, (clause,)):
                self.give(clause.body.result, delta)
                for each in reversed(clause.body.bindings):
                    self.through(each)
                self.give(subject, self.of_pattern(clause.pattern, subject.type))
            case other:
                self.give(walk.operands(other)[0], delta)

    def _give_fields(self, fields: Sequence[Atom], deltas: Sequence[Delta]) -> None:
        for field, delta in zip(fields, deltas, strict=True):
            self.give(field, delta)

    def _through_operator(self, call: nodes.OpCall, result: Var, delta: Delta) -> None:
        given = [
            d if isinstance(d, Terms) else None
            for d in (delta if isinstance(delta, tuple) else [delta])
        ]
        derivative = self.version.operators[call]
        found = iter(derivative.backward(given, result, self.deltas.tensors, self.code))
        for arg in call.args:
            fields = components(arg.type)
            self.give(arg, tuple([next(found) for _ in fields]) if fields else next(found))

    def of_pattern(self, pattern: Pattern, type_: Type) -> Delta:
        if isinstance(pattern, Var | nodes.Wildcard):
            return self.found.pop(pattern, None) if isinstance(pattern, Var) else None
        tag, types = 0, components(type_)
        if isinstance(pattern, nodes.ConstructorPattern):
            tag = pattern.constructor.tag
            _, types = self.deltas.additions.constructors(type_)[tag]
        fields = list(map(self.of_pattern, pattern.fields, types))
        return self.deltas.made(type_, tag, fields, self.code)


Step: TypeAlias = Callable[[Sweep], None]
