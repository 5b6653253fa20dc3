import html
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from click.testing import CliRunner
from engines import assert_same_bits

import twinvm as tw
from twinvm.cli import main
from twinvm.tools.stages import STAGES
from twinvm.vm.options import VmOptions

SCALE = "def @main(%x: Tensor[(n), float32], %k: float32) {\n  (nn.relu(%x * %k), [%k])\n}\n"
SCALED = "([2.0, 0.0], [2.0])\n"
GIVEN = ["--input", "x=[1, -1]", "--input", "%k=2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.relay").write_text(SCALE)
    return tmp_path


def twinvm(*args, status=0):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("engine", ["vm", "step", "interp"])
def test_every_engine_prints_stores_and_hashes_the_same_result(engine):
    assert twinvm("run", "f.relay", *GIVEN, "--engine", engine, "-o", "out.npz").stdout == SCALED
    expected = (np.float32([2, 0]), [np.float32(2)])
    stored = np.load("out.npz")
    assert list(stored) == ["0", "1"]
    assert_same_bits((stored["0"], [stored["1"]]), expected)
    hashed = twinvm("run", "f.relay", *GIVEN, "--engine", engine, "--digest")
    assert hashed.stdout == tw.digest(expected) + "\n"


@pytest.mark.parametrize(
    "inputs",
    [
        "--inputs named.npz",
        "--inputs unnamed.npz",
        "--inputs in.safetensors",
        "--inputs object.json",
        "--inputs array.JSON",
        "-i x=@x.npy -i k=@named.npz",
        "--inputs other.json -i k=2",
    ],
)
def test_inputs_come_from_any_kind_of_file(folder, inputs):
    x, k = np.array([1.0, -1.0]), np.array(2)
    np.savez("named.npz", k=k, x=x)
    np.savez("unnamed.npz", x, k)
    np.save("x.npy", x)
    safetensors.numpy.save_file({"x": x, "k": k}, "in.safetensors")
    (folder / "object.json").write_bytes(b'\xef\xbb\xbf{"k": 2,\r\n\t"x": [1, -1.0]}')
    (folder / "array.JSON").write_text("[[1, -1], 2]")
    (folder / "other.json").write_text('{"x": [1, -1], "k": 9}')
    assert twinvm("run", "f.relay", "--engine", "interp", *inputs.split()).stdout == SCALED


def test_lists_tuples_and_data_come_from_literals_json_and_rows(folder):
    params = "%xs: List[Tensor[(2), int8]], %o: Option[(int32, bool)]"
    (folder / "f.relay").write_text(f"def @main({params}) {{ (%xs, %o) }}")
    np.save("rows.npy", [[1, 2], [3, 4]])
    given = {"xs": [[1, 2], [3, 4]], "o": {"constructor": "Some", "fields": [[5, True]]}}
    (folder / "in.json").write_text(json.dumps(given))
    for inputs in (["--inputs", "in.json"], ["-i", "xs=@rows.npy", "-i", "o=Some((5, True))"]):
        shown = twinvm("run", "f.relay", "--engine", "interp", *inputs).stdout
        assert shown == "([[1, 2], [3, 4]], Some((5, True)))\n"


def test_a_whole_number_in_json_is_an_integer_however_it_is_written(folder):
    (folder / "f.relay").write_text("def @main(%k: List[int32], %x: float32) { (%k, %x) }")
    (folder / "whole.json").write_text("[[3.0, 1e3, -2.50e1], -0.0]")
    (folder / "half.json").write_text("[[3.5], 0]")
    run = ["run", "f.relay", "--engine", "interp", "--inputs"]
    assert twinvm(*run, "whole.json").stdout == "([3, 1000, -25], -0.0)\n"
    assert "must be int32" in twinvm(*run, "half.json", status=2).stderr


def test_named_values_fill_a_record_by_name_and_never_a_tuple(folder):
    text = "type P { a: int8, p: int8 } def @main(%p: P) { %p } def @f(%p: (int8, int8)) { %p }"
    (folder / "f.relay").write_text(text)
    (folder / "in.json").write_text('{"p": {"p": 2, "a": 1}}')
    np.savez("p.npz", p=2, a=1)
    run = ["run", "f.relay", "--engine", "interp"]
    for given in ("--inputs=in.json", "--input=p=@in.json", "--input=p=@p.npz"):
        assert twinvm(*run, given).stdout == "P(1, 2)\n"
    assert (
        "must be (int8, int8)" in twinvm(*run, "--function=f", "--inputs=in.json", status=2).stderr
    )


def test_a_wrong_input_is_refused_before_compiling(monkeypatch):
    monkeypatch.delattr(VmOptions, "__call__")
    assert "found shape (1, 1)" in twinvm("run", "f.relay", "-ix=[[1]]", "-ik=1", status=2).stderr


def test_an_export_is_no_folder_with_the_name_of_another_format(folder):
    assert ".tflite file" in twinvm("export", "f.relay", "-o", "f.tflite", status=2).stderr
    assert not (folder / "f.tflite").exists()


def test_fill_makes_up_only_the_missing_inputs():
    run = ["run", "f.relay", "--engine", "interp"]
    assert (
        twinvm(*run, "--fill", "ones", "--dim", "n=2", "-i", "k=3").stdout
        == "([3.0, 3.0], [3.0])\n"
    )
    first, again, other = (twinvm(*run, "--fill", "random", "--seed", s).stdout for s in "112")
    assert first == again != other


@pytest.mark.parametrize("command", ["run", "profile"])
@pytest.mark.parametrize("body", ["reshape(%x, [2, 2])", "%x[%i + 3]"])
def test_a_failure_names_the_sizes_that_were_made_up(folder, command, body):
    text = f"def @main(%x: Tensor[(n), float32], %i: int32) {{ {body} }}"
    (folder / "g.relay").write_text(text)
    run = [command, "g.relay", "--fill", "zeros"]
    assert "made up with n=3" in twinvm(*run, status=1).stderr
    for chosen in ("--dim=n=2", "--input=x=[1]"):
        assert "made up" not in twinvm(*run, chosen, status=1).stderr


@pytest.mark.parametrize(
    "saved",
    [
        SCALE.replace("\n", "\r\n").encode(),
        SCALE.encode("utf-8-sig"),
        SCALE.replace("  ", "\t").rstrip().encode(),
        f'#[version = "0.0.5"]\n// größe 漢字\n{SCALE}'.encode(),
    ],
)
def test_a_program_works_however_it_was_saved(folder, saved):
    (folder / "F.RELAY").write_bytes(saved)
    assert twinvm("run", "F.RELAY", "--engine", "interp", *GIVEN).stdout == SCALED


FILES = {
    "utf16.relay": SCALE.encode("utf-16"),
    "unmarked.relay": SCALE.encode("utf-16-le"),
    "latin.relay": f"{SCALE}// größe".encode("latin-1"),
    "typo.relay": b"def @main() {\n  nn.rellu(1f)\n}",
    "fails.relay": b"def @main() -> int32 { @hd([]) }",
    "endless.relay": b"def @main() -> int32 { @main() }",
    "nested.relay": b"def @main() {" + b"(" * 100_000,
    "f.txt": b"",
    "empty.npz": b"",
    "cut.npz": b"PK\x03\x04",
    "text.npy": b"1, 2, 3",
    "header.npy": b"\x93NUMPY\x01\x00\x02\x00{(",
    "text.safetensors": b"1, 2, 3",
    "comma.json": b'{\n"k": 2,,}',
    "nested.json": b"[" * 100_000,
    "huge.json": b'{"x": [1e400], "k": 2}',
    "large.json": b'{"x": [1e39], "k": 2}',
    "extra.json": b'{"x": [1], "k": 2, "kk": 3}',
}


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("run missing.relay", 2, "does not exist"),
        ("rnu f.relay", 2, "did you mean `run`"),
        ("run f.txt", 1, "must end in one of: .relay"),
        ("run utf16.relay", 1, "is not UTF-8 text"),
        ("run unmarked.relay", 1, "zero bytes, as UTF-16 does"),
        ("run latin.relay", 1, "line 4 has the byte 0xf6"),
        ("run typo.relay", 1, "typo.relay:2:3\n2 |   nn.rellu(1f)\n  |   ^^^^^^^^"),
        ("run nested.relay", 1, "nest more than 250 deep"),
        ("run fails.relay", 1, "fails.relay:1:24"),
        ("run endless.relay --timeout 0.05", 1, "longer than its limit of 0.05 s"),
        ("run f.relay", 2, "needs a value for %x: Tensor[(n), float32], %k: float32"),
        ("run f.relay -i x", 2, "takes NAME=VALUE"),
        ("run f.relay -i x=x.npy", 2, "x=@x.npy"),
        ("run f.relay -i x=[1,", 2, "--input x:1"),
        ("run f.relay -i x=1 -i k=1", 2, "argument `x` of @main must be"),
        ("run f.relay -i x=@missing.npy", 1, "cannot read missing.npy"),
        ("run f.relay --inputs empty.npz", 1, "cannot read empty.npz"),
        ("run f.relay --inputs cut.npz", 1, "cannot read cut.npz"),
        ("run f.relay --inputs header.npy", 1, "cannot read header.npy"),
        ("run f.relay -i x=@~no-such-user/x.npy", 1, "cannot read ~no-such-user"),
        ("run f.relay --fill ones -o f.relay", 2, "cannot be written as a .relay file"),
        ("run f.relay --fill ones -o out.json", 2, "end the name in .npz or .npy"),
        ("show f.relay --stage asm -o f.relay", 2, "cannot be written as a .relay file"),
        ("show f.relay -o graph.svg", 2, "without `--graph`"),
        ("profile f.relay --chrome-trace f.relay", 2, "end the name in .json"),
        ("show f.relay --stage asm --target aarch64-linux-gnu", 2, "is a triple"),
        ("run f.relay --inputs text.npy", 1, "no NumPy file"),
        ("run f.relay --inputs text.safetensors", 1, "cannot read text.safetensors"),
        ("run f.relay --inputs comma.json", 1, "comma.json:2:8"),
        ("run f.relay --inputs nested.json", 1, "nest too deeply"),
        ("run f.relay --inputs huge.json", 1, "1e400 does not fit in float64"),
        ("run f.relay --inputs large.json", 2, "does not fit in float32"),
        ("run f.relay -i x=[1] -i k=1e39", 2, "does not fit in float32"),
        ("run f.relay --inputs extra.json", 2, "has no parameter `kk`"),
        ("run f.relay --fill ones --dim m=1", 2, "has no dimension `m`"),
        ("run f.relay --fill ones --dim n=99999999999999999", 1, "no memory"),
        ("run f.relay --fill ones --timeout -1", 2, "must be a positive number"),
        ("run f.relay --fill ones -o missing/out.npz", 1, "cannot write missing/out.npz"),
        ("run f.relay --fill ones -o out.npy", 1, "can hold one tensor"),
        ("help run", 2, "did you mean `--help`"),
        ("version", 2, "did you mean `--version`"),
        ("check f.relay --function mian", 2, "did you mean `@main`"),
        ("show f.relay --graph --stage asm", 2, "`--graph` draws"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status(folder, command, status, message):
    for name in FILES.keys() & set(command.split()):
        (folder / name).write_bytes(FILES[name])
    result = twinvm(*command.split(), status=status)
    assert message in result.stderr
    assert not result.stdout
    assert (folder / "f.relay").read_text() == SCALE


def test_an_output_keeps_the_permissions_of_the_file_that_it_replaces(folder):
    (folder / "private.relay").touch(0o600)
    twinvm("show", "f.relay", "-o", "private.relay")
    assert (folder / "private.relay").stat().st_mode & 0o777 == 0o600


def test_a_list_from_safetensors_is_in_the_order_of_the_numbers_in_its_names(folder):
    (folder / "f.relay").write_text("def @main(%xs: List[int32]) { %xs }")
    safetensors.numpy.save_file({f"x{k}": np.array(k) for k in range(12)}, "xs.safetensors")
    shown = twinvm("run", "f.relay", "--engine", "interp", "-i", "xs=@xs.safetensors").stdout
    assert json.loads(shown) == list(range(12))


def test_a_sampled_check_gives_its_share_and_no_progress_to_a_pipe():
    result = twinvm("check", "f.relay", "--sample", "--json")
    assert json.loads(result.stdout)["coverage"]["share"] == 1 and not result.stderr


def test_check_makes_up_inputs_and_counts_a_shared_failure_as_agreement(folder):
    assert twinvm("check", "f.relay").stdout.startswith("ok: all")
    (folder / "f.relay").write_bytes(FILES["fails.relay"])
    assert "fail in the same way" in twinvm("check", "f.relay").stdout
    (folder / "f.relay").write_bytes(FILES["endless.relay"])
    assert "inconclusive" in twinvm("check", "f.relay", "--timeout", "0.05", status=1).stdout


def test_a_trace_shows_operators_or_instructions_with_their_values():
    operators = twinvm("run", "f.relay", *GIVEN, "--trace")
    assert (
        operators.stderr
        == "f.relay:2:15  multiply = [2.0, -2.0]\nf.relay:2:4  nn.relu = [2.0, 0.0]\n"
    )
    instructions = twinvm("run", "f.relay", *GIVEN, "--trace", "--engine", "step")
    assert any(
        "call_kernel" in s and "=> [2.0, 0.0]" in s for s in instructions.stderr.splitlines()
    )
    assert operators.stdout == instructions.stdout == SCALED


@pytest.mark.parametrize(("x", "verb"), [("inf", "makes a NaN"), ("nan", "passes on a NaN")])
def test_stop_on_nan_names_the_first_operator(x, verb):
    result = twinvm("run", "f.relay", "-i", f"x=[{x}]", "-i", "k=0", "--stop-on-nan", status=1)
    assert f"`multiply` {verb}" in result.stderr


@pytest.mark.parametrize(
    ("x", "verb"), [("-3e38", "makes an infinity"), ("inf", "passes on an infinity")]
)
def test_stop_on_inf_names_the_first_operator(x, verb):
    run = ["run", "f.relay", "-i", f"x=[{x}]", "-i", "k=2", "--stop-on-nan"]
    twinvm(*run)
    assert f"`multiply` {verb}" in twinvm(*run, "--stop-on-inf", status=1).stderr


def test_each_stage_can_be_shown():
    marks = ["nn.relu", "prim.multiply", "call_kernel", "nn.relu at f.relay:2", "fmul", "kernel."]
    for stage, mark in zip(STAGES, marks, strict=True):
        assert mark in twinvm("show", "f.relay", "--stage", stage).stdout


def test_the_graph_puts_fused_operators_in_one_box():
    def boxes(*args):
        lines = twinvm("show", "f.relay", "--graph", *args).stdout.splitlines()
        return [("multiply" in line) + ("nn.relu" in line) for line in lines]

    assert max(boxes()) == 2
    assert max(boxes("--stage", "typed")) == 1


def test_the_graph_tells_the_programs_lines_from_the_preludes(folder):
    (folder / "f.relay").write_text("def @main(%xs: List[float32]) { @map(fn (%x) { -%x }, %xs) }")
    drawn = twinvm("show", "f.relay", "--graph").stdout
    assert "f.relay:1<" in drawn
    assert "prelude" in drawn
    assert ">%<" not in drawn


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_a_name_in_the_graph_stays_text(folder):
    name = '</td>"]; x -> y \\N &'
    (folder / "f.relay").write_text(f"def @main(%{json.dumps(name)}: float32) {{ 1 }}")
    twinvm("show", "f.relay", "--graph", "-o", "graph.svg")
    assert f">%{name}<" in html.unescape((folder / "graph.svg").read_text())


def test_the_profile_counts_calls_work_and_memory_by_source_line(folder):
    text = """def @main(%w: Tensor[(64, 64), float32], %xs: List[Tensor[(8, 64), float32]]) {
      @map(fn (%x) { nn.dense(%x, %w) }, %xs) }"""
    (folder / "f.relay").write_text(text)
    args = ["profile", "f.relay", "--repeat", "2"]
    found = json.loads(twinvm(*args, "--json", "--chrome-trace", "trace.json").stdout)
    dense = max(found["kernels"], key=lambda row: row["flops"])
    assert (dense["calls"], dense["file"], dense["line"]) == (3, "f.relay", 2)
    assert dense["flops"] == pytest.approx(3 * 2 * 8 * 64 * 64, rel=0.05)
    assert dense["bytes"] == 3 * 4 * (64 * 64 + 2 * 8 * 64)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert sum(event["dur"] for event in events) == pytest.approx(found["seconds"] * 1e6)
    assert dense["kernel"] in twinvm(*args).stdout


def test_a_closed_pipe_is_no_error_to_shout_about():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "twinvm", "show", "f.relay"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


STEERING = "\x1b]0;title\x07\x9b2J\r\u202e"
NAMED = f"""type $NAME {{ $"c{json.dumps(STEERING)[1:]}(float32) }}
def @NAME(%NAME: Tensor[($NAME), float32]) {{ $"c{json.dumps(STEERING)[1:]}(sum(exp(%NAME))) }}
def @main(%NAME: Tensor[($NAME), float32]) {{ @NAME(%NAME) }}
""".replace("NAME", json.dumps(STEERING))


@pytest.mark.parametrize(
    "command",
    [
        *(f"show FILE -O 0 --stage {stage}" for stage in STAGES),
        "show FILE --graph",
        "show FILE FILE",
        "run FILE",
        "run FILE --fill ones --trace",
        "run FILE --fill ones --trace --engine step",
        "run FILE --fill ones --tensor missing",
        "check FILE",
        "profile FILE --repeat 1",
        "repl FILE",
    ],
)
@pytest.mark.parametrize("suffix", [".relay", ".onnx"])
def test_no_name_steers_the_terminal(folder, command, suffix):
    path = folder / f"{STEERING}.{suffix}"
    if suffix == ".relay":
        path.write_text(NAMED)
    else:
        x, y = (onnx.helper.make_tensor_value_info(STEERING + k, 1, [STEERING]) for k in "xy")
        node = onnx.helper.make_node("Exp", [x.name], [y.name], STEERING)
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [x], [y])), path)
    args = [path.name if word == "FILE" else word for word in command.split()]
    entries = ":env\n:doc @main\n:type @main\n:trace @main(zeros(shape=[1]))\n:show bytecode\n"
    result = CliRunner().invoke(main, args, input=entries, color=True, catch_exceptions=False)
    is_mistake = command in ("run FILE", "show FILE FILE") or "--tensor" in args
    assert bool(result.exit_code) == is_mistake
    assert not set(result.output_bytes.decode()) & set("\x1b\x07\x9b\r\u202e")
