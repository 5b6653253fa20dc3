"""Writes docs/operators.md from the operators' declarations."""

import inspect
import sys
from pathlib import Path

from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.tools.manual import operator_description, operator_heading

REFERENCE = Path(__file__).parents[2] / "docs" / "operators.md"

INTRODUCTION = """\
# Operators

Every built-in operator, by family. Names and attributes are Relay's wherever Relay has the
operator. [Numerics](numerics.md) gives the exact bits of the results.

In a signature, `[x]` is an optional argument and `(x...)` a tuple of tensors. Attributes follow the
arguments, with their defaults; `name=…` has none. The dtypes listed are those of the first
argument. Dtypes are never promoted, and narrow floats are computed in float32 and rounded once.

A call whose sizes cannot fit is a type error if that is known when the program is checked, and a
`ShapeError` when it runs otherwise. Ranks and sizes have [limits](limits.md#limits-on-a-program).
In text, some operators also take [NumPy's forms of call](language.md#attributes).

This page is generated from the declarations in `ir/ops/library`, as
[Adding an operator](architecture.md#adding-an-operator) describes.
"""

TITLES = {"erf": "Error function", "dynamic": "Dynamic forms", "qnn": "Quantized layers"}


def reference_text():
    families = {}
    for operator in built_in_operators().values():
        families.setdefault(operator.definition.__module__, []).append(operator)
    titled = sorted((_title(name), name) for name in families)
    parts = [INTRODUCTION, _index(titled, families)]
    for title, name in titled:
        parts.append(f"## {title}\n\n{inspect.getdoc(sys.modules[name])}\n")
        parts += map(_entry, families[name])
    return "\n".join(parts)


def _title(module_name):
    last = module_name.rpartition(".")[2]
    return TITLES.get(last, last.capitalize())


def _index(titled, families):
    rows = [
        f"| [{title}](#{title.lower().replace(' ', '-')}) | "
        f"{' '.join(f'`{each.name}`' for each in families[name])} |\n"
        for title, name in titled
    ]
    return "| Family | Operators |\n|---|---|\n" + "".join(rows)


def _entry(operator):
    assert inspect.getdoc(operator.definition), f"{operator} has no docstring"
    heading, description = operator_heading(operator), operator_description(operator)
    return f"### {operator.name}\n\n```text\n{heading}\n```\n\n{description}\n"
