"""Exports programs, runs them from C on other machines, and compares with the interpreter.

    python tests/outside/exports.py [--count 300] [--seed 0] [--machine NAME]... [MODEL]...

Unlike the test suite, this fails if a cross compiler or an emulator is missing.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from c_programs import OTHER_MACHINES, SANITIZED, Case, differences
from exported_cases import fuzzer_cases, network_case

import twinvm as tw
from twinvm.fuzz.compare.inputs import InputRecipe
from twinvm.ir.values.signature import global_signature

MACHINES = {"sanitized": SANITIZED, **OTHER_MACHINES}


def model_case(path, toolchain):
    module = tw.load(path)
    args = InputRecipe(global_signature(module, "main")).arguments()
    return Case.of(module, args, path.stem, toolchain)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path, help="files to export as well")
    parser.add_argument("--count", type=int, default=300, help="how many fuzzer programs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--machine", action="append", choices=MACHINES)
    options = parser.parse_args()
    failed = False
    for name in options.machine or MACHINES:
        toolchain = MACHINES[name]
        if toolchain.lack:
            sys.exit(f"{name}: {toolchain.lack}")
        cases = [
            network_case(toolchain),
            *(model_case(path, toolchain) for path in options.models),
            *itertools.islice(fuzzer_cases(options.seed, toolchain), options.count),
        ]
        with tempfile.TemporaryDirectory() as folder:
            found = differences(cases, toolchain, Path(folder))
        on_heap = sum(case.export.workspace_size is None for case in cases)
        failing = sum(case.expected.error is not None for case in cases)
        summary = f"{on_heap} use the heap, {failing} fail as they should"
        print(f"{name}: {len(cases) - len(found)} of {len(cases)} match ({summary})", flush=True)
        for program, difference in found.items():
            print(f"  {program}: {difference}")
        failed |= bool(found)
    sys.exit(failed)


if __name__ == "__main__":
    main()
