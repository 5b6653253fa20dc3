"""The ways to run a module, and what comes of one run."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING

import attrs

from twinvm.base.errors import ArgumentError, Error, LimitError, RunError
from twinvm.fuzz.compare.audits import inputs_unchanged, require_own_result, require_repeatable
from twinvm.fuzz.compare.bits import Difference, Tolerance, first_difference
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.machine import Observer, Perform
from twinvm.ir.module import Module
from twinvm.ir.ops.printing import printing_to
from twinvm.ir.target import Target, as_target
from twinvm.ir.values.data import Value
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.vm.options import VmOptions

if TYPE_CHECKING:
    from twinvm.vm.executable import Executable


@attrs.frozen
class Outcome:
    """A result, or the error raised instead."""

    value: Value = None
    error: Error | None = None
    printed: str = ""
    """What the program printed, which nobody has been shown."""

    @classmethod
    def of(cls, run: Callable[[], Value]) -> Outcome:
        text = io.StringIO()
        try:
            with printing_to(text.write):
                return cls(run(), printed=text.getvalue())
        except Error as error:
            return cls(error=error.with_traceback(None), printed=text.getvalue())

    @property
    def is_inconclusive(self) -> bool:
        return isinstance(self.error, LimitError)

    def differs_from(
        self, reference: Outcome, tolerance: Tolerance | None = None
    ) -> Difference | None:
        """Failures agree if they are the program's or its caller's, of one class and span."""
        ours, theirs = self.error, reference.error
        if self.is_inconclusive or (
            reference.is_inconclusive and isinstance(ours, RunError | None)
        ):
            return None
        if ours is None and theirs is None:
            difference = first_difference(reference.value, self.value, tolerance)
            return difference or (None if tolerance else self._misprint(reference))
        is_own = isinstance(ours, RunError | ArgumentError)
        if is_own and ours and theirs and (type(theirs), theirs.span) == (type(ours), ours.span):
            return None if tolerance else self._misprint(reference)
        return Difference("the outcome", reference._summary(), self._summary())

    def _misprint(self, reference: Outcome) -> Difference | None:
        lines = zip_longest(reference.printed.split("\n"), self.printed.split("\n"))
        for number, (theirs, ours) in enumerate(lines, 1):
            if ours != theirs:
                return Difference(f"printed line {number}", repr(theirs), repr(ours))
        return None

    def _summary(self) -> str:
        if self.error is None:
            return "a result"
        return f"{type(self.error).__name__} at {self.error.span} ({self.error.message})"


@attrs.frozen
class Engine:
    name: str
    prepare: Callable[[Module, Limits], Program]
    tolerance: Tolerance | None = None
    poisons: bool = False
    """Whether it is the VM, and is to be run again with its memory poisoned and guarded."""

    def run(
        self,
        module: Module,
        args: Sequence[object],
        function: str,
        limits: Limits,
        use: Callable[[Value], Value] = lambda result: result,
    ) -> Outcome:
        """The outcome's value is what `use` makes of the result."""

        def call(program: Program) -> Value:
            return use(program[function](*args))

        def audited() -> Value:
            program = self.prepare(module, limits)
            with inputs_unchanged(args):
                result = call(program)
                if self.poisons:
                    from twinvm.vm.executable import Executable, poisoned

                    assert isinstance(program, Executable)
                    require_own_result(result, args)
                    require_repeatable(result, lambda byte: call(poisoned(program, byte)))
            return result

        return Outcome.of(audited)


@attrs.frozen
class _AlreadyCompiled(VmOptions):
    """Other modules, such as those that locate a fault, are compiled as this one was."""

    executable: Executable = attrs.field(kw_only=True)

    def __call__(self, module: Module, limits: Limits) -> Program:
        if module is self.executable.module:
            return self.executable.with_options(limits=limits)
        return super().__call__(module, limits)


INTERPRETER = Engine("interp", Interpreter)


def interpreter_with(perform: Perform, observer: Observer | None) -> Engine:
    return Engine(INTERPRETER.name, partial(Interpreter, observer=observer, perform=perform))


def engines_to_check(
    subject: Module | Program, target: str | Target, sample: bool = False
) -> list[Engine]:
    """Every VM, or for a `sample` only the default one; and an executable as it is."""
    from twinvm.vm.executable import Executable

    engines = every_vm(as_target(target))[: 1 if sample else None]
    if not isinstance(subject, Executable):
        return engines
    recipe = subject._recipe
    # One that was loaded without its target's implementations has none of them to check.
    own = recipe.target if recipe.has_users_implementations else as_target(recipe.target)
    options = _AlreadyCompiled(recipe.opt_level, target=own, executable=subject)
    return [*engines, Engine("executable", options)]


def every_vm(target: Target | None = None) -> list[Engine]:
    """Between them, these use both tiers, one thread and many, and all passes and none."""
    target = target or Target()
    return [
        Engine("vm", VmOptions(target=target), poisons=True),
        Engine("step", VmOptions(target=target, native=False)),
        Engine("vm -O0, 1 thread", VmOptions(opt_level=0, threads=1, target=target)),
    ]
