"""`tw.Stream` gives what plain calls would, and never a state that is half updated."""

import asyncio
import contextlib
import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from engines import assert_same_bits, plain

import twinvm as tw
from twinvm.vm.executable import poisoned

MODULE = tw.parse("""
type Row = Tensor[(2), int32];
type Tree { Leaf, Node(Tree, Tensor[(2), int32], Tree) }
type Hook { Hook(List[fn () -> int32]) }

def @main(%k: int32, %total: int32) { (%total + %k, %total + %k) }
def @put(%table: Tensor[(n, 2), int32], %i: int32, %row: Tensor[(2), int32]) {
  %table.at[%i].set(%row)
}
def @grow(%past: Tensor[(p, 2), int32], %new: Tensor[(m, 2), int32], %mask: Tensor[(p + m), bool]) {
  let %present = concatenate((%past, %new));
  (sum(%present), %present, p + 0)
}
def @push(%x: Row, %xs: List[Tensor[(2, 1), int32]], %last: (int32, Row)) {
  (Cons(reshape(%x, newshape=[2, 1]), %xs), (%last.0 + 1, %x), %last.1)
}
def @plant(%tree: Tree, %x: Tensor[(2), int32]) { Node(%tree, %x, %tree) }
def @drain(%xs: List[Tensor[(n), int32]]) {
  (n + 0, match (%xs) { Nil => Nil, Cons(_, %rest) => %rest })
}
def @ragged(%xs: List[Tensor[(n), int32]], %x: Tensor[(?), int32]) -> List[Tensor[(?), int32]] {
  Cons(%x, %xs)
}
def @both(%a: Tensor[(2), int32], %b: Tensor[(2), int32]) { (%a.at[0].add(1), %b) }
def @ask(%table: Tensor[(2), int32], %f: fn () -> int32) {
  let %begun = %table.at[0].add(1);
  %begun.at[1].add(%f())
}
def @spin(%k: int32, %n: int32) -> int32 { if (%n == 0) { %k + 1 } else { @spin(%k, %n) } }
def @hook(%hook: Hook) { %hook }
def @pair(%state: (int32, int32)) { (%state.1, %state.0) }
def @longer(%x: Tensor[(2), int32]) { concatenate((%x, %x)) }
""")


@cache
def program_on(engine):
    if engine == "interp":
        return tw.interpret(MODULE)
    if engine == "poisoned":
        return poisoned(program_on("vm"), 0xA5)
    return tw.compile(MODULE, native=engine == "vm", threads=1)


@pytest.fixture(params=["interp", "vm", "step", "poisoned"])
def program(request):
    return program_on(request.param)


def counter(program):
    return tw.Stream(program, {"total": 1}, {"total": 0})


def test_state_reset_and_fork(program):
    stream = counter(program)
    assert str(stream.signature) == "@main(%k: int32) -> int32"
    assert plain((stream(1), stream(k=2))) == (1, 3)
    twin = stream.fork()
    assert plain((twin(10), stream(1), twin.state["total"])) == (13, 4, 13)
    stream.state = {"total": 100}
    assert stream(1) == 101
    twin.reset()
    assert twin(5) == 5


def test_no_array_of_the_callers_is_changed_or_kept(program):
    table, row = np.zeros((3, 2), "int32"), np.int32([1, 2])
    stream = tw.Stream(program["put"], {"table": 0}, {"table": table})
    assert stream(1, row) == ()
    assert not table.any()
    table[:] = stream.state["table"][:] = 9
    assert plain(stream.state["table"]) == [[0, 0], [1, 2], [0, 0]]
    stream.reset()
    assert not stream.state["table"].any()


def test_an_argument_that_becomes_state_is_copied(program):
    x = np.int32([0, 0])
    stream = tw.Stream(program["push"], {1: 0, "last": -2}, {"xs": [], "last": (0, x)})
    for count in range(3):
        x[:] = count + 1
        assert plain(stream(x)) == [count, count]
    x[:] = -1
    assert plain(tuple(stream.state.values())) == ([[[k], [k]] for k in (3, 2, 1)], (3, [3, 3]))


def test_a_growing_tensor_binds_its_symbols(program):
    past = np.zeros((0, 2), "int32")
    stream = tw.Stream(program["grow"], {"past": 1}, {"past": past})
    for count in (2, 0, 1, 300, 1):
        inputs = np.full((count, 2), count, "int32"), np.ones(len(past) + count, bool)
        total, past, before = program["grow"](past, *inputs)
        assert_same_bits(stream(*inputs), (total, before))
    with pytest.raises(tw.ArgumentError, match=r"(?s)`mask`.*`p` is 304 in `past`"):
        stream([[1, 1]], [True])
    assert_same_bits(stream.state["past"], past)


def test_shared_parts_stay_shared(program):
    stream = tw.Stream(program["plant"], {"tree": 0}, {"tree": tw.Data("Leaf")})
    for count in range(60):
        stream([count, count])
    left, x, right = stream.fork().state["tree"].fields
    assert left is right and plain(x) == [59, 59]


def test_a_symbol_inside_a_list_is_bound_as_in_a_plain_call(program):
    stream = tw.Stream(program["drain"], {"xs": 1}, {"xs": [[1, 2, 3]] * 2})
    assert plain([stream(), stream(), stream()]) == [3, 3, 0]


def test_a_state_that_no_longer_fits_is_refused_and_kept(program):
    stream = tw.Stream(program["ragged"], {"xs": 0}, {"xs": [[1]]})
    stream([2])
    stream([3, 3])
    with pytest.raises(tw.ArgumentError, match=r"`xs\[\.\.\.\]`.* found shape \(1,\)"):
        stream([4])
    assert plain(stream.state["xs"]) == [[3, 3], [2], [1]]


def test_one_result_may_feed_two_parameters(program):
    stream = tw.Stream(program["both"], {"a": 0, "b": 0}, {"a": [0, 0], "b": [7, 7]})
    assert plain([stream(), stream(), stream()]) == [[7, 7], [1, 0], [2, 0]]


@pytest.mark.parametrize("args", [(), (1, 2), ("a",), (1.5,), ([1],)])
def test_a_refused_argument_or_state_changes_nothing(program, args):
    stream = counter(program)
    stream(5)
    with pytest.raises(tw.ArgumentError):
        stream(*args)
    with pytest.raises(tw.ArgumentError):
        stream.state = dict(zip(["total", "other"], args, strict=False))
    assert stream(0) == 5


def assert_whole_or_refused(stream, before):
    try:
        assert plain(list(stream.state.values())) == before
    except tw.StreamError:
        for use in (stream, stream.fork):
            with pytest.raises(tw.StreamError, match="cut short"):
                use()


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, tw.StreamError])
def test_a_failure_midway_leaves_no_half_state(program, error):
    stream = tw.Stream(program["ask"], {"table": 0}, {"table": [0, 0]})

    def fail():
        if error is tw.StreamError:
            stream(lambda: 1)
        raise error

    stream(lambda: 5)
    with pytest.raises(error):
        stream(fail)
    assert_whole_or_refused(stream, [[1, 5]])
    stream.reset()
    stream(lambda: 2)
    assert plain(stream.state["table"]) == [1, 2]


def test_a_callback_cannot_touch_the_stream_that_called_it(program):
    stream = tw.Stream(program["ask"], {"table": 0}, {"table": [0, 0]})

    def meddle():
        for use in (stream.reset, stream.fork, lambda: stream.state, lambda: stream(int)):
            with pytest.raises(tw.StreamError, match="inside one of its own steps"):
                use()
        return 3

    stream(meddle)
    assert plain(stream.state["table"]) == [1, 3]


def test_a_limit_or_a_cancellation_leaves_no_half_state(program):
    limits = tw.Limits(timeout=0.01)
    is_vm = hasattr(program, "with_options")
    limited = program.with_options(limits=limits) if is_vm else tw.interpret(program, limits=limits)
    stream = tw.Stream(limited["spin"], {"k": 0}, {"k": 4})
    with pytest.raises(tw.TimeLimitError):
        stream(1)
    assert_whole_or_refused(stream, [4])

    stream = tw.Stream(program["spin"], {"k": 0}, {"k": 4})
    asyncio.run(stream.call_async(0))
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(stream.call_async(1), 0.01))
    assert_whole_or_refused(stream, [5])


@pytest.mark.parametrize("engine", ["interp", "vm", "poisoned"])
def test_ctrl_c_on_entering_any_function_leaves_no_half_state(engine):
    stream = tw.Stream(program_on(engine)["put"], {"table": 0}, {"table": [[0, 0]]})
    stream(0, [1, 1])
    for nth in range(1, 10_000):
        stream.reset()
        calls = iter(range(nth))

        def interrupt(frame, event, argument, calls=calls):
            is_generator = frame.f_code.co_flags & 0x20  # One that is closing cannot raise.
            if not is_generator and next(calls, None) is None:
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(interrupt)
            stream(0, [1, 1])
            sys.settrace(None)
            break
        assert_whole_or_refused(stream, [[[0, 0]]])
    assert 10 < nth < 9_999


def test_a_step_that_is_waiting_for_its_turn_can_be_cancelled():
    stream = tw.Stream(program_on("vm")["ask"], {"table": 0}, {"table": [0, 0]})
    begun, release = threading.Event(), threading.Event()
    first = threading.Thread(target=stream, args=[lambda: begun.set() or release.wait()])
    first.start()
    begun.wait()
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(stream.call_async(lambda: 7), 0.01))
    release.set()
    first.join()
    assert plain(stream.state["table"]) == [1, 1]


def test_quick_and_slow_steps_mix_and_leave_nothing_behind():
    row = np.int32([1, 2])
    stream = tw.Stream(program_on("vm")["push"], {1: 0, 2: 1}, {"xs": [], "last": (0, row)})
    table = tw.Stream(program_on("vm")["put"], {0: 0}, {"table": np.zeros((900, 2), "int32")})

    def blocks_after(count):
        for _ in range(count):
            table(np.array(3, "int32"), row)
            with pytest.raises(tw.ArgumentError):
                table(np.array(3, "int32"), row[:1])
        return table._carrier._runner.in_a_run(blocks)

    def blocks(crossing):
        crossing.run.resume_heap(table._state.memory)
        found = len(crossing.run.blocks()), crossing.run.context.used
        table._state.memory = crossing.run.park_heap()
        return found

    assert blocks_after(3) == blocks_after(100)
    stream(row)
    stream._carrier._shortcut, shortcut = None, stream._carrier._shortcut
    assert shortcut and plain(stream(2 * row)) == [1, 2]
    stream._carrier._shortcut = shortcut
    assert plain((stream(row), stream.state["xs"][1])) == ([2, 4], [[2], [4]])


def test_threads_take_turns(program):
    stream, start = counter(program), threading.Barrier(3)

    def count(_):
        start.wait()
        return [int(stream(1)) for _ in range(40)]

    with ThreadPoolExecutor(3) as pool:
        assert sorted(k for part in pool.map(count, range(3)) for k in part) == [*range(1, 121)]


def test_a_saved_program_streams_and_a_stream_pickles(tmp_path):
    program_on("vm").save(tmp_path / "saved.twx")
    stream = counter(tw.load(tmp_path / "saved.twx"))
    stream(3)
    for twin in (copy.copy(stream), pickle.loads(pickle.dumps(stream))):
        assert twin(1) == 4
        twin.reset()
        assert twin(1) == 1


def test_a_models_results_go_by_their_names():
    text = """def @main(%past: int32, output_tensor_names=["logits", "present"]) {
      (%past * 2, %past + 1)
    }"""
    stream = tw.Stream(tw.interpret(tw.parse(text)), {"past": "present"}, {"past": 1})
    assert plain([stream(), stream()]) == [2, 4]


@pytest.mark.parametrize(
    ("function", "carry", "initial", "cause"),
    [
        ("main", None, None, "`carry` must map parameters to results, found None"),
        ("main", {"totl": 1}, None, "did you mean `total`"),
        ("main", {"total": 2}, None, "(?s)no result 2.*it has 2 results"),
        ("main", {"total": "sum"}, None, "no result 'sum'"),
        ("main", {"total": 1, 1: 0}, None, "`total` twice"),
        ("main", {"total": 1}, None, "`initial` needs a value for `total`"),
        ("main", {"total": 1}, [0], "`initial` must map names to values"),
        ("main", {"total": 1}, {"total": 0, "k": 1}, "'k', which is not carried"),
        ("main", {"total": 1}, {"total": [0]}, "the state `total` must be int32"),
        ("grow", {"past": 0}, None, "result 0 of @grow is int32, but `past` must be Tensor"),
        ("longer", {"x": 0}, None, r"is Tensor\[\(4\), int32\], but"),
        ("pair", {"state": 0}, None, "return it inside another"),
        ("hook", {"hook": 0}, None, "holds a function"),
    ],
)
def test_a_stream_that_cannot_work_is_refused(function, carry, initial, cause):
    with pytest.raises(tw.ArgumentError, match=cause):
        tw.Stream(program_on("interp")[function], carry, initial)


def test_a_stream_needs_a_program():
    with pytest.raises(tw.ArgumentError, match="make a program from a module"):
        tw.Stream(MODULE, {"total": 1}, {"total": 0})


@pytest.mark.parametrize("engine", [tw.interpret, tw.compile])
def test_the_first_state_gives_a_generic_function_its_types(engine):
    text = """type Box { n: int8 }
        def @main(%k: int8, %box) { (%box.n, Box(%box.n + %k)) }
        def @initial_state() { Box(3) }
        def @add(%k: uint8, %total) { %total + %k }
        def @twice(%x) { concatenate((%x, %x)) }"""
    program = engine(tw.parse(text))
    boxed = tw.Stream(program)
    assert plain((boxed(2), boxed(2), copy.copy(boxed)(2))) == (3, 5, 7)
    adding = tw.Stream(program["add"], {"total": 0}, {"total": 255})
    adding(2)
    assert_same_bits(adding.state["total"], np.array(1, "uint8"))
    with pytest.raises(tw.ArgumentError, match="must know the type of `x`"):
        tw.Stream(program["twice"], {"x": 0})
    with pytest.raises(tw.ArgumentError, match="for each size that changes"):
        tw.Stream(program["twice"], {"x": 0}, {"x": np.ones(2)})
