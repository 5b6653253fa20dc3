"""TFLite models that keep state: within a call, and between calls."""

import numpy as np
import pytest
from click.testing import CliRunner
from engines import plain, run_everywhere
from litert import Graph, Operator, Tensor, serialized
from tflite_cases import fixed
from tflite_cases.sequential import handle

import twinvm as tw
from twinvm.cli import main

ONE = np.float32([[1]])


def real(**fields):
    return Tensor("float32", (1, 1), **fields)


def adding(x, state):
    """`x + state`, which also becomes the state."""
    one = fixed(ONE, "float32")
    return Operator("RNN", [x, one, one, fixed([0], "float32"), state], [real()], ("RNN", {}))


def running_total(**fields):
    return Graph([adding(real(is_input=True, **fields), real(is_state=True))])


def with_variable(*, is_assigned):
    """Adds a variable that starts at 10 to the input, and may store the sum."""
    start, steps, stored, total = [], [], real(), real()
    start.append(Operator("ASSIGN_VARIABLE", [handle(start), fixed(10 * ONE, "float32")], []))
    steps.append(Operator("CALL_ONCE", [], [], ("CallOnce", {"initSubgraphIndex": 1})))
    steps.append(
        Operator(
            "READ_VARIABLE",
            [
                handle(steps),
            ],
            [stored],
        )
    )
    steps.append(Operator("ADD", [real(is_input=True), stored], [total]))
    if is_assigned:
        steps.append(Operator("ASSIGN_VARIABLE", [handle(steps), total], []))
    return Graph(steps, outputs=[total]), Graph(start, [], [])


@pytest.mark.parametrize("graphs", [[running_total()], with_variable(is_assigned=True)])
def test_a_model_that_keeps_state_needs_the_option(load, graphs):
    with pytest.raises(tw.LoadError, match=r'(?s)keeps state.*state="reset".*state="carry"'):
        load(*graphs)


def test_a_variable_that_never_changes_is_no_state(load):
    graphs = with_variable(is_assigned=False)
    assert run_everywhere(load(*graphs), ONE).item() == 11
    assert plain(run_everywhere(load(*graphs, state="carry"), ONE, ())) == ([[11]], ())


@pytest.mark.parametrize(
    ("graphs", "start"), [([running_total()], 0), (with_variable(is_assigned=True), 10)]
)
def test_carried_state_is_passed_in_and_returned(load, graphs, start):
    program = tw.compile(load(*graphs, state="carry"))
    state = program["initial_state"]()
    assert plain(state) == ([[start]],)
    for count in (1, 2, 3):
        result, state = program(ONE, state=state)
        assert plain((result, state)) == ([[start + count]], ([[start + count]],))
    stream = tw.Stream(program)
    assert plain([stream(ONE), stream(ONE)]) == [[[start + 1]], [[start + 2]]]


def test_an_input_keeps_the_name_state(load):
    program = tw.interpret(load(running_total(name="state"), state="carry"))
    assert program(state=ONE, state_=(2 * ONE,))[0].item() == 3


def test_a_state_that_is_reset_serves_any_batch(load):
    module = load(running_total(signature=(-1, 1)), state="reset")
    assert run_everywhere(module, np.float32([[1], [2], [3]])).tolist() == [[1], [2], [3]]


def test_two_steps_share_a_state_that_is_also_an_output(load):
    state = real(is_state=True)
    first = adding(real(is_input=True), state)
    second = adding(first.outputs[0], state)
    module = load(Graph([first, second], outputs=[first.outputs[0], state]), state="reset")
    assert plain(run_everywhere(module, ONE)) == ([[1]], [[2]])


def test_a_state_that_is_an_input_is_the_callers(load):
    module = load(Graph([adding(real(is_input=True), real(is_state=True, is_input=True))]))
    assert run_everywhere(module, ONE, 10 * ONE).item() == 11


def test_a_state_inside_a_loop_lasts_until_the_loop_ends(load):
    count, x, following = Tensor("int32"), real(), Tensor("int32")
    test = Graph([Operator("LESS", [count, fixed(3)], [Tensor("bool")])], [count, x])
    step = adding(x, real(is_state=True))
    operators = [Operator("ADD", [count, fixed(1)], [following]), step]
    body = Graph(operators, [count, x], [following, *step.outputs])
    options = ("While", {"condSubgraphIndex": 1, "bodySubgraphIndex": 2})
    loop = Operator("WHILE", [fixed(0), real(is_input=True)], [Tensor("int32"), real()], options)
    module = load(Graph([loop], outputs=loop.outputs[1:]), test, body)
    assert run_everywhere(module, ONE).item() == 4


def test_a_variable_that_nothing_has_assigned_is_refused(load):
    steps = []
    steps.append(Operator("READ_VARIABLE", [handle(steps)], [real()]))
    with pytest.raises(tw.LoadError, match="'total' is read before it is assigned"):
        load(Graph(steps), state="reset")


@pytest.mark.parametrize(
    ("command", "flags", "said"),
    [
        ("run", ["--fill", "ones", "--engine", "interp"], "[[1"),
        ("check", [], "ok"),
        ("show", [], "keeps state"),
        ("show", ["--state", "carry"], "@initial_state"),
    ],
)
def test_only_a_single_run_or_check_needs_no_flag(tmp_path, command, flags, said):
    (path := tmp_path / "model.tflite").write_bytes(serialized(running_total()))
    done = CliRunner().invoke(main, [command, str(path), *flags])
    assert said in done.output
    assert bool(done.exit_code) == (said == "keeps state")


def test_weights_come_between_the_inputs_and_the_state(load):
    module = load(running_total(name="x"), state="carry", weights="*")
    assert [each.tolist() for each in module.weights.values()] == [[[1]], [0]]
    assert tw.interpret(module)(ONE, 3 * ONE, [100], (10 * ONE,))[0].item() == 133


def test_a_fixed_batch_can_be_restated(load):
    rows = np.float32([[1], [2]])
    with pytest.raises(tw.ArgumentError, match="`shapes=`"):
        tw.interpret(load(running_total(), state="reset"))(rows)
    module = load(running_total(name="x"), state="reset", shapes={"x": ("batch", 1)})
    assert tw.interpret(module)(rows).tolist() == [[1], [2]]


def test_a_recurrent_layer_exports_with_its_state_and_no_heap(load, tmp_path):
    one, steps = fixed(ONE, "float32"), Tensor("float32", (1, 50, 1), is_input=True)
    operands = [steps, one, one, fixed([0], "float32"), real(is_state=True)]
    output, options = Tensor("float32", (1, 50, 1)), ("SequenceRNN", {})
    graph = Graph([Operator("UNIDIRECTIONAL_SEQUENCE_RNN", operands, [output], options)])
    header = tw.export(load(graph, state="carry"), tmp_path, "rnn")[0].read_text()
    for name in ("RNN_WORKSPACE_SIZE", "*in_state_0", "*out_state_0", "rnn_initial_state("):
        assert name in header
