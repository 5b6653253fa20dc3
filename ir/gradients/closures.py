"""Closures that only a run can tell apart, as values of a data type with a constructor for each.

There is one such type for each function type, and one function that calls its values.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from twinvm.ir import dims, nodes
from twinvm.ir.gradients import values
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, witness_type
from twinvm.ir.gradients.survey import Survey
from twinvm.ir.gradients.values import Value
from twinvm.ir.nodes import Atom, Var
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TupleType,
    Type,
    components,
    display_name,
    erased,
    forget_symbols,
    with_components,
)

Caller: TypeAlias = Callable[[Value, Sequence[Atom], Type, Code], Atom]
"""Writes a call of a function value, whose result is to have the given type."""


@attrs.define
class _Family:
    """The closures of one function type."""

    type: AdtType
    signature: FunctionType
    applier: str
    params: list[Var]
    tags: dict[Value, int] = attrs.field(factory=dict)
    alternatives: dict[str, list[Type]] = attrs.field(factory=dict)
    clauses: list[nodes.Clause] = attrs.field(factory=list)


class StoredClosures:
    def __init__(self, additions: Additions, survey: Survey) -> None:
        self._additions = additions
        self._survey = survey
        self._lowered: dict[Type, AdtType] = {}
        self._families: dict[Type, _Family] = {}
        self._unwritten: deque[tuple[_Family, Value]] = deque()

    def lowered(self, type_: Type) -> Type:
        """`type_`, with a data type in place of each function type."""
        if not self._survey.holds_function(type_):
            return type_
        if isinstance(type_, TupleType) or (isinstance(type_, AdtType) and self._is_plain(type_)):
            return with_components(type_, list(map(self.lowered, components(type_))))
        if (type_ := erased(type_)) not in self._lowered:
            stem = type_.name if isinstance(type_, AdtType) else "Closure"
            adt = self._lowered[type_] = AdtType(self._additions.name(stem))
            self._additions.define_type(adt.name, {})
            if isinstance(type_, FunctionType):
                self._add_family(type_, adt)
            else:
                self._copy(type_, adt)
        return self._lowered[type_]

    def _is_plain(self, adt: AdtType) -> bool:
        """Whether any function in it comes from a type argument, as in a list of functions."""
        return not self._survey.holds_function(AdtType(adt.name, (TupleType(()),) * len(adt.args)))

    def _copy(self, original: Type, copy: AdtType) -> None:
        alternatives = {
            self._additions.name(constructor.name): list(map(self.lowered, fields))
            for constructor, fields in self._additions.constructors(original)
        }
        self._additions.define_type(copy.name, alternatives)

    def _add_family(self, type_: FunctionType, adt: AdtType) -> None:
        self._additions.closure_types.add(adt.name)
        signature = FunctionType(tuple(map(self.lowered, type_.params)), self.lowered(type_.result))
        params = [Var("f", adt), *(Var("x", param) for param in signature.params)]
        self._families[adt] = _Family(adt, signature, self._additions.name("apply"), params)

    def holds(self, type_: Type) -> bool:
        """Whether values of `type_` are stored closures."""
        return type_ in self._families

    def store(self, function: Value, adt: Type, code: Code) -> Atom:
        family = self._families[adt]
        template, symbols = values.canonical(values.as_template(function))
        slots = values.slots(template)
        if template not in family.tags:
            family.tags[template] = len(family.tags)
            name = function.name if isinstance(function, values.Closure) else ""
            label = display_name(name if isinstance(name, str) else name.name)
            family.alternatives[self._additions.name(f"Closure {label}".strip())] = [
                *[witness_type(dims.ANY)] * len(symbols),
                *(forget_symbols(slot.type, lambda _: True) for slot in slots),
            ]
            self._additions.define_type(family.type.name, family.alternatives)
            self._unwritten.append((family, template))
        witnesses = [code.witness(dims.symbol(name)) for name in symbols.values()]
        return code.construct(adt, family.tags[template], [*witnesses, *(s.atom for s in slots)])

    def signature(self, stored: Atom) -> FunctionType:
        return self._families[stored.type].signature

    def applier(self, stored: Atom) -> str:
        """The function that takes `stored`, and then the arguments to call it with."""
        return self._families[stored.type].applier

    def write_next(self, call: Caller) -> bool:
        """Write what calling one more closure does, if any is left."""
        if not self._unwritten:
            return False
        family, template = self._unwritten.popleft()
        code = Code(self._additions, self._additions.span)
        pattern, fields = code.clause(family.type, family.tags[template])
        rest = iter(fields)
        sizes = {
            name: nodes.tensor_type(code.opened(next(rest))).shape[0]
            for name in values.symbols(template)
        }
        function = values.restated(
            template, sizes, lambda slot: code.conformed(next(rest), slot.type)
        )
        result = call(function, family.params[1:], family.signature.result, code)
        family.clauses.append(nodes.Clause(pattern, code.block(result)))
        return True

    def finish(self) -> None:
        for family in self._families.values():
            code, result = Code(self._additions, self._additions.span), family.signature.result
            if family.clauses:
                chosen = code.bind(nodes.Match(family.params[0], tuple(family.clauses)), result)
            else:  # None is ever made, so none is called. But a type needs a constructor.
                self._additions.define_type(family.type.name, {self._additions.name("Never"): []})
                chosen = code.call(family.applier, family.params, result)
            self._additions.define(family.applier, family.params, code.block(chosen), result)
