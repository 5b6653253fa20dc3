"""Emits the checks that let a value stand at a type that says more than its own."""

from collections.abc import Iterator, Mapping
from itertools import count

import attrs

from twinvm.base.source import Span
from twinvm.ir import nodes
from twinvm.ir.inference.extent import Extents
from twinvm.ir.inference.sites import Site
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var, field_types
from twinvm.ir.subtyping import Fit, Subtyping
from twinvm.ir.types import AdtType, FunctionType, TensorType, TupleType, Type

_MOST_DATA_TYPES = 32
"""That one check may look inside. A type that holds itself at other arguments has no last one."""


@attrs.define
class Emitter:
    """A checked block being built."""

    subtyping: Subtyping
    bindings: list[Binding] = attrs.field(factory=list)
    copiers: Mapping[FunctionType, Var] = attrs.field(factory=dict)
    """The closures that check a data type, which this block is inside of."""
    serials: Iterator[int] | None = None
    """Counts those, and the ones beside them."""

    def nested(self) -> "Emitter":
        return attrs.evolve(self, bindings=[])

    def bind(self, value: Expr, type_: Type, span: Span, name: str = "") -> Var:
        var = Var(name, type_, span=span)
        self.bindings.append(Binding(var, value))
        return var

    def finish(self, result: Atom, type_: Type, site: Site) -> Block:
        result = self.coerce(result, type_, site)
        return Block(tuple(self.bindings), result)

    def coerce(self, atom: Atom, target: Type, site: Site) -> Atom:
        """An atom for the same value, whose type is `target` or widens to it."""
        if self._fit(atom, target, site) is Fit.ALWAYS:
            return atom
        return self.bind_as(atom, target, site)

    def bind_as(
        self, atom: Atom, target: Type, site: Site, name: str = "", binds: tuple[str, ...] = ()
    ) -> Var:
        """A variable of exactly the type `target`, in which the symbols `binds` are new."""
        if self._fit(atom, target, site) is Fit.ALWAYS:
            return self.bind(atom, target, site.span, name)
        return self.ascribe(atom, target, site, name, binds)

    def ascribe(
        self, atom: Atom, target: Type, site: Site, name: str, binds: tuple[str, ...]
    ) -> Var:
        """Like `bind_as`, but with an `Ascribe` even where it would check nothing."""
        span = site.span
        self._fit(atom, target, site)
        checked = _with_tensors_of(target, atom.type)
        if self.subtyping.fit(checked, target) is Fit.ALWAYS:
            return self.bind(nodes.Ascribe(atom, target, binds, span=span), target, span, name)
        if self.subtyping.fit(atom.type, checked) is not Fit.ALWAYS:
            atom = self.bind(nodes.Ascribe(atom, checked, binds, span=span), checked, span)
        if isinstance(target, FunctionType):
            return self.bind(self._wrapper(atom, target, site), target, span, name)
        if isinstance(target, AdtType):
            copier = self._copier(atom.type, target, site)
            return self.bind(nodes.Call(copier, (atom,), once=True, span=span), target, span, name)
        rebuilt = self._rebuilt_tuple(atom, target, site)
        exact = TupleType(tuple(field.type for field in rebuilt.fields))
        value = rebuilt if exact == target else self.bind(rebuilt, exact, span)
        return self.bind(value, target, span, name)

    def _fit(self, atom: Atom, target: Type, site: Site) -> Fit:
        fit = self.subtyping.fit(atom.type, target)
        if fit is Fit.NEVER:
            raise site.mismatch(atom.type, target)
        return fit

    def _wrapper(self, function: Atom, target: FunctionType, site: Site) -> nodes.Function:
        own, span, body = function.type, site.span, self.nested()
        assert isinstance(own, FunctionType)
        params = tuple(Var("arg", type_, span=span) for type_ in target.params)
        args = tuple(body.coerce(*pair, site) for pair in zip(params, own.params, strict=True))
        result = body.bind(nodes.Call(function, args, span=span), own.result, span)
        return nodes.Function(
            params, body.finish(result, target.result, site), target.result, span=span
        )

    def _copier(self, own: Type, target: AdtType, site: Site) -> Var:
        """A closure that rebuilds a value of a data type, checking each field."""
        signature, span = FunctionType((own,), target), site.span
        if signature in self.copiers:
            return self.copiers[signature]
        serials = self.serials or count()
        Extents().limit(signature, span)
        if next(serials) >= _MOST_DATA_TYPES:
            advice = "there are too many data types inside it to check: write `?` for the sizes"
            outermost = next(iter(self.copiers))
            raise site.mismatch(outermost.params[0], outermost.result, advice)
        copier, value = Var("checked", signature, span=span), Var("value", own, span=span)
        body = Emitter(self.subtyping, [], {**self.copiers, signature: copier}, serials)
        constructors = self.subtyping.data_types[target.name].constructors
        clauses = tuple(body.nested()._copying(each, own, target, site) for each in constructors)
        result = body.bind(nodes.Match(value, clauses, span=span), target, span)
        function = nodes.Function((value,), body.finish(result, target, site), target, span=span)
        self.bindings.append(Binding(copier, function))
        return copier

    def _copying(
        self, constructor: nodes.Constructor, own: Type, target: AdtType, site: Site
    ) -> nodes.Clause:
        assert isinstance(own, AdtType)
        span, data_types = site.span, self.subtyping.data_types
        found = tuple(Var("field", t, span=span) for t in field_types(data_types, constructor, own))
        pairs = zip(found, field_types(data_types, constructor, target), strict=True)
        fields = tuple(self.coerce(*pair, site) for pair in pairs)
        copy = self.bind(nodes.Construct(constructor, fields, span=span), target, span)
        pattern = nodes.ConstructorPattern(constructor, found, span=span)
        return nodes.Clause(pattern, self.finish(copy, target, site))

    def _rebuilt_tuple(self, atom: Atom, target: Type, site: Site) -> nodes.MakeTuple:
        own, span, fields = atom.type, site.span, []
        assert isinstance(own, TupleType)
        assert isinstance(target, TupleType)
        for index, (found, wanted) in enumerate(zip(own.fields, target.fields, strict=True)):
            field = self.bind(nodes.Project(atom, index, span=span), found, span)
            fields.append(self.coerce(field, wanted, site))
        return nodes.MakeTuple(tuple(fields), span=span)


def _with_tensors_of(target: Type, source: Type) -> Type:
    """As much of the way from `source` to `target` as an `Ascribe` can go."""
    if isinstance(target, TupleType) and isinstance(source, TupleType):
        return TupleType(tuple(map(_with_tensors_of, target.fields, source.fields)))
    return target if isinstance(target, TensorType) else source
