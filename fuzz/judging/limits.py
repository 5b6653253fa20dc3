"""Holds the VM's limits to what a run truly uses."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import attrs
import numpy as np

from twinvm.base.errors import DepthLimitError, LimitError, MemoryLimitError, RunError
from twinvm.base.source import NOWHERE
from twinvm.fuzz.generation.programs import FUEL, Sample
from twinvm.fuzz.judging.machines import Machines
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.ir.module import Module
from twinvm.ir.ops.printing import silenced
from twinvm.ir.values.data import Value
from twinvm.ir.values.limits import DEFAULT_DEPTH, Limits
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.executable import Executable
from twinvm.vm.native.heat import repeating_functions
from twinvm.vm.step.stepper import Step
from twinvm.vm.step.tier import StepTier

_MARGIN = 16
_SMALL_OBJECTS = 8192
"""Bytes by which the tiers may differ, since machine code keeps some objects as static data."""
_MOST_ROOM = 4
"""How many times its size a growing tensor may take, unless the limit cannot afford that."""
_DEEP = DEFAULT_DEPTH - 100
_ENDLESS = 1 << 30
_BRIEF = Limits(timeout=0.001, memory=64 << 20)
_SECONDS_TO_STOP = 1
_MAY_END_A_RUN = (
    *(op.Allocate, op.Recycle, op.Reshape, op.Append, op.Compact),
    *(op.CallKernel, op.CallExternal, op.Call, op.CallClosure, op.TailCall, op.TailCallClosure),
    *(op.Require, op.Check, op.Fail),
)


def far_within(limits: Limits) -> Limits:
    """What the interpreter runs within these has no reason to reach `limits` on the VM."""
    stated = attrs.asdict(limits).items()
    return Limits(**{name: value and value / _MARGIN for name, value in stated})


@silenced()
def complaint_about_limits(vms: Machines, setup: VmSetup, sample: Sample) -> str | None:
    """For a program that `setup` has already run within the limits."""
    return next(filter(None, _complaints(vms, setup, sample)), None)


def _complaints(vms: Machines, setup: VmSetup, sample: Sample) -> Iterator[str | None]:
    yield _unplaced(vms.compilation(setup).bytecode)
    if not setup.native:
        natives = [vms.executable(twin)] if (twin := vms.native_twin(setup)) else []
        yield _misplaced(vms.module, vms.step_tier(setup), natives, sample.inputs)
    elif FUEL in sample.inputs:
        # Stacks are sized for optimised code. Without recursion, fuel only makes kernels long.
        if not setup.hasty and repeating_functions(vms.compilation(setup).bytecode):
            yield _shallow(vms.executable(setup), sample.inputs, vms.limits)
        for inputs in (sample.inputs, *sample.further_inputs):
            yield _unstoppable(vms.executable(setup), inputs)


def _unplaced(program: Bytecode) -> str | None:
    """A limit may be reached at any of these, which is too many places to make it happen."""
    for each in program.instructions():
        if isinstance(each, _MAY_END_A_RUN) and each.span == NOWHERE:
            return f"a run that ends at `{op.mnemonic(type(each))}` cannot say where it was"
    return None


def _misplaced(
    module: Module, tier: StepTier, natives: Sequence[Executable], inputs: Mapping[str, Value]
) -> str | None:
    """Measures a run on the step tier, and sets limits just above and below what it used."""
    depths, used = [], []

    def observe(step: Step) -> None:
        depths.append(step.depth)
        used.append(step.bytes_in_use)

    try:
        Executable(module, attrs.evolve(tier, observer=observe))(**inputs)
    except RunError:
        return None
    depth, growth = max(depths), max(used) - used[0]
    trials: dict[Limits, type[LimitError] | None] = {
        Limits(depth=depth, memory=2 * max(used) + _SMALL_OBJECTS): None
    }
    if depth > 1:
        trials[Limits(depth=depth - 1)] = DepthLimitError
    code = tier.program.instructions()
    needed = growth // _MOST_ROOM if any(isinstance(x, op.Append) for x in code) else growth
    if needed > 2 * _SMALL_OBJECTS:
        trials[Limits(memory=needed // 2)] = MemoryLimitError
    for executable in (Executable(module, tier), *natives):
        for limits, wanted in trials.items():
            error = _limit_reached(executable, limits, inputs)
            if (type(error) if error else None) is not wanted:
                run = f"a run that nests {depth} calls and holds {max(used):,} bytes"
                return (
                    f"under {limits}, {run} gives {type(error).__name__ if error else 'a result'}"
                )
            if error and error.span == NOWHERE:
                return f"a {type(error).__name__} does not say where the run was"
    return None


def _shallow(executable: Executable, inputs: Mapping[str, Value], limits: Limits) -> str | None:
    """Gives a program far more fuel than the interpreter could get through."""
    deep = attrs.evolve(limits, depth=DEFAULT_DEPTH, timeout=None)
    error = _limit_reached(executable, deep, _fuelled(inputs, _DEEP))
    return f"with %{FUEL} at {_DEEP:,}, {error.message}" if error else None


def _unstoppable(executable: Executable, inputs: Mapping[str, Value]) -> str | None:
    start = time.thread_time()
    _limit_reached(executable, _BRIEF, _fuelled(inputs, _ENDLESS))
    if time.thread_time() - start > _SECONDS_TO_STOP:
        return f"with %{FUEL} at {_ENDLESS:,}, the run goes on long past its timeout"
    return None


def _fuelled(inputs: Mapping[str, Value], amount: int) -> Mapping[str, Value]:
    return {**inputs, FUEL: np.array(amount, "int32")}


def _limit_reached(
    executable: Executable, limits: Limits, inputs: Mapping[str, Value]
) -> LimitError | None:
    try:
        with suppress(RunError):
            executable.with_options(limits=limits)(**inputs)
    except LimitError as error:
        return error
    return None
