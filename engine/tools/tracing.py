"""Watches a program run, an operator or an instruction at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from twinvm.base.diagnostics import printable
from twinvm.base.errors import RunError
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.operators import Tensors
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module
from twinvm.ir.nodes import OpCall
from twinvm.ir.types import TensorType
from twinvm.ir.values.data import Value, distinct_tensors
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.tools.display import summarise
from twinvm.tools.stages import compilation_of
from twinvm.vm.options import VmOptions

if TYPE_CHECKING:
    from twinvm.vm.step.stepper import Step

Log: TypeAlias = Callable[[str], None]

_DEEPEST_INDENT = 20


class Oddity(NamedTuple):
    """A kind of float that a run can stop at."""

    name: str
    test: Callable[[Array], Array]

    def is_in(self, value: Value) -> bool:
        return any(self.test(tensor).any() for tensor in distinct_tensors(value))


NAN, INFINITY = Oddity("a NaN", np.isnan), Oddity("an infinity", np.isinf)


def traced_operators(
    module: Module, limits: Limits, log: Log | None, stop_on: Sequence[Oddity] = ()
) -> Program:
    """The interpreter, telling `log` of each operator's result."""

    def observe(call: OpCall, args: Sequence[Tensors], result: Tensors) -> None:
        if log:
            log(f"{printable(str(call.span))}  {call.operator} = {summarise(result)}")
        for oddity in stop_on:
            if oddity.is_in(result):
                inherited = f"passes on {oddity.name} from an input or constant"
                verb = inherited if oddity.is_in(args) else f"makes {oddity.name}"
                given = "; ".join(map(summarise, args))
                raise RunError(f"`{call.operator}` {verb}", call.span, f"it was given {given}")

    return Interpreter(module, limits, observe)


def traced_instructions(
    module: Module, limits: Limits, log: Log, options: VmOptions | None = None
) -> Program:
    """The step tier, telling `log` of each instruction and of the tensors that it computes."""
    from twinvm.vm.boundary.settings import RunOptions
    from twinvm.vm.bytecode.disassembler import instruction_text
    from twinvm.vm.bytecode.instructions import Append, GetField, LoadConstant, Reshape
    from twinvm.vm.bytecode.operands import Role
    from twinvm.vm.executable import Executable
    from twinvm.vm.step.tier import StepTier

    options = options or VmOptions()
    compilation = compilation_of(module, options)

    def observe(step: Step) -> None:
        instruction = step.instruction
        has_value = isinstance(instruction, Append | GetField | LoadConstant | Reshape)
        written = instruction.operands(Role.DEFINE if has_value else Role.WRITE_BUFFER)
        scratch = getattr(instruction, "scratch", ())
        shown = [each for each in written if isinstance(each.type, TensorType)]
        values = "; ".join(summarise(step.read(each)) for each in shown if each not in scratch)
        indent = "  " * min(step.depth - 1, _DEEPEST_INDENT)
        text = instruction_text(instruction, compilation.bytecode)
        place = f"@{step.function.name}+{step.pc}"
        log(printable(f"{indent}{place}  {text}") + f"  => {values}" * bool(values))

    tier = StepTier.load(compilation.bytecode, compilation.machine, observe)
    return Executable(module, tier, RunOptions(threads=options.threads, limits=limits))
