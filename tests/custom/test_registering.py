"""Composites, external functions, implementations, and the scopes that hold them."""

import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from engines import on_each_engine, plain, run_everywhere

import twinvm as tw
from twinvm.cli import main
from twinvm.tools.stages import stage_text
from twinvm.vm.compiler import Compilation
from twinvm.vm.options import VmOptions

EXAMPLES = Path(__file__).parents[2] / "examples" / "custom"
NPU = tw.Target("npu")
VECTOR = tw.TensorType(("n",), "float32")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(autouse=True)
def registry():
    with tw.Registry() as scope:
        yield scope


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(EXAMPLES / "batch_norm_npu.py"))


def unary(body, size="n"):
    return tw.parse(f"def @main(%x: Tensor[({size}), float32]) {{ {body} }}")


def filler(value, name="filler"):
    return tw.external(lambda x, out: out.fill(value), name=name)


def test_a_composite_is_an_operator_in_text_and_in_the_builder():
    def split_at(x, *, limit: float = 0.0):
        return tw.op.argwhere(x > limit), tw.op.reshape(x * 2, (x.shape[0], 1))

    tw.register_op("my.split_at", split_at)
    module = unary("my.split_at(%x, limit=1)")
    assert str(module.functions["main"].result_type) == (
        "(Tensor[(?, 1), int32], Tensor[(n, 1), float32])"
    )
    assert plain(run_everywhere(module, [1, 2])) == ([[1]], [[2], [4]])
    assert tw.op.my.split_at(tw.var("x", shape=(3,)))[1].shape == (3, 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.asarray(x).sum(axis=3), "raised AxisError"),
        (lambda x: tw.If(True, x, x), "only operator calls"),
        (lambda x: x + tw.var("y", "float32"), "sees only its arguments"),
        (lambda x: None, "expected an expression"),
        (lambda x: tw.op.bad(x), "RecursionError"),
    ],
)
def test_a_faulty_composite_is_a_type_error(function, message):
    tw.register_op("bad", function)
    with pytest.raises(tw.TypeCheckError, match=message):
        unary("bad(%x)")


def test_a_composite_and_a_gradient_may_index():
    with tw.Registry():
        tw.register_op("my.moved", lambda x, i: x.at[i].add(x[0] * x[-1])[1:])
        tw.register_op("my.back", lambda x: x[::-1])
        tw.register_gradient("my.back", lambda dy, y, x: 2 * dy[::-1])
        module = tw.parse("""def @main(%x: Tensor[(n), float32], %i: int32) {
          (my.moved(%x, %i), grad(fn (%x) { my.moved(%x, %i)[0] + my.back(%x)[0] })(%x)) }""")
        assert plain(run_everywhere(module, [2, 3, 4], 1)) == ([11, 4], [4, 1, 4])
        with pytest.raises(tw.BoundsError, match="index 3"):
            run_everywhere(module, [2, 3, 4], 3)


def test_scopes_keep_registrations_apart():
    first, second, modules = tw.Registry(), tw.Registry(), []
    for scope, step in ((first, 1), (second, 2)):
        with scope:
            tw.register_op("bump", lambda x, *, step=step: x + step)
            tw.register_func("fill", filler(step * 10))
            modules.append(unary('bump(call_dps_packed((%x,), func="fill", shape=[n]))'))
    assert [plain(run_everywhere(each, [0])) for each in modules] == [[11], [22]]
    with pytest.raises(tw.ParseError, match="no operator named `bump`"):
        unary("bump(%x)")
    with first:
        assert plain(tw.interpret(unary("bump(%x)"))([5])) == [6]
        seen = []
        thread = threading.Thread(target=lambda: seen.extend(dir(tw.op)))
        thread.start()
        thread.join()
        assert "bump" in dir(tw.op) and "add" in seen and "bump" not in seen


def test_a_name_is_replaced_only_on_request():
    tw.register_op("twice", lambda x: x)
    with pytest.raises(tw.ArgumentError, match="already registered"):
        tw.register_op("twice", lambda x: x + x)
    tw.register_op("twice", lambda x: x + x, replace=True)
    assert plain(tw.interpret(unary("twice(%x)"))([2])) == [4]


KERNEL = tw.kernel(
    "def ones(x):\n o = tw.output_tensor(x.shape)\n for i in range(len(o)): o[i] = 1\n return o"
)


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: tw.register_op("add", KERNEL), "built-in"),
        (lambda: tw.register_op("Cons", KERNEL), "means something else"),
        (lambda: tw.register_op("True", KERNEL), "means something else"),
        (lambda: tw.register_op("nan", KERNEL), "means something else"),
        (lambda: tw.register_op("ref", KERNEL), "means something else"),
        (lambda: tw.register_op("my op", KERNEL), "a name such as"),
        (lambda: tw.register_op("f", filler(1)), "no declared types"),
        (lambda: tw.register_op("f", tw.Function([], 1)), "a composite is a Python function"),
        (lambda: tw.external(KERNEL), "registered as it is"),
        (lambda: tw.external(tw.Function([], 1)), "a Python function on arrays"),
        (lambda: tw.register_func("f", lambda x: tw.op.exp(x)), "is a composite"),
        (lambda: tw.external(lambda x, out: None, inputs=2, outputs=1), "takes 2 arrays"),
        (lambda: tw.external(lambda x, out: None, outputs=VECTOR), "`n` of '<lambda>'"),
        (lambda: tw.register_implementation("exp", lambda x, *, base: x), "`base`, which `exp`"),
    ],
)
def test_a_definition_that_cannot_work_is_refused_at_registration(register, message):
    with pytest.raises(tw.ArgumentError, match=message):
        register()


def test_an_external_function_with_types_is_an_operator():
    @tw.external(inputs=[VECTOR, VECTOR], outputs=[VECTOR, "bool"])
    def blend(x, y, out, is_empty, *, weight=0.5):
        assert not x.flags.writeable and not out.any()
        out += weight * x + y
        is_empty[()] = not len(x)

    tw.register_op("blend", blend)
    module = tw.parse("""def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) {
        blend(-%x, %y, weight=2) }""")
    assert plain(run_everywhere(module, [1, 2], [5, 5])) == ([3, 1], False)
    with pytest.raises(tw.ShapeError, match="as argument 2, but 'blend' declares"):
        run_everywhere(module, [1, 2], [5])
    with pytest.raises(
        tw.TypeCheckError, match=r"passes int32 as argument 2, but 'blend' declares"
    ):
        unary("blend(%x, 1)")


def test_output_types_may_be_computed_from_the_inputs():
    @tw.external(outputs=lambda x: tw.TensorType((x.shape[0] + 1,), x.dtype))
    def running_sum(x, out):
        np.cumsum(x, out=out[1:])

    tw.register_op("running_sum", running_sum)
    assert plain(run_everywhere(unary("running_sum(%x)"), [1, 2])) == [0, 1, 3]


@on_each_engine
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, out: 1 / 0, "raised ZeroDivisionError"),
        (lambda x, out: x + 1, "instead of filling its outputs"),
        (lambda x, out: x.fill(0), "read-only"),
    ],
)
def test_a_failing_external_function_is_an_error_at_its_call(build, function, message):
    tw.register_func("f", tw.external(function))
    with pytest.raises(tw.RunError, match=message) as caught:
        build(unary('\ncall_dps_packed((%x,), func="f", shape=[n])'))([1])
    assert caught.value.span.line == 2


def test_a_program_calls_a_function_by_name_with_a_stated_type():
    @tw.external(outputs=2)
    def bounds(x, low, where):
        low[()], where[0] = x.min(), x.argmin()

    tw.register_func("bounds", bounds)
    tw.register_func("ones", KERNEL)
    x = tw.var("x", VECTOR)
    found = tw.call_dps_packed("bounds", [x], ("float32", tw.TensorType((1,), "int64")))
    module = tw.module(tw.Tuple([found, tw.call_dps_packed("ones", [x], VECTOR)]))
    assert plain(run_everywhere(tw.parse(str(module)), [4, 3])) == ((3, [1]), [1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('(%x,), func="one", shape=[3]', "did you mean `ones`"),
        (
            '(%x,), func="ones", shape=[[3], [3]]',
            "returns 2 tensors, but function 'ones' declares 1",
        ),
        ('(%x, %x), func="fill", shape=[3]', "passes 2 tensors, but function 'fill' declares 1"),
        ('(%x,), func="ones", shape=[4]', r"returns Tensor\[\(4\), float32\], but function"),
        ('(%x,), func="ones", shape=[3], dtype="int8"', r"declares Tensor\[\(3\), float32\]"),
    ],
)
def test_a_call_that_does_not_fit_its_function_is_refused_before_it_runs(call, message):
    tw.register_func("ones", KERNEL)
    tw.register_func("fill", filler(1))
    with pytest.raises(tw.TypeCheckError, match=message):
        unary(f"call_dps_packed({call})", 3)


@pytest.mark.parametrize("language", ["Python", pytest.param("C", marks=needs_cc)])
def test_batch_norm_is_kept_whole_on_the_npu_and_expanded_on_the_host(example, language, tmp_path):
    example.register_in_c(tmp_path) if language == "C" else example.register_in_python()
    module = tw.parse(example.PROGRAM)
    for level in (0, 2):
        bytecode = Compilation(module, level, NPU).bytecode
        assert [each.name for each in bytecode.externals] == ["bn_npu"]
        assert [each.name for each in bytecode.kernels] == ["k0_multiply"]
    assert (bytecode.externals[0].address is not None) == (language == "C")
    assert not Compilation(module).bytecode.externals
    shown = stage_text(module, "kernels", VmOptions(target=NPU))
    assert "uses 'bn_npu' for npu: at priority 15, over its own definition (10)" in shown
    report = tw.check(module, target="npu")
    assert report.ok, report
    assert ("used the tolerance of implementation 'bn_npu'" in str(report)) == (language != "C")
    assert "tolerance" not in str(tw.check(module))


def test_an_implementation_with_too_few_outputs_is_refused_before_anything_runs(example):
    example.register_with_one_output()
    with pytest.raises(tw.CompileError) as caught:
        tw.compile(tw.parse(example.PROGRAM), target="npu")
    message = "nn.batch_norm returns 3 tensors, but implementation 'bn_npu' declares 1"
    assert (caught.value.message, caught.value.span.line) == (message, 4)


@needs_cc
@on_each_engine
def test_a_c_function_reports_failure_by_its_status(build, tmp_path):
    (tmp_path / "f.c").write_text("int refuse(void *x, void *out) { return 7; }")
    subprocess.run(["cc", "-shared", "-fPIC", "f.c", "-o", "f.so"], cwd=tmp_path, check=True)
    with pytest.raises(tw.LoadError, match="missing"):
        tw.external("missing", library=tmp_path / "f.so", inputs=1)
    refuse = tw.external("refuse", library=tmp_path / "f.so", inputs=[VECTOR], outputs=VECTOR)
    with pytest.raises(tw.RunError, match="`refuse` failed with status 7"):
        build(tw.module(refuse(tw.var("x", VECTOR))))([1])


def test_the_choice_goes_by_target_then_condition_then_priority():
    def is_long(types, attributes):
        return types[0].shape == (3,)

    tw.register_implementation("exp", filler(2, "low"), priority=5)
    tw.register_implementation("exp", filler(3, "long"), priority=20, condition=is_long)
    tw.register_implementation("exp", filler(4, "gpu"), target="gpu", priority=1)
    tw.register_implementation("abs", filler(5, "npu"), target="npu")

    def chosen(size, target):
        return tw.compile(unary("exp(%x)", size), target=target)([0] * size)[0]

    assert [chosen(2, "host"), chosen(3, "host"), chosen(3, "npu"), chosen(3, "gpu")] == [
        1,
        3,
        3,
        4,
    ]
    assert tw.interpret(unary("exp(%x)", 3))([0] * 3)[0] == 1


def test_a_composite_is_overridden_whole_or_in_its_parts():
    tw.register_op("outer", lambda x: tw.op.abs(x) + 1)
    tw.register_implementation("abs", lambda x: tw.op.abs(x) * 10, target="parts")
    tw.register_implementation("outer", KERNEL, target="whole")
    results = [
        tw.compile(unary("outer(%x)"), target=t)([-2])[0] for t in ("host", "parts", "whole")
    ]
    assert results == [3, 21, 1]
    assert not tw.check(unary("outer(%x)"), [[-2]], target="whole").ok


def test_an_implementation_keeps_the_operators_checks():
    @tw.external
    def pick(x, indices, out):
        out[...] = x[indices]

    tw.register_implementation("gather", pick)
    module = tw.parse("""def @main(%x: Tensor[(2), float32], %i: Tensor[(1), int32]) {
        gather(%x, %i, axis=0) }""")
    assert plain(run_everywhere(module, [5, 6], [1])) == [6]
    with pytest.raises(tw.BoundsError):
        run_everywhere(module, [5, 6], [9])


def test_an_implementation_of_another_type_is_refused():
    tw.register_implementation("argmax", lambda x: tw.op.sum(x), name="total")
    with pytest.raises(
        tw.CompileError, match="returns int32, but implementation 'total' declares float32"
    ):
        tw.compile(unary("argmax(%x)"))


def test_a_saved_program_needs_its_operators_registered_again(tmp_path):
    with tw.Registry() as scope:
        tw.register_op("ones_of", KERNEL)
        tw.register_func("fill", filler(4))
        module = unary('ones_of(%x) + call_dps_packed((%x,), func="fill", shape=[n])')
        tw.compile(module).save(tmp_path / "m.twx")
    with pytest.raises(tw.Error, match="ones_of"):
        tw.load(tmp_path / "m.twx")
    with scope:
        assert plain(tw.load(tmp_path / "m.twx")([0])) == [5]


def test_the_command_line_loads_plugins(tmp_path):
    program, plugin = (str(EXAMPLES / f"spread_gradient.{suffix}") for suffix in ("relay", "py"))
    assert "no operator named `nn.my_op`" in CliRunner().invoke(main, ["check", program]).output
    assert CliRunner().invoke(main, ["check", program, "--plugin", plugin]).exit_code == 0
    (tmp_path / "bad.py").write_text("import twinvm\n1 / 0\n")
    failed = CliRunner().invoke(main, ["check", program, "--plugin", str(tmp_path / "bad.py")])
    assert failed.exit_code == 1
    assert "ZeroDivisionError" in failed.output and "bad.py:2" in failed.output


def test_a_plugin_imports_its_neighbours_and_cannot_end_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "plugins_neighbour.py").write_text("STATUS = 0")
    (tmp_path / "Ends.PY").write_text("import sys, plugins_neighbour as n\nsys.exit(n.STATUS)")
    failed = CliRunner().invoke(main, ["repl", "--plugin", str(tmp_path / "Ends.PY")])
    assert failed.exit_code == 1
    assert "raised SystemExit" in failed.output and "Ends.PY:2" in failed.output


def test_an_unknown_operator_with_a_near_miss_still_points_to_plugins():
    with pytest.raises(tw.ParseError, match=r"did you mean `nn\.relu`.*--plugin"):
        unary("nn.my_relu(%x)")


def test_a_builder_function_is_not_mistaken_for_a_sequence():
    with pytest.raises(TypeError, match="not iterable"):
        iter(tw.op.exp)
    with pytest.raises(tw.ArgumentError, match="by its name"):
        tw.register_implementation(tw.op.exp, KERNEL)


def test_a_campaign_fuzzes_a_plugins_operator_and_implementation(tmp_path):
    tw.register_op("ones_of", KERNEL)
    (tmp_path / "wrong.py").write_text(
        "import twinvm as tw\ntw.register_implementation('ones_of', lambda x: tw.op.cast("
        "tw.op.zeros_like(x), 'float32'))"
    )
    fuzz = ["fuzz", "--ops", "ones_of", "--graphs-only", "--count", "30", "--max-findings", "1"]
    options = ["-j1", "--out", str(tmp_path), "--plugin", str(tmp_path / "wrong.py")]
    done = CliRunner().invoke(main, fuzz + options, catch_exceptions=False)
    assert done.exit_code == 1
    assert "differs is `ones_of`" in done.output and "--plugin FILE.py" in done.output


def test_a_campaign_refuses_an_operator_that_it_cannot_call():
    tw.register_op("scaled", lambda x, *, by: x * by)
    with pytest.raises(tw.ArgumentError, match=r"tw\.fuzz_op"):
        tw.run_campaign(count=1, operators="scaled")
