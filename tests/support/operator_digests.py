"""The recorded digests of operators' results, and the frozen calls that they are the results of.

Both files have a line for each operator and dtype. In `digests.txt` it goes on with a digest of
the calls and one of their results, and in `digest_calls.txt` with the calls, as a Python literal.
A call is drawn from the fuzzer's recipe once, when it is recorded, and never again.
"""

import ast
import hashlib
import re
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
from operator_cases import Call, draw_call

import twinvm as tw
from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.operators.cases import Case, Operand, Size
from twinvm.fuzz.operators.values import Edges

DIGESTS = Path(__file__).parents[1] / "ir" / "ops" / "digests.txt"
CALLS = DIGESTS.with_name("digest_calls.txt")
_KINDS = [
    (Size.SMALL, Edges.ALL, "digest"),
    (Size.ODD, Edges.MILD, "digest"),
    (Size.ODD, Edges.ALL, "digest of edge cases"),
]


@cache
def read_table(path):
    """The rest of each line, by its operator's name and dtype."""
    rows = (line.split(" ", 2) for line in path.read_text().splitlines())
    return {(name, dtype): rest for name, dtype, rest in rows}


def write_table(path, table):
    rows = sorted(table.items(), key=lambda row: row[0][0])
    path.write_text("".join(f"{name} {dtype} {rest}\n" for (name, dtype), rest in rows))


def freeze_calls(operator, dtype):
    """New calls, each as: how many words of its seed's stream to skip, arguments, attributes."""
    cases = [draw_call(operator, dtype, size, seed=seed).case for size, _, seed in _KINDS]
    calls = [
        (0, case.grouped(list(map(_frozen, case.operands))), case.attributes) for case in cases
    ]
    return re.sub(r"\binf\b", "1e999", repr(calls))


def _frozen(operand):
    """Its shape, its dtype, and either a list of its elements or the range to draw them from."""
    values = operand.usual if operand.value is None else operand.value.ravel().tolist()
    return [operand.shape, operand.dtype, values]


def _thawed(argument):
    if isinstance(argument, tuple):
        return tuple(map(_thawed, argument))
    shape, dtype, values = argument
    if isinstance(values, list):
        return Operand(shape, dtype, np.array(values, dtype).reshape(shape))
    return Operand(shape, dtype, usual=values)


@ieee_environment()
def digests_of(operator, dtype, frozen):
    """A digest of the `frozen` calls' inputs, and one of their results."""
    calls = []
    for kind, (skipped, args, attributes) in zip(_KINDS, ast.literal_eval(frozen), strict=True):
        size, edges, seed = kind
        rng = Random(f"{operator.name} {dtype} {size.value} {seed}")
        rng.randbytes(4 * skipped)
        case = Case(operator, tuple(map(_thawed, args)), attributes)
        calls.append(Call(case, [each.values(rng, edges) for each in case.operands]))
    described = [f"{call.case.attributes} {tw.digest(call.inputs)}" for call in calls]
    given = hashlib.sha256("".join(described).encode()).hexdigest()
    return f"{given[:8]} {tw.digest([call.evaluate() for call in calls])[:16]}"
