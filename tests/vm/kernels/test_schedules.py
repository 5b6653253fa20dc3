import numpy as np
import pytest
from engines import assert_same_bits, run_everywhere
from stages import stages

import twinvm as tw
from twinvm.ir import dims
from twinvm.vm import compiler
from twinvm.vm.decisions import recording
from twinvm.vm.executable import poisoned
from twinvm.vm.kernels.emit.code import kernel_code
from twinvm.vm.kernels.lowering import lower_to_kernels
from twinvm.vm.kernels.schedules.contraction.operands import guess
from twinvm.vm.llvm.machine import machine_for


def noise(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def test_padding_just_past_a_whole_vector_reads_nothing():
    x, widths = noise(2, 8), [[1, 0], [0, 1]]
    text = f"""def @main(%x: Tensor[(2, 8), float32], %fill: float32) {{
        nn.pad(%x, %fill, pad_width={widths})
    }}"""
    assert_same_bits(run_everywhere(text, x, 7), np.pad(x, widths, constant_values=7))


@pytest.mark.parametrize("size", ["n", 131])
def test_only_the_vectors_at_the_ends_of_a_padded_row_test_their_lanes(size):
    shifts = (-33, -16, -1, 1, 17)
    padded = [f"nn.pad(%x, 7, pad_width=[[0, 0], [{k}, {-k}]])" for k in shifts]
    body = " + ".join([*padded, f"reverse({padded[-1]}, 1)"])
    module = tw.parse(f"def @main(%x: Tensor[(2, {size}), int32]) {{ {body} }}")
    with recording(decisions := set()):
        stages(module).bytecode  # noqa: B018
    assert "tail: no tests inside a padded row" in decisions
    compiled = poisoned(tw.compile(module), 0xFF)
    for length in range(33, 132) if size == "n" else (size,):
        x = np.arange(2 * length, dtype="int32").reshape(2, length)
        wide = np.pad(x, [(0, 0), (40, 40)], constant_values=7)
        moved = [wide[:, 40 - k :][:, :length] for k in shifts]
        assert_same_bits(compiled(x), sum(moved) + moved[-1][:, ::-1])


@pytest.mark.parametrize(("period", "size"), [(2, "n"), (3, "n"), (4, 21)])
def test_phases_interleave_up_to_any_end(period, size):
    module = tw.parse(f"""def @main(%x: Tensor[({period}, {size}), float32]) {{
        let %rows = nn.pad(reshape(%x.T, [1, 1, -1]), pad_width=[[0, 0], [0, 1], [1, 0]]);
        nn.pad(reshape(tile(%rows, [3, 1, 1]), [-3, 0]), pad_width=[[1, 0], [0, 0]])
    }}""")
    compiled = tw.compile(module)
    for length in (0, 1, 8, 16, 21) if size == "n" else (size,):
        x = noise(period, length)
        expected = np.zeros((7, x.size + 1), "float32")
        expected[1::2, 1:] = x.T.ravel()
        assert_same_bits(compiled(x), expected)


def test_phases_interleave_where_a_register_holds_one_element(monkeypatch):
    small, x = machine_for("thumbv7em-none-eabi", "cortex-m4"), noise(2, 9, dtype="float64")
    monkeypatch.setattr(
        compiler,
        "lower_to_kernels",
        lambda module, machine, enabled: lower_to_kernels(module, small, enabled),
    )
    turned = tw.compile(tw.parse("def @main(%x: Tensor[(2, 9), float64]) { %x.T }"))
    assert_same_bits(turned(x), x.T)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_spare_lanes_of_a_quotient_stay_out_of_its_sum(dtype):
    x, y = np.array([1, 6, 2], dtype), np.array([4, 4, 1], dtype)
    text = "def @main(%x: Tensor[(3), D], %y: Tensor[(3), D]) { (sum(%x / %y), sum(mod(%y, %x))) }"
    assert run_everywhere(text.replace("D", dtype), x, y) == (3.75, 5)


@pytest.mark.parametrize("body", ["sum(%x)", "sum(%x * %x * %x * %x * %x * %x + 1f)", "max(%x)"])
def test_one_kernel_reduces_every_length_in_the_same_order(body):
    module = tw.parse(f"def @main(%x: Tensor[(n), float32]) {{ {body} }}")
    reference, compiled = tw.interpret(module), tw.compile(module, threads=2)
    for edge in (16, 256, 768, 1024, 3072, 16384, 5 * 16384 + 1280):
        for x in map(noise, (edge - 1, edge, edge + 1)):
            assert_same_bits(compiled(x), reference(x))


@pytest.mark.parametrize(
    ("length", "dtype", "then"), [(37, "float64", "tanh"), ("m", "float32", "")]
)
def test_dot_products_side_by_side_keep_the_order_of_a_sum(length, dtype, then):
    params = f"%w: Tensor[(2, n, {length}), {dtype}], %v: Tensor[({length}), {dtype}]"
    module = tw.parse(f"def @main({params}) {{ {then}(sum(%w * %v, -1)) }}")
    assert "side by side" in stages(module).bytecode.kernels[0].schedule
    reference, compiled = tw.interpret(module), poisoned(tw.compile(module, threads=2), 0xFF)
    for rows, columns in [(0, 5), (1, 1300), (4, 0), (7, 256), (1030, 257)]:
        columns = columns if length == "m" else length
        args = noise(2, rows, columns, dtype=dtype), noise(columns, dtype=dtype)
        assert_same_bits(compiled(*args), reference(*args))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["sum", "prod", "min"])
def test_rows_and_columns_reduce_in_the_same_order(name, axis):
    module = tw.parse(f"def @main(%x: Tensor[(n, m), float32]) {{ {name}(%x, axis=[{axis}]) }}")
    reference, compiled = tw.interpret(module), tw.compile(module, threads=2)
    for shape in [
        (0, 3) if axis else (3, 0),
        (1, 1),
        (17, 1100),
        (1300, 37),
        (513, 600),
        (5, 4096),
    ]:
        assert_same_bits(compiled(noise(*shape)), reference(noise(*shape)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float16_conversions_round_as_numpy_does(dtype):
    halves = np.arange(2**16, dtype="uint16").view("float16")
    ordered = np.sort(halves[np.isfinite(halves)]).astype(dtype)
    ties = np.append((ordered[1:] + ordered[:-1]) / 2, np.array([65520, -65520, 1e30], dtype))
    wide = np.concatenate([halves, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    text = f"""def @main(%half: Tensor[(n), float16], %wide: Tensor[(m), {dtype}]) {{
        (cast(%half, dtype="{dtype}"), cast(%wide, dtype="float16"))
    }}"""
    with np.errstate(all="ignore"):
        expected = halves.astype(dtype), wide.astype("float16")
    assert_same_bits(run_everywhere(text, halves, wide), expected)


def test_a_chain_of_reshaped_transposes_stays_small():
    lines = [
        f"let %x = transpose(reshape(%x, newshape={shape}), axes=[2, 0, 1]);"
        for shape in ([5, -1, 6], [-1, 7, 2], [3, 10, -1], [14, -1, 3]) * 3
    ]
    text = f"def @main(%x: Tensor[(n, 210), float32]) {{ {' '.join(lines)} %x }}"
    written = [kernel_code(each).template for each in stages(text).bytecode.kernels]
    assert sum(each.count("\n") for each in written) < 2500
    run_everywhere(text, noise(2, 210))


def test_sizes_that_are_sums_do_not_multiply_out():
    text = f"""def @main(%x: Tensor[(a, b, c, d, e, f), int32], %like: Tensor[(?, ?, ?), int32]) {{
        collapse_sum_like(nn.pad(%x, 1, pad_width={[[1, 0]] * 6}), %like)
    }}"""
    x = np.arange(12, dtype="int32").reshape(1, 2, 1, 3, 1, 2)
    expected = np.pad(x, (1, 0), constant_values=1).sum((0, 1, 2, 4), dtype="int32")[:, None]
    assert_same_bits(run_everywhere(text, x, np.zeros((4, 1, 3), "int32")), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_a_cast_to_a_narrow_integer_saturates_and_makes_nan_zero(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.float32([np.nan, -np.inf, np.inf, low - 1, low - 0.5, -0.9, high - 0.5, high + 0.5, 3e9])
    found = run_everywhere(f'def @main(%x: Tensor[(n), float32]) {{ cast(%x, "{dtype}") }}', x)
    assert found.tolist() == [0, low, high, low, low, 0, high - 1, high, high]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_table_has_the_bits_of_its_steps_for_every_byte(dtype):
    text = f"""def @main(%x: Tensor[(n), {dtype}]) {{
        let %again = qnn.quantize(qnn.dequantize(%x, 0.07, 9), 0.07, 9, out_dtype="{dtype}");
        let %y = qnn.dequantize(%again, 0.05, 3);
        log(tanh(%y)) * sigmoid(%y)
    }}"""
    made = set()
    with recording(made):
        run_everywhere(text, np.arange(300).astype(dtype))
    assert "arithmetic: a function of one byte, from a table" in made
    assert "arithmetic: a byte that comes back unchanged" in made


def test_a_length_that_strides_have_divided_is_not_tuned_for_as_a_single_row():
    samples = dims.symbol("samples")
    assert (
        guess((samples + 240) // 320 - 1) >= guess(samples) > guess(dims.minimum(samples, 4)) == 4
    )
