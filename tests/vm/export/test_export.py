import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_programs import OTHER_MACHINES, SANITIZED, STRICT, Case, Toolchain, differences, run_in_c
from click.testing import CliRunner
from exported_cases import fuzzer_cases, network_case

import twinvm as tw
from twinvm.cli import main
from twinvm.vm.export.exporter import export_function
from twinvm.vm.export.status import Status
from twinvm.vm.llvm.machine import Machine

needs_cc = pytest.mark.skipif(bool(SANITIZED.lack), reason=str(SANITIZED.lack))
MICROCONTROLLER = tw.Target(triple="thumbv7em-none-eabi")
RANDOM = np.random.default_rng(0)
POOL_AND_DENSE = f"""def @main(%x: Tensor[(1, 1, 16, 16), int8]) {{
  let %pooled = reshape(nn.avg_pool2d(%x, pool_size=[2, 2], strides=[2, 2]), newshape=[1, 64]);
  let %w = tensor({RANDOM.integers(-128, 128, (10, 64)).tolist()}, dtype="int8");
  nn.dense(%pooled, %w, out_dtype="int8")
}}"""
PIXELS = RANDOM.integers(-128, 128, (1, 1, 16, 16)).astype("int8")


def case(name, text, *args, **options):
    return Case.of(tw.parse(text), args, name, SANITIZED, **options)


def symbols(export, folder, which):
    (folder / "code.o").write_bytes(export.object_code)
    listing = subprocess.run(["nm", *which, "code.o"], cwd=folder, capture_output=True, check=True)
    return {line.split()[-1] for line in listing.stdout.decode().splitlines()}


@needs_cc
def test_several_exports_link_into_one_program_and_give_the_interpreters_bits(tmp_path):
    cases = [
        case("quantized", POOL_AND_DENSE, PIXELS),
        case("unoptimized", POOL_AND_DENSE, PIXELS, opt_level=0),
        network_case(SANITIZED),
        case(
            "tw",  # Its function has the name of one in the runtime.
            """def @main(%x: Tensor[(n, 2), float32], %state: (int32, Tensor[(n), bool])) {
              let %rows = @unfoldr(fn (%i: int32) {
                if (%i < %state.0) { Some((%i + 1, %x * cast(%i, dtype="float32"))) } else { None }
              }, 0);
              (@foldl(fn (%a: Tensor[(?, 2), float32], %b) { concatenate((%a, %b)) }, %x, %rows),
               (argwhere(%state.1), @length(%rows)))
            }""",
            [[1, 2], [3, 4]],
            (3, [False, False]),
        ),
        case(
            "gaps",
            """def @main(%x: Tensor[(2, ?), int32]) {
              let %y = loop (%x = %x) for %i in range(5) { concatenate((%x, %x[:, -1:] * 2), 1) };
              (%y, [%y])
            }""",
            [[1], [3]],
        ),
        case(
            "passes_through",
            """def @main(%x: Tensor[(3), float16], %none: Tensor[(0), int8], %unit: ()) {
              let %y = %x + %x;
              (%x, %y, reshape(%y, newshape=[3, 1]), tensor([1, 2], dtype="uint64"), %none, 7)
            }""",
            [1, 2, 3],
            np.zeros(0, "int8"),
            (),
        ),
        case("nothing", "def @main() { () }"),
        case(
            "threaded",
            "def @main(%x: Tensor[(700, 700), float32]) { sum(exp(%x), axis=[1]) }",
            RANDOM.normal(size=(700, 700)),
            threads=3,
        ),
    ]
    assert [each.export.workspace_size is None for each in cases].count(True) == 2
    assert differences(cases, SANITIZED, tmp_path) == {}
    assert symbols(cases[3].export, tmp_path, ["-g", "--defined-only"]) == {"tw_run"}
    assert "pthread_create" in symbols(cases[-1].export, tmp_path, ["-u"])


@needs_cc
def test_each_kind_of_failure_has_its_status_and_leaks_nothing(tmp_path):
    static = export_function(
        tw.parse(
            "def @main(%x: Tensor[(2), int32], %i: Tensor[(1), int32]) { gather(%x, %i, axis=0) }"
        ),
        "static",
    )
    text = """
    def @sink(%n: int32) -> int32 { 1 + @sink(%n + 1) }
    def @main(%how: int32, %a: Tensor[(n, 2), int32], %b: Tensor[(n), int32])
    -> Tensor[(?), int32] {
      if (%how == 0) { @nth([%b], %how + sum(%a)) }
      else if (%how == 1) { %b + @sink(0) }
      else { dyn.ones(tensor([200000000000000], dtype="int64"), dtype="int32") }
    }"""
    hosted = export_function(tw.parse(text), "hosted")

    def call(how, first, second):
        return hosted, [np.int32(how), np.ones(first, "int32"), np.ones(second, "int32")]

    expected = {
        Status.BOUNDS_ERROR: (static, [np.int32([1, 2]), np.int32([2])]),
        Status.MATCH_ERROR: call(0, (1, 2), 1),
        Status.TOO_DEEP: call(1, (1, 2), 1),
        Status.SHAPE_ERROR: call(0, (1, 2), 2),
        Status.OK: call(0, (0, 2), 0),
    }
    outcomes = run_in_c([*expected.values(), call(0, (1, 3), 1)], SANITIZED, tmp_path)
    assert [status for status, _ in outcomes] == [*expected, Status.SHAPE_ERROR]
    # The sanitizer would take an impossible allocation for a bug.
    assert run_in_c([call(2, (1, 2), 1)], Toolchain(), tmp_path)[0][0] == Status.OUT_OF_MEMORY


@needs_cc
def test_subnormals_survive_a_host_that_flushes_them(tmp_path):
    flushing = Toolchain(compiler=("cc", "-ffast-math"))
    cases = [
        case("fixed", "def @main(%x: float32) { %x * 0.5f }", 1e-40),
        case("open", "def @main(%x: Tensor[(?), float32]) { %x * 0.5f }", [1e-40]),
    ]
    assert all(each.expected.value[0] > 0 for each in cases)
    assert differences(cases, flushing, tmp_path) == {}


@needs_cc
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_machine_without_vectors_rounds_exactly_without_libm(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "vector_bytes", 0)
    edges = [0, 5e-324, 0.3, 0.5, 0.7, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 2**52 - 0.5, 2**52 + 1]
    x = np.array([*edges, np.inf, np.nan], dtype)
    text = f"""def @main(%x: Tensor[(2, 13), {dtype}]) {{
      (floor(%x), ceil(%x), trunc(%x), rint(%x))
    }}"""
    rounding = case("rounding", text, np.stack([x, -x]))
    assert differences([rounding], SANITIZED, tmp_path) == {}
    bare = export_function(tw.parse(text), "rounding", target=MICROCONTROLLER)
    assert all(name.startswith("__aeabi_") for name in symbols(bare, tmp_path, ["-u"]))


@pytest.mark.parametrize("machine", OTHER_MACHINES)
def test_other_machines_give_the_same_bits(machine, tmp_path):
    toolchain = OTHER_MACHINES[machine]
    if toolchain.lack:
        pytest.skip(toolchain.lack)
    cases = [network_case(toolchain), *itertools.islice(fuzzer_cases(1, toolchain), 3)]
    assert differences(cases, toolchain, tmp_path) == {}


@needs_cc
def test_a_static_model_needs_no_heap_no_threads_and_no_operating_system(tmp_path):
    for target in (tw.Target(), MICROCONTROLLER):
        export = export_function(tw.parse(POOL_AND_DENSE), "model", target=target)
        needed = {name.lstrip("_") for name in symbols(export, tmp_path, ["-u"])}
        assert all(name in ("memcpy", "memset") or name.startswith("aeabi_") for name in needed)
        assert export.workspace_size < 1024


def test_prototypes_come_from_the_inferred_types():
    header = export_function(tw.parse(POOL_AND_DENSE), "kws").header
    assert "const int8_t *in_x," in header
    assert "    int8_t *out," in header
    assert "#define KWS_OUT_COUNT 10\n" in header


@needs_cc
def test_any_names_make_a_header_that_compiles(tmp_path):
    names = ["a.b", "a/b", "A_b", "a_b_2", "int", "*/ #error", "é", "", "out", "??/"]
    params = ", ".join(f'%"{name}": int32' for name in names if name)
    header, code = tw.export(tw.parse(f"def @main({params}) {{ 1 }}"), tmp_path, "../3 d-model")
    assert (header, code) == (tmp_path / "model_3_d_model.h", tmp_path / "model_3_d_model.o")
    subprocess.run(["cc", *STRICT, "-std=c99", "-fsyntax-only", "-x", "c", header], check=True)


def test_fixing_sizes_makes_a_model_static():
    module = tw.parse("def @main(%x: Tensor[(batch, 4), int8], %y: Tensor[(?), int8]) { %x + %y }")
    assert export_function(module, "m", sizes={"batch": 3}).workspace_size is None
    export = export_function(module, "m", sizes={"batch": 3, "?": 4})
    assert export.workspace_size
    assert export.outputs[0].type.shape == (3, 4)
    with pytest.raises(tw.ArgumentError, match="no open size named `bach`"):
        export_function(module, "m", sizes={"bach": 3})
    with pytest.raises(tw.ArgumentError, match=r"%x more than 2\^48 elements"):
        export_function(module, "m", sizes={"batch": 2**47})


@pytest.mark.parametrize("tag", ["List[int8]", "fn () -> int8"])
@pytest.mark.parametrize(
    ("type_", "path"), [("Id[{}]", "x.id"), ("Row[{}]", "x.key.id"), ("Box[Id[{}]]", "x.item.id")]
)
def test_a_type_argument_that_no_field_holds_leaves_a_record_flat(type_, path, tag):
    module = tw.parse(f"""
        type Id[T] {{ id: int32 }}  type Row[T] {{ key: Id[T] }}  type Box[T] {{ item: T }}
        def @main(%x: {type_.format(tag)}) {{ %x }}""")
    (port,) = export_function(module, "m", target=MICROCONTROLLER).inputs
    assert (port.path, port.type) == (path, tw.TensorType((), "int32"))


def test_a_batch_is_one_where_there_is_no_heap():
    module = tw.parse("def @main(%x: Tensor[(batch, 4), int8]) { %x + %x }")
    assert export_function(module, "m", target=MICROCONTROLLER).outputs[0].type.shape == (1, 4)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("def @main(%f: fn (int32) -> int32) { %f(1) }", {}, "%f: it holds a callback"),
        ("def @main() { [fn () { 1 }] }", {}, "result of @main: it holds a callback"),
        ("type T[A] { E, T(T[(A,)]) }\ndef @main(%t: T[bool]) { 1 }", {}, "types have"),
        ("type T { T(T) }\ndef @main(%t: T) { 1 }", {}, "records that nest"),
        ("def @main(%x: List[int8]) { 1 }", {"target": MICROCONTROLLER}, "is not static"),
        ("def @main(%x: Tensor[(n), int8]) { %x }", {"target": MICROCONTROLLER}, "is not static"),
        (
            "def @main(%n: int32) -> int32 { if (%n < 1) { 1 } else { 2 * @main(%n - 1) } }",
            {"target": MICROCONTROLLER},
            "run time",
        ),
        ("def @main() { 1 }", {"target": MICROCONTROLLER, "threads": 2}, "threads need"),
        ("def @main() { 1 }", {"target": tw.Target(triple="s390x-linux-gnu")}, "s390x"),
        ("def @main() { 1 }", {"target": tw.Target(triple="armeb-none-eabi")}, "armeb"),
        ("def @main() { 1 }", {"target": tw.Target(triple="x86_64-linux", cpu="nil")}, "`nil`"),
        ("def @main() { 1 }", {"target": tw.Target(triple="aarch64-linux", cpu="nil")}, "`nil`"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(text, options, cause, tmp_path):
    with pytest.raises(tw.CompileError, match=cause):
        tw.export(tw.parse(text), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_line_names_the_files_after_the_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-net.relay").write_text("def @main(%x: Tensor[(n), int8]) { %x + %x }")
    arguments = "export my-net.relay -o a/b --dim n=5 --target aarch64-linux-gnu"
    assert CliRunner().invoke(main, arguments).stdout == "a/b/my_net.h\na/b/my_net.o\n"
    assert "MY_NET_OUT_COUNT 5" in (tmp_path / "a/b/my_net.h").read_text()
    assert (tmp_path / "a/b/my_net.o").read_bytes()[18] == 183  # ELF's number for AArch64.


@needs_cc
def test_the_manuals_c_program_works(tmp_path):
    page = (Path(__file__).parents[3] / "docs/exporting.md").read_text()
    program, source = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("relay", "c"))
    tw.export(tw.parse(program), tmp_path / "out", "scale", dims={"batch": 2})
    (tmp_path / "main.c").write_text(source)
    subprocess.run(["cc", *STRICT, "main.c", "out/scale.o"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == b"42\n"


@needs_cc
def test_a_users_kernel_is_exported_with_its_checks(tmp_path):
    @tw.kernel
    def pick(x, at):
        out = tw.output_tensor(at.shape, x.dtype)
        for i in range(at.shape[0]):
            out[i] = x[at[i]]
        return out

    with tw.Registry():
        tw.register_op("pick", pick)
        text = "def @main(%x: Tensor[(N), int8], %i: Tensor[(2), int32]) { pick(%x, %i) }"
        cases = [
            case(f"pick_{size}_{last}", text.replace("N", size), [5, 6, 7], [2, last])
            for size in ("3", "n")
            for last in (0, 3)
        ]
    assert [bool(each.expected.error) for each in cases] == [False, True] * 2
    assert differences(cases, SANITIZED, tmp_path) == {}


def test_an_external_function_is_refused_by_name(tmp_path):
    @tw.external(outputs=[tw.TensorType((2,), "int8")])
    def shout(x, out):
        out[:] = x

    with tw.Registry():
        tw.register_op("shout", shout)
        module = tw.parse("def @main(%x: Tensor[(2), int8]) { shout(%x) }")
        for target in ("host", MICROCONTROLLER):
            with pytest.raises(tw.CompileError, match="`shout`, which is an external function"):
                tw.export(module, tmp_path, target=target)
