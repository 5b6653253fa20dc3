"""Every way of tiling a product or a convolution gives the interpreter's bits."""

from functools import cache

import attrs
import c_programs
import numpy as np
import pytest
from engines import assert_same_bits

import twinvm as tw
from twinvm.ir import dtypes
from twinvm.ir.loops.nodes import Local, all_statements
from twinvm.ir.loops.printer import print_procedure
from twinvm.vm import compiler
from twinvm.vm.export.exporter import export_function
from twinvm.vm.kernels.emit.code import kernel_code
from twinvm.vm.kernels.lowering import lower_to_kernels
from twinvm.vm.llvm.machine import host_machine, machine_for
from twinvm.vm.llvm.objects import assembly_text

NEON = machine_for("aarch64-linux-gnu")
AVX512 = machine_for("x86_64-linux-gnu", "x86-64-v4")


@attrs.frozen
class Layer:
    """An operator on two random operands, followed by an epilogue that reads a third."""

    operator: str
    left: tuple
    right: tuple
    attributes: tuple
    dtype: str = "float32"
    constant: bool = True
    symbolic: bool = False
    zero_point: int = 0
    scales: str = ""
    """If set, the weights have 4 bits, and scales of this dtype."""
    rectified: bool = False

    @cache  # noqa: B019
    def build(self):
        """The module, its arguments and the interpreter's result."""
        params, args = [], []

        def parameter(array):
            shape = [None] * array.ndim if self.symbolic else array.shape
            params.append(tw.var(f"p{len(params)}", shape=shape, dtype=array.dtype.name))
            args.append(array)
            return params[-1]

        is_integer = self.dtype in dtypes.INTEGER
        left = parameter(random(self.left, self.dtype))
        weights = random(self.right, "int8" if self.dtype == "uint8" else self.dtype)
        right = tw.const(weights) if self.constant else parameter(weights)
        if self.scales:
            rows, length = self.right
            codes, scales = random((rows, length // 2), "uint8"), random((rows, 3), self.scales)
            right = tw.op.qnn.dequantize_packed(codes, scales, tw.const(8)).astype(self.dtype)
        if self.rectified:
            left = tw.op.nn.relu(left)
        if is_integer:
            left, right = left.astype("int32") - self.zero_point, right.astype("int32")
        result = tw.op[self.operator](left, right, **dict(self.attributes))
        if not self.symbolic:
            result = tw.op.nn.relu(result + parameter(random(result.shape, result.dtype)) * 3)
        module = tw.module(tw.Function(params, result))
        return module, args, tw.interpret(module)(*args)


def random(shape, dtype):
    rng = np.random.default_rng(shape)
    if dtype in dtypes.FLOAT:
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(dtypes.lowest(dtype), dtypes.highest(dtype), shape, dtype, endpoint=True)


def product(left, right, transpose_a=False, transpose_b=False, **options):
    attributes = (("transpose_a", transpose_a), ("transpose_b", transpose_b))
    return Layer("nn.matmul", left, right, attributes, **options)


def conv(left, right, kind="", **options):
    own = {name: options.pop(name) for name in attrs.fields_dict(Layer) if name in options}
    space = "DHW"[5 - len(left) :]
    options = {"data_layout": f"N{space}C", "kernel_layout": f"{space}IO"} | options
    return Layer(f"nn.conv{len(space)}d{kind}", left, right, tuple(options.items()), **own)


LAYERS = {
    "int4 token": product((1, 90), (70, 90), transpose_b=True, scales="float32", symbolic=True),
    "int4 product": product((20, 90), (70, 90), transpose_b=True, scales="float16"),
    "ragged tiles": product((13, 7), (7, 37)),
    "several bands and strips": product((1031, 40), (40, 70)),
    "long chains": product((9, 4100), (4100, 33)),
    "packed on demand": product((2, 23, 19), (2, 19, 45), constant=False),
    "packed in passes": product((20, 1100), (1100, 70), constant=False),
    "transposed packing": product((21, 10), (43, 21), True, True, constant=False),
    "transposed float64": product((7, 11), (9, 11), False, True, constant=False, dtype="float64"),
    "read in place": product((1, 330), (330, 256), constant=False),
    "one column": product((3, 45, 21), (3, 21, 1), constant=False),
    "rows that share cache sets": product((300, 512), (512, 1), constant=False),
    "a vector by rows": product((1, 1, 83), (35, 83), False, True, constant=False),
    "float64 rows": product((1, 7), (18, 7), False, True, constant=False, dtype="float64"),
    "int32 rows": product((19, 35), (35, 1), constant=False, dtype="int32"),
    "a batch as rows": product((3, 5, 8), (8, 20), dtype="float16"),
    "any sizes": product((2, 17, 530), (2, 35, 530), False, True, constant=False, symbolic=True),
    "any rows": product((7, 24), (24, 50), symbolic=True),
    "packed ahead": product((260, 840), (840, 19), constant=False),
    "transposed ahead": product((260, 1030), (35, 1030), False, True, constant=False),
    "skimmed": product((9, 300), (300, 290), constant=False),
    "int8 product": product((11, 27), (27, 19), dtype="int8", zero_point=-100),
    "int8 row": product((1, 65), (65, 40), dtype="int8"),
    "uint8 by int8": product((8, 33), (33, 16), dtype="uint8", zero_point=3),
    "int16 product": product((5, 9), (9, 17), dtype="int16"),
    "run-time int8": product((5, 9), (9, 17), dtype="int8", constant=False),
    "first layer": conv(
        (1, 3, 17, 15), (5, 5, 3, 20), strides=(2,), padding=(2,), data_layout="NCHW"
    ),
    "skipped taps": conv((2, 5, 4, 130), (3, 3, 130, 35), padding=(1, 2, 1, 0)),
    "skipped taps of any size": conv((1, 6, 7, 96), (3, 3, 96, 16), padding=(1,), symbolic=True),
    "pointwise": conv((1, 9, 9, 24), (1, 1, 24, 40), strides=(2,)),
    "dilated groups": conv((1, 9, 8, 12), (2, 3, 4, 27), groups=3, dilation=(2,), padding=(1,)),
    "run-time weights": conv((2, 6, 6, 5), (3, 3, 5, 18), padding=(1,), constant=False),
    "all symbolic": conv((2, 9, 5), (3, 5, 18), padding=(1,), constant=False, symbolic=True),
    "volume": conv((1, 4, 5, 4, 3), (2, 3, 2, 3, 9), padding=(1, 0, 1)),
    "transposed": conv(
        (1, 4, 5, 6), (3, 4, 6, 5), "_transpose", strides=(2, 3), padding=(1,), groups=2
    ),
    "sparse product": product((70, 136), (136, 75), rectified=True),
    "sparse taps": conv((1, 5, 4, 40), (3, 3, 40, 64), padding=(1,), rectified=True),
    "depthwise": conv((2, 7, 9, 37), (3, 3, 1, 37), groups=37, padding=(1,), strides=(1, 2)),
    "wide depthwise": conv((1, 9, 8, 11), (7, 7, 1, 11), groups=11, padding=(3,)),
    "depthwise multiplier": conv((1, 8, 8, 5), (6, 6, 1, 15), groups=5, symbolic=True),
    "transposed depthwise": conv(
        (2, 4, 5, 11), (3, 4, 11, 1), "_transpose", strides=(2, 3), padding=(1,), groups=11
    ),
    "wide transposed depthwise": conv(
        (1, 3, 4, 3), (6, 5, 3, 2), "_transpose", strides=(2,), groups=3, constant=False
    ),
    "int8 padded": conv((1, 7, 6, 3), (3, 3, 3, 16), padding=(1,), dtype="int8", zero_point=-128),
    "int8 deep": conv((1, 3, 3, 131), (3, 3, 131, 9), padding=(1,), dtype="int8", zero_point=5),
    "int8 depthwise": conv(
        (1, 6, 5, 24), (3, 3, 1, 24), groups=24, padding=(1,), dtype="int8", zero_point=9
    ),
}
FLOAT_LAYERS = [name for name, layer in LAYERS.items() if layer.dtype in dtypes.FLOAT]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_interpreters_bits_on_any_number_of_threads(name):
    module, args, expected = LAYERS[name].build()
    for threads in (1, 3):
        assert_same_bits(tw.compile(module, threads=threads)(*args), expected)


@pytest.mark.parametrize("name", FLOAT_LAYERS)
def test_tiles_chosen_for_wider_vectors_give_the_same_bits(name, monkeypatch):
    # LLVM splits vectors that this machine does not have.
    monkeypatch.setattr(
        compiler,
        "lower_to_kernels",
        lambda module, machine, enabled: lower_to_kernels(module, AVX512, enabled),
    )
    module, args, expected = LAYERS[name].build()
    assert_same_bits(tw.compile(module)(*args), expected)


@pytest.mark.parametrize(
    "toolchain",
    [
        attrs.evolve(
            c_programs.OTHER_MACHINES["aarch64"],
            target=tw.Target("host", NEON.triple, "neoverse-n1"),
        ),
        c_programs.OTHER_MACHINES["x86-64"],
    ],
    ids=["aarch64 with dot products", "x86-64 without fma"],
)
def test_other_machines_give_the_same_bits(toolchain, tmp_path):
    if toolchain.lack:
        pytest.skip(toolchain.lack)
    names = [name for name in LAYERS if "int" in name or name.startswith(("transposed", "skipped"))]
    cases = [
        c_programs.Case.of(
            *LAYERS[name].build()[:2], name.replace(" ", "_").replace("-", "_"), toolchain
        )
        for name in names
    ]
    assert c_programs.differences(cases, toolchain, tmp_path) == {}


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [("x86-64-v4", "pmaddw.d.512"), ("cascadelake", "vpdpbusd.512"), ("alderlake", "vpdpbusd.256")],
)
def test_int8_products_compile_to_each_machines_best_instruction(cpu, instruction):
    module, _, _ = LAYERS["int8 product"].build()
    target = tw.Target("host", AVX512.triple, cpu)
    (kernel,) = compiler.Compilation(module, target=target).bytecode.kernels
    assert instruction in print_procedure(kernel.procedure)
    assert export_function(module, "layer", target=target).object_code


def dynamically_quantised(weights):
    x = tw.var("x", shape=("rows", len(weights)), dtype="uint8")
    point = tw.var("point", shape=(), dtype="uint8")
    left = x.astype("int32") - point.astype("int32")
    return tw.module(tw.Function([x, point], left @ weights.astype(np.int32)))


@pytest.mark.parametrize("divisor", [2, 4, 12])
def test_the_few_large_weights_among_small_ones_do_not_overflow(divisor):
    weights = random((203, 75), "int8") // divisor
    weights[:8, 0], weights[4:6, 17], weights[200:, 74], weights[8:10, 3] = 127, -128, 127, (127, 2)
    compiled = tw.compile(dynamically_quantised(weights))
    for rows, point in ((1, 0), (8, 255), (5, 7)):
        x = random((rows, 203), "uint8")
        x[0] = 255
        expected = (x.astype(np.int32) - point) @ weights.astype(np.int32)
        assert_same_bits(compiled(x, np.uint8(point)), expected)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [("haswell", "vpmaddubsw"), ("x86-64-v4", "vpmaddubsw"), ("alderlake", "vpdpbusd")],
)
def test_a_run_time_zero_point_leaves_bytes_as_bytes(cpu, instruction):
    module = dynamically_quantised(random((64, 32), "int8") // 8)
    compilation = compiler.Compilation(module, target=tw.Target("host", AVX512.triple, cpu))
    (kernel,) = compilation.bytecode.kernels
    assert f"{instruction}\t" in assembly_text(kernel_code(kernel).unit, compilation.machine)


def test_one_kernel_serves_every_size():
    a, b = tw.var("a", shape=("m", "k")), tw.var("b", shape=("k", "n"))
    module = tw.module(tw.Function([a, b], a @ b))
    compiled, reference = tw.compile(module), tw.interpret(module)
    sizes = [(m, m % 5, n) for m in range(15) for n in (0, 1, 15, 16, 17, 100)]
    for m, k, n in [*sizes, (1030, 3, 130), (7, 1025, 9)]:
        args = random((m, k), "float32"), random((k, n), "float32")
        assert_same_bits(compiled(*args), reference(*args))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_one_kernel_serves_any_number_of_rows_past_constant_weights(dtype):
    x = tw.var("x", shape=("rows", 45), dtype=dtype)
    wide = "int32" if dtype == "int8" else dtype
    y = tw.op.matmul(x, random((45, 150), dtype), out_dtype=wide)
    module = tw.module(tw.Function([x], y))
    compiled, reference = tw.compile(module), tw.interpret(module)
    for rows in (*range(14), 1100):
        assert_same_bits(compiled(random((rows, 45), dtype)), reference(random((rows, 45), dtype)))


def test_a_chain_with_a_bound_but_no_static_length_has_room_for_its_panels():
    a, b = tw.var("a", shape=(9, "k")), tw.var("b", shape=("k", 40))
    left = tw.op.strided_slice(a, begin=[0], end=[700], strides=[1], axes=[1])
    right = tw.op.strided_slice(b, begin=[0], end=[700], strides=[1], axes=[0])
    module = tw.module(tw.Function([a, b], left @ right))
    args = random((9, 690), "float32"), random((690, 40), "float32")
    assert_same_bits(tw.compile(module)(*args), tw.interpret(module)(*args))


def test_padding_that_dwarfs_the_input_is_never_stored():
    x, weights = tw.var("x", shape=(1, 2, 3, 3)), tw.var("weights", shape=(2, 2, 3, 3))
    far = [1_000_000]
    module = tw.module(
        tw.Function([x, weights], tw.op.nn.conv2d(x, weights, padding=far, dilation=far))
    )
    args = random(x.shape, "float32"), random(weights.shape, "float32")
    assert_same_bits(tw.compile(module)(*args), tw.interpret(module)(*args))


def test_taps_on_padding_count_when_a_weight_is_not_finite():
    x, weights = tw.var("x", shape=(1, 128, 3)), np.ones((16, 128, 3), np.float32)
    weights[0, 0, 0] = np.inf
    module = tw.module(tw.Function([x], tw.op.nn.conv1d(x, weights, padding=[1])))
    found = tw.compile(module)(np.ones(x.shape, np.float32))
    assert_same_bits(found[0, :2], np.float32([[np.nan, np.inf, np.inf], [256, 384, 256]]))


@pytest.mark.parametrize("weight", [2, np.inf])
def test_only_zeros_that_change_nothing_are_skipped(weight):
    x, weights = tw.var("x", shape=("rows", 72)), random((72, 64), "float32")
    weights[70, 3] = weight
    module = tw.module(tw.Function([x], tw.op.nn.relu(x) @ weights))
    rows = np.zeros((5, 72), np.float32)
    rows[1], rows[2, 71], rows[3, 40], rows[4, 0] = 1, np.nan, 1e-42, np.inf
    compiled, reference = tw.compile(module), tw.interpret(module)
    for count in (0, 1, 5):
        assert_same_bits(compiled(rows[:count]), reference(rows[:count]))


def test_a_chain_that_underflows_to_negative_zero_gives_positive_zero():
    x = tw.var("x", shape=(7, 1))
    module = tw.module(tw.Function([x], x @ np.full((1, 20), 1e-30, np.float32)))
    found = tw.compile(module)(np.full((7, 1), -1e-30, np.float32))
    assert_same_bits(found, np.zeros((7, 20), np.float32))


@pytest.mark.parametrize("machine", [host_machine(), AVX512, NEON], ids=["host", "avx512", "neon"])
def test_blocks_fit_in_a_kernels_share_of_the_stack(machine):
    for m, k, n in [
        (9000, 1, 9000),
        (9000, 820, 9000),
        (9000, 9000, 9000),
        (9, 9000, 9000),
        (1, 9000, 90001),
        (None,) * 3,
    ]:
        a, b = tw.var("a", shape=(m, k)), tw.var("b", shape=(k, n))
        target = tw.Target("host", machine.triple, machine.cpu)
        compilation = compiler.Compilation(tw.module(tw.Function([a, b], a @ b)), target=target)
        (kernel,) = compilation.bytecode.kernels
        types = [
            s.buffer.type for s in all_statements(kernel.procedure.body) if isinstance(s, Local)
        ]
        assert sum(each.size * dtypes.itemsize(each.dtype) for each in types) < 240 << 10


def test_a_vector_by_a_computed_matrix_of_any_size_ignores_what_lies_past_its_edges():
    module = tw.parse("""
    def @main(%x: Tensor[(1, k), float32], %w: Tensor[(n, k), float32]) { nn.dense(%x, 1f / %w) }
    """)
    fast, reference = tw.compile(module, threads=2), tw.interpret(module)
    for n, k in [(0, 3), (3, 0), (1, 1), (8, 16), (17, 9), (700, 301)]:
        args = random((1, k), "float32"), random((n, k), "float32")
        assert_same_bits(fast(*args), reference(*args))
