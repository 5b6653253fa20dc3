"""Steps that build, take apart and branch on values."""

from collections.abc import Sequence
from typing import TypeAlias

from twinvm.fuzz.generation.draft import Local, Scope, listed, tupled
from twinvm.fuzz.generation.sizes import annotation, loosened
from twinvm.fuzz.generation.supply import (
    conclude,
    condition,
    is_small,
    make,
    random_data_type,
    random_type,
    some_value,
)
from twinvm.ir.nodes import Constructor
from twinvm.ir.types import LIST, AdtType, TupleType, Type

_DEEPEST_PATTERN = 2

Arm: TypeAlias = tuple[str, Scope]


def packing(scope: Scope) -> None:
    fields = [some_value(scope) for _ in range(scope.rng.randint(1, 3))]
    scope.bind(tupled(fields), TupleType(tuple(field.type for field in fields)))


def projection(scope: Scope) -> None:
    local = scope.take(lambda type_: isinstance(type_, TupleType) and bool(type_.fields))
    if local is None:
        local = make(scope, TupleType((random_type(scope), random_type(scope))))
    assert isinstance(local.type, TupleType)
    index = scope.rng.randrange(len(local.type.fields))
    scope.bind(f"{local}.{index}", local.type.fields[index])


def construction(scope: Scope) -> None:
    scope.unused.append(make(scope, random_data_type(scope, 2)))


def size_check(scope: Scope) -> None:
    """Forget the sizes in a value whose parts are shared, and then state them again."""
    item = data_value(scope)
    type_ = AdtType(LIST, (item.type,))
    vague = scope.bind(f"[{item}, {item}]", loosened(type_, scope.rng, 0.8), annotated=True)
    scope.bind(str(scope.use(vague)), type_, annotated=True)


def branch(scope: Scope) -> None:
    test = condition(scope) if scope.flag(0.85) else scope.rng.choice(("True", "False"))
    (then, otherwise), type_ = arm_bodies([scope.nested(), scope.nested()])
    scope.bind(f"if ({test}) {then} else {otherwise}", type_)


def matching(scope: Scope) -> None:
    subject = data_value(scope)
    if scope.flag(0.25):
        other = some_value(scope)
        subject = Local(tupled([subject, other]), TupleType((subject.type, other.type)))
    arms = [_arm(scope, subject.type) for _ in range(scope.rng.randint(0, 2))]
    partial = bool(arms) and scope.draft.style.may_fail and scope.flag()
    if not partial and isinstance(subject.type, AdtType) and scope.flag(0.7):
        for constructor, fields in scope.draft.alternatives(subject.type):
            inner = scope.nested()
            arms.append((unpacked(inner, constructor, fields)[0], inner))
    elif not partial:
        arms.append(("_", scope.nested()))
    bodies, type_ = arm_bodies([inner for _, inner in arms])
    clauses = [f"{pattern} => {body}" for (pattern, _), body in zip(arms, bodies, strict=True)]
    scope.bind(f"match{'?' * partial} ({subject}) {{ {listed(clauses)} }}", type_)


def data_value(scope: Scope) -> Local:
    at_hand = scope.take(lambda type_: isinstance(type_, AdtType))
    return at_hand or make(scope, random_data_type(scope, 2))


def unpacked(
    scope: Scope, constructor: Constructor, fields: Sequence[Type]
) -> tuple[str, list[Local]]:
    """A pattern that names each field of `constructor`."""
    names = [scope.declare(field) for field in fields]
    return f"{constructor.name}({listed(names)})", names


def natural_result(scope: Scope) -> Type:
    """The type of what the block has made last, or else of something that it can make."""
    local = scope.pick(is_small)
    return local.type if local else random_type(scope)


def arm_bodies(arms: Sequence[Scope]) -> tuple[list[str], Type]:
    """Finish the blocks of a branch with results of one type."""
    for arm in arms:
        arm.steps(2)
    type_ = natural_result(arms[0].rng.choice(arms))
    return [arm.braced(conclude(arm, type_)) for arm in arms], type_


def _arm(scope: Scope, type_: Type) -> Arm:
    inner = scope.nested()
    return _pattern(inner, type_, 0), inner


def _pattern(scope: Scope, type_: Type, level: int) -> str:
    if level == 0 or (level <= _DEEPEST_PATTERN and scope.flag(0.6)):
        if isinstance(type_, TupleType):
            return tupled([_pattern(scope, field, level + 1) for field in type_.fields])
        if isinstance(type_, AdtType):
            constructor, fields = scope.rng.choice(scope.draft.alternatives(type_))
            return f"{constructor.name}({listed([_pattern(scope, f, level + 1) for f in fields])})"
    if scope.flag(0.2):
        return "_"
    return f"{scope.declare(type_)}" + f": {annotation(type_)}" * scope.flag(0.2)
