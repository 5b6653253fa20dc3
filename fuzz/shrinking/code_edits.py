"""Smaller programs to try. Each family of edits lists its boldest first."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import attrs
import numpy as np

from twinvm.fuzz.compare.engines import Outcome
from twinvm.fuzz.generation.sizes import is_plain_data
from twinvm.fuzz.shrinking.subject import Subject
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.operators import Tensors, type_of
from twinvm.ir import nodes, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Constant, Function, Global, OpCall, Var
from twinvm.ir.operator import REQUIRED
from twinvm.ir.types import TensorType, Type, forget_symbols
from twinvm.ir.values.data import Value
from twinvm.ir.values.limits import Limits
from twinvm.ir.walk import mentioned

_LIMITS = Limits(timeout=2, depth=10_000)
_LARGEST_LITERAL = 32


def lone_operators(subject: Subject) -> Iterator[Subject]:
    """Each operator call that the program makes, alone, on the arguments that it got."""
    calls: dict[OpCall, Sequence[Tensors]] = {}

    def record(call: OpCall, args: Sequence[Tensors], result: Tensors) -> None:
        calls.setdefault(call, args)

    Outcome.of(lambda: Interpreter(subject.module, _LIMITS, record)(**subject.inputs))
    for call, args in calls.items():
        alone = Subject(Module({"main": Function((), Block((), Var("")))}), {})
        atoms: list[Atom] = []
        for atom, value in zip(call.args, args, strict=True):
            if not isinstance(atom, Constant):
                alone, atom = alone.with_input(value, type_of(value))
            atoms.append(atom)
        binding = Binding(Var(""), attrs.evolve(call, args=tuple(atoms)))
        yield alone.with_main(attrs.evolve(alone.main, body=Block((binding,), binding.var)))


def earlier_results(subject: Subject) -> Iterator[Subject]:
    for count in range(1, len(subject.main.body.bindings)):
        yield _cut(subject, count)


def _cut(subject: Subject, count: int) -> Subject:
    kept = subject.main.body.bindings[:count]
    return subject.with_main(Function(subject.main.params, Block(kept, kept[-1].var)))


def no_unused_bindings(subject: Subject) -> Iterator[Subject]:
    uses = subject.uses()
    unused = [binding.var for binding in subject.bindings() if not uses[binding.var]]
    yield subject.tidied(keep=set())
    yield from (subject.without({var}) for var in unused)


def matches_as_ifs(subject: Subject) -> Iterator[Subject]:
    """Two clauses of a match, chosen between by an input. That frees the program of its data."""
    for binding in subject.bindings():
        if isinstance(binding.value, nodes.Match):
            for taken, other in itertools.permutations(walk.blocks(binding.value), 2):
                grown, flag = subject.with_input(np.array(True), TensorType((), "bool"))
                choice = Binding(binding.var, nodes.If(flag, taken, other))
                yield grown.splicing(binding.var, [choice])


def fewer_parts(subject: Subject) -> Iterator[Subject]:
    """A tuple with a field less, a match with a clause less, or an attribute at its default."""
    for binding in subject.bindings():
        for value in _with_a_part_less(binding.value):
            yield subject.splicing(binding.var, [Binding(binding.var, value)])


def _with_a_part_less(value: nodes.Expr) -> Iterator[nodes.Expr]:
    match value:
        case nodes.MakeTuple(fields):
            for index in range(len(fields)):
                yield nodes.MakeTuple(fields[:index] + fields[index + 1 :])
        case nodes.Match(subject, clauses):
            for index in range(len(clauses)):
                yield nodes.Match(subject, clauses[:index] + clauses[index + 1 :], partial=True)
        case OpCall(operator, args, attributes):
            for name, declared in operator.attributes.items():
                if declared.default is not REQUIRED and attributes[name] != declared.default:
                    yield OpCall(operator, args, {**attributes, name: declared.default})


def values_as_inputs(subject: Subject) -> Iterator[Subject]:
    """A binding of `@main` replaced by an input that holds what it computed."""
    for count, binding in reversed(list(enumerate(subject.main.body.bindings, 1))):
        if is_plain_data(binding.var.type):
            cut = _cut(subject, count).main
            type_ = forget_symbols(binding.var.type, lambda name: True)
            probe = subject.with_main(attrs.evolve(subject.main, body=cut.body, result_type=type_))
            outcome = Outcome.of(partial(Interpreter(probe.module, _LIMITS), **probe.inputs))
            if not outcome.error:
                yield _as_input(subject, binding.var, outcome.value, type_)


def _as_input(subject: Subject, var: Var, value: Value, type_: Type) -> Subject:
    grown, param = subject.with_input(value, type_)
    return grown.replacing(var, Block((), param))


def bodies_in_place(subject: Subject) -> Iterator[Subject]:
    """A branch replaced by one of its arms, or a call by the function's body."""
    closures = {b.var: b.value for b in subject.bindings() if isinstance(b.value, Function)}
    for binding in subject.bindings():
        var, value = binding.var, binding.value
        if isinstance(value, nodes.If | nodes.Match):
            yield from (subject.replacing(var, arm) for arm in walk.blocks(value))
        elif isinstance(value, nodes.Call):
            callee = mentioned(value.callee)
            known = subject.functions.get(callee.name) if isinstance(callee, Global) else None
            function = closures.get(callee) if isinstance(callee, Var) else known
            if function and var not in _variables_of(function):
                arguments = dict(zip(function.params, value.args, strict=True))
                yield subject.replacing(var, _applied(function, arguments))


def first_turns(subject: Subject) -> Iterator[Subject]:
    """A loop replaced by one turn, which gives the states before it and after it."""
    closures = {b.var: b.value for b in subject.bindings() if isinstance(b.value, Function)}
    for var, call in ((b.var, b.value) for b in subject.bindings()):
        if isinstance(call, nodes.Call) and isinstance(call.callee, Var):
            loop = closures.get(call.callee)
            if loop and var not in _variables_of(loop):
                arguments = dict(zip(loop.params, call.args, strict=True))
                for turn in _turns(call.callee, loop):
                    yield subject.replacing(var, _applied(turn, arguments)).without({call.callee})


def _turns(name: Var, loop: Function) -> Iterator[Function]:
    """For each branch that ends by calling `name`."""
    for index, binding in enumerate(loop.body.bindings):
        for arm in walk.blocks(binding.value):
            match arm.bindings:
                case (*work, Binding(var, nodes.Call(callee, following))) if callee is name:
                    states = Binding(var, nodes.MakeTuple((*loop.params, *following)))
                    before = loop.body.bindings[:index]
                    yield Function(loop.params, Block((*before, *work, states), var))


def _applied(function: Function, arguments: Mapping[Var, Atom]) -> Block:
    alone = Subject(Module({"main": function}), {})
    return alone.substituting(arguments).main.body


def _variables_of(function: Function) -> set[Var]:
    return {binding.var for binding in walk.all_bindings(function.body)}


def operands_in_place(subject: Subject) -> Iterator[Subject]:
    """A value replaced by one that it was computed from, or by a plain one of its type."""
    bindings = list(subject.bindings())
    definitions: dict[Atom, nodes.Expr] = {binding.var: binding.value for binding in bindings}
    for binding in reversed(bindings):
        value = binding.value
        sources = walk.operands(value)
        if isinstance(value, nodes.Project):
            sources = walk.operands(definitions.get(value.value, value))
        for atom in [*sources, *_plain_values(binding.var.type)]:
            yield subject.replacing(binding.var, Block((), atom))


def _plain_values(type_: Type) -> Iterator[Atom]:
    if isinstance(type_, TensorType):
        shape = [size if isinstance(size, int) else 1 for size in type_.shape]
        if np.prod(shape) <= _LARGEST_LITERAL:
            yield Constant(np.ones(shape, type_.dtype))


def fewer_parameters(subject: Subject) -> Iterator[Subject]:
    uses = subject.uses()
    closures = [b.value for b in subject.bindings() if isinstance(b.value, Function)]
    for function in [*list(subject.functions.values())[1:], *closures]:
        for index, param in enumerate(function.params):
            if not uses[param]:
                yield _without_parameter(subject, function, index)


def _without_parameter(subject: Subject, function: Function, index: int) -> Subject:
    names = {name for name, each in subject.functions.items() if each is function}
    variables = {b.var for b in subject.bindings() if b.value is function}
    param = function.params[index]

    def slimmed(old: Function) -> Function:
        return attrs.evolve(old, params=tuple(each for each in old.params if each is not param))

    def change(value: nodes.Expr) -> nodes.Expr:
        if isinstance(value, nodes.Call):
            callee = mentioned(value.callee)
            if callee in variables or (isinstance(callee, Global) and callee.name in names):
                return attrs.evolve(value, args=value.args[:index] + value.args[index + 1 :])
        return slimmed(value) if isinstance(value, Function) else value

    changed = subject.map_values(change)
    return changed.with_functions({k: slimmed(f) for k, f in changed.functions.items()})


def fewer_names(subject: Subject) -> Iterator[Subject]:
    """A value without a name is printed where it is used."""
    uses = subject.uses()
    named = [b.var for b in subject.bindings() if b.var.name and uses[b.var]]
    for chosen in (named, *([var] for var in named)):
        yield _renamed(subject, {var: Var("") for var in chosen})


def _renamed(subject: Subject, new: Mapping[Var, Var]) -> Subject:
    return subject.substituting(new).map_blocks(
        lambda old: Block(
            tuple(Binding(new.get(b.var, b.var), b.value) for b in old.bindings), old.result
        )
    )
