"""Between derivatives and what programs see of them, which has the type of the value itself."""

from collections.abc import Callable, Mapping, Sequence

import attrs

from twinvm.ir import nodes
from twinvm.ir.gradients.activity import Activity, fully, of_field
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.deltas import Delta, Deltas
from twinvm.ir.gradients.terms import Terms
from twinvm.ir.nodes import Atom, Var, tensor_type
from twinvm.ir.types import AdtType, FunctionType, TensorType, TupleType, Type


@attrs.frozen
class Conversion:
    deltas: Deltas
    _walkers: Mapping[Type, Var] = attrs.field(factory=dict)
    """The local functions in scope that convert values of data types."""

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

        def arm(
            inner: Conversion, params: Sequence[Atom], tag: int, fields: list[Var], code: Code
        ) -> Atom:
            return inner._rebuilt(
                deltas.unpack(iter(params[1:]), activity), type_, tag, fields, code
            )

        return self._walk([like, *deltas.pack(delta, type_, activity, code)], type_, arm, code)

    def _rebuilt(
        self, delta: Delta, type_: Type, tag: int, likes: Sequence[Atom], code: Code
    ) -> Atom:
        pairs = zip(self.deltas.fields(delta, type_, tag, code), likes, strict=True)
        fields = [self.to_value(*pair, code) for pair in pairs]
        return (
            code.make_tuple(fields)
            if isinstance(type_, TupleType)
            else code.construct(type_, tag, fields)
        )

    def to_delta(self, value: Atom, like: Atom, activity: Activity, code: Code) -> Delta:
        """The run fails unless its active parts have the constructors and sizes of `like`."""
        deltas, type_ = self.deltas, like.type
        if not activity:
            return None
        if isinstance(type_, TensorType):
            return Terms(code.seen_as(value, code.opened(like).type))
        if isinstance(activity, tuple):
            return tuple(
                self.to_delta(
                    code.field(value, k), code.field(like, k), of_field(activity, k), code
                )
                if activity[k]
                else None
                for k in range(len(activity))
            )
        (packed_type,) = deltas.packed_types(type_, True)

        def arm(
            inner: Conversion, params: Sequence[Atom], tag: int, likes: list[Var], code: Code
        ) -> Atom:
            (pattern, given), found = code.clause(params[1].type, tag), code.nested()
            fields = [
                inner.to_delta(each, like, fully(like.type, deltas.additions), found)
                for each, like in zip(given, likes, strict=True)
            ]
            (packed,) = deltas.pack(deltas.made(type_, tag, fields, found), type_, True, found)
            clause = nodes.Clause(pattern, found.block(packed))
            return code.bind(nodes.Match(params[1], (clause,), partial=True), packed_type)

        return Terms(packed=self._walk([like, value], packed_type, arm, code))

    def _walk(
        self,
        args: Sequence[Atom],
        result: Type,
        arm: Callable[["Conversion", Sequence[Atom], int, list[Var], Code], Atom],
        code: Code,
    ) -> Atom:
        """Call a local function that has an `arm` for each constructor of its first argument."""
        signature = FunctionType(tuple(arg.type for arg in args), result)
        if not (walker := self._walkers.get(signature)):
            walker, body, clauses = code.var(signature, "walk"), code.nested(), []
            params = tuple(map(code.var, signature.params))
            inner = Conversion(self.deltas, {**self._walkers, signature: walker})
            for constructor, _ in self.deltas.additions.constructors(args[0].type):
                (pattern, fields), each = body.clause(args[0].type, constructor.tag), body.nested()
                value = arm(inner, params, constructor.tag, fields, each)
                clauses.append(nodes.Clause(pattern, each.block(value)))
            chosen = body.bind(nodes.Match(params[0], tuple(clauses)), result)
            code.keep(walker, nodes.Function(params, body.block(chosen), result, span=code.span))
        return code.call(walker, args, result)
