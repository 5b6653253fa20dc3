"""A compiled program, ready to call."""

from __future__ import annotations

import io
import os
from functools import partial
from typing import IO

import attrs

from twinvm.base.files import as_path, check_suffix, writing
from twinvm.ir.module import Module
from twinvm.ir.target import Target
from twinvm.ir.values.limits import Limits, as_limits
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.signature import Signature
from twinvm.vm.boundary.runner import Runner
from twinvm.vm.boundary.settings import RunOptions
from twinvm.vm.boundary.shortcut import with_shortcut
from twinvm.vm.boundary.tier import Tier
from twinvm.vm.native.tier import NativeTier


@attrs.frozen
class Recipe:
    """What it takes, beside the module, to compile an executable again."""

    opt_level: int = 2
    target: Target = attrs.field(factory=Target)
    has_users_implementations: bool = False


class Executable(Program):
    """Runs on the VM. Any number of threads may call it at once."""

    def __init__(
        self,
        module: Module,
        tier: Tier,
        options: RunOptions | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        super().__init__(module)
        self._runner = Runner(module, tier, options or RunOptions())
        self._recipe = recipe or Recipe()

    def with_options(
        self, *, threads: int | None = None, limits: Limits | None = None
    ) -> Executable:
        """The same code with other options for its runs. Those not given stay as they are."""
        options = self._runner.options
        threads = options.threads if threads is None else threads
        limits = options.limits if limits is None else as_limits(limits)
        return self._with(attrs.evolve(options, threads=threads, limits=limits))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.twx` file for `tw.load`. An existing one is replaced only by a complete one."""
        path = as_path(path)
        check_suffix(path, "an executable", ".twx")
        with writing(path) as file:
            self._write(file)

    def __reduce__(self) -> tuple[object, ...]:
        from twinvm.vm.saved.executables import unpickle

        file = io.BytesIO()
        self._write(file)
        is_native = isinstance(self._runner.tier, NativeTier)
        return unpickle, (file.getvalue(), self._runner.options, is_native)

    def _with(self, options: RunOptions) -> Executable:
        return Executable(self.module, self._runner.tier, options, self._recipe)

    def _write(self, file: IO[bytes]) -> None:
        from twinvm.vm.saved.executables import write_executable

        tier = self._runner.tier
        image = tier.image if isinstance(tier, NativeTier) else None
        write_executable(file, self.module, self._recipe, image)

    def _callee(self, name: str, signature: Signature) -> Callee:
        callee = Callee(signature, partial(self._runner.call_function, name, signature.type))
        return with_shortcut(callee, name, self._runner)


def poisoned(executable: Executable, byte: int) -> Executable:
    """The same code, run with `RunOptions.poison` set."""
    return executable._with(attrs.evolve(executable._runner.options, poison=byte))
