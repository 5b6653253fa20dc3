import mmap
import multiprocessing
import pickle
import re
import struct
import subprocess
import sys
import time
import zlib

import numpy as np
import pytest
from click.testing import CliRunner
from engines import assert_same_bits

import twinvm as tw
from twinvm.cli import main
from twinvm.fuzz.generation.programs import generate
from twinvm.ir.equality import same_module
from twinvm.vm import compiler
from twinvm.vm.compiler import Compilation
from twinvm.vm.executable import Executable
from twinvm.vm.saved import executables

WEIGHTS = np.arange(-600, 600, dtype="float32").reshape(30, 40) / 7
PROGRAM = f"""def @main(%xs: List[Tensor[(n, 40), float32]], %i: int32) {{
  tanh(nn.dense(@nth(%xs, %i), tensor({WEIGHTS.tolist()}, dtype="float32")) / 1000f)
}}
def @adder(%n: int32) {{ fn (%m: int32) {{ %n + %m }} }}"""
ARGS = ([np.ones((3, 40), "float32")], 0)


@pytest.fixture(scope="module")
def executable():
    return tw.compile(tw.parse(PROGRAM, "model.relay"))


@pytest.fixture
def saved(executable, tmp_path):
    executable.save(tmp_path / "model.twx")
    return tmp_path / "model.twx"


@pytest.fixture
def rebuilds(monkeypatch):
    made = []
    monkeypatch.setattr(
        compiler, "Compilation", lambda *a, **k: made.append(a) or Compilation(*a, **k)
    )
    return made


def test_a_loaded_executable_runs_without_being_compiled(executable, saved, rebuilds):
    loaded = tw.load(saved)
    assert_same_bits(loaded(*ARGS), executable(*ARGS))
    assert loaded["adder"](2)(3) == 5
    assert not rebuilds


@pytest.mark.parametrize("what", ["compiler_version", "host_machine"])
def test_another_compiler_or_cpu_rebuilds_the_same_bits(
    executable, saved, rebuilds, monkeypatch, what
):
    monkeypatch.setattr(executables, what, lambda: "another")
    assert_same_bits(tw.load(saved)(*ARGS), executable(*ARGS))
    assert len(rebuilds) == 1


def test_errors_still_quote_the_source_on_every_engine(saved):
    loaded = tw.load(saved)
    for program in (loaded, tw.interpret(loaded), tw.compile(loaded, opt_level=0)):
        with pytest.raises(tw.MatchError, match=r"(?s)model\.relay:2:17.*tanh\(nn\.dense\(@nth"):
            program([], 0)


@pytest.mark.parametrize("index", range(40))
def test_generated_programs_survive_the_file(tmp_path, index):
    module = tw.parse(generate(8, index).text)
    with (tmp_path / "program.twx").open("wb") as file:
        executables.write_executable(file, module, executables.Recipe(), None)
    with (tmp_path / "program.twx").open("r+b") as file:
        read, _, _ = executables.read_executable(mmap.mmap(file.fileno(), 0), "program.twx")
    assert same_module(read, module)


def test_a_loaded_executable_outlives_its_file_and_can_be_saved_over_it(executable, saved):
    loaded, before = tw.load(saved), saved.read_bytes()
    loaded.save(saved)
    assert len(saved.read_bytes()) == pytest.approx(len(before), rel=0.02)
    again = tw.load(saved)
    saved.unlink()
    assert_same_bits((loaded(*ARGS), again(*ARGS)), (executable(*ARGS),) * 2)


def test_a_constant_that_the_code_uses_as_it_is_is_stored_once(tmp_path):
    table = tw.const(np.arange(100_000, dtype="float32"))
    index = tw.var("i", "int32")
    tw.compile(tw.module(tw.Function([index], tw.op.take(table, index)))).save(tmp_path / "t.twx")
    assert (tmp_path / "t.twx").stat().st_size < 450_000
    assert tw.load(tmp_path / "t.twx")(77) == 77


def test_options_can_be_set_after_loading(tmp_path):
    tw.compile(tw.parse("def @main(%n: int32) -> int32 { @main(%n) + 1 }")).save(tmp_path / "a.twx")
    with pytest.raises(tw.DepthLimitError, match="limit of 50"):
        tw.load(tmp_path / "a.twx").with_options(threads=1, limits=tw.Limits(depth=50))(0)


def test_a_custom_operator_is_whatever_is_registered_when_the_file_loads(tmp_path):
    def doubled(x):
        return x + x

    def squared(x):
        return x * x

    with tw.Registry():
        tw.register_op("mine", doubled)
        tw.compile(tw.parse("def @main(%x: int32) { mine(%x) }")).save(path := tmp_path / "a.twx")
    with pytest.raises(tw.LoadError, match="calls `mine`, and no such operator is registered"):
        tw.load(path)
    with tw.Registry():
        tw.register_op("mine", squared)
        assert tw.load(path)(5) == 25


def test_a_file_cut_anywhere_is_refused_as_truncated(saved):
    whole = saved.read_bytes()
    for size in [*range(0, 140, 3), *range(140, len(whole), 997), len(whole) - 1]:
        saved.write_bytes(whole[:size])
        with pytest.raises(tw.LoadError, match=r"model\.twx is truncated"):
            tw.load(saved)


def test_a_change_anywhere_is_refused_as_damage(saved):
    whole = saved.read_bytes()
    for position in [*range(8, 130), *range(130, len(whole), 211), len(whole) - 1]:
        changed = bytearray(whole)
        changed[position] ^= 0x10
        saved.write_bytes(changed)
        with pytest.raises(tw.LoadError, match=r"model\.twx is damaged"):
            tw.load(saved)
    saved.write_bytes(whole + b"\n")
    with pytest.raises(tw.LoadError, match="damaged"):
        tw.load(saved)


def test_a_newer_file_and_a_file_of_another_kind_are_told_apart(saved):
    preamble = saved.read_bytes()[:8] + struct.pack("<I", 2)
    saved.write_bytes(preamble + struct.pack("<I", zlib.crc32(preamble)) + b"who knows what")
    with pytest.raises(tw.LoadError, match=r"(?s)version 2, which is newer.*upgrade twinvm"):
        tw.load(saved)
    saved.write_text(PROGRAM)
    with pytest.raises(tw.LoadError, match="not a saved executable"):
        tw.load(saved)


SAVER = """
import sys, twinvm
executable = twinvm.load(sys.argv[1])
print(flush=True)
while True:
    executable.save(sys.argv[1])
"""


def test_killing_a_process_while_it_saves_leaves_the_file_whole(tmp_path):
    table = np.arange(2_000_000, dtype="float32")
    tw.compile(tw.module(tw.Function([], tw.const(table)))).save(path := tmp_path / "table.twx")
    for delay in (0.004, 0.05):
        with subprocess.Popen([sys.executable, "-c", SAVER, path], stdout=subprocess.PIPE) as saver:
            assert saver.stdout.readline()
            time.sleep(delay)
            saver.kill()
        assert_same_bits(tw.load(path)(), table)


@pytest.mark.parametrize("native", [True, False])
def test_a_pickle_keeps_the_tier_and_the_limits(native):
    module = tw.parse(
        "def @main(%n: int32) -> int32 { if (%n == 0) { 0 } else { @main(%n - 1) + 2 } }"
    )
    original = tw.compile(module, native=native, limits=tw.Limits(depth=20))
    copy = pickle.loads(pickle.dumps(original))
    assert type(copy._runner.tier) is type(original._runner.tier)
    assert copy(10) == 20
    with pytest.raises(tw.DepthLimitError):
        copy(30)


def test_an_executable_can_be_sent_to_another_process(executable):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same_bits(pool.apply(executable, ARGS), executable(*ARGS))


def test_check_runs_the_code_that_was_saved(tmp_path):
    claimed, actual = (tw.parse(f"def @main(%x: int32) {{ %x * {k} }}") for k in (2, 3))
    Executable(claimed, tw.compile(actual)._runner.tier).save(tmp_path / "wrong.twx")
    tw.compile(claimed).save(tmp_path / "right.twx")
    assert tw.check(tw.load(tmp_path / "right.twx"), [5]).ok
    result = CliRunner().invoke(main, ["check", str(tmp_path / "wrong.twx"), "-i", "x=5"])
    assert result.exit_code == 1
    assert re.search("executable +result is 15 .*instead of 10", result.stdout)


def test_the_command_line_compiles_and_then_runs_what_it_saved(tmp_path, monkeypatch, rebuilds):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.relay").write_text("def @main(%x: int32) { %x * 3 }")
    assert CliRunner().invoke(main, "compile f.relay -o f.twx").exit_code == 0
    rebuilds.clear()
    assert CliRunner().invoke(main, "run f.twx -i x=14 --threads 1").stdout == "42\n"
    assert not rebuilds
    refused = CliRunner().invoke(main, "compile f.relay -o f.relay")
    assert "must end in .twx" in refused.stderr
