"""Runs a program on every engine and insists on the same bits."""

import numpy as np
import pytest

import twinvm as tw
from twinvm.fuzz.compare.bits import first_difference
from twinvm.fuzz.compare.checking import compare_engines
from twinvm.fuzz.compare.engines import INTERPRETER, Engine, every_vm
from twinvm.ir.values.signature import arrange_arguments, global_signature
from twinvm.vm.options import VmOptions

EVERY_LEVEL = [Engine(f"vm -O{level}", VmOptions(opt_level=level)) for level in range(3)]


def as_module(program):
    return tw.parse(program) if isinstance(program, str) else program


def run_everywhere(program, *args, engines=None, **keywords):
    """The result of `@main` in a text or module, or its error, which all engines must agree on."""
    module = as_module(program)
    args = arrange_arguments(global_signature(module, "main"), args, keywords)
    report = compare_engines(module, args, every_vm() if engines is None else engines)
    assert report.ok, str(report)
    if report.error:
        raise report.error
    return report.result


def assert_same_bits(found, expected):
    """Equal structure, dtypes, shapes and bits. NumPy scalars stand for arrays of rank 0."""
    difference = first_difference(expected, found)
    assert difference is None, str(difference)


def plain(value):
    """A result with its arrays as Python numbers and lists, to compare with `==`."""
    if isinstance(value, tw.Data):
        return tw.Data(value.constructor, *map(plain, value.fields))
    return value.tolist() if isinstance(value, np.ndarray) else type(value)(map(plain, value))


def _builder(engine):
    return lambda program, limits=None: engine.prepare(as_module(program), limits or tw.Limits())


on_each_engine = pytest.mark.parametrize(
    "build", [pytest.param(_builder(e), id=e.name) for e in (INTERPRETER, *every_vm()[:2])]
)
"""Runs a test once per engine and tier. `build(text or module, limits=None)` gives the program."""
