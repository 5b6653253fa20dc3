"""Loads object code into this process, for as long as something refers to it."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from twinvm.base.errors import InternalError
from twinvm.base.host import hold_across_forks
from twinvm.vm.llvm.machine import host_machine
from twinvm.vm.llvm.objects import target_machine


class Library:
    """Object files linked with each other, with `imports`, and with the process's own symbols.

    Each has a linker to itself: a shared one would remember every library it had ever loaded.
    """

    def __init__(
        self, objects: Iterable[bytes], imports: Mapping[str, int], exports: Iterable[str]
    ) -> None:
        target_machine(host_machine())
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        names = list(exports)
        for name in names:
            builder.export_symbol(name)
        linker = llvm.create_lljit_compiler(use_jit_link=True)
        try:
            tracker = builder.link(linker, "twinvm")
        except RuntimeError as error:
            raise InternalError(f"the generated code does not link: {error}") from None
        self.addresses: dict[str, int] = {name: tracker[name] for name in names}
        # At exit, other threads may still be running the code.
        weakref.finalize(self, _unload, tracker, linker).atexit = False


def _unload(tracker: Any, linker: Any) -> None:
    tracker.close()
    linker.close()


hold_across_forks(llvm.ffi.lib._lock._lock)
