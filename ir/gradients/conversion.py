"""Between derivatives and what programs see of them, which has the type of the value itself."""

from collections.abc import Sequence

import attrs

from twinvm.ir import nodes
from twinvm.ir.gradients.activity import Activity, fully
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.deltas import Delta, Deltas
from twinvm.ir.gradients.terms import Terms
from twinvm.ir.nodes import Atom, tensor_type
from twinvm.ir.types import AdtType, TensorType, TupleType, Type

_UNLIKE = "a derivative must have the constructors of its value, such as a list of the same length"


@attrs.frozen
class Conversion:
    deltas: Deltas

    def to_value(self, delta: Delta, like: Atom, code: Code) -> Atom:
        """With the constructors and sizes of `like`, and zeros where that has no floats."""
        deltas, type_ = self.deltas, like.type
        if isinstance(type_, TensorType):
            assert not isinstance(delta, tuple)
            return deltas.tensors.dense(delta, tensor_type(code.opened(like)), code)
        if isinstance(type_, AdtType) and type_.name in deltas.additions.closure_types:
            return like
        if (fields := deltas.additions.fields(type_)) is not None:
            parts = [code.field(like, k) for k in range(len(fields))]
            return self._rebuilt(delta, type_, 0, parts, code)
        activity = fully(type_, deltas.additions)

        def arm(tag: int, likes: Sequence[Atom], packed: Sequence[Atom], code: Code) -> Atom:
            return self._rebuilt(deltas.unpack(iter(packed), activity), type_, tag, likes, code)

        return code.walk("gradient", [like, *deltas.pack(delta, type_, activity, code)], type_, arm)

    def _rebuilt(
        self, delta: Delta, type_: Type, tag: int, likes: Sequence[Atom], code: Code
    ) -> Atom:
        pairs = zip(self.deltas.fields(delta, type_, tag, code), likes, strict=True)
        fields = [self.to_value(*pair, code) for pair in pairs]
        if isinstance(type_, TupleType):
            return code.make_tuple(fields)
        return code.construct(type_, tag, fields)

    def to_delta(self, value: Atom, like: Atom, activity: Activity, code: Code) -> Delta:
        """The run fails unless its active parts have the constructors and sizes of `like`."""
        deltas, type_ = self.deltas, like.type
        if not activity:
            return None
        if isinstance(type_, TensorType):
            return Terms(code.seen_as(value, code.opened(like).type))
        if isinstance(activity, tuple):
            return tuple(
                self.to_delta(code.field(value, k), code.field(like, k), own, code) if own else None
                for k, own in enumerate(activity)
            )
        (packed_type,) = deltas.packed_types(type_, True)

        def arm(tag: int, likes: Sequence[Atom], values: Sequence[Atom], code: Code) -> Atom:
            (pattern, given), found = code.clause(values[0].type, tag), code.nested()
            fields = [
                self.to_delta(each, like, fully(like.type, deltas.additions), found)
                for each, like in zip(given, likes, strict=True)
            ]
            (packed,) = deltas.pack(deltas.made(type_, tag, fields, found), type_, True, found)
            clause = nodes.Clause(pattern, found.block(packed))
            code.span = code.span.failing_with(_UNLIKE)
            return code.bind(nodes.Match(values[0], (clause,), partial=True), packed_type)

        return Terms(packed=code.walk("direction", [like, value], packed_type, arm))
