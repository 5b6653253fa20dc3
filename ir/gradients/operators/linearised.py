"""A call of an operator as primitives, followed by those that carry a change through it."""

from collections.abc import Sequence

import attrs

from twinvm.base.errors import TypeCheckError
from twinvm.ir import nodes, walk
from twinvm.ir.dtypes import FLOAT
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators import functions, shortcuts, tangents
from twinvm.ir.gradients.operators.spelling import Speller
from twinvm.ir.gradients.operators.transposes import transposed
from twinvm.ir.gradients.terms import TensorSums, Terms
from twinvm.ir.nodes import Atom, Binding, Var, tensor_type
from twinvm.ir.ops.expansion import expand
from twinvm.ir.ops.stand_ins import standing_in
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import Trace
from twinvm.ir.primitives.elementwise import bitcast
from twinvm.ir.types import TensorType, TupleType, leaves


class Linearised:
    def __init__(self, call: nodes.OpCall, varied: Sequence[bool], additions: Additions) -> None:
        self._call = call
        if call.operator.name in functions.WITHOUT_DERIVATIVE:
            raise self._refusal(functions.WITHOUT_DERIVATIVE[call.operator.name])
        if call.operator.name == "copy" and not call.attributes["differentiable"]:
            raise self._refusal(functions.WITHOUT_DERIVATIVE["qnn.quantize"])
        self._params = [a if isinstance(a, nodes.Constant) else Var("", a.type) for a in call.args]
        with standing_in(functions.stand_ins()):
            block = expand(attrs.evolve(call, args=tuple(self._params)), additions)
            self._trace = Trace(call.operator.name, call.span, additions, None, [*block.bindings])
            self._inputs = self._spread(block.bindings)
            self._outputs = [block.result]
            if isinstance(block.result.type, TupleType):
                self._outputs = walk.operands(block.bindings[-1].value)
            pairs = zip(self._inputs, varied, strict=True)
            self._tangents: dict[Atom, Atom] = {x: Var("", x.type) for x, is_so in pairs if is_so}
            self._linear = set(self._tangents.values())
            self._is_possible = self._linearise(block.bindings)
        self._steps = []
        for binding in self._trace.bindings[len(block.bindings) :]:
            if not self._linear.isdisjoint(walk.operands(binding.value)):
                self._linear.add(binding.var)
                self._steps.append(binding)

    @property
    def varied_results(self) -> Sequence[bool]:
        if self._is_possible:
            return [output in self._tangents for output in self._outputs]
        return list(map(_has_floats, self._outputs))

    @property
    def is_linear(self) -> bool:
        """In the arguments that vary. What cannot be looked into counts as linear."""
        varying = set(self._inputs).intersection(self._tangents)
        for binding in self._trace.bindings:
            is_plain = not isinstance(binding.value, nodes.MakeTuple)
            if is_plain and not varying.isdisjoint(walk.operands(binding.value)):
                varying.add(binding.var)
        # Neither may a slope depend on them, nor a value that has no slope, such as a sign.
        return not self._is_possible or varying <= self._tangents.keys()

    def _spread(self, bindings: Sequence[Binding]) -> list[Atom]:
        """The tensors that the definition was given."""
        fields: dict[Atom, list[Atom]] = {}
        for binding in bindings:
            if isinstance(binding.value, nodes.Project):
                fields.setdefault(binding.value.value, []).append(binding.var)
        return [tensor for param in self._params for tensor in fields.get(param, [param])]

    def _linearise(self, bindings: Sequence[Binding]) -> bool:
        """Trace the tangents, unless a step has none. Floats made from bits would lose theirs."""
        from_bits: set[Atom] = set()
        for binding in bindings:
            var, value, args = binding.var, binding.value, walk.operands(binding.value)
            is_bitcast = isinstance(value, nodes.PrimCall) and value.primitive is bitcast
            is_varied, has_floats = any(arg in self._tangents for arg in args), _has_floats(var)
            if not from_bits.isdisjoint(args) or (is_bitcast and is_varied):
                from_bits.add(var)
                if is_bitcast and has_floats:
                    return False
            if is_varied and has_floats and not isinstance(value, nodes.MakeTuple):
                if not isinstance(value, nodes.PrimCall | nodes.OpCall):
                    return False
                self._apply_rule(var, value)
        return True

    def _apply_rule(self, result: Var, call: nodes.PrimCall | nodes.OpCall) -> None:
        key = call.primitive if isinstance(call, nodes.PrimCall) else call.operator.name
        given = [_tensor(self._tangents[a]) if a in self._tangents else None for a in call.args]
        with self._trace.active():
            tensors = map(_tensor, (result, *call.args))
            tangent = tangents.RULES[key](given, *tensors, **call.attributes)
        if tangent is not None:
            self._tangents[result] = tangent.atom

    def _refusal(self, why: str) -> TypeCheckError:
        advice = f"{why}; or put `stop_gradient` around its arguments"
        name = self._call.attributes.get("func", self._call.operator.name)  # `call_dps_packed`'s.
        return TypeCheckError(f"`{name}` has no derivative", self._call.span, advice)

    def _speller(self, result: Var, code: Code) -> Speller:
        if not self._is_possible:
            raise self._refusal("give an operator one with `tw.register_gradient`")
        known: dict[Atom, Atom] = dict(zip(self._params, self._call.args, strict=True))
        results = {
            output: (result, k if isinstance(result.type, TupleType) else None)
            for k, output in enumerate(self._outputs)
        }
        return Speller(self._trace.bindings, known, results, code)

    def forward(
        self, given: Sequence[Terms | None], result: Var, sums: TensorSums, code: Code
    ) -> list[Terms | None]:
        speller = self._speller(result, code)
        for x, terms in zip(self._inputs, given, strict=True):
            if x in self._tangents:
                speller.known[self._tangents[x]] = sums.dense(terms, tensor_type(x), code)
        return [
            Terms(speller.atom(self._tangents[y])) if y in self._tangents else None
            for y in self._outputs
        ]

    def backward(
        self, given: Sequence[Terms | None], result: Var, sums: TensorSums, code: Code
    ) -> list[Terms | None]:
        speller, found = self._speller(result, code), dict[Atom, Terms]()

        def give(atom: Atom | None, terms: Terms | None) -> None:
            if atom in self._linear and terms:
                old = found.get(atom)
                found[atom] = sums.add(old, terms, tensor_type(atom), code) if old else terms

        needs = (b.value for b in self._trace.bindings if isinstance(b.value, nodes.Require))
        known_zero = [need.any_zero[0] for need in needs if len(need.any_zero) == 1]
        for output, terms in zip(self._outputs, given, strict=True):
            give(self._tangents.get(output), terms)
        for step in reversed(self._steps):
            if not (terms := found.pop(step.var, None)):
                continue
            call, type_ = step.value, tensor_type(step.var)
            assert isinstance(call, nodes.PrimCall)
            speller.bind_sizes(step)
            parts = shortcuts.transposed(call, terms, type_, known_zero, sums, code)
            if parts is None:
                wanted = [arg in self._linear for arg in call.args]
                parts = transposed(call, sums.dense(terms, type_, code), wanted, speller)
            for arg, part in zip(call.args, parts, strict=True):
                give(arg, part)
        return [found.get(self._tangents[x]) if x in self._tangents else None for x in self._inputs]


def _has_floats(atom: Atom) -> bool:
    return any(isinstance(leaf, TensorType) and leaf.dtype in FLOAT for leaf in leaves(atom.type))


def _tensor(atom: Atom) -> Tensor:
    assert isinstance(atom, Var | nodes.Constant)
    return Tensor(atom, tensor_type(atom))
