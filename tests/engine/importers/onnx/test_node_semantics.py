"""Corners of single nodes, each with its right value."""

import numpy as np
import pytest

import twinvm as tw
from tests.support.onnx_text import load

INF, NAN, LARGEST = np.inf, np.nan, np.finfo("float32").max
AS_PYTORCH = '<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


@pytest.mark.parametrize("size", ["15", "n"])
@pytest.mark.parametrize(
    ("opset", "node", "scale", "pixels"),
    [
        (13, f'Resize{AS_PYTORCH}(x, "", s)', 0.2, [0, 5, 10]),
        (13, f'Resize{AS_PYTORCH}(x, "", s)', 1 / 3, [0, 3, 6, 9, 12]),
        (13, f'Resize{AS_PYTORCH}(x, "", s)', 0.8, [i * 5 // 4 for i in range(12)]),
        (13, f'Resize{AS_PYTORCH}(x, "", s)', 1.05, range(15)),
        (13, 'Resize(x, "", s)', 0.6, [0, 2, 4, 5, 7, 9, 10, 12, 14]),
        (13, 'Resize<nearest_mode = "round_prefer_ceil">(x, "", s)', 0.3, [1, 5, 8, 11]),
        (10, "Resize(x, s)", 0.4, [0, 3, 5, 8, 10, 13]),
        (10, "Resize(x, s)", 1.5, [i * 2 // 3 for i in range(22)]),
        (9, "Upsample(x, s)", 1.2, [i * 5 // 6 for i in range(18)]),
    ],
)
def test_the_nearest_pixel_at_a_scale(tmp_path, size, opset, node, scale, pixels):
    graph = f"""(float[1, 1, {size}] x) => (float[] y) <float[3] s = {{1, 1, {scale}}}> {{
        y = {node} }}"""
    assert tw.interpret(load(tmp_path, graph, opset))(ramp(1, 1, 15)).tolist() == [[[*pixels]]]


CORNERS = {
    "a run-time scale of 1 does not shift its axis": (
        11,
        "(float[2, 4] x, float[2] s) => (float[] y) <float[0] r = {}> { y = Resize<"
        'mode = "linear", coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, r, s) }',
        [ramp(2, 4), [1, 0.5]],
        [[1, 3], [5, 7]],
    ),
    "an empty auto_pad": (
        12,
        "(float[1, 1, 5] x) => (float[] y) { y = MaxPool<kernel_shape = [2], strides = [2], "
        'ceil_mode = 1, auto_pad = "">(x) }',
        [ramp(1, 1, 5)],
        [[[1, 3, 4]]],
    ),
    "empty axes of Squeeze": (
        11,
        "(float[1, 2] x) => (float[] y) { y = Squeeze<axes: ints = []>(x) }",
        [ramp(1, 2)],
        [0, 1],
    ),
    "an odd exponent that float16 lacks": (
        15,
        "(float16[1] x, int64[1] e) => (float16[] y) { y = Pow(x, e) }",
        [[-1], [2049]],
        [-1],
    ),
    "a fractional exponent that float32 lacks": (
        15,
        "(float[1] x, double[1] e) => (float[] y) { y = Pow(x, e) }",
        [[-1], [2 + 2**-40]],
        [NAN],
    ),
    "an exponent that int32 lacks": (
        15,
        "(int32[1] x, int64[1] e) => (int32[] y) { y = Pow(x, e) }",
        [[0], [2**32]],
        [0],
    ),
    "NaN is the largest": (
        11,
        "(float[6] x) => (int64[] i) <int64[1] k = {6}> { v, i = TopK(x, k) }",
        [[-0.0, NAN, 0, INF, -NAN, -INF]],
        [1, 4, 3, 0, 2, 5],
    ),
    "NaN is not the smallest": (
        11,
        "(float[3] x) => (int64[] i) <int64[1] k = {3}> { v, i = TopK<largest = 0>(x, k) }",
        [[NAN, INF, 1]],
        [2, 1, 0],
    ),
    "a bound of Clip left out": (
        13,
        "(float[2] x) => (float[] y) <float low = {0}> { y = Clip(x, low) }",
        [[-INF, INF]],
        [0, LARGEST],
    ),
    "a condition longer than its axis": (
        11,
        "(float[2] x, bool[3] c) => (float[] y) { y = Compress(x, c) }",
        [[5, 6], [False, True, True]],
        [6],
    ),
    "Shrink of integers": (
        9,
        "(uint8[4] x) => (uint8[] y) { y = Shrink<bias = 1.5, lambd = 2.5>(x) }",
        [[0, 2, 3, 9]],
        [0, 0, 1, 7],
    ),
    "MeanVarianceNormalization of float64": (
        13,
        "(double[2] x) => (double[] y) { y = MeanVarianceNormalization<axes = [0]>(x) }",
        [[1e12 - 1e8, 1e12 + 1e8]],
        [-1, 1],
    ),
    "statistics for each element": (
        7,
        "(float[1, 1, 2] x, float[1, 2] s) => (float[] y) "
        "{ y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, s, s, s, s) }",
        [[[[3, 8]]], [[1, 4]]],
        [[[3, 12]]],
    ),
    **{
        f"{steps} steps of a recurrence": (
            14,
            f"(float[{steps}, {batch}, 1] x, float[1, 1, 1] w) => (float[] y) "
            "{ y = RNN<hidden_size = 1>(x, w, w) }",
            [ramp(0, 2, 1), ramp(1, 1, 1)],
            ramp(0, 1, 2, 1),
        )
        for steps, batch in [("0", "2"), ("n", "batch")]
    },
    "the determinant of nothing": (
        11,
        "(float[2, 0, 0] x) => (float[] y) { y = Det(x) }",
        [ramp(2, 0, 0)],
        [1, 1],
    ),
    "no parts to split into": (
        11,
        "(float[0] x) => (int64 n) { s = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(s) }",
        [ramp(0)],
        0,
    ),
    "the aspect ratio of an empty image": (
        18,
        "(float[0, 2] x) => (float[] y) <int64[2] s = {0, 1}> "
        '{ y = Resize<keep_aspect_ratio_policy = "not_smaller">(x, "", "", s) }',
        [ramp(0, 2)],
        ramp(0, 2),
    ),
    "a tie is rounded before it is reflected": (
        20,
        "(float[1, 1, 1, 4] x, float[1, 1, 1, 2] g) => (float[] y) "
        '{ y = GridSample<mode = "nearest", padding_mode = "reflection">(x, g) }',
        [ramp(1, 1, 1, 4), [[[[-1.5, 0]]]]],
        [[[[1]]]],
    ),
    "any number but 0 transposes": (
        13,
        "(float[1, 2] x) => (float[] y) { y = Gemm<transB = 2>(x, x) }",
        [[[1, 2]]],
        [[5]],
    ),
    "no steps to scan": (
        16,
        "(float a, float[0] x) => (float[] y) { y = Scan<num_scan_inputs = 1, "
        "body = b (float s, float e) => (float t) { t = Add(s, e) }>(a, x) }",
        [7, ramp(0)],
        7,
    ),
    "no boxes to choose from": (
        11,
        "(float[1, 0, 4] b, float[1, 1, 0] s) => (int64[] y) <int64 k = {2}> "
        "{ y = NonMaxSuppression(b, s, k) }",
        [ramp(1, 0, 4), ramp(1, 1, 0)],
        ramp(0, 3),
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner(tmp_path, name):
    opset, graph, inputs, expected = CORNERS[name]
    found = tw.interpret(load(tmp_path, graph, opset))(*inputs)
    np.testing.assert_array_equal(found, np.array(expected, found.dtype), strict=True)


@pytest.mark.parametrize(
    ("node", "name"),
    [
        ('MaxPool<kernel_shape = [1], auto_pad = "SAME">(x)', "auto_pad"),
        ("MaxPool<kernel_shape = [1], strides = [0]>(x)", "strides"),
        ("MaxPool<kernel_shape = [1], pads = [0]>(x)", "pads"),
        ("Conv<kernel_shape = [3]>(x, x)", "kernel_shape"),
        ("ReduceSum<keepdims = 2>(x)", "keepdims"),
        ('Resize<mode = "">(x, "", x)', "mode"),
        ('RNN<activations = ["Swish"]>(x, x, x)', "activations"),
        ("RNN<hidden_size = 5>(x, x, x)", "hidden_size"),
        ('SoftmaxCrossEntropyLoss<reduction = "total">(x, x)', "reduction"),
    ],
)
def test_an_attribute_without_a_meaning_is_refused_by_name(tmp_path, node, name):
    with pytest.raises(tw.LoadError, match=f"`{name}`"):
        load(tmp_path, f"(float[1, 1, 2] x) => (float[] y) {{ y = {node} }}")


@pytest.mark.parametrize("shape", [(3,), (2, 3, 4)])
def test_gemm_takes_other_ranks_from_opset_29(tmp_path, shape):
    a, b = np.arange(np.prod(shape), dtype="float32").reshape(shape), np.eye(2, 3, dtype="float32")
    text = f"(float{list(shape)} a, float[2, 3] b) => (float[] y) "
    module = load(tmp_path, text + "{ y = Gemm<transA=1, transB=1>(a, b) }", 29)
    expected = (a.swapaxes(-1, -2) if a.ndim > 1 else a) @ b.T
    assert tw.interpret(module)(a, b).tolist() == expected.tolist()


def test_an_attribute_that_is_a_tools_own_note_is_ignored(tmp_path):
    module = load(tmp_path, "(float x) => (float y) { y = Neg<__note=1>(x) }")
    assert tw.interpret(module)(2) == -2
