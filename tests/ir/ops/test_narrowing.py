"""A position or a size is right in the dtype that was asked for, or an error."""

import numpy as np
import pytest
from engines import EVERY_LEVEL, run_everywhere
from onnx_text import load

import twinvm as tw

ENGINES = EVERY_LEVEL[2:]
HUGE = 2**31 + 16


def program(body, shape):
    return tw.parse(f"def @main(%x: Tensor[({shape}), float32]) {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "longest", "last"),
    [
        ('argsort(%x, dtype="int8")', 128, 127),
        ('argsort(%x, dtype="float16")', 2049, 2048),
        ('topk(%x, k=1, dtype="uint8").1', 256, 255),
        ('searchsorted(%x, %x, right=True, dtype="int8")', 127, 127),
        ('shape_of(%x, dtype="int8")', 127, 127),
        ('ndarray_size(%x, dtype="float16")', 65504, 65504),
    ],
)
def test_the_longest_axis_that_fits_works_and_the_next_is_refused(body, longest, last):
    open_length, x = program(body, "n"), np.arange(longest + 1, dtype="float32")
    assert run_everywhere(open_length, x[:-1], engines=ENGINES).flat[-1] == last
    with pytest.raises(tw.ShapeError, match="cannot hold"):
        run_everywhere(open_length, x, engines=ENGINES)
    with pytest.raises(tw.TypeCheckError, match="cannot hold"):
        program(body, longest + 1)


@pytest.mark.parametrize("name", ["argmax", "argmin", "argwhere", "unique", "argsort", "shape_of"])
def test_past_two_to_the_31_elements_int64_must_be_asked_for(name):
    with pytest.raises(tw.TypeCheckError, match="int32 cannot hold"):
        program(f"{name}(%x)", HUGE)
    assert "int32" not in str(program(f'{name}(%x, dtype="int64")', HUGE).functions["main"].type)


@pytest.mark.parametrize(
    "body",
    [
        'iota(shape=[n], dtype="int8")',
        'dimensions(values=[1, 100 - n], dtype="uint32")',
        "dimensions(values=n * n * n * n * n * n * n * n)",
        "dimensions(values=min(n * n * n * n * n * n * n * n, 7))",
        'arange(0, ndarray_size(%x), 1, dtype="int8")',
        'arange(0.0, sum(%x), 1.0, dtype="uint8")',
        "unravel_index(-1i8, shape_of(%x))",
    ],
)
def test_what_would_wrap_is_an_error_on_both_engines(body):
    module = program(body, "n")
    run_everywhere(module, np.ones(100, "float32"), engines=ENGINES)
    for engine in (tw.interpret, tw.compile):
        with pytest.raises(tw.Error, match=r"cannot hold|too large for 64 bits"):
            engine(module)(np.ones(300, "float32"))


@pytest.mark.parametrize(
    "body",
    [
        'shape_of(concatenate((%x, %x, %x, %x, %x, %x, %x, %x, %x), axis=1), dtype="int64")',
        'ndarray_size(nn.dense(transpose(%x), transpose(%x)), dtype="int64")',
        "strided_slice(tensor([1, 2, 3]), begin=[0], end=[16 * n + 1])",
        "roll(tensor([1, 2, 3]), shift=16 * n)",
    ],
)
def test_arithmetic_on_sizes_that_overflows_is_an_error(body):
    module = program(body, "0, n")
    for engine in (tw.interpret(module), tw.compile(module), tw.compile(module, native=False)):
        with pytest.raises((tw.ShapeError, tw.MemoryLimitError)):
            engine(np.zeros((0, 2**60), "float32"))


def test_a_slice_bound_past_two_to_the_31_is_a_position():
    body = f"strided_slice(%x, begin=[{2**31 + 6}], end=[{2**31 - 1}])"
    assert program(body, HUGE).functions["main"].result_type.shape == (10,)


@pytest.mark.parametrize(
    "node",
    ["ArgMax(x)", "NonZero(x)", "Shape(x)", "Size(x)", "Compress(x, keep)", "Unique(x)"],
)
def test_onnx_takes_no_detour_through_int32(tmp_path, node):
    module = load(tmp_path, f"(int8[{HUGE}] x, bool[{HUGE}] keep) => (y) {{ y = {node} }}")
    assert "int32" not in str(module)
