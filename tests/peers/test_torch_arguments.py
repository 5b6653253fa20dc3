"""PyTorch's tensors, wherever an array is taken."""

import pytest
import torch

import twinvm as tw

DOUBLE = tw.parse("def @main(%x: Tensor[(n), float32]) { %x + %x }")
NEGATED = torch.full((2,), 1j).conj().imag


@pytest.mark.parametrize("engine", [tw.interpret, tw.compile])
def test_a_view_keeps_its_pending_negation(engine):
    assert NEGATED.is_neg()
    assert engine(DOUBLE)(NEGATED).tolist() == [-2, -2]
    with pytest.raises(tw.ArgumentError, match="resolve_neg"):
        engine(DOUBLE)(list(NEGATED))


def test_constants_and_variables_keep_it_too():
    session = tw.Session()
    session["x"] = NEGATED
    assert (
        session["x"].tolist() == tw.interpret(tw.module(tw.const(NEGATED)))().tolist() == [-1, -1]
    )


@pytest.mark.parametrize(
    "take", [tw.const, tw.interpret(DOUBLE), lambda x: tw.Session().bind("x", x)]
)
def test_a_tensor_that_numpy_cannot_read_is_refused(take):
    with pytest.raises(tw.ArgumentError):
        take(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_dtype_that_numpy_lacks_is_taken(dtype):
    x = torch.tensor([1.5, 0, -0.25, 0]).to(getattr(torch, dtype))[::2]
    assert tw.interpret(DOUBLE)(x).tolist() == [3, -0.5]
    found = tw.interpret(tw.module(tw.const(x)))()
    assert (found.dtype, found.tolist()) == (dtype, [1.5, -0.25])
