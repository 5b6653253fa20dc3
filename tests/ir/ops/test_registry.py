"""Every operator, for every dtype that it accepts. One that only type-checks fails here."""

import itertools

import pytest
from engines import assert_same_bits, run_everywhere
from operator_cases import SHAPE_STYLES, SIZES, draw_call, module_of
from operator_digests import CALLS, DIGESTS, digests_of, read_table
from operator_reference import REFERENCE, reference_text
from stubs import STUB, stub_text

from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.operators.cases import Size
from twinvm.fuzz.operators.catalogue import formula_for
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dtypes import ADDED_TO_NUMPY, NARROW
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.vm.options import VmOptions

DEFAULT = Engine("vm", VmOptions())
PLAINEST = Engine("step -O0", VmOptions(opt_level=0, native=False))
OPERATORS = sorted(built_in_operators().values(), key=str)
each_operator = pytest.mark.parametrize("operator", OPERATORS, ids=str)


@each_operator
def test_it_matches_its_formula(operator):
    formula = formula_for(operator)
    assert formula, f"{operator} needs a formula in fuzz/operators/library"
    for dtype, size in itertools.product(operator.accepts, SIZES):
        if dtype in ADDED_TO_NUMPY and size != Size.ODD:  # Only their casts differ from float16's.
            continue
        edges = Edges.NONE if size == Size.SMALL else formula.edges
        call = draw_call(operator, dtype, size, edges=edges)
        assert formula.mismatch(call.case, call.inputs, call.evaluate()) is None, str(call)


@pytest.mark.sweep
@each_operator
def test_every_engine_gives_the_same_bits_at_static_and_symbolic_shapes(operator):
    # Each size, style and dtype comes up, with one narrow float. The name decides which meet.
    turn = sum(operator.name.encode())
    dtypes = [d for d in operator.accepts if d not in NARROW or d == NARROW[turn % len(NARROW)]]
    steps = range(turn, turn + max(len(dtypes), len(SIZES)))
    calls = [draw_call(operator, dtypes[k % len(dtypes)], SIZES[k % len(SIZES)]) for k in steps]
    styles = [SHAPE_STYLES[(k + turn // 4) % len(SHAPE_STYLES)] for k in steps]
    expected = tuple(call.evaluate() for call in calls)
    module, args = module_of(calls, styles)
    assert_same_bits(run_everywhere(module, *args, engines=[DEFAULT]), expected)
    # The tiers share their kernels, so one call is enough for the other.
    odd = (SIZES.index(Size.ODD) - turn) % len(SIZES)
    module, args = module_of([calls[odd]], styles)
    assert_same_bits(run_everywhere(module, *args, engines=[PLAINEST]), (expected[odd],))


def failing_calls():
    """Up to two calls with a bad value, for each operator that checks values."""
    for operator in OPERATORS:
        dtypes = itertools.islice(itertools.cycle(operator.accepts), 8)
        drawn = (
            draw_call(operator, dtype, Size.SMALL, edges=Edges.NONE, seed=seed, may_fail=True)
            for seed, dtype in enumerate(dtypes)
        )
        yield from itertools.islice((call for call in drawn if call.case.fails), 2)


@pytest.mark.sweep
def test_a_bad_value_fails_alike_on_every_engine():
    failing = list(failing_calls())
    assert {"take", "reverse_sequence", "dyn.reshape"} <= {c.case.operator.name for c in failing}
    for call, style in zip(failing, itertools.cycle(SHAPE_STYLES)):
        module, args = module_of([call], [style])
        with pytest.raises(call.case.fails, match=f"`{call.case.operator.name}`"):
            run_everywhere(module, *args, engines=[DEFAULT, PLAINEST])


@each_operator
def test_its_bits_are_those_of_the_last_release(operator):
    for dtype in operator.accepts:
        key = operator.name, dtype
        assert key in read_table(DIGESTS), "to record what is new, run tests/support/regenerate.py"
        assert digests_of(operator, dtype, read_table(CALLS)[key]) == read_table(DIGESTS)[key]


def test_no_released_operator_is_gone():
    operators = built_in_operators()
    assert all(dtype in operators[name].accepts for name, dtype in read_table(DIGESTS))


def test_the_reference_is_current():
    assert REFERENCE.read_text("utf-8") == reference_text(), "run tests/support/regenerate.py"


def test_the_stubs_are_current():
    assert STUB.read_text("utf-8") == stub_text(), "run tests/support/regenerate.py"
