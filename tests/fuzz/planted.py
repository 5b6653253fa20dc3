"""Faults to plant in twinvm, to measure how well the fuzzer finds and shrinks them.

`python planted.py NAME SEED SECONDS JOBS` plants one in its own process, runs an unfocused campaign
until the first finding, and prints the outcome as JSON. With no arguments it lists the names.
"""

import functools
import json
import sys
import time

import attrs
import numpy as np

import twinvm as tw
from twinvm.ir import dims, dtypes, nodes
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.operators import tangents
from twinvm.ir.gradients.terms import TensorSums
from twinvm.ir.loops import nodes as loops
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.ops.library import reductions
from twinvm.ir.ops.library.nn import pooling
from twinvm.ir.ops.tensor import as_tensor
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.text import numbers, spelling
from twinvm.vm import compiler
from twinvm.vm.boundary import carrier
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.codegen.arena import Arena
from twinvm.vm.kernels import lowering
from twinvm.vm.kernels.schedules import reduction as reduction_schedules
from twinvm.vm.passes import common, dead_code, known

FAULTS = {}


def fault(plant):
    FAULTS[plant.__name__] = plant


def replace(owner, name, make):
    """Put `make(original)` in place of an attribute, which must exist."""
    setattr(owner, name, make(getattr(owner, name)))


# Faults in kernels. Each gives the statements to put in place of one, or None to leave it.


def in_kernels(change):
    def rewritten(body, procedure, definitions):
        for statement in body:
            for field in ("body", "then", "otherwise"):
                if inner := getattr(statement, field, None):
                    changed = tuple(rewritten(inner, procedure, definitions))
                    statement = attrs.evolve(statement, **{field: changed})
            yield from change(statement, procedure, definitions) or [statement]
            definitions.setdefault(getattr(statement, "target", None), statement)

    def faulty(schedule):
        def call(*args):
            kernel, arguments = schedule(*args)
            body = tuple(rewritten(kernel.procedure.body, kernel.procedure, {}))
            procedure = attrs.evolve(kernel.procedure, body=body)
            return attrs.evolve(kernel, write=lambda: procedure, text=None), arguments

        return call

    FAULTS[change.__name__] = lambda: replace(lowering, "kernel_for", faulty)


def computes(statement, primitive):
    is_compute = isinstance(statement, loops.Compute)
    return (
        is_compute and statement.primitive is primitive and statement.target.dtype in dtypes.FLOAT
    )


def is_tail(statement):
    count = statement.lanes.count if isinstance(statement, loops.Store) else None
    return isinstance(count, int) and 1 < count < statement.lanes.width


@in_kernels
def uninitialised_accumulator(statement, procedure, definitions):
    if isinstance(statement, loops.Assign) and statement.target not in definitions:
        output = procedure.outputs[0]
        if statement.value == loops.Literal(output.type.dtype, 0):
            stale = loops.Value(output.type.dtype)
            return [loops.Load(stale, output, 0), loops.Assign(statement.target, stale)]
    return None


@in_kernels
def int32_kernel_writing_int8_buffer(statement, procedure, definitions):
    if isinstance(statement, loops.Store) and statement.value.dtype == "int8":
        wide = loops.Value("int32", statement.value.width)
        widen = loops.Compute(wide, prim.cast, (statement.value,))
        return [widen, attrs.evolve(statement, value=wide)]
    return None


@in_kernels
def implicit_fma(statement, procedure, definitions):
    if computes(statement, prim.add) and statement.target.dtype != "float16":
        product, addend = statement.operands
        if computes(definitions.get(product), prim.multiply):
            operands = (*definitions[product].operands, addend)
            return [loops.Compute(statement.target, prim.fma, operands)]
    return None


@in_kernels
def division_by_reciprocal(statement, procedure, definitions):
    if computes(statement, prim.divide):
        target, (x, y) = statement.target, statement.operands
        inverse = loops.Value(target.dtype, target.width)
        return [
            loops.Compute(inverse, prim.divide, (loops.Literal.of(1, target.dtype), y)),
            loops.Compute(target, prim.multiply, (x, inverse)),
        ]
    return None


@in_kernels
def maximum_drops_nan(statement, procedure, definitions):
    if computes(statement, prim.maximum):
        target, (x, y) = statement.target, statement.operands
        below = loops.Value("bool", target.width)
        return [
            loops.Compute(below, prim.less, (x, y)),
            loops.Compute(target, prim.select, (below, y, x)),
        ]
    return None


@in_kernels
def vector_tail_one_short(statement, procedure, definitions):
    if is_tail(statement):
        lanes = loops.Lanes(statement.lanes.width, statement.lanes.count - 1)
        return [attrs.evolve(statement, lanes=lanes)]
    return None


@in_kernels
def vector_tail_overruns(statement, procedure, definitions):
    if is_tail(statement):
        return [attrs.evolve(statement, lanes=loops.Lanes(statement.lanes.width))]
    return None


@in_kernels
def threads_skip_the_last_task(statement, procedure, definitions):
    if isinstance(statement, loops.For) and statement.grain is not None:
        return [attrs.evolve(statement, stop=dims.maximum(statement.stop - 1, 1))]
    return None


@in_kernels
def kernel_writes_its_input(statement, procedure, definitions):
    is_last = statement is procedure.body[-1] and isinstance(statement, loops.Store)
    for buffer in procedure.inputs[:1] if is_last else ():
        if buffer.type.shape and all(isinstance(n, int) and n for n in buffer.type.shape):
            return [statement, loops.Store(buffer, 0, loops.Literal(buffer.type.dtype, 0))]
    return None


@fault
def thread_dependent_reduction_order():
    """Where threads share a sum, each takes a part that is no subtree of the prescribed order."""
    replace(reduction_schedules, "_CHUNK", lambda chunk: chunk * 3 // 4)


# Faults in bytecode. They get past the verifier, so that only running the program can show them.


def in_bytecode(change):
    def faulty(generate):
        def call(*args):
            program = generate(*args)
            functions = {
                name: attrs.evolve(function, code=tuple(change(function, program)))
                for name, function in program.functions.items()
            }
            return attrs.evolve(program, functions=functions)

        return call

    def plant():
        replace(compiler, "generate_program", faulty)
        replace(compiler, "verify", lambda _: lambda program: None)

    FAULTS[change.__name__] = plant


def swapped(registers):
    """The first two registers of one type, exchanged."""
    for later, register in enumerate(registers):
        for earlier in range(later):
            if registers[earlier].type == register.type:
                order = list(registers)
                order[earlier], order[later] = order[later], order[earlier]
                return tuple(order)
    return registers


@in_bytecode
def register_clobbered_after_branch(function, program):
    scalars = [each for each in function.params if getattr(each.type, "shape", None) == ()]
    has_branched = False
    for each in function.code:
        has_branched |= isinstance(each, op.Label)
        if has_branched and isinstance(each, op.CallKernel):
            inputs = (next((s for s in scalars if s.type == r.type), r) for r in each.inputs)
            each = attrs.evolve(each, inputs=tuple(inputs))
        yield each


@in_bytecode
def swapped_closure_capture(function, program):
    for each in function.code:
        is_closure = isinstance(each, op.MakeClosure)
        yield attrs.evolve(each, captures=swapped(each.captures)) if is_closure else each


@in_bytecode
def swapped_call_arguments(function, program):
    for each in function.code:
        is_call = isinstance(each, op.Call | op.TailCall)
        yield attrs.evolve(each, args=swapped(each.args)) if is_call else each


@in_bytecode
def wrong_constructor_tag(function, program):
    """A constructor is taken for another with as many fields."""
    for each in function.code:
        if isinstance(each, op.Pack) and hasattr(each.dst.type, "name"):
            constructors = program.types[each.dst.type.name].constructors
            tag = next(c.tag for c in constructors if len(c.fields) == len(each.fields))
            each = attrs.evolve(each, tag=tag)
        yield each


@in_bytecode
def release_forgotten_after_branch(function, program):
    for before, each in zip((None, *function.code), function.code, strict=False):
        if not (isinstance(before, op.Label) and isinstance(each, op.Release)):
            yield each


@in_bytecode
def retain_forgotten(function, program):
    return (each for each in function.code if not isinstance(each, op.Retain))


@in_bytecode
def shape_check_dropped(function, program):
    return (each for each in function.code if not isinstance(each, op.Require))


@in_bytecode
def failure_at_the_wrong_span(function, program):
    for each in function.code:
        yield attrs.evolve(each, span=function.span) if isinstance(each, op.Check) else each


@fault
def buffer_reused_while_live():
    def faulty(take):
        return lambda arena, size: take(arena, size) * 0

    replace(Arena, "take", faulty)
    replace(Arena, "give_back", lambda _: lambda arena, start: None)


# Faults in passes


def add_rule(kind, rule):
    replace(known, "RULES", lambda rules: (*rules, (kind, rule)))


@fault
def adding_zero_folded_away():
    def rule(call, at):
        if call.primitive is prim.add and call.args[0].type == at.type:
            x, y = call.args
            if isinstance(y, nodes.Constant) and not np.any(y.value):
                return x
        return None

    add_rule(nodes.PrimCall, rule)


@fault
def common_subexpressions_ignore_operand_order():
    def rule(call, at):
        return common._once((call.primitive, frozenset(call.args), repr(call.attributes)), call, at)

    replace(common, "RULES", lambda rules: ((nodes.PrimCall, rule), *rules[1:]))


@fault
def unused_checks_dropped_as_dead_code():
    def faulty(has_effect):
        return lambda sweep, expr: has_effect(sweep, expr) and not isinstance(expr, nodes.Check)

    replace(dead_code._Sweep, "_has_effect", faulty)


# Faults that both engines share


def in_operator(name):
    def declare(faulty):
        def plant():
            operator = find_operator(name)
            changed = functools.partial(faulty, operator.definition)
            wrapper = functools.wraps(operator.definition)(lambda *a, **k: changed(*a, **k))
            object.__setattr__(operator, "definition", wrapper)

        FAULTS[faulty.__name__] = plant

    return declare


@fault
def int8_accumulator_overflows():
    def faulty(average):
        def call(total, count, *addends):
            if dtypes.bits(addends[0].dtype) != 8:
                return average(total, count, *addends)
            divisor = as_tensor(count, "int64").cast("int64")
            return (total(*addends).cast("int64") / divisor).cast(addends[0].dtype)

        return call

    replace(reductions, "average", faulty)
    replace(pooling, "average", faulty)


@in_operator("round")
def composite_rounds_ties_to_even(original, x):
    return find_operator("rint").definition(x)


@in_operator("nn.softmax")
def composite_ignores_its_axis(original, x, *, axis):
    return original(x, axis=-1)


@fault
def printer_keeps_six_digits():
    def faulty(digits_text):
        return lambda value: digits_text(
            type(value)(f"{value:.6g}") if value.dtype.kind == "f" else value
        )

    replace(numbers, "digits_text", faulty)
    replace(spelling, "digits_text", faulty)


@fault
def stream_keeps_a_borrowed_argument():
    replace(carrier, "count_of", lambda original: lambda tensor: 1)


@fault
def stream_leaks_its_arguments():
    def faulty(original):
        return lambda run, position, lent, array: original(run, position, [], array)

    replace(carrier, "_lend", faulty)


@fault
def fork_shares_its_state():
    def faulty(original):
        return lambda stream: stream

    replace(tw.Stream, "fork", faulty)


# Wrong derivatives, which both engines share.

IN_DERIVATIVES = set()


def in_derivatives(plant):
    IN_DERIVATIVES.add(plant.__name__)
    fault(plant)


@in_derivatives
def tanh_has_the_slope_of_tan():
    tangents.partials("tanh", lambda t, y, x: t * (1 + y * y))


@in_derivatives
def quotient_loses_a_sign():
    tangents.partials(prim.divide, lambda t, y, a, b: t / b, lambda t, y, a, b: t * (y / b))


@in_derivatives
def pullback_keeps_one_of_two_uses():
    def faulty(add):
        return lambda sums, a, b, *rest: b if a.dense and b.dense else add(sums, a, b, *rest)

    replace(TensorSums, "add", faulty)


@in_derivatives
def pullback_of_a_take_overwrites():
    def faulty(op):
        def written(code, name, /, *args, **attributes):
            overwrites = {"mode": "update"} if attributes.get("mode") == "add" else {}
            return op(code, name, *args, **attributes | overwrites)

        return written

    replace(Code, "op", faulty)


def hunt(name, seed, seconds, jobs):
    FAULTS[name]()
    start, found_after = time.monotonic(), [0.0]

    def note(campaign):
        if not campaign.findings:
            found_after[0] = time.monotonic() - start

    limits = {"seconds": seconds, "jobs": jobs, "max_findings": 1}
    campaign = tw.run_campaign(seed, gradients=name in IN_DERIVATIVES, progress=note, **limits)
    outcome = {"programs": campaign.programs, "seconds": campaign.seconds, "search": found_after[0]}
    for finding in campaign.findings:
        outcome |= {"oracle": finding.oracle, "summary": finding.summary, "program": finding.code}
    return outcome


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(json.dumps(list(FAULTS)))
    else:
        print(json.dumps(hunt(sys.argv[1], *map(int, sys.argv[2:]))))
