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
    "take",
    [tw.const, tw.interpret(DOUBLE), tw.compile(DOUBLE), lambda x: tw.Session().bind("x", x)],
)
def test_a_tensor_that_numpy_cannot_read_is_refused(take):
    one = torch.ones(2)
    for tensor in (
        one.clone().requires_grad_(),
        one.to_sparse(),
        one.to("meta"),
        (one * 1j).conj(),
    ):
        with pytest.raises(tw.ArgumentError):
            take(tensor)


def test_any_view_is_read_rightly_and_left_as_it_was():
    double, whole = tw.compile(DOUBLE), torch.arange(12.0)
    square = whole.reshape(3, 4)
    views = [
        whole,
        whole[5:],
        whole[::3],
        square[:, 1],
        whole[2].expand(4),
        whole[:0],
        whole.double(),
    ]
    for view in [*views, torch._neg_view(whole), torch.nn.Parameter(whole, requires_grad=False)]:
        assert double(view).tolist() == (2 * view).tolist()
    whole.resize_(1000)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_dtype_that_numpy_lacks_is_taken(dtype):
    x = torch.tensor([1.5, 0, -0.25, 0]).to(getattr(torch, dtype))[::2]
    assert tw.interpret(DOUBLE)(x).tolist() == [3, -0.5]
    found = tw.interpret(tw.module(tw.const(x)))()
    assert (found.dtype, found.tolist()) == (dtype, [1.5, -0.25])
