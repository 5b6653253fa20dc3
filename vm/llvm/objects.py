"""Compiles LLVM text to object code. Callers go through `batch`, which caches it."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import attrs
import llvmlite.binding as llvm

from twinvm.base.errors import CompileError, InternalError
from twinvm.vm.llvm.machine import Machine


class Effort(enum.IntEnum):
    """How hard LLVM tries. It decides speed, never bits."""

    LEAST = 0
    """Time linear in the text, however large its functions."""
    LIGHT = 1
    """For code that is written as it should run. Nothing is unrolled, or moved out of a loop."""
    LOCAL = 2
    """For code that is already vectorised and unrolled, and has no calls to inline."""
    NORMAL = 3
    VECTORIZE = 4


@attrs.frozen(repr=False)
class Unit:
    """One module. With a machine, it is all that its object code depends on."""

    text: str
    effort: Effort = Effort.NORMAL


def compile_unit(unit: Unit, machine: Machine) -> bytes:
    """A position-independent object file."""
    with _optimized(unit, machine) as (module, target):
        code: bytes = target.emit_object(module)
        return code


def assembly_text(unit: Unit, machine: Machine) -> str:
    with _optimized(unit, machine) as (module, target):
        return str(target.emit_assembly(module))


def optimized_text(unit: Unit, machine: Machine) -> str:
    with _optimized(unit, machine) as (module, _):
        return str(module)


@contextmanager
def _optimized(unit: Unit, machine: Machine) -> Iterator[tuple[Any, Any]]:
    target = target_machine(machine, unit.effort is not Effort.LEAST)
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{target.target_data}"\n'
    # The global context would keep every type and constant for ever.
    with llvm.create_context() as context:
        try:
            module = llvm.parse_assembly(header + unit.text, context)
        except RuntimeError as error:
            raise InternalError(f"the generated LLVM text is malformed: {error}") from None
        with module:
            _verify(module)
            _run_passes(module, target, unit.effort)
            yield module, target


def _verify(module: Any) -> None:
    """Later stages would abort the process."""
    try:
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"the generated LLVM text is invalid: {error}") from None


def _run_passes(module: Any, target: Any, effort: Effort) -> None:
    if effort is Effort.LEAST:
        return
    vectorizes = effort is Effort.VECTORIZE
    with llvm.create_pipeline_tuning_options(3 if vectorizes else 1) as options:
        options.loop_vectorization = options.slp_vectorization = vectorizes
        options.loop_interleaving = options.loop_unrolling = vectorizes
        with llvm.create_pass_builder(target, options) as builder:
            if effort is Effort.LOCAL:
                passes = builder.getFunctionPassManager()
                parts = [each for each in module.functions if not each.is_declaration]
            elif effort is Effort.LIGHT:
                passes, parts = _light_passes(), [module]
            else:
                passes, parts = builder.getModulePassManager(), [module]
            for part in parts:
                passes.run(part, builder)
            # `close` finds an empty `_dispose` in the other base class, and leaks the pipeline.
            llvm.NewPassManager._dispose(passes)
            passes.detach()


def _light_passes() -> Any:
    """Combining instructions would move address arithmetic back into loops, so it is left out."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_dead_code_elimination_pass()
    passes.add_simplify_cfg_pass()
    return passes


@cache
def target_machine(machine: Machine, optimizes: bool = True) -> Any:
    _register_targets()
    try:
        target = llvm.Target.from_triple(machine.triple)
    except RuntimeError:
        raise CompileError(f"LLVM has no target for the triple `{machine.triple}`") from None
    return target.create_target_machine(
        machine.cpu,
        machine.features,
        opt=2 if optimizes else 0,
        reloc="static" if "-none-" in machine.triple else "pic",
        codemodel="default",
    )


@cache
def _register_targets() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
