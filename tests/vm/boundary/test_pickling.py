import pickle

import pytest
from engines import on_each_engine

import twinvm as tw

PROGRAM = """
def @twice(%x: int32) { %x + %x }
def @adder(%k: int32) { fn(%x: int32) { %x + %k } }
def @endless() -> int32 { 1 + @endless() }"""


@on_each_engine
def test_one_function_pickles_with_its_limits_and_outlives_its_program(build):
    program = build(PROGRAM, tw.Limits(depth=50))
    functions = program["twice"], program["endless"]
    del program
    twice, endless = pickle.loads(pickle.dumps(functions))
    assert pickle.loads(pickle.dumps(twice))(x=4) == 8
    with pytest.raises(tw.DepthLimitError, match="50"):
        endless()


@on_each_engine
def test_a_returned_closure_is_refused(build):
    with pytest.raises(tw.ArgumentError, match=r"closure .* cannot be pickled"):
        pickle.dumps(build(PROGRAM)["adder"](1))
