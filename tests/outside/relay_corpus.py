"""Checks a folder of programs that TVM printed: `python tests/outside/relay_corpus.py FOLDER`.

A case is a folder with `program.relay`, `inputs.npz` if @main has parameters, and `expected.npz`
with the result's tensors, depth first. It must give those values, with the same bits on every
engine and after being printed and parsed again. A case named `bad-*` must get a located error.
"""

import re
from pathlib import Path

import click
import numpy as np

import twinvm as tw
from twinvm.ir.equality import same_module
from twinvm.ir.values.data import tensors

ADAPTED = ("bad-list-of-mixed-types", "bad-mixed-dtypes")
"""Relay rejects these for a bare integer literal, which twinvm makes a float."""


def check_adapted(case):
    text = (case / "program.relay").read_text("utf-8")
    bare = r"(?<=[( ])(\d+)(?=[,\n])"
    assert same_module(tw.parse(text), tw.parse(re.sub(bare, r"\1f", text, count=1))), "it differs"
    try:
        tw.parse(re.sub(bare, r"\1i32", text, count=1))
    except tw.TypeCheckError:
        return
    raise AssertionError("it was accepted with an int32")


def check_rejected(case):
    try:
        tw.load(case / "program.relay")
    except (tw.ParseError, tw.TypeCheckError) as error:
        assert error.span.line, f"the error has no place: {error}"
    else:
        raise AssertionError("it was accepted")


def check_accepted(case, only_interpret):
    module = tw.load(case / "program.relay")
    assert same_module(module, tw.parse(str(module))), "printing and parsing changes it"
    inputs = dict(np.load(case / "inputs.npz")) if (case / "inputs.npz").exists() else {}
    if only_interpret:
        result = tw.interpret(module)(**inputs)
    else:
        report = tw.check(module, inputs)
        assert report.ok and not report.error, str(report)
        result = report.result
    found, expected = tensors(result), np.load(case / "expected.npz")
    assert len(found) == len(expected), f"{len(found)} tensors instead of {len(expected)}"
    for index, tensor in enumerate(found):
        if tensor.dtype.kind == "f":
            rtol, atol = (1e-2, 1e-2) if tensor.dtype == np.float16 else (1e-4, 1e-5)
            np.testing.assert_allclose(tensor, expected[str(index)], rtol, atol, strict=True)
        else:
            np.testing.assert_array_equal(tensor, expected[str(index)], strict=True)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", default="", metavar="REGEX", help="Just the cases whose names match.")
@click.option("--only-interpret", is_flag=True, help="Leave out the VM.")
def main(folder, only, only_interpret):
    cases = sorted(path.parent for path in folder.glob("*/program.relay"))
    cases = [case for case in cases if re.search(only, case.name)]
    failures = 0
    for case in cases:
        try:
            if case.name in ADAPTED:
                check_adapted(case)
            elif case.name.startswith("bad-"):
                check_rejected(case)
            else:
                check_accepted(case, only_interpret)
        except Exception as error:
            failures += 1
            click.echo(f"{case.name}: {type(error).__name__}: {error}")
    click.echo(f"{len(cases) - failures} of {len(cases)} cases pass")
    raise SystemExit(failures > 0 or not cases)


if __name__ == "__main__":
    main()
