"""Checks a draft at its solved types, and spells out instances, sizes and run-time checks.

The variable of an operator, call, tuple, projection or closure gets exactly the type that follows
from the operands. Any other annotation becomes a binding of its own: an alias that widens, or an
`Ascribe`. So each size that a checked module states is true, whatever the solver guessed.
"""

from collections.abc import Mapping
from itertools import count

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir import dims, nodes
from twinvm.ir.dims import Dim
from twinvm.ir.inference import sites
from twinvm.ir.inference.coercion import Emitter
from twinvm.ir.inference.coverage import require_exhaustive
from twinvm.ir.inference.drafts import Copies, Draft, Expansion
from twinvm.ir.inference.generics import unsolvable_symbol
from twinvm.ir.inference.growth import Instantiations
from twinvm.ir.inference.literals import LiteralUse, refuse_lost_fraction
from twinvm.ir.inference.open_dtypes import dtypes_in
from twinvm.ir.inference.operators import operator_type
from twinvm.ir.inference.rules import CONDITION, field_type
from twinvm.ir.inference.symbols import (
    kept_small,
    measurable_symbols,
    name_open_sizes,
    solve_symbols,
    specialise,
)
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Pattern, Var, field_types
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.types import (
    AdtType,
    FunctionType,
    TupleType,
    Type,
    components,
    forget_symbols,
)
from twinvm.ir.walk import ATOMS


class Elaborator:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._module = draft.module
        self._solver = draft.solver
        self._vars: dict[Var, Var] = {}
        self._signatures: dict[str, FunctionType] = {}
        self._local_type_params: dict[Var, tuple[str, ...]] = {}
        self._instantiations = Instantiations()
        self._serial = count(1)
        self._opened: set[str] = set()

    def functions(self) -> dict[str, nodes.Function]:
        self._solver.origin = None
        checked = {
            name: self._function(name, self._module.functions[name], name)
            for name in self._draft.names
        }
        self._instantiations.require_bounded()
        return checked

    def _solved(self, type_: Type, span: Span) -> Type:
        return self._solver.solution(type_, span)

    def _signature(self, function: nodes.Function) -> FunctionType:
        signature = self._solved(function.type, function.span)
        assert isinstance(signature, FunctionType)
        return signature

    def _function(
        self, owner: str | Var, function: nodes.Function, drafted: str | Var
    ) -> nodes.Function:
        outer = self._solver.origin
        self._solver.origin = self._draft.origins.get(drafted, outer)
        signature = self._signature(function)
        params = tuple(map(self._declare, function.params, signature.params))
        site = sites.result(function.body.result, function.span)
        with self._instantiations.inside(owner, function.type_params):
            body = self._block(function.body, signature.result, site)
        self._solver.origin = outer
        return attrs.evolve(function, params=params, body=body, result_type=signature.result)

    def _declare(self, draft: Var, type_: Type) -> Var:
        var = self._vars[draft] = Var(draft.name, type_, span=draft.span)
        return var

    def _block(self, block: Block, type_: Type, site: sites.Site) -> Block:
        out = Emitter(self._solver.subtyping)
        for binding in block.bindings:
            self._binding(binding, out)
        return out.finish(self._atom(block.result), type_, site)

    def _binding(self, binding: Binding, out: Emitter) -> None:
        var, value = binding.var, binding.value
        if isinstance(value, Copies):
            for copy in value.bindings:
                self._binding(copy, out)
            return
        if isinstance(value, nodes.Function):
            own = self._declare(var, self._signature(value))
            self._local_type_params[own] = value.type_params
            out.bindings.append(Binding(own, self._function(own, value, var)))
            return
        binds = self._draft.annotated.get(var, ())
        if isinstance(value, nodes.Ascribe):
            atom, type_ = self._atom(value.value), self._solved(var.type, var.span)
            self._vars[var] = out.ascribe(atom, type_, sites.annotation(var), var.name, binds)
            return
        checked, type_ = self._expr(value, var, out)
        wanted = type_
        if var in self._draft.annotated:
            wanted = self._solved(var.type, var.span)
        elif isinstance(checked, nodes.Call) and (self._opened or checked.dim_args):
            wanted = forget_symbols(type_, self._opened.__contains__)
            wanted = kept_small(wanted) if checked.dim_args else wanted
        if wanted is type_ or wanted == type_:
            is_needless = var in self._draft.restated or isinstance(value, Expansion)
            if is_needless and isinstance(checked, Var):
                self._vars[var] = checked
                return
            self._vars[var] = own = (
                var if var.type is type_ else Var(var.name, type_, span=var.span)
            )
            out.bindings.append(Binding(own, checked))
            return
        atom = checked if isinstance(checked, ATOMS) else out.bind(checked, type_, value.span)
        self._vars[var] = out.bind_as(atom, wanted, sites.annotation(var), var.name, binds)

    def _expr(self, expr: Expr, var: Var, out: Emitter) -> tuple[Expr, Type]:
        span = expr.span
        if isinstance(expr, nodes.OpCall):
            refuse_lost_fraction(expr)
            call = nodes.OpCall(expr.operator, self._atoms(expr.args), expr.attributes, span=span)
            return call, operator_type(call)
        if isinstance(expr, ATOMS):
            atom = self._atom(expr)
            return atom, atom.type
        match expr:
            case nodes.MakeTuple(fields):
                fields = self._atoms(fields)
                type_ = TupleType(tuple([field.type for field in fields]))
                return nodes.MakeTuple(fields, span=span), self._solver.extents.limit(type_, span)
            case nodes.Project(value, index):
                value = self._atom(value)
                return nodes.Project(value, index, span=span), field_type(expr, value.type)
            case nodes.Size(size, scalar):
                (dtype,) = dtypes_in(self._solved(scalar, span))
                operator = find_operator("dimensions")
                attributes = operator.bind({"values": size, "dtype": dtype}, span)
                call = nodes.OpCall(operator, (), attributes, span=span)
                return call, operator_type(call)
            case Expansion(drafts):
                atom = self._inlined(drafts[-1], var.name, out)
                return atom, atom.type
            case nodes.Call():
                return self._call(expr, out)
        solved = self._solved(var.type, span)
        match expr:
            case nodes.Construct():
                return self._construct(expr, solved, out), solved
            case nodes.If(condition, then, otherwise):
                condition = out.coerce(self._atom(condition), CONDITION, sites.condition(expr))
                arms = [self._branch(arm, solved, span) for arm in (then, otherwise)]
                return nodes.If(condition, *arms, span=span), solved
        assert isinstance(expr, nodes.Match)
        return self._match(expr, solved), solved

    def _inlined(self, block: Block, name: str, out: Emitter) -> Atom:
        """Emit the bindings of `block`, and give its result, under `name` if it is the last."""
        start = len(out.bindings)
        for binding in block.bindings:
            self._binding(binding, out)
        result = self._atom(block.result)
        last = out.bindings[-1] if len(out.bindings) > start else None
        if last and last.var is result and not isinstance(last.value, nodes.Function):
            return out.bind(out.bindings.pop().value, result.type, result.span, name)
        return result

    def _branch(self, block: Block, type_: Type, span: Span) -> Block:
        return self._block(block, type_, sites.branch(block.result, span))

    def _construct(self, construct: nodes.Construct, adt: Type, out: Emitter) -> nodes.Construct:
        assert isinstance(adt, AdtType)
        types = field_types(self._module.types, construct.constructor, adt)
        fields = tuple(
            out.coerce(atom, types[index], sites.field(construct, index))
            for index, atom in enumerate(self._atoms(construct.fields))
        )
        return nodes.Construct(construct.constructor, fields, span=construct.span)

    def _match(self, match: nodes.Match, type_: Type) -> nodes.Match:
        subject = self._atom(match.subject)
        if not match.partial:
            require_exhaustive(match, self._module.types)
        clauses = []
        for clause in match.clauses:
            pattern = self._pattern(clause.pattern, subject.type)
            clauses.append(nodes.Clause(pattern, self._branch(clause.body, type_, match.span)))
        return nodes.Match(subject, tuple(clauses), match.partial, span=match.span)

    def _pattern(self, pattern: Pattern, type_: Type) -> Pattern:
        if isinstance(pattern, nodes.Wildcard):
            return pattern
        if isinstance(pattern, Var):
            return self._declare(pattern, type_)
        parts = components(type_)
        if isinstance(pattern, nodes.ConstructorPattern):
            assert isinstance(type_, AdtType)
            parts = field_types(self._module.types, pattern.constructor, type_)
        return attrs.evolve(pattern, fields=tuple(map(self._pattern, pattern.fields, parts)))

    def _call(self, call: nodes.Call, out: Emitter) -> tuple[nodes.Call, Type]:
        args = list(self._atoms(call.args))
        sizes = self._sizes(call, args, out)
        callee = self._atom(call.callee, sizes)
        signature = callee.type
        assert isinstance(signature, FunctionType)
        for index, param in enumerate(signature.params):
            args[index] = out.coerce(args[index], param, sites.argument(call, index))
        return nodes.Call(
            callee, tuple(args), tuple(sizes.values()), span=call.span
        ), signature.result

    def _sizes(self, call: nodes.Call, args: list[Atom], out: Emitter) -> dict[str, Dim]:
        """The values of the callee's symbols. Replaces the `args` that must be measured."""
        named = call.callee.function if isinstance(call.callee, nodes.Instance) else call.callee
        if not isinstance(named, nodes.Global) or not self._module.functions[named.name].dim_params:
            return {}
        params = self._global_signature(named.name).params
        found = solve_symbols(params, [arg.type for arg in args])
        for index, param in enumerate(params):
            named_type, fresh = name_open_sizes(param, args[index].type, found, self._fresh_symbol)
            if fresh:
                site = sites.argument(call, index)
                args[index] = out.bind_as(args[index], named_type, site, binds=fresh)
        symbols = self._module.functions[named.name].dim_params
        for name in symbols:
            if (size := found.get(name, dims.ANY)) == dims.ANY:
                raise unsolvable_symbol(name, call.callee, call.span)
            # Only a real tensor vouches for a size: an empty list may be of any type.
            is_vouched = dims.provably_at_most(0, size) or name in measurable_symbols(
                TupleType(params)
            )
            if not is_vouched:
                message = f"the size `{name}` of {sites.describe(call.callee)} would be `{size}`"
                advice = f"write `?` for `{name}`, or pass a tensor of that size too"
                raise TypeCheckError(f"{message}, which may be negative", call.span, advice)
        return {name: found[name] for name in symbols}

    def _fresh_symbol(self, hint: str) -> str:
        while (name := f"{hint}_{next(self._serial)}") in self._draft.symbols:
            pass
        self._opened.add(name)
        return name

    def _global_signature(self, name: str) -> FunctionType:
        if name not in self._signatures:
            self._signatures[name] = self._signature(self._module.functions[name])
        return self._signatures[name]

    def _atoms(self, atoms: tuple[Atom, ...]) -> tuple[Atom, ...]:
        return tuple([self._atom(atom) for atom in atoms])

    def _atom(self, atom: Atom, sizes: Mapping[str, Dim] | None = None) -> Atom:
        """The type of a global that is called with `sizes` is over the caller's symbols."""
        if isinstance(atom, LiteralUse):
            return atom.constant()
        if isinstance(atom, Var):
            return self._vars[atom]
        if isinstance(atom, nodes.Constant):
            return atom
        if isinstance(atom, nodes.Global):
            signature = self._global_signature(atom.name)
            type_ = specialise(signature, sizes, {}) if sizes else signature
            return nodes.Global(atom.name, type_, span=atom.span)
        function = self._atom(atom.function)
        assert isinstance(function, Var | nodes.Global)
        assert isinstance(function.type, FunctionType)
        owner: str | Var
        if isinstance(function, nodes.Global):
            owner, names = function.name, self._module.functions[function.name].type_params
        else:
            owner, names = function, self._local_type_params[function]
        given = tuple(self._solved(arg, atom.span) for arg in atom.type_args)
        type_args = dict(zip(names, given, strict=True))
        self._instantiations.add(owner, type_args, atom.span)
        special = specialise(function.type, sizes or {}, type_args)
        return nodes.Instance(
            function, given, self._solver.extents.limit(special, atom.span), span=atom.span
        )
