"""Generates a program from a module whose closures are lifted and whose primitives are kernels."""

from collections.abc import Iterable

from twinvm.ir.module import Module
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.codegen.memory import plan_memory
from twinvm.vm.codegen.ownership import count_references
from twinvm.vm.codegen.selection import Tables, select_instructions


def generate_program(module: Module, entries: Iterable[str]) -> Bytecode:
    tables = Tables(module)
    functions = {
        name: count_references(plan_memory(select_instructions(name, tables), tables.kernels.items))
        for name in module.functions
    }
    return Bytecode(
        functions,
        tuple(entries),
        module.types,
        tuple(tables.constants.items),
        tuple(tables.kernels.items),
        tuple(tables.externals.items),
    )
