"""Each signature is a function of its name."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from engines import plain
from litert import Graph, Operator, Tensor, serialized
from tflite_cases import fixed
from tflite_cases.sequential import handle

import twinvm as tw
from twinvm.ir.equality import same_module


def pair(**fields):
    return Tensor("float32", (2,), **fields)


def arithmetic(name):
    """Its signature lists the inputs and the outputs in the other order."""
    a, b = pair(is_input=True, name=f"{name}_a:0"), pair(is_input=True, name=f"{name}_b:0")
    less, more = pair(), pair()
    steps = [
        Operator("SUB", [a, b], [less]),
        Operator("MUL", [a, fixed([2, 3], "float32")], [more]),
    ]
    ends = {"y": b, "x": a}, {"more": more, "less": less}
    return Graph(steps, outputs=[less, more], signatures={name: ends})


def stateful(name, starts=True):
    """`add` adds its input to a variable, and `peek` multiplies its input by it."""
    steps = [Operator("CALL_ONCE", [], [], ("CallOnce", {"initSubgraphIndex": 2}))] * starts
    x, stored, y = pair(is_input=True), pair(), pair()
    steps.append(Operator("READ_VARIABLE", [handle(steps)], [stored]))
    steps.append(Operator("ADD" if name == "add" else "MUL", [x, stored], [y]))
    if name == "add":
        steps.append(Operator("ASSIGN_VARIABLE", [handle(steps), y], []))
    return Graph(steps, outputs=[y], signatures={name: ({"x": x}, {"y": y})})


def start():
    steps = []
    steps.append(Operator("ASSIGN_VARIABLE", [handle(steps), fixed([10, 20], "float32")], []))
    return Graph(steps, [], [])


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_signature_has_its_own_names_and_order(load, name):
    module = load(arithmetic("first"), arithmetic("second"), shapes={"x": ("n", 2)})
    assert same_module(module, tw.parse(str(module)))
    for program in (tw.interpret(module), tw.compile(module)):
        assert plain(program[name](x=[[5, 6]], y=[1, 2])) == ([[10, 18]], [[4, 4]])
        assert plain(program[name]([1, 2], [[5, 6]])) == ([[10, 18]], [[4, 4]])
    assert plain(program([[5, 6]], [1, 2])) == ([[4, 4]], [[10, 18]])


def test_the_signature_of_main_takes_its_weights_too(load):
    program = tw.interpret(load(arithmetic("main"), weights="*"))
    assert plain(program["main_"]([1, 2], [5, 6], [0, 1])) == ([0, 6], [4, 4])


@pytest.mark.parametrize("order", [("add", "peek"), ("peek", "add")])
def test_signatures_share_their_variables_as_in_litert(load, order):
    graphs = [*map(stateful, order), start()]
    with pytest.raises(tw.LoadError, match="keeps state"):
        load(*graphs)
    program, x = tw.interpret(load(*graphs, state="carry")), np.float32([1, 2])
    litert, state = Interpreter(model_content=serialized(*graphs)), program["initial_state"]()
    runners = {name: litert.get_signature_runner(name) for name in order}
    for name in ("peek", "add", "peek", "add", "add", "peek"):
        y, state = program[name](x=x, state=state)
        assert y.tolist() == runners[name](x=x)["y"].tolist()
    assert plain(tw.interpret(load(*graphs, state="reset"))["peek"](x)) == [10, 40]


def test_a_variable_that_only_another_signature_assigns_needs_a_carried_state(load):
    graphs = stateful("add"), stateful("peek", starts=False), start()
    program = tw.interpret(load(*graphs, state="carry"))
    assert plain(program["peek"]([1, 2], program["initial_state"]())[0]) == [10, 40]
    with pytest.raises(tw.ArgumentError, match="'total' is read before it is assigned"):
        tw.interpret(load(*graphs, state="reset"))["peek"]


def test_a_signature_that_cannot_be_imported_says_why_and_spares_the_others(load):
    x, y = pair(is_input=True), pair()
    train = Graph([Operator("FlexSave", [x], [y])], signatures={"train": ({"x": x}, {"y": y})})
    program = tw.interpret(tw.parse(str(load(arithmetic("infer"), train))))
    assert list(program) == ["main", "infer"]
    with pytest.raises(tw.ArgumentError, match=r"@train was left out: .*'FlexSave' \(1 use\)"):
        program["train"]
