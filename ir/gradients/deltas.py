"""The derivative of a value of any type, in either mode.

That of a tuple or a record is a tuple of its fields'. That of any other data type is a value of a
data type of its own, which has a zero, so that no part of a value costs anything until it is used.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from twinvm.ir import nodes
from twinvm.ir.gradients.activity import Activity, fully, of_field
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code, bundle_type, types_of
from twinvm.ir.gradients.terms import TensorSums, Terms
from twinvm.ir.nodes import Atom
from twinvm.ir.types import AdtType, TensorType, TupleType, Type, erased

Delta: TypeAlias = "Terms | tuple[Delta, ...] | None"
"""None is zero."""
Leaf: TypeAlias = tuple[Terms | None, Type]
"""The derivative of a tensor, or of a value of a data type that is no record, and that type."""


class Deltas:
    def __init__(self, additions: Additions) -> None:
        self.additions = additions
        self.tensors = TensorSums(additions)
        self._types: dict[Type, AdtType] = {}
        self._adders: dict[Type, str] = {}

    def add(self, a: Delta, b: Delta, type_: Type, code: Code) -> Delta:
        if a is None or b is None:
            return a or b
        if isinstance(a, tuple) and isinstance(b, tuple):
            fields = self.additions.fields(type_) or ()
            return tuple([self.add(*each, code) for each in zip(a, b, fields, strict=True)])
        assert isinstance(a, Terms)
        assert isinstance(b, Terms)
        if isinstance(type_, TensorType):
            return self.tensors.add(a, b, type_, code)
        assert a.packed
        assert b.packed
        return Terms(packed=code.call(self._adder(type_), [a.packed, b.packed], a.packed.type))

    # Functions pass a derivative as one value for each active leaf.

    def leaves(self, delta: Delta, type_: Type, activity: Activity) -> list[Leaf]:
        if isinstance(activity, tuple):
            types = enumerate(self.additions.fields(type_) or ())
            return [each for k, t in types for each in self.leaves(_part(delta, k), t, activity[k])]
        if not activity:
            return []
        assert not isinstance(delta, tuple)
        return [(delta, type_)]

    def packed_types(self, type_: Type, activity: Activity) -> list[Type]:
        return [
            self.tensors.packed_type(leaf) if isinstance(leaf, TensorType) else self._type(leaf)
            for _, leaf in self.leaves(None, type_, activity)
        ]

    def pack(self, delta: Delta, type_: Type, activity: Activity, code: Code) -> list[Atom]:
        return [self.pack_leaf(*leaf, code) for leaf in self.leaves(delta, type_, activity)]

    def pack_leaf(self, terms: Terms | None, type_: Type, code: Code) -> Atom:
        if isinstance(type_, TensorType):
            return self.tensors.pack(terms, type_, code)
        return terms.packed if terms and terms.packed else code.construct(self._type(type_), 0, [])

    def unpack(self, packed: Iterator[Atom], activity: Activity) -> Delta:
        if isinstance(activity, tuple):
            return tuple([self.unpack(packed, field) for field in activity])
        return self.tensors.unpack(next(packed)) if activity else None

    # Constructors

    def made(self, type_: Type, tag: int, fields: Sequence[Delta], code: Code) -> Delta:
        """That of a value whose constructor is number `tag`, from those of its fields."""
        if not any(fields):
            return None
        if self.additions.fields(type_) is not None:
            return tuple(fields)
        whole, activity = self._whole(type_, tag)
        packed = self.pack(tuple(fields), whole, activity, code)
        return Terms(packed=code.construct(self._type(type_), tag + 1, packed))

    def fields(self, delta: Delta, type_: Type, tag: int, code: Code) -> list[Delta]:
        """The reverse of `made`."""
        whole, activity = self._whole(type_, tag)
        if isinstance(delta, Terms) and delta.packed and activity:
            (pattern, packed), found, other = (
                code.clause(delta.packed.type, tag + 1),
                code.nested(),
                code.nested(),
            )
            zeros = other.bundle(self.pack(None, whole, activity, other))
            clauses = (
                nodes.Clause(pattern, found.block(found.bundle(packed))),
                nodes.Clause(nodes.Wildcard(), other.block(zeros)),
            )
            bundle = code.bind(nodes.Match(delta.packed, clauses), bundle_type(types_of(packed)))
            delta = self.unpack(iter(code.unbundle(bundle, len(packed))), activity)
        return [_part(delta, k) for k in range(len(whole.fields))]

    def _whole(self, type_: Type, tag: int) -> tuple[TupleType, Activity]:
        """The fields of a constructor, with every float in them active."""
        if not isinstance(type_, TupleType):
            type_ = TupleType(self.additions.constructors(type_)[tag][1])
        return type_, fully(type_, self.additions)

    def _type(self, adt: Type) -> AdtType:
        assert isinstance(adt, AdtType)
        if (key := erased(adt)) not in self._types:
            name = self.additions.name
            self._types[key] = AdtType(name("d" + str(AdtType(adt.name))))
            alternatives: dict[str, list[Type]] = {name("Zero"): []}
            for constructor, _ in self.additions.constructors(adt):
                fields = self.packed_types(*self._whole(adt, constructor.tag))
                alternatives[name("d" + constructor.name)] = fields
            self.additions.define_type(self._types[key].name, alternatives)
        return self._types[key]

    def _adder(self, adt: Type) -> str:
        """It stops where either side is zero, and so costs no more than making the smaller did."""
        if (key := erased(adt)) not in self._adders:
            name = self._adders[key] = self.additions.name("add")
            code, type_ = Code(self.additions, self.additions.span), self._type(adt)
            a, b = code.var(type_, "a"), code.var(type_, "b")
            clauses = [nodes.Clause(code.clause(type_, 0)[0], nodes.Block((), b))]
            for constructor, _ in self.additions.constructors(adt):
                clauses.append(self._adding(key, constructor.tag, a, b, code.nested()))
            total = code.bind(nodes.Match(a, tuple(clauses)), type_)
            self.additions.define(name, [a, b], code.block(total), type_)
        return self._adders[key]

    def _adding(self, adt: Type, tag: int, a: Atom, b: Atom, code: Code) -> nodes.Clause:
        (whole, activity), inner = self._whole(adt, tag), code.nested()
        (left, lefts), (right, rights) = code.clause(a.type, tag + 1), code.clause(a.type, tag + 1)
        sides = self.unpack(iter(lefts), activity), self.unpack(iter(rights), activity)
        packed = self.pack(self.add(*sides, whole, inner), whole, activity, inner)
        clauses = (
            nodes.Clause(right, inner.block(inner.construct(a.type, tag + 1, packed))),
            nodes.Clause(nodes.Wildcard(), nodes.Block((), a)),
        )
        return nodes.Clause(left, code.block(code.bind(nodes.Match(b, clauses), a.type)))


def _part(delta: Delta, index: int) -> Delta:
    return delta[index] if isinstance(delta, tuple) else None


def restricted(delta: Delta, activity: Activity) -> Delta:
    if not isinstance(delta, tuple) or not activity:
        return delta if activity else None
    return tuple([restricted(field, of_field(activity, k)) for k, field in enumerate(delta)])


def without(delta: Delta, activity: Activity) -> Delta:
    """What `restricted` leaves out."""
    if not isinstance(delta, tuple) or not activity:
        return None if activity else delta
    rest = [without(field, of_field(activity, k)) for k, field in enumerate(delta)]
    return tuple(rest) if any(rest) else None
