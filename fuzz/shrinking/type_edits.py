"""Smaller data types to try."""

from collections.abc import Iterator
from typing import TypeVar

import attrs

from twinvm.fuzz.shrinking.subject import Subject
from twinvm.ir import nodes
from twinvm.ir.nodes import DataType, Expr
from twinvm.ir.types import PRELUDE

T = TypeVar("T")


def fewer_types(subject: Subject) -> Iterator[Subject]:
    """Without a data type, one of its constructors, or one of their fields."""
    for name, data_type in subject.module.types.items():
        if name.startswith(PRELUDE):
            continue
        others = {key: each for key, each in subject.module.types.items() if key != name}
        yield attrs.evolve(subject, module=attrs.evolve(subject.module, types=others))
        for constructor in data_type.constructors:
            yield _without_constructor(subject, data_type, constructor)
        for constructor in data_type.constructors:
            for index in range(len(constructor.fields)):
                yield _without_field(subject, data_type, constructor, index)


def _without_constructor(subject: Subject, data_type: DataType, gone: nodes.Constructor) -> Subject:
    def change(value: Expr) -> Expr:
        if not isinstance(value, nodes.Match):
            return value
        return attrs.evolve(value, clauses=tuple(c for c in value.clauses if not _is_for(c, gone)))

    kept = tuple(each for each in data_type.constructors if each != gone)
    return _redefining(subject.map_values(change), data_type, kept)


def _without_field(
    subject: Subject, data_type: DataType, old: nodes.Constructor, index: int
) -> Subject:
    def shortened(fields: tuple[T, ...]) -> tuple[T, ...]:
        return fields[:index] + fields[index + 1 :]

    def clause(each: nodes.Clause) -> nodes.Clause:
        if not isinstance(each.pattern, nodes.ConstructorPattern) or not _is_for(each, old):
            return each
        return nodes.Clause(
            nodes.ConstructorPattern(old, shortened(each.pattern.fields)), each.body
        )

    def change(value: Expr) -> Expr:
        if isinstance(value, nodes.Construct) and value.constructor == old:
            return nodes.Construct(old, shortened(value.fields))
        if isinstance(value, nodes.Match):
            return attrs.evolve(value, clauses=tuple(map(clause, value.clauses)))
        return value

    new = attrs.evolve(old, fields=shortened(old.fields))
    constructors = tuple(new if each == old else each for each in data_type.constructors)
    return _redefining(subject.map_values(change), data_type, constructors)


def _is_for(clause: nodes.Clause, constructor: nodes.Constructor) -> bool:
    pattern = clause.pattern
    return isinstance(pattern, nodes.ConstructorPattern) and pattern.constructor == constructor


def _redefining(
    subject: Subject, old: DataType, constructors: tuple[nodes.Constructor, ...]
) -> Subject:
    types = {**subject.module.types, old.name: attrs.evolve(old, constructors=constructors)}
    return attrs.evolve(subject, module=attrs.evolve(subject.module, types=types))
