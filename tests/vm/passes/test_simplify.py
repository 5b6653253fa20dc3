import numpy as np
import pytest
from engines import assert_same_bits, plain
from stages import nodes, primitives, run_at_every_level, stages

import twinvm as tw
from twinvm.ir.nodes import Call, Function, If, Match


def literal(array):
    return f'tensor({array.tolist()}, dtype="{array.dtype}")'


def test_small_weights_are_transposed_cast_and_scaled_ahead_of_time():
    weights, scales = np.arange(600, dtype="int16").reshape(30, 20), np.arange(30, dtype="float32")
    program = f"""def @main(%x: Tensor[(20, 30), float32]) {{
      %x + cast(transpose({literal(weights)}), dtype="float32") * {literal(scales)}
    }}"""
    assert primitives(program) == ["add"]
    assert_same_bits(run_at_every_level(program, np.zeros((20, 30))), weights.T * scales)


@pytest.mark.parametrize(
    "large",
    [
        'ones(shape=[100000, 100000], dtype="float32") * 2f',
        'sum(ones(shape=[100000, 100000], dtype="float32"))',
        f"{literal(np.arange(300))} + reshape({literal(np.arange(300))}, newshape=[300, 1])",
    ],
    ids=["fill", "sum of a fill", "outer sum"],
)
def test_folding_never_makes_a_constant_much_larger_than_its_sources(large):
    constants = stages(f"def @main() {{ {large} }}").bytecode.constants
    assert all(constant.size <= 300 for constant in constants)


def test_a_constant_index_out_of_range_fails_when_run_and_not_when_compiled():
    program = f"""def @main(%go: bool) {{
      if (%go) {{ gather({literal(np.arange(3))}, {literal(np.array([1, 3]))}, axis=0) }}
      else {{ {literal(np.array([0, 0]))} }}
    }}"""
    assert plain(run_at_every_level(program, False)) == [0, 0]
    with pytest.raises(tw.BoundsError):
        run_at_every_level(program, True)


def test_equal_expressions_are_computed_once_and_signed_zeros_are_not_equal():
    program = "def @main(%x: float32) { (%x * 0f, %x * 0f, %x * -0f) }"
    assert primitives(program, 1) == ["multiply"] * 2
    assert primitives(program, 0) == ["multiply"] * 3
    assert list(np.signbit(run_at_every_level(program, 1))) == [False, False, True]


def test_known_tuples_branches_and_constructors_leave_nothing_behind():
    program = """def @main(%x: int32) {
      let %pair = (Some(%x), 1 < 2);
      if (%pair.1) { match (%pair.0) { Some(%y) => %y + 1, None => 0 } } else { -1 }
    }"""
    assert not nodes(stages(program, 1).optimized, If | Match)
    assert primitives(program, 1) == ["add"]


def test_unused_results_go_but_their_checks_stay_in_order():
    program = """def @main(%x: Tensor[(3), int32], %i: Tensor[(1), int32], %xs: List[int32]) {
      let %dead = %x * %x;
      let %picked = gather(%x, %i, axis=0);
      let %first = @hd(%xs);
      0
    }"""
    assert not {"multiply", "take"} & set(primitives(program))
    with pytest.raises(tw.BoundsError):
        run_at_every_level(program, [1, 2, 3], [3], [])
    with pytest.raises(tw.MatchError):
        run_at_every_level(program, [1, 2, 3], [2], [])


def test_an_unused_call_that_never_ends_still_never_ends():
    program = """
    def @forever(%n: int32) -> int32 { @forever(%n + 1) }
    def @main() { let %unused = @forever(0); 1 }"""
    with pytest.raises(tw.TimeLimitError):
        tw.compile(tw.parse(program), limits=tw.Limits(timeout=0.05))()


def test_higher_order_code_over_known_functions_becomes_first_order():
    program = """
    def @double(%x: int32) { %x * 2 }
    def @main(%x: int32) {
      let %adder = fn (%a: int32, %b: int32) { fn (%c: int32) { %a - %b + %c } };
      @compose(@double, @flip(%adder)(1, %x))(3)
    }"""
    assert not nodes(stages(program).optimized, Call | Function)
    assert run_at_every_level(program, 10) == 24


def test_a_large_function_is_inlined_only_if_it_has_one_caller():
    large = f"def @large(%x: int32) {{ {'let %x = %x * %x + 1;' * 200} %x }}"
    for body, calls in (("@large(%x)", 0), ("@large(@large(%x))", 2)):
        module = stages(f"{large} def @main(%x: int32) {{ {body} }}").optimized
        assert len(nodes(module, Call)) == calls


def test_mutual_recursion_is_not_unrolled():
    names = [f"@f{index}" for index in range(6)]
    calls = " + ".join(f"{name}(%n - 1)" for name in names)
    body = f"(%n: int32) -> int32 {{ if (%n == 0) {{ 1 }} else {{ {calls} }} }}"
    program = "".join(f"def {name}{body}" for name in (*names, "@main"))
    assert len(nodes(stages(program).optimized, Call)) < 40


def test_a_closure_that_applies_itself_through_a_data_type_does_not_hang_the_compiler():
    program = """
    type Knot { Tie(fn (Knot) -> int32) }
    def @main() {
      let %spin = fn (%k: Knot) { match (%k) { Tie(%f) => %f(%k) } };
      %spin(Tie(%spin))
    }"""
    assert nodes(stages(program).optimized, Call)


@pytest.mark.parametrize("step", ["{f}(%x + 1)", "if (%x < 0) {{ 0 }} else {{ {f}(%x + 1) }}"])
@pytest.mark.parametrize("spelling", ["let %f{n} = fn (%x: int32) {{ {body} }};", None])
def test_a_chain_of_hundreds_of_functions_compiles_to_a_bounded_size(step, spelling):
    sigil, count = "%" if spelling else "@", 400
    bodies = ["%x", *(step.format(f=f"{sigil}f{n}") for n in range(count))]
    template = spelling or "def @f{n}(%x: int32) -> int32 {{ {body} }}"
    chain = "\n".join(template.format(n=n, body=body) for n, body in enumerate(bodies))
    inside, outside = (chain, "") if spelling else ("", chain)
    program = f"{outside} def @main(%x: int32) {{ {inside} {sigil}f{count}(%x) }}"
    module = stages(program).optimized
    assert sum(len(nodes(module, object, name)) for name in module.functions) < 10_000 + 15 * count
