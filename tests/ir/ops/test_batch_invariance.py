"""A row's bits do not depend on its batch, on padding after it, or on shapes being static."""

import llvmlite.binding as llvm
import numpy as np
import onnx
import pytest
from engines import assert_same_bits

import twinvm as tw

LAYERS = {
    "dense": ("nn.dense(%x, %w)", (70,), (37, 70)),
    "softmax": ("nn.softmax(%x * %w)", (5, 301), (301,)),
    "layer norm": ("nn.layer_norm(%x, %w, %w)", (3, 300), (300,)),
    "convolution": ("nn.conv2d(%x, %w, padding=[1])", (5, 9, 7), (19, 5, 3, 3)),
}


def layer(body, shape, weights):
    x, w = (f"Tensor[({', '.join(map(str, each))}), float32]" for each in (shape, weights))
    return tw.parse(f"def @main(%x: {x}, %w: {w}) {{ {body} }}")


@pytest.mark.parametrize(("body", "row", "weights"), LAYERS.values(), ids=LAYERS)
def test_a_row_has_the_same_bits_in_any_batch(body, row, weights):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((64, *row), "float32"), rng.standard_normal(weights, "float32")
    expected = tw.interpret(layer(body, x.shape, weights))(x, w)
    symbolic = tw.compile(layer(body, ("batch", *row), weights))
    unknown = tw.compile(layer(body, ("?",) * x.ndim, weights))
    for batch in (1, 7, 64):
        static = tw.compile(layer(body, (batch, *row), weights))
        for run in (static, symbolic, unknown):
            assert_same_bits(run(x[-batch:], w), expected[-batch:])


@pytest.mark.parametrize("engine", [tw.interpret, tw.compile])
def test_masked_attention_keeps_its_bits_under_padding_on_the_right_only(engine):
    attend = engine(
        tw.parse("""def @main(%x: Tensor[(n, 8), float32], %mask: Tensor[(n), float32]) {
          matmul(nn.softmax(nn.dense(%x, %x) + %mask), %x) }""")
    )
    x = np.random.default_rng(0).standard_normal((270, 8), "float32") / 3

    def padded(left, right):
        mask = np.pad(np.zeros(len(x)), (left, right), constant_values=-np.inf)
        return attend(np.pad(x, [(left, right), (0, 0)], constant_values=1), mask)[left:][: len(x)]

    alone = padded(0, 0)
    for right in (1, 17, 600):
        assert_same_bits(padded(0, right), alone)
    assert tw.digest(padded(3, 0)) != tw.digest(alone)
    np.testing.assert_allclose(padded(3, 0), alone, atol=1e-6)


def test_zeros_change_a_sum_over_two_axes_only_between_its_elements():
    total = tw.interpret(tw.parse("def @main(%x: Tensor[(m, n), float32]) { sum(%x) }"))
    x = np.zeros((2, 16), "float32")
    x[0, :2], x[1, 0] = (1e8, 1), -1e8
    assert total(x) == total(np.pad(x, [(0, 40), (0, 0)])) == 1
    assert total(np.pad(x, [(0, 0), (0, 1)])) == 0


def test_a_model_that_quantises_by_one_scale_depends_on_its_batch(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[n, 2] x) => (uint8[n, 2] y) { y, scale, zero = DynamicQuantizeLinear(x) }""")
    onnx.save(model, tmp_path / "m.onnx")
    quantise = tw.interpret(tw.load(tmp_path / "m.onnx"))
    assert quantise([[0, 1]])[0].tolist() == [0, 255]
    assert quantise([[0, 1], [0, 255]])[0].tolist() == [0, 1]


@pytest.mark.parametrize("native", [True, False])
def test_a_hundred_sizes_compile_nothing_new(native, monkeypatch, tmp_path):
    monkeypatch.setenv("TWINVM_CACHE_DIR", str(tmp_path))
    parsed = []
    parse = llvm.parse_assembly
    monkeypatch.setattr(llvm, "parse_assembly", lambda *a, **k: parsed.append(a) or parse(*a, **k))
    # A scale of its own, so that no earlier test has compiled these kernels.
    body = f"nn.softmax(nn.dense(nn.layer_norm(%x, %w, %w), %x) * 0.3{native:d}7f)"
    module = layer(body, ("n", "k"), ("k",))
    compiled, reference = tw.compile(module, native=native), tw.interpret(module)
    assert parsed, "the spy must see compilation, or its silence below would prove nothing"
    compiled(np.ones((1, 101), "float32"), np.ones(101, "float32"))  # This loads the runtime.
    parsed.clear()
    rng = np.random.default_rng(0)
    for size in range(100):
        x = rng.standard_normal((size % 23, size + 1), "float32")
        w = rng.standard_normal(size + 1, "float32")
        assert_same_bits(compiled(x, w), reference(x, w))
    assert not parsed
