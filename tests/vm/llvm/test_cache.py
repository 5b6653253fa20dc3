import hashlib
import subprocess
import sys
import threading

import numpy as np
import pytest

import twinvm as tw
from twinvm.vm.compiler import Compilation
from twinvm.vm.decisions import recording
from twinvm.vm.kernels import recall
from twinvm.vm.kernels.schedules.table import schedule
from twinvm.vm.llvm import batch, workers
from twinvm.vm.llvm.cache import Cache
from twinvm.vm.llvm.machine import host_machine, machine_for
from twinvm.vm.llvm.objects import Effort, Unit, compile_unit

UNITS = [Unit(f"define i32 @f() {{ ret i32 {number} }}") for number in range(4)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TWINVM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """The units that this process has handed to LLVM."""
    units = []
    monkeypatch.setattr(
        workers,
        "compile_unit",
        lambda unit, machine: units.append(unit) or compile_unit(unit, machine),
    )
    return units


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def key(number):
    return hashlib.sha256(b"%d" % number).digest()


def test_a_program_is_compiled_once(folder, compiled):
    module = tw.parse("def @main(%x: Tensor[(n), int32]) { sum(%x * 37) }")
    assert tw.compile(module)([1, 2]) == 111
    assert compiled
    compiled.clear()
    assert tw.compile(module)([1, 2]) == 111
    assert not compiled


def layer(weights):
    x = tw.var("x", shape=("n", 40), dtype="float32")
    return tw.module(tw.Function([x], tw.op.nn.relu(x @ tw.const(weights))))


@pytest.fixture
def scheduled(monkeypatch):
    """The names of the kernels whose loops this process has written."""
    names = []
    monkeypatch.setattr(recall, "schedule", lambda *args: names.append(args[0]) or schedule(*args))
    return names


def test_a_formula_is_scheduled_once_whatever_its_weights(folder, scheduled):
    decisions = [set(), set()]
    for seed, made in enumerate(decisions):
        x, weights = np.random.default_rng(seed).standard_normal((2, 40, 40), np.float32)
        with recording(made):
            result = tw.compile(layer(weights))(x)
        assert result.tobytes() == tw.interpret(layer(weights))(x).tobytes()
    assert len(scheduled) == 1
    assert "schedule: tiled matmul" in decisions[0]
    assert decisions[0] == decisions[1]


def test_a_formula_is_scheduled_anew_for_other_facts_cpus_or_source(folder, scheduled, monkeypatch):
    def text(weight=1.0, triple=None):
        module = layer(np.full((40, 40), weight, np.float32))
        (kernel,) = Compilation(module, target=tw.Target(triple=triple)).bytecode.kernels
        return kernel.text

    assert text() == text(2.0) != text(triple="aarch64-linux-gnu")
    text(np.inf)
    monkeypatch.setattr(recall, "_VERSION", "another")
    text()
    assert len(scheduled) == 4


def test_the_cpu_the_options_and_the_version_are_part_of_the_key(folder, compiled, monkeypatch):
    batch.compile_units([UNITS[0], UNITS[0]], host_machine())
    batch.compile_units([UNITS[0]], machine_for("aarch64-linux-gnu"))
    batch.compile_units([Unit(UNITS[0].text, Effort.LEAST)], host_machine())
    monkeypatch.setattr(batch, "_back_end", lambda: "another")
    batch.compile_units([UNITS[0]], host_machine())
    assert len(compiled) == len(entries(folder)) == 4


def test_damaged_entries_are_compiled_again_and_mended(folder, compiled):
    objects = batch.compile_units(UNITS, host_machine())
    emptied, cut, flipped, swapped = entries(folder)
    swapped.write_bytes(emptied.read_bytes())
    emptied.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-1])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\xff")
    for expected in (len(UNITS), 0):
        compiled.clear()
        assert batch.compile_units(UNITS, host_machine()) == objects
        assert len(compiled) == expected


def test_a_folder_that_cannot_be_written_is_done_without(folder):
    folder.write_text("a file, since permissions do not stop root")
    assert tw.compile(tw.parse("def @main(%x: int32) { %x * 41 }"))(2) == 82


def test_a_size_of_zero_turns_the_cache_off(folder, monkeypatch):
    monkeypatch.setenv("TWINVM_CACHE_SIZE", "0")
    assert batch.compile_units(UNITS, host_machine())
    assert not folder.exists()
    monkeypatch.setenv("TWINVM_CACHE_SIZE", "big")
    with pytest.raises(tw.ArgumentError, match="TWINVM_CACHE_SIZE"):
        batch.compile_units(UNITS, host_machine())


def test_the_least_recently_used_entries_make_room_and_other_files_stay(folder):
    cache = Cache(folder, 64 * 4000)
    cache.put(key(0), b"in use")
    bystander = entries(folder)[0].with_name("notes.txt")
    bystander.write_text("mine")
    for number in range(1, 1000):
        cache.put(key(number), bytes(1000))
        assert cache.get(key(0)) == b"in use"
    assert sum(path.stat().st_size for path in entries(folder)) <= cache.size
    assert cache.get(key(999))
    assert bystander.exists()


FILLER = """
import hashlib, itertools, pathlib, sys
from twinvm.vm.llvm.cache import Cache
cache = Cache(pathlib.Path(sys.argv[1]), 64 << 20)
for round in itertools.count():
    key = hashlib.sha256(b"%d" % (round % 200)).digest()
    assert cache.get(key) in (None, key * 8000)
    cache.put(key, key * 8000)
    if round == 250:
        print(flush=True)
"""


def test_processes_that_share_the_cache_and_are_killed_leave_only_whole_entries(folder):
    command = [sys.executable, "-c", FILLER, str(folder)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as first,
        subprocess.Popen(command, stdout=subprocess.PIPE) as second,
    ):
        started = [filler.stdout.readline() for filler in (first, second)]
        running = [filler.poll() is None for filler in (first, second)]
        first.kill()
        second.kill()
    assert all(started + running)
    named = [number for number in range(200) if any(folder.glob(f"*/{key(number).hex()}*"))]
    assert named
    assert all(Cache(folder).get(key(number)) == key(number) * 8000 for number in named)


def compile_while_a_helper_catches_up(monkeypatch):
    """Stalls after this process's first unit, until the helper has done all that it will."""
    monkeypatch.setattr(workers, "_helpers_wanted", lambda units: 1)
    before = set(threading.enumerate())
    results = workers.compile_in_parallel(UNITS, host_machine())
    first = next(results)
    for feeder in set(threading.enumerate()) - before:
        feeder.join(60)
    assert dict([first, *results]) == {unit: compile_unit(unit, host_machine()) for unit in UNITS}


def test_a_helper_process_gives_the_same_code(monkeypatch, compiled):
    compile_while_a_helper_catches_up(monkeypatch)
    assert len(compiled) == 1


@pytest.mark.parametrize(
    "start", ["pass", "print('noise')", "import os; os.write(1, b'N.'); os.read(0, 1)"]
)
def test_work_that_a_helper_drops_is_done_here(monkeypatch, compiled, start):
    monkeypatch.setattr(workers, "_START", start)
    compile_while_a_helper_catches_up(monkeypatch)
    assert len(compiled) == len(UNITS)
