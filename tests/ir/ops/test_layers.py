"""Known values and refusals of the neural-network operators. Formulas cover the general case."""

import numpy as np
import pytest
from engines import assert_same_bits, run_everywhere

import twinvm as tw
from twinvm.fuzz.operators.catalogue import formula_for
from twinvm.ir.ops.catalogue import find_operator

f32 = np.float32


def call(expression, *arrays, symbolic=False):
    """`expression` over `%a`, `%b`, ... on every engine."""
    shapes = [", ".join("?" if symbolic else str(n) for n in each.shape) for each in arrays]
    params = [
        f"%{name}: Tensor[({shape}), {each.dtype}]"
        for name, shape, each in zip("abcde", shapes, arrays, strict=False)
    ]
    return run_everywhere(f"def @main({', '.join(params)}) {{ {expression} }}", *arrays)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(f32)


@pytest.mark.parametrize(
    ("dtype", "values", "average"),
    [
        ("int8", [100, 100, 100, 100], 100),
        ("int8", [-128, -128, -128, -127], -127),
        ("uint8", [255, 255, 255, 254], 254),
        ("int64", [2**63 - 1] * 4, 2**63 - 1),
        ("int64", [-(2**63)] * 3 + [1], -3 * 2**61 + 1),
    ],
)
def test_integer_averages_keep_their_dtype_and_truncate_without_overflow(dtype, values, average):
    x = np.array(values, dtype).reshape(1, 1, 2, 2)
    found = call("(nn.avg_pool2d(%a, pool_size=[2, 2]), nn.global_avg_pool2d(%a))", x)
    assert_same_bits(found, (np.full((1, 1, 1, 1), average, dtype),) * 2)


def test_int8_pooling_feeds_an_int8_dense_layer():
    pooled = "nn.avg_pool2d(%a, pool_size=[2, 2], strides=[2, 2])"
    program = f'nn.dense(reshape({pooled}, newshape=[1, -1]), %b, out_dtype="int8")'
    found = call(program, np.full((1, 1, 2, 4), 100, np.int8), np.int8([[1, 0], [1, 1]]))
    assert_same_bits(found, np.int8([[100, -56]]))


def test_max_pooling_propagates_nan():
    assert np.isnan(call("nn.max_pool1d(%a, pool_size=[3])", f32([[[1, np.nan, 9]]]))).all()


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_window_that_dwarfs_its_input_costs_only_what_it_covers(symbolic):
    x, side = f32([[[[1, 2], [3, 6]]]]), 10**9
    pool = f"nn.avg_pool2d(%a, pool_size=[{side}], strides=[{side}], ceil_mode=True)"
    assert call(pool, x, symbolic=symbolic).tolist() == [[[[3]]]]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("length", [5, 40])
def test_a_long_window_finds_the_input_wherever_it_lies_in_the_padding(length, symbolic):
    x = normal(1, 1, length)
    padded = np.pad(x[0, 0], (70, 65), constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, 59)[::3, ::2].max(axis=1)
    pool = "nn.max_pool1d(%a, pool_size=[30], dilation=[2], strides=[3], padding=[70, 65])"
    assert_same_bits(call(pool, x, symbolic=symbolic)[0, 0], expected)


def test_an_average_counts_padding_but_not_the_overhang():
    pool = "pool_size=[3], strides=[3], padding=[1, 0], ceil_mode=True, count_include_pad=True"
    assert call(f"nn.avg_pool1d(%a, {pool})", f32([[[3, 6, 7]]])).tolist() == [[[3, 7]]]


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_product_over_nothing_is_zero(symbolic):
    found = call("matmul(%a, %b)", f32(np.ones((2, 0))), f32(np.ones((0, 1))), symbolic=symbolic)
    assert_same_bits(found, f32([[0], [0]]))


def test_a_product_is_one_chain_of_fused_multiply_adds():
    # 4097 squared is odd and needs 25 bits, so only a fused second step can see its last one.
    found = call("matmul(%a, %b)", f32([[4097, -4097], [-1e-30, 0]]), f32([[4097, 1e-30]] * 2))
    assert found[0, 0] == -1
    assert_same_bits(found[1, 1], f32(0))


def test_padding_is_zeros_but_a_transposed_convolution_skips_taps_outside_its_input():
    x, weights = f32([[[1, 2]]]), f32([[[np.inf, 1]]])
    assert_same_bits(
        call("nn.conv1d(%a, %b, padding=[1, 0])", x, weights), f32([[[np.nan, np.inf]]])
    )
    assert_same_bits(call("nn.conv1d_transpose(%a, %b)", x, weights), f32([[[np.inf, np.inf, 2]]]))


@pytest.mark.parametrize(
    ("expression", "row", "others"),
    [
        ("nn.dense(%a, %b)", (300,), [(19, 300)]),
        ("nn.softmax(%a)", (300,), []),
        ("nn.layer_norm(%a, %b, %c)", (300,), [(300,), (300,)]),
        ("nn.conv2d(%a, %b, padding=[1, 1])", (3, 5, 4), [(9, 3, 3, 3)]),
    ],
)
def test_a_row_has_the_same_bits_in_any_batch_and_with_symbolic_sizes(expression, row, others):
    x, others = normal(64, *row), [normal(*shape) for shape in others]
    alone = call(expression, x[:1], *others)
    assert_same_bits(call(expression, x[:7], *others, symbolic=True)[:1], alone)
    assert_same_bits(call(expression, x, *others)[:1], alone)


def test_padding_may_depend_on_symbolic_sizes():
    program = """def @main(%x: Tensor[(1, 1, n), int32], %w: Tensor[(1, 1, 2), int32]) {
      nn.conv1d(%x, %w, strides=[2], padding=[0, n - n / 2 * 2])
    }"""
    assert run_everywhere(program, [[[1, 2, 3]]], [[[1, 10]]]).tolist() == [[[21, 3]]]


def test_einsum_broadcasts_an_ellipsis():
    a, b = np.arange(24).reshape(2, 1, 3, 4), np.arange(40).reshape(5, 4, 2)
    assert_same_bits(call('einsum((%a, %b), equation="...ij, ...jk")', a, b), a @ b)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_resizing_keeps_a_flat_image_flat(method):
    x = np.full((1, 1, 3, 3), 255, np.uint8)
    assert (call(f'image.resize2d(%a, size=[7, 11], method="{method}")', x) == 255).all()


@pytest.mark.parametrize("mode", ["asymmetric", "half_pixel", "align_corners"])
def test_the_formula_for_resizing_holds_far_along_an_axis(mode):
    x = np.tile([3.0, -3.0], 20).reshape(1, 1, 40)
    options = f'size=[59], method="cubic", coordinate_transformation_mode="{mode}"'
    found = call(f"image.resize1d(%a, {options})", x)
    expected = formula_for(find_operator("image.resize1d")).compute(
        x, size=[59], layout="NCW", method="cubic", coordinate_transformation_mode=mode
    )
    assert abs(found - expected).max() < 8 * 3 * np.finfo("float64").eps


def test_a_blocked_layout_means_the_same_as_a_plain_one():
    def layers(x, layout):
        convolved = f'nn.conv2d({x}, %b, data_layout="{layout}")'
        return f'nn.max_pool2d({convolved}, pool_size=[2, 2], layout="{layout}", out_layout="NHWC")'

    blocked = 'layout_transform(%a, src_layout="NCHW", dst_layout="NCHW2c")'
    x, weights = normal(1, 4, 5, 5), normal(6, 4, 2, 2)
    assert_same_bits(*call(f"({layers(blocked, 'NCHW2c')}, {layers('%a', 'NCHW')})", x, weights))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("nn.conv2d(%a, %b, strides=[0, 1])", "`strides` of at least 1"),
        ("nn.conv2d(%a, %b, dilation=[4611686018427387904, 1])", "`dilation` of at most"),
        ("nn.conv2d(%a, %b, padding=[1, 2, 3])", "3 values of `padding`"),
        ("nn.conv2d(%a, %b, padding=[-1])", "`padding` of at least 0"),
        ("nn.conv2d(%a, %b, padding=[2000000000])", "more than 2\\^48 elements"),
        ("nn.conv2d(%a, %b, groups=0)", "groups, found 0"),
        ("nn.conv2d(%a, %b, groups=3)", "4 input channels into 3 groups"),
        ("nn.conv2d(%a, %b, groups=2)", "2 input channels per group, found 4"),
        ("nn.conv2d(%a, %b, dilation=[3, 3])", "window of 7 in a padded size of 5"),
        ("nn.conv2d(%a, %b, channels=5)", "`channels`"),
        ("nn.conv2d(%a, %b, kernel_size=[2, 2])", "`kernel_size`"),
        ('nn.conv2d(%a, %b, data_layout="NCHH")', "NCHH"),
        ('nn.conv2d(%a, %b, out_dtype="int32")', "cannot give int32"),
        ("nn.conv2d_transpose(%a, %b, padding=[4])", "size -1"),
        ("nn.max_pool2d(%a, pool_size=[])", "0 values of `pool_size`"),
        ("nn.max_pool1d(%a, pool_size=[1])", "rank"),
        ("nn.adaptive_avg_pool2d(%a, output_size=[-1])", "`output_size` of at least 0"),
        ("nn.upsampling(%a, scale_h=nan)", "scales above 0"),
        ("nn.lrn(%a, size=0)", "`size` of at least 1"),
        ("nn.bias_add(%a, %b)", "a bias of rank 1"),
        ("matmul(%a, %b)", "inner dimensions, found 5 and 3"),
        ('einsum((%a,), equation="ij")', "rank 4"),
        ('einsum((%a,), equation="ijkl->ii")', "appear once"),
        ('einsum((%a,), equation="iikl")', "sizes for `i`"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(expression, cause):
    with pytest.raises(tw.TypeCheckError, match=cause):
        call(expression, normal(1, 4, 5, 5), normal(4, 4, 3, 3))


def test_a_window_too_large_for_a_run_time_size_is_a_shape_error():
    with pytest.raises(tw.ShapeError, match="window of 3 in a padded size of 2"):
        call("nn.max_pool1d(%a, pool_size=[3])", normal(1, 1, 2), symbolic=True)
