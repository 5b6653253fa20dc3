"""Updates and appends copy no more than they must, and never change what another value holds."""

import numpy as np
import pytest
from engines import assert_same_bits, run_everywhere
from stages import stages

import twinvm as tw
from twinvm.fuzz.compare.engines import Engine
from twinvm.tools.profiling import profile
from twinvm.vm.options import VmOptions

POISONED = [
    Engine("vm", VmOptions(), poisons=True),
    Engine("step", VmOptions(native=False), poisons=True),
]
TURNS = 60
TYPES = """
type Table = Tensor[(?, 2), int32];
type Cache = Tensor[(2, 3, ?, 2), int32];
type State { count: int32, table: Tensor[(64, 2), int32] }
def @bump(%t: Tensor[(64, 2), int32], %i: int32) -> Tensor[(64, 2), int32] {
  if (%i < 0) { @bump(%t, -%i) } else { %t.at[%i].add(%i) }
}
"""


def looping(start, step):
    return tw.parse(f"""{TYPES}
    def @main(%t: Tensor[(64, 2), int32], %table: Table, %cache: Cache, %n: int32) {{
      loop (%s = {start}) for %i in range(%n) {{ {step} }}
    }}""")


def copies_in(module):
    """How often a whole tensor was copied, for each reason. The result is checked too."""
    table = np.arange(128, dtype="int32").reshape(64, 2)
    args = table, table[:3], table[:6].reshape(2, 3, 1, 2), TURNS
    assert stages(module).kernels.functions
    run_everywhere(module, *args, engines=POISONED)
    found = profile(module, "main", args, VmOptions(), tw.Limits(), repeats=1).copies.values()
    return [(each.reason, each.count) for each in found if each.bytes > 50 * each.count]


UPDATES = {
    "in a tuple": ("(%t, 0)", "(%s.0.at[%i].add(1), %s.1 + 1)"),
    "in nested tuples": ("((%t, 0), 0)", "((%s.0.0.at[%i].add(1), %s.0.1 + 1), %s.1)"),
    "in a record": ("State(0, %t)", "let %new = %s.table.at[%i].add(1); State(%s.count + 1, %new)"),
    "by a callee": ("(%t, 0)", "(@bump(%s.0, %i), %s.1 + 1)"),
    "before a branch": (
        "(%t, 0)",
        "let %new = %s.0.at[%i].add(1); if (%i > 5) { (%new, %s.1) } else { (%new, %s.1 + 1) }",
    ),
    "by an inner loop": (
        "(%t, 1)",
        "(loop (%u = %s.0) for %k in range(%i % 3) { %u.at[%k].add(%s.1) }, 2)",
    ),
    "in a list": ("Cons(%t, Nil)", "Cons(@hd(%s).at[%i].add(1), Nil)"),
    "of a narrow float": ('cast(%t, "float16")', "%s.at[%i].add(0.1).at[0, 1].set(%s[%i, 0])"),
    "by a swap": ("%t", "%s.at[%i].set(%s[%i + 1]).at[%i + 1].set(%s[%i])"),
    "and read as it was": ("(%t, 0)", "(%s.0.at[%i].add(1), %s.0.T[1, %i] + %s.1)"),
}


@pytest.mark.parametrize(("start", "step"), UPDATES.values(), ids=UPDATES)
def test_a_loop_of_updates_copies_nothing_but_an_argument(start, step):
    first_turn = [("an argument or a constant is never written to", 1)] * ("cast" not in start)
    assert copies_in(looping(start, step)) == first_turn


ROW, STEP = "full(%i, shape=[1, 2])", "full(%i, shape=[2, 3, 1, 2])"
APPENDS = {
    "at the end": ("%table", f"concatenate((%s, {ROW}))"),
    "in front": ("%table", f"concatenate(({ROW}, %s))"),
    "at both ends": ("%table", f"concatenate(({ROW}, concatenate((%s, {ROW}, -{ROW}))))"),
    "and updated": ("%table", f"concatenate((%s.at[%i, 1].add(1), {ROW})).at[0, 0].add(1)"),
    "on an inner axis": ("%cache", f"concatenate((%s, %s[:, :, -1:] + {STEP}), axis=2)"),
    "in a tuple that is read later": (
        "(%cache, 0)",
        f"(concatenate((%s.0, {STEP}), axis=2), sum(%s.0) + %s.1)",
    ),
    "and sometimes dropped": (
        "%cache",
        f"let %more = concatenate((%s, {STEP}), axis=2); if (sum(%more) % 5 > 0) {{ %more }}"
        " else { %s }",
    ),
}


@pytest.mark.parametrize(("start", "step"), APPENDS.values(), ids=APPENDS)
def test_a_loop_of_appends_seldom_copies(start, step):
    assert sum(count for _, count in copies_in(looping(start, step))) < TURNS / 3


def test_tensors_with_gaps_meet_every_kind_of_reader():
    module = tw.parse("""
    def @grow(%x: Tensor[(?, ?, ?), int32], %axis: int32, %n: int32) -> Tensor[(?, ?, ?), int32] {
      if (%n == 0) { %x } else {
        let %longer = if (%axis == 1) { concatenate((%x, %x[:, -1:] + 1), axis=1) }
                      else { concatenate((%x, %x[:, :, -1:] * 2), axis=2) };
        @grow(%longer, %axis, %n - 1)
      }
    }
    def @main(%x: Tensor[(a, b, c), int32]) {
      let %tall = @grow(%x, 1, 4);
      let %wide = @grow(%tall, 2, 4);
      let %twin = @grow(%wide + 1, 2, 0);
      let %_ = print(%wide);
      (%tall, @grow(%tall, 1, 1), @grow(-%tall, 1, 1), concatenate((%tall, %tall), axis=1),
       concatenate((%wide, %twin), axis=1), concatenate((%twin, %wide), axis=2),
       reshape(%wide, newshape=[-1]), reshape(%wide, newshape=[0, -3, 1]), %wide.at[:, 0].add(1),
       fn () { %wide }(), nn.pad(%wide, 7, pad_width=[[0, 0], [0, 2], [0, 2]]))
    }""")
    for shape in [(2, 3, 2), (1, 1, 1), (0, 2, 2)]:
        run_everywhere(module, np.arange(np.prod(shape)).reshape(shape), engines=POISONED)


def test_two_appends_to_one_tensor_do_not_share_its_room():
    module = looping(
        "(%table, %table)", f"(concatenate((%s.0, {ROW})), concatenate((%s.0, {ROW} + 100)))"
    )
    assert ("the tensor had no free room at that end", TURNS - 1) in copies_in(module)


def test_a_reshape_changes_only_a_tensor_that_nothing_else_holds():
    text = """def @fold(%x: Tensor[(?), int32], %n: int32) -> Tensor[(?, ?), int32] {
        if (%n == 0) { reshape(%x, [2, -1]) } else { @fold(reshape(%x, [-1]), %n - 1) } }
      def @main(%x: Tensor[(n), int32]) { let %y = %x + 1; (@fold(%y, 1), %y, @fold(%x, 1)) }"""
    results = run_everywhere(text, np.arange(4, dtype="int32"), engines=POISONED)
    assert [each.tolist() for each in results] == [[[1, 2], [3, 4]], [1, 2, 3, 4], [[0, 1], [2, 3]]]


def test_room_to_spare_is_not_taken_close_to_the_memory_limit():
    program = """def @main(%x: Tensor[(?), int8], %n: int32) -> Tensor[(?), int8] {
      if (%n == 0) { %x } else { @main(concatenate((%x, %x[:1])), %n - 1) }
    }"""
    grow = tw.compile(tw.parse(program), limits=tw.Limits(memory=210_000))
    assert grow(np.ones(100_000, "int8"), 3).sum() == 100_003


def test_a_stream_of_grouped_attention_has_the_bits_of_plain_calls():
    module = tw.parse("""
    def @main(%new: Tensor[(1, 6, length, 40), float32], %past: Tensor[(1, 2, n, 40), float32]) {
      let %cache = concatenate((%past, %new[:, :2]), axis=2);
      let %heads = repeat(%cache, repeats=3, axis=1);
      let %scores = matmul(%new, transpose(%heads, axes=[0, 1, 3, 2]) * 0.1);
      (matmul(nn.softmax(%scores), %heads), %cache)
    }""")
    # One each for the new rows, the scores, their softmax and the result: none copies the cache.
    assert len(stages(module).bytecode.kernels) == 4
    past, random = np.zeros((1, 2, 0, 40), "float32"), np.random.default_rng(0)
    stream = tw.Stream(tw.compile(module), carry={"past": 1}, initial={"past": past})
    for length in (19, 1, 1, 2, 1, 0, 1):
        new = random.standard_normal((1, 6, length, 40), "float32")
        mixed, past = tw.interpret(module)(new, past)
        assert_same_bits(stream(new), mixed)
    assert_same_bits(stream.fork().state["past"], past)
