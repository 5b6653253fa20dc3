import itertools
import random

import numpy as np
import pytest
from engines import plain
from stages import run_at_every_level, stages

from twinvm.vm.bytecode import instructions as op
from twinvm.vm.codegen.arena import Arena


def instructions(program, kind, opt_level=2, function="main"):
    code = stages(program, opt_level).bytecode.functions[function].code
    return [instruction for instruction in code if isinstance(instruction, kind)]


def test_buffers_that_are_live_together_never_overlap():
    generator, arena, live = random.Random(0), Arena(), {}
    for _ in range(2000):
        if live and generator.random() < 0.5:
            arena.give_back(start := generator.choice(list(live)))
            del live[start]
        else:
            size = generator.choice([0, 1, 64, 100, 1000, 5000])
            start = arena.take(size)
            assert start not in live
            live[start] = start + size
        spans = sorted(live.items())
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))
        assert all(start % 64 == 0 and end <= arena.size for start, end in spans)


def test_a_chain_of_layers_takes_turns_in_two_buffers():
    layers = "let %x = nn.dense(%x, %w);" * 10
    program = (
        f"def @main(%x: Tensor[(1, 64), int32], %w: Tensor[(64, 64), int32]) {{ {layers} %x }}"
    )
    arena, result = (each.dst.type for each in instructions(program, op.Allocate))
    assert (arena.shape, result.shape) == ((2 * 64 * 4,), (1, 64))


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_buffers_of_symbolic_size_take_turns_in_an_arena(rows):
    layers = "let %x = nn.dense(nn.dense(%x, %w), transpose(%w));" * 3
    program = f"def @main(%x: Tensor[(n, 3), int32], %w: Tensor[(5, 3), int32]) {{ {layers} %x }}"
    arena, result = (str(each.dst.type.shape) for each in instructions(program, op.Allocate))
    assert (arena, result) == ("(32 * n + 128,)", "(n, 3)")
    x, w = np.arange(rows * 3).reshape(rows, 3), np.eye(5, 3, -1, int)
    assert plain(run_at_every_level(program, x, w)) == x.tolist()


def test_elementwise_kernels_overwrite_their_dead_operand():
    program = "def @main(%x: Tensor[(1000), float32]) { sum(sqrt(sqrt(sqrt(%x)))) }"
    arena, *_ = instructions(program, op.Allocate, opt_level=0)
    assert arena.dst.type.shape[0] < 2 * 4000


COUNTING = """
def @count(%bins: Tensor[(4, 2), int32], %left: int32) -> Tensor[(4, 2), int32] {
  if (%left > 0) {
    let %at = reshape(mod(%left, 4), newshape=[1, 1]);
    @count(scatter_nd(%bins, %at, ones(shape=[1, 2], dtype="int32"), mode="add"), %left - 1)
  } else { %bins }
}
def @main(%bins: Tensor[(4, 2), int32]) {
  let %start = %bins + 1;
  (@count(%start, 6), %start, @count(%bins, 1), @count(zeros(shape=[4, 2], dtype="int32"), 1))
}"""


def test_a_loop_updates_its_state_in_place_but_never_a_value_that_others_can_see():
    assert instructions(COUNTING, op.Recycle, function="count")
    bins = np.zeros((4, 2), "int32")
    results = [plain(each[:, 0]) for each in run_at_every_level(COUNTING, bins)]
    assert results == [[2, 3, 3, 2], [1, 1, 1, 1], [0, 1, 0, 0], [0, 1, 0, 0]]
    assert not bins.any()


@pytest.mark.parametrize("rows", ["n", "1000"])
@pytest.mark.parametrize(
    "update",
    [
        "%x.at[%i].set(%x[%i - 1] + 1)",
        "%x.at[%i, 1:].add(%x[0, :-1])",
        "let %first = %x[%i, 0]; %x.at[%i, 0].set(%x[0, 1]).at[0, 1].set(%first)",
    ],
)
def test_an_update_from_the_tensor_itself_copies_none_of_it(update, rows):
    program = f"def @main(%x: Tensor[({rows}, 4), float32], %i: int32) {{ {update} }}"
    assert len(instructions(program, op.Recycle)) == update.count(".at[")
    assert all(each.dst.type.size <= 256 for each in instructions(program, op.Allocate))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let %y = %x + 1; %y + transpose(%y)", [[2, 5], [5, 8]]),
        ("let %y = %x + 1; let %z = %y * 2; if (%go) { %z + %y } else { %z }", [[3, 6], [9, 12]]),
        (
            "let %y = reshape(%x + 1, newshape=[4]); reshape(%y * 2, newshape=[2, 2]) + sum(%y)",
            [[12, 14], [16, 18]],
        ),
    ],
)
def test_a_buffer_that_is_still_read_is_not_overwritten(body, expected):
    program = f"def @main(%x: Tensor[(2, 2), int32], %go: bool) {{ {body} }}"
    assert plain(run_at_every_level(program, [[0, 1], [2, 3]], True)) == expected


def test_no_arena_is_held_across_a_recursive_call():
    program = """def @main(%x: Tensor[(100, 100), float32], %n: int32) -> float32 {
      if (%n == 0) { 0f } else { 1f + @main(%x, argmax(cumsum(%x, axis=0))) }
    }"""
    code = instructions(program, op.Allocate | op.Release | op.Call)
    arenas = {each.dst for each in code if isinstance(each, op.Allocate)}
    before = itertools.takewhile(lambda each: not isinstance(each, op.Call), code)
    assert arenas
    assert arenas <= {each.src for each in before if isinstance(each, op.Release)}


def test_a_field_of_a_tuple_that_lives_on_is_passed_over_for_an_input_that_dies():
    program = """
    def @main(%p: (Tensor[(8), float32],), %x: Tensor[(8), float32]) { (%p.0 * %x, %p) }"""
    (recycle,) = instructions(program, op.Recycle)
    assert recycle.donor.name == "x"
