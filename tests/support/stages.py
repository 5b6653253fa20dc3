"""Looks inside the compiler, with the IR checked after every pass."""

from engines import EVERY_LEVEL, as_module, run_everywhere

from twinvm.ir.nodes import PrimCall
from twinvm.ir.walk import all_bindings
from twinvm.vm.compiler import Compilation
from twinvm.vm.optimizations import AT_LEVEL
from twinvm.vm.passes.check import check_after_pass


def stages(program, opt_level=2):
    return Compilation(as_module(program), opt_level, after_pass=check_after_pass)


def nodes(module, kind, function="main"):
    values = (binding.value for binding in all_bindings(module.functions[function].body))
    return [value for value in values if isinstance(value, kind)]


def primitives(program, opt_level=2):
    """The names of the primitives that are left in `@main`."""
    return [call.primitive.name for call in nodes(stages(program, opt_level).optimized, PrimCall)]


def run_at_every_level(program, *args):
    module = as_module(program)
    for level in range(len(AT_LEVEL)):
        assert stages(module, level).kernels.functions
    return run_everywhere(module, *args, engines=EVERY_LEVEL)
