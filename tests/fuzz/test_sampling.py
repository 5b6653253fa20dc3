"""`check` at a sample, with faults planted in the VM. Here a product is large from 500 links."""

import numpy as np
import pytest

import twinvm as tw
from twinvm.base.progress import watching
from twinvm.fuzz.compare import slabs
from twinvm.fuzz.compare.checking import compare_engines
from twinvm.fuzz.generation.programs import generate
from twinvm.ir import dims
from twinvm.ir.loops.nodes import LANE
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.kernels.schedules.contraction import finishing

LAYER = """def @main(%x: Tensor[(m, 5), float32], %w: Tensor[(5, 37), float32]) {
  let %y = (%x + 1) @ %w;
  %y > 100
}"""
"""Its result hides any small fault."""
IMAGE = "def @main(%x: Tensor[(2, 4, 19, 41), {0}], %w: Tensor[{1}, {0}]) {{ {2} }}"


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(slabs, "SAMPLED_LINKS", 500)


def plant(monkeypatch, where, only_with_constants=False):
    """Tiled products are a last bit or so too large wherever `where(index, lanes)` is positive."""
    finish = finishing.finish_chain

    def faulty(writer, index, total, lanes):
        finish(writer, index, total, lanes)
        if not only_with_constants or any(slot.constant for slot in writer.group.slots):
            first_lane = [dims.substitute(each, {str(LANE): 0}) for each in index]
            with writer.when_positive(where(first_lane, lanes)):
                finish(writer, index, writer.apply(prim.multiply, total, 1 + 2**-23), lanes)

    monkeypatch.setattr(finishing, "finish_chain", faulty)
    monkeypatch.setenv("TWINVM_CACHE_SIZE", "0")  # It would serve the true kernels.


def is_at(position, wanted):
    return 1 - dims.maximum(position - wanted, wanted - position)


def tail_columns(index, lanes):
    return lanes.width - lanes.count


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def test_a_sample_says_what_share_it_compared():
    module, inputs = tw.parse(LAYER), [random(50, 5), random(5, 37)]
    report = tw.check(module, inputs, sample=True)
    passed_over = 46 * 33
    assert report.ok and report.coverage.share == (250 + 2 * 1850 - passed_over) / 3950
    assert "61.56% of the 3,950 results of 3 operator calls, and 17.94% of those" in str(report)
    assert report.as_json()["coverage"]["passed_over"] == passed_over


@pytest.mark.parametrize(
    "where",
    [
        tail_columns,
        lambda index, lanes: is_at(index[0], 49) * dims.maximum(is_at(index[1], 16), 0),
        lambda index, lanes: is_at(index[0], 23),
    ],
    ids=["the last columns", "a tile of the last row", "one row inside"],
)
def test_a_wrong_tile_is_named_though_the_result_hides_it(monkeypatch, where):
    plant(monkeypatch, where)
    report = tw.check(tw.parse(LAYER), [random(50, 5), random(5, 37)], sample=True)
    assert not report.ok and not report.inconclusive
    assert (report.culprit.operator, report.culprit.span.line) == ("matmul", 2)
    assert "at least" in str(report) and "its kernel is to blame" in str(report)


def test_a_wrong_tile_of_a_convolution_is_named(monkeypatch):
    plant(monkeypatch, tail_columns)
    text = IMAGE.format("float32", (37, 4, 3, 3), "nn.conv2d(%x, %w) > 100")
    assert tw.check(tw.parse(text), sample=True).culprit.operator == "nn.conv2d"


def test_a_fault_that_only_the_whole_program_has_is_named(monkeypatch):
    plant(monkeypatch, lambda index, lanes: is_at(index[0], 23), only_with_constants=True)
    weights = random(5, 37).round(2).tolist()
    text = f"def @main(%x: Tensor[(50, 5), float32]) {{ -(abs(%x) @ tensor({weights})) }}"
    report = tw.check(tw.parse(text), sample=True)
    assert report.coverage.calls == 3 and not report.ok
    assert report.culprit.operator == "matmul" and "result[23, " in str(report.culprit)


@pytest.mark.parametrize(
    ("dtype", "weights", "call"),
    [
        ("float32", (66, 2, 3, 2), "nn.conv2d(%x, %w, strides=[1, 2], padding=[1, 3], groups=2)"),
        ("float32", (4, 21, 2, 3), "nn.conv2d_transpose(%x, %w, strides=[2, 3], padding=[0, 2])"),
        ("float16", (2, 4, 41, 23), "%x @ %w"),
        ("int32", (41, 23), "%x @ %w"),
    ],
)
def test_samples_of_each_kind_of_product_are_exact(dtype, weights, call):
    module = tw.parse(IMAGE.format(dtype, weights, call))
    report = tw.check(module, sample=True, seed=3)
    assert report.ok and report.coverage.large_products == 1, report
    assert tw.digest(report.result) == tw.digest(tw.interpret(module)(**report.inputs))


def test_loops_sizes_and_printing_are_followed():
    text = """def @main(%x: Tensor[(n), int32]) {
      print(%x);
      loop (%all = zeros([n], "int32")) for %i in range(3) { %all + %x * n }
    }"""
    report = tw.check(tw.parse(text), [[1, 2]], sample=True)
    assert report.ok and report.coverage.share == 1 and report.result.tolist() == [6, 12]


def test_the_fuzzers_programs_raise_no_false_alarm():
    for sample in (generate(5, index) for index in range(4)):
        report = tw.check(tw.parse(sample.text), sample.inputs, sample=True)
        assert not report.differences, report


@pytest.mark.parametrize("body", ["%x", "%x[5:]", "%x[7]"])
def test_comparing_nothing_is_inconclusive(body):
    module = tw.parse(f"def @main(%x: Tensor[(n), float32]) {{ {body} }}")
    report = tw.check(module, [[1, 2]], sample=True)
    assert report.inconclusive and "no operator gave a result" in str(report)


@pytest.mark.parametrize("options", [{"sample": 0.1}, {"sample": True, "against": "onnxruntime"}])
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(tw.ArgumentError, match="`sample`"):
        tw.check(tw.parse(LAYER), **options)


def test_the_time_left_is_told_unless_a_loop_lies_ahead():
    def told(body):
        reports = []
        with watching(lambda *report: reports.append(report)):
            compare_engines(tw.parse(f"def @main(%x: float32) {{ {body} }}"), [1], [])
        return reports[1:]

    stages, seconds = zip(*told("-exp(%x)"), strict=True)
    assert stages == tuple(f"interpreted {count} of 2 operators" for count in range(3))
    assert seconds[0] > 0 and seconds[1] > 0 == seconds[2]
    seconds = [left for _, left in told("-@hd(@map(fn (%y) { exp(%y) }, [%x]))")]
    assert seconds == [None, None, 0]
