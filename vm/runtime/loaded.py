"""The runtime, loaded once for this process, and its functions as Python calls them."""

import ctypes
import os
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ctypes import PYFUNCTYPE, c_int32, c_int64, c_uint64, c_void_p, py_object
from importlib import import_module
from typing import Any

from twinvm.base import cancellation
from twinvm.base.host import usable_cpus, usable_memory
from twinvm.vm.llvm.batch import compile_units
from twinvm.vm.llvm.library import Library
from twinvm.vm.llvm.machine import host_machine, machine_for
from twinvm.vm.llvm.objects import Effort, Unit
from twinvm.vm.runtime.source import IN_PYTHON, MOST_SPARE, platform_parts, runtime_text

WORDS: Any = (c_uint64 * (1 << 59)).from_address(0)
"""All of memory: the word at an aligned address is `WORDS[address >> 3]`."""

_NUMPY_API = {"PyArray_Type": 2, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_EXPORTED = re.compile(r"^(?:define [^@]*)?@(tw_\w+)", re.MULTILINE)

_Address = c_uint64


class Runtime:
    def __init__(self) -> None:
        machine = machine_for(host_machine().triple)
        text = runtime_text((*IN_PYTHON, *platform_parts(machine)), machine)
        objects = compile_units([Unit(text, Effort.LIGHT)], machine)
        self._library = Library(objects, _numpy_api(), _EXPORTED.findall(text))
        self.addresses = self._library.addresses

        declare = self._declare
        self.with_context = declare("with_context", py_object, _Address, py_object)
        self.run = declare("run_unlocked", c_int32, _Address, _Address, _Address)
        self.new = declare("new", _Address, _Address, c_int64, c_int32, c_int32)
        self.new_tensor = declare("new_tensor", _Address, _Address, c_int64, c_void_p, c_int64)
        self.alias = declare("alias", _Address, _Address, c_int64, c_void_p, c_int64, _Address)
        self.recycle = declare("recycle", _Address, _Address, c_int64, c_int64, _Address)
        self.append = declare(
            "append", _Address, _Address, c_int64, c_void_p, c_int64, c_int64, _Address, _Address
        )
        self.compact = declare("compact", _Address, _Address, c_int64, c_int64, _Address)
        self.extent = declare("extent", c_int64, _Address, c_int64)
        self.recall = declare("recall", _Address, _Address, _Address, _Address)
        self.begin_once = declare("begin_once", _Address, _Address, _Address)
        self.end_once = declare("end_once", _Address, _Address, _Address, _Address, _Address)
        self.hold_block = declare("hold_block", py_object, _Address)
        self.park_heap = declare("park_heap", py_object, _Address)
        self.resume_heap = declare("resume_heap", None, _Address, py_object)
        self.retain = declare("retain", None, _Address)
        self.release = declare("release", None, _Address, _Address)
        self.from_array = declare("from_array", c_uint64, _Address, py_object, c_int64)
        self.to_array = declare(
            "to_array", py_object, _Address, c_uint64, py_object, c_int64, c_int64, c_int32
        )
        self._fork_handlers = declare("after_fork", None), declare("ticker_after_fork", None)
        self._note_main_thread(threading.main_thread().ident or 0)
        WORDS[self.addresses["tw_most_spare"] >> 3] = min(MOST_SPARE, usable_memory() // 4)
        WORDS[self.addresses["tw_cancellation"] >> 3] = id(cancellation.FLAG)
        cancellation.on_cancelling.append(declare("alert_runs", None))

    def after_fork(self) -> None:
        for handler in self._fork_handlers:
            handler()
        self._note_main_thread(threading.get_ident())

    def _declare(self, name: str, result: Any, *params: Any) -> Any:
        """A function that is called attached to the interpreter, and may raise."""
        return PYFUNCTYPE(result, *params)(self.addresses[f"tw_{name}"])

    def _note_main_thread(self, ident: int) -> None:
        WORDS[self.addresses["tw_main_thread"] >> 3] = ident


_runtime: Runtime | None = None
_lock = threading.Lock()


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with _lock:
            if _runtime is None:
                _runtime = Runtime()
                # Its threads, and the arrays that it made, may outlive every module.
                ctypes.pythonapi.Py_IncRef(py_object(_runtime))
    return _runtime


@contextmanager
def runtime_loading() -> Iterator[None]:
    """Meanwhile, load the runtime on another core: LLVM does not hold the interpreter's lock.

    Whatever goes wrong there goes wrong again, and is reported, when `runtime` is next called.
    """
    with ThreadPoolExecutor(1) as pool:
        if _runtime is None and usable_cpus() > 1:
            with suppress(RuntimeError):  # No thread could be started.
                pool.submit(runtime)
        yield


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _runtime is not None:
        _runtime.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _numpy_api() -> dict[str, int]:
    """Entries of the table that NumPy gives to extension modules."""
    open_capsule = PYFUNCTYPE(c_void_p, py_object, c_void_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = open_capsule(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return {name: WORDS[(table >> 3) + index] for name, index in _NUMPY_API.items()}
