"""Trains the examples every way, and compares the digests of their weights.

    python tests/outside/training.py [digits] [phrases]

The interpreter and the emulator take a short run. This fails if the AArch64 tools are missing.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from c_programs import OTHER_MACHINES, Case, differences

import twinvm as tw
from examples import train

SHORT, LEAST_ACCURACY = 5, 0.97
WAYS = {
    "1 thread": {"threads": 1},
    "2 threads": {"threads": 2},
    "-O0": {"threads": 1, "opt_level": 0},
    "baseline x86-64": {"threads": 1, "target": tw.Target(cpu="x86-64")},
}


def repeats(task):
    module, digests = train.load(task), set()
    full, short = (train.arguments(task, 0, steps) for steps in (train.STEPS[task], SHORT))
    for way, options in WAYS.items():
        program = tw.compile(module, **options)
        weights = program(*full)
        accuracy = train.accuracy(task, program, weights)
        digests.add(tw.digest(weights))
        print(f"{task}, {way}: {accuracy:.1%}, {tw.digest(weights)}", flush=True)
    agrees = tw.digest(program(*short)) == tw.digest(tw.interpret(module)(*short))
    print(f"{task}, {SHORT} steps: the interpreter {'agrees' if agrees else 'DIFFERS'}", flush=True)
    toolchain = OTHER_MACHINES["aarch64"]
    if toolchain.lack:
        sys.exit(toolchain.lack)
    with tempfile.TemporaryDirectory() as folder:
        found = differences([Case.of(module, short, task, toolchain)], toolchain, Path(folder))
    print(f"{task}, {SHORT} steps: AArch64 {found.get(task, 'agrees')}", flush=True)
    return len(digests) == 1 and accuracy >= LEAST_ACCURACY and agrees and not found


if __name__ == "__main__":
    outcomes = [repeats(task) for task in sys.argv[1:] or train.STEPS]
    sys.exit(not all(outcomes))
