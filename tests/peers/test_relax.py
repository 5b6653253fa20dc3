"""Relax modules, against TVM's own VM."""

import re
from pathlib import Path

import litert
import numpy as np
import pages
import pytest
import tflite
import tvm
from tvm import relax
from tvm.relax.frontend.tflite import from_tflite
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import twinvm as tw
from twinvm.ir.values.data import preorder
from twinvm.tools.against import relax_engine

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype("float32")


def script(text):
    """Each `def` at the margin is a Relax function, in which `F(...)` is a float32 tensor."""
    lines = ("@R.function\n" + x if x.startswith("def ") else x for x in text.strip().splitlines())
    body = "\n".join(lines).replace("\n", "\n    ")
    names = {"I": I, "R": R, "T": T, "F": lambda *shape: R.Tensor(shape, "float32")}
    return tvm.script.from_source(f"@I.ir_module\nclass M:\n    {body}", names)


@tvm.register_global_func("test.triple", override=True)
def triple_in_tvm(x, out):
    out.copyfrom(x.numpy() * 3)


@tw.external
def triple(x, out):
    out[...] = x * 3


MODULES = {
    "symbolic": (
        """
def main(x: F("n", 4), w: F(4, "m")):
    n, m = T.int64(), T.int64()
    with R.dataflow():
        y = R.nn.gelu(R.matmul(x, w))
        z = R.add(R.reshape(y, (n * m,)), R.arange(0, n * m, 1, "float32"))
        R.output(z)
    return z
""",
        [floats(3, 4), floats(4, 5)],
    ),
    "tuples": (
        """
def main(x: F(5, 2)):
    parts = R.split(x, 2)
    best = R.topk(parts[0], 2, 0)
    return (R.concat((parts[1], best[0])), (best[1], R.shape_of(x)))
""",
        [floats(5, 2)],
    ),
    "branches": (
        """
def main(x: F("n"), c: R.Tensor((), "bool")):
    if c:
        y = R.concat((x, x))
    else:
        y = R.exp(x)
    return y
""",
        [floats(3), np.array(True)],
    ),
    "recursion": (
        """
def power(x: F("k"), left: R.Tensor((), "int32")) -> F("k"):
    if R.greater(left, R.const(0)):
        y = R.multiply(x, M.power(x, R.subtract(left, R.const(1))))
    else:
        y = R.ones_like(x)
    return y
def main(x: F("n"), times: R.Tensor((), "int32")):
    return M.power(R.tanh(x), times)
""",
        [floats(4), np.array(3, "int32")],
    ),
    "closures": (
        """
def main(x: F(2, 3), y: F(2, 3)):
    @R.function
    def shifted(z: F(2, 3)) -> F(2, 3):
        return R.add(R.sin(z), y)
    return shifted(shifted(x))
""",
        [floats(2, 3), floats(2, 3)],
    ),
    "match_cast": (
        """
def main(x: R.Tensor(("n",), "int32")):
    m = T.int64()
    distinct = R.match_cast(R.unique(x), R.Tensor((m,), "int32"))
    return R.broadcast_to(distinct, (m + 1, m))
""",
        [np.array([3, 1, 3, 2], "int32")],
    ),
    "call_dps_packed": (
        """
def main(x: F("n", 2)):
    n = T.int64()
    return R.abs(R.call_dps_packed("test.triple", (x,), F(n, 2)))
""",
        [floats(3, 2)],
    ),
    "cnn": (
        """
def main(x: F("n", 2, 5, 5), w: F(4, 2, 3, 3), a: F(4), b: F(4)):
    y = R.nn.conv2d(x, w, padding=1)
    normal = R.nn.batch_norm(y, a, b, b, R.abs(a), axis=1, training=True)
    pooled = R.nn.max_pool2d(R.nn.relu(normal[0]), 2, 2, padding=1, ceil_mode=True)
    return (R.image.resize2d(R.nn.group_norm(pooled, a, b, 2, 1, [2, 3]), (4, 5)), normal[2])
""",
        [floats(2, 2, 5, 5), floats(4, 2, 3, 3), floats(4), floats(4)],
    ),
    "attention": (
        """
def main(table: F(9, 8), ids: R.Tensor((1, "n"), "int64"), g: F(8)):
    n = T.int64()
    x = R.nn.layer_norm(R.take(table, ids, axis=0), g, g, axes=[-1])
    heads = R.reshape(x, (1, n, 2, 4))
    return R.argmax(R.nn.attention(heads, heads, heads, causal_mask="TopLeft"), axis=-1), x
""",
        [floats(9, 8), np.array([[1, 8, 0]]), floats(8)],
    ),
    "reverse_sequence": (None, [floats(4, 3, 2), np.array([4, 1, 3], "int32")]),
}


def module_of(name):
    if text := MODULES[name][0]:
        return script(text)
    x = litert.Tensor("float32", (4, 3, 2), is_input=True, name="x")
    lengths = litert.Tensor("int32", (3,), is_input=True, name="lengths")
    turned, y = (x.like(shape=x.shape, name=name) for name in ("turned", "y"))
    options = ("ReverseSequence", {"seqDim": 0, "batchDim": 1})
    operators = [
        litert.Operator("REVERSE_SEQUENCE", [x, lengths], [turned], options),
        litert.Operator("LOGISTIC", [turned], [y]),
    ]
    return from_tflite(tflite.Model.GetRootAs(litert.serialized(litert.Graph(operators))))


@pytest.fixture(autouse=True)
def registered():
    with tw.Registry():
        tw.register_func("test.triple", triple)
        yield


@pytest.mark.parametrize("name", MODULES)
def test_a_module_gives_what_tvm_does(name):
    module, args = module_of(name), MODULES[name][1]
    lifted = relax.transform.LambdaLift()(module)  # Closures become `make_closure` and so on.
    expected = relax_engine.run_on_tvm(module, args)
    ours = tw.load(module)
    results = [tw.compile(ours, threads=1)(*args), tw.interpret(tw.load(lifted))(*args)]
    results.append(tw.interpret(tw.parse(str(ours)))(*args))
    for result in results:
        found = [each for each in preorder(result) if not isinstance(each, tuple)]
        for own, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, theirs, 1e-4, 1e-5, strict=True)
    assert (name == "reverse_sequence") == ("reverse_sequence(" in str(ours))


@pytest.mark.parametrize("name", ["tuples", "closures", "match_cast", "reverse_sequence"])
def test_tvm_is_judged_on_the_module_itself(name):
    report = tw.check(module_of(name), MODULES[name][1], against="tvm")
    assert report.ok and report.outputs.explained, str(report)


def test_a_registered_function_reaches_tvm_and_its_result_is_open():
    report = tw.check(module_of("call_dps_packed"), against="tvm")
    assert not (report.failure or report.culprit) and report.judgement.explained
    assert [each.judgement.share for each in report.layers][:2] == [0, 1]


CALLS = """
R.round(x * R.const(0.0) + R.const(2.5)); R.mod(i - R.const(3), R.const(2)); R.floor_mod(x, v)
R.clip(i, 0.5, 2); R.log_add_exp(x, x); R.astype(x, "int8"); R.sign(x)
R.sum(x, []); R.std(x, [1], True); R.median(x, [1]); R.median(x); R.argmin(x); R.prod(i, 0)
R.cumsum(x, 1, exclusive=True); R.argsort(x, 0, True); R.bucketize(x, R.sort(v), right=True)
R.unique(R.flatten(i), False, True, True, True); R.nonzero(i)
R.full_like(i, R.const(2.5), "float32")
R.eye(3, 4, 1); R.arange(1.5, 4, 0.5, "float32"); R.triu(x, 1); R.size(x); R.squeeze(image)
R.one_hot(i, T.float32(2), T.float32(-1), 3, 1); R.expand_dims(x, [0, -1]); R.split(x, [1, 3], 1)
R.stack((x, x), -1); R.repeat(x, 2); R.tile(x, [2, 1, 2]); R.flip(x, 0)
R.meshgrid((v, v), "xy"); R.strided_slice(x, [1, 0], [-1, 0], [0, 9], [-2, 1]); R.outer(v, v)
R.dynamic_strided_slice(v, R.const([1], "int64"), R.const([-1], "int64"), R.const([2], "int64"))
R.slice_scatter(x, R.strided_slice(x, [1], [0], [2]), 1, 4, 2, 1); R.collapse_sum_like(x, v)
R.take(x, i, 0, "wrap"); R.take(x, i + i, 1, "nan"); R.gather_elements(x, i, 1)
R.gather_nd(x, R.astype(i, "int64")); R.scatter_nd(x, i, R.sum(x, 1), "add")
R.index_tensor(x, (i, i)); R.index_put(x, (R.min(i, 0), R.max(i, 0)), R.const([1.0, 2.0]), True)
R.scatter_elements(x, i, R.astype(i, "float32"), 1, "add"); R.einsum((x, v), "ij,j->i")
R.dequantize(R.quantize(x, R.abs(v), R.const(1, "int8")), R.abs(v), R.const(1, "int8"))
R.nn.pad(x, [1, 0, 2, 1], "circular"); R.nn.pad(x, [1, 0, 2, 1], "replicate"); R.nn.selu(x)
R.nn.prelu(x, v); R.nn.softplus(x, 2.0, 1.0); R.nn.leakyrelu(x, 0.1); R.nn.gelu_tanh(x)
R.nn.rms_norm(x, v, [1]); R.nn.dropout(x)
R.nn.instance_norm(image, v, v, 1, [2, 3]); R.nn.layer_norm(x, x, x, [0, 1])
R.nn.avg_pool2d(image, 2, 2, 1, ceil_mode=True, count_include_pad=True)
R.nn.adaptive_avg_pool2d(image, (2, 2)); R.nn.nll_loss(x, R.max(i, 1), v, ignore_index=1)
R.nn.conv2d_transpose(image, R.permute_dims(image, [1, 0, 2, 3]), 2, 1, 1)
R.nn.cross_entropy_with_logits(v, v); R.image.resize2d(image, (7, 2), method="nearest_neighbor")
R.nn.attention_bias(image, image, image, v * R.ones((1, 3, 4, 4), "float32"))
R.image.grid_sample(image, R.image.affine_grid(R.const([[[1.0, 0, 1], [2, 1, 0]]]), (2, 3)))
R.vision.roi_align(image, R.const([[0.0, 0.2, 0.4, 3.1, 2.0]]), (2, 2), 1.0)
R.vision.roi_pool(image, R.const([[0.0, 0.2, 0.4, 3.1, 2.0]]), (2, 2), 1.0)
R.vision.get_valid_counts(R.squeeze(image), 0.1)
"""


def test_each_operator_means_what_it_does_in_tvm():
    calls = re.split("; |\n", CALLS.strip())
    params = 'x: F(3, 4), v: F(4), image: F(1, 4, 3, 5), i: R.Tensor((3, 2), "int32")'
    module = script(f"def main({params}):\n    return ({', '.join(calls)})")
    args = floats(3, 4), floats(4), floats(1, 4, 3, 5), np.array([[0, 2], [1, 0], [2, 2]], "int32")
    expected = iter(relax_engine.run_on_tvm(module, args))
    for call, result in zip(calls, tw.interpret(tw.load(module))(*args), strict=True):
        for own in result if isinstance(result, tuple) else [result]:
            np.testing.assert_allclose(own, next(expected), 1e-4, 1e-5, err_msg=call, strict=True)


def test_a_fault_in_tvm_is_blamed_on_its_binding(monkeypatch):
    def hasty(builder, call):
        return relax.op.nn.gelu_tanh(call.args[0])

    run, legalize = relax_engine.run_on_tvm, relax.transform.LegalizeOps({"relax.nn.gelu": hasty})
    monkeypatch.setattr(relax_engine, "run_on_tvm", lambda m, args: run(legalize(m), args))
    culprit = tw.check(module_of("symbolic"), MODULES["symbolic"][1], against="tvm").culprit
    assert (culprit.node, culprit.operator) == ("y", "R.nn.gelu")


def test_a_cast_that_does_not_hold_fails_even_if_unused():
    text = 'def main(x: F("n"), s: R.Shape(["n"])):\n    y = R.match_cast(x, F(2))\n    return x'
    program = tw.interpret(tw.load(script(text)))
    assert program([1, 2], [2]).tolist() == [1, 2]
    for args in (([1, 2, 3], [3]), ([1, 2], [3])):
        with pytest.raises(tw.ShapeError):
            program(*args)


def test_options_choose_outputs_and_state_shapes():
    module = script(
        'def main(x: R.Tensor(dtype="float32")):\n    y = R.abs(x)\n    return R.exp(y)'
    )
    with pytest.raises(tw.LoadError, match="shapes="):
        tw.load(module)
    assert tw.interpret(tw.load(module, shapes={"x": ["n"]}, outputs="y"))([-1]).tolist() == [1]


def test_a_refusal_names_what_the_module_holds():
    with pytest.raises(
        tw.LoadError, match="TIR functions, which are not supported: `add`, `arange`"
    ):
        tw.load(relax.transform.LegalizeOps()(module_of("symbolic")))
    with pytest.raises(tw.LoadError, match=r"R.ccl.allreduce \(1 use\)"):
        tw.load(script("def main(x: F(2)):\n    return R.ccl.allreduce(x)"))


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages.run_page(Path(__file__).parents[2] / "docs" / "relax.md")
