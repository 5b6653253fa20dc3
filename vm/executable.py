"""A compiled program, ready to call, and the ways to get one: by compiling or by loading.

A process seldom needs both the compiler and the file format, so each is imported when it is used.
"""

from __future__ import annotations

import io
import mmap
import os
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

import attrs

from twinvm.base.errors import LoadError, memory_to
from twinvm.base.files import as_path, check_suffix, reporting, writing
from twinvm.ir.module import Module
from twinvm.ir.target import Target
from twinvm.ir.values.carrier import Carrier
from twinvm.ir.values.limits import Limits, as_limits
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.routes import Route
from twinvm.ir.values.signature import Signature
from twinvm.vm.boundary.carrier import HeapCarrier
from twinvm.vm.boundary.runner import Runner
from twinvm.vm.boundary.settings import RunOptions
from twinvm.vm.boundary.shortcut import with_shortcut
from twinvm.vm.boundary.tier import Tier
from twinvm.vm.native.tier import NativeTier
from twinvm.vm.optimizations import Optimization
from twinvm.vm.saved.recipe import Recipe

if TYPE_CHECKING:
    from twinvm.vm.compiler import Compilation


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
        file = io.BytesIO()
        self._write(file)
        is_native = isinstance(self._runner.tier, NativeTier)
        return _unpickle, (file.getvalue(), self._runner.options, is_native)

    def _with(self, options: RunOptions) -> Executable:
        return Executable(self.module, self._runner.tier, options, self._recipe)

    def _write(self, file: IO[bytes]) -> None:
        from twinvm.vm.saved.executables import write_executable

        tier = self._runner.tier
        image = tier.image if isinstance(tier, NativeTier) else None
        write_executable(file, self.module, self._recipe, image)

    def _running(self, module: Module) -> Program:
        from twinvm.vm.compiler import Compilation

        compilation = Compilation(module, self._recipe.opt_level, self._recipe.target)
        is_native = isinstance(self._runner.tier, NativeTier)
        return executable_of(compilation, is_native, self._runner.options)

    def _carrier(self, route: Route) -> Carrier:
        return HeapCarrier(route, self._runner)

    def _callee(self, name: str, signature: Signature) -> Callee:
        callee = Callee(signature, partial(self._runner.call_function, name, signature.type))
        return with_shortcut(callee, name, self._runner)


@memory_to("compile the program")
def compile_module(
    module: Module,
    *,
    opt_level: int = 2,
    threads: int | None = None,
    target: Target | None = None,
    native: bool = True,
    limits: Limits | None = None,
    without: Optimization | None = None,
) -> Executable:
    from twinvm.vm.compiler import Compilation

    options = RunOptions(threads=threads, limits=limits or Limits())
    compilation = Compilation(module, opt_level, target or Target(), without=without)
    return executable_of(compilation, native, options)


def executable_of(compilation: Compilation, native: bool, options: RunOptions) -> Executable:
    tier = compilation.tier(native)
    has_users = any(each.chosen for each in compilation.selections)
    recipe = Recipe(compilation.opt_level, compilation.target, has_users)
    return Executable(compilation.typed, tier, options, recipe)


def load_executable(path: Path) -> Executable:
    with reporting("read", path), path.open("rb") as file:
        if not file.peek(1):
            raise LoadError(f"{path} is truncated: it is empty")
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _restored(contents, str(path), native=True)


@memory_to("unpickle the executable")
def _unpickle(saved: bytes, options: RunOptions, native: bool) -> Executable:
    return executable_in(saved, "the pickled executable", native)._with(options)


def executable_in(saved: bytes, name: str, native: bool = True) -> Executable:
    contents = mmap.mmap(-1, len(saved))  # Aligned, as the arrays in it need.
    contents.write(saved)
    return _restored(contents, name, native)


def _restored(contents: mmap.mmap, name: str, native: bool) -> Executable:
    from twinvm.vm.saved.executables import read_executable

    module, recipe, image = read_executable(contents, name)
    if image and native:
        return Executable(module, NativeTier(image), recipe=recipe)
    return compile_module(module, opt_level=recipe.opt_level, target=recipe.target, native=native)


def poisoned(executable: Executable, byte: int) -> Executable:
    """The same code, run with `RunOptions.poison` set."""
    return executable._with(attrs.evolve(executable._runner.options, poison=byte))
