"""Runs each kernel on copies of its buffers that lie against memory which cannot be touched.

So a read outside a buffer ends the process, even if its value would have been discarded.
"""

import ctypes
import itertools
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import attrs
import numpy as np

from twinvm.base.errors import InternalError
from twinvm.fuzz.compare.audits import POISONS
from twinvm.fuzz.compare.bits import first_difference
from twinvm.interp.sizes import size_of
from twinvm.ir.dtypes import Array
from twinvm.ir.types import TensorType
from twinvm.vm.boundary.tier import StackNeeds
from twinvm.vm.kernels.kernel import FINISHED, Kernel
from twinvm.vm.runtime.layout import WORD
from twinvm.vm.runtime.loaded import WORDS
from twinvm.vm.runtime.run import NUMPY_DTYPES, Run
from twinvm.vm.step.kernels import LoadedKernels

_FENCE = 1 << 20
"""Bytes on each side, so that a stray row lands there too."""
_NO_ACCESS = 0
_KEPT = 32

_FUNCTION = re.compile(r"^define .*?^}", re.MULTILINE | re.DOTALL)
_LOCAL_ARRAY = re.compile(r"(%\w+) = alloca (\[\d+ x \w+\]), align 64")
_GUARD = 0x5AFE_5AFE_5AFE_5AFE
_AFTER_ARGUMENTS = [_GUARD] * 64
_WITH_A_GUARD = rf"""\1 = alloca <{{\2, i64}}>, align 64
  \1.end = getelementptr \2, ptr \1, i64 1
  store i64 {_GUARD}, ptr \1.end, align 1"""
_GUARD_CHECK = f"""
define internal void @guard.check(ptr %end) nounwind {{
  %found = load i64, ptr %end, align 1
  %is_intact = icmp eq i64 %found, {_GUARD}
  br i1 %is_intact, label %intact, label %overrun
overrun:
  call void @llvm.trap()
  unreachable
intact:
  ret void
}}
"""


class FencedKernels(LoadedKernels):
    """Stands between the step tier and its kernels, and holds each call to `Kernel`'s promises."""

    def __init__(self, kernels: Sequence[Kernel], loaded: LoadedKernels) -> None:
        self._kernels, self._loaded = kernels, loaded
        self.written: list[Array] = []
        """The outputs of the latest call."""

    def call(self, run: Run, number: int, words: Sequence[int]) -> int:
        kernel = self._kernels[number]
        types = kernel.inputs + kernel.outputs + kernel.scratch
        addresses, sizes = words[: len(types)], words[len(types) :]
        symbols = dict(zip(kernel.dims, sizes, strict=True))
        buffers = [_array_at(*each, symbols) for each in zip(addresses, types, strict=True)]
        _require_apart(kernel, buffers)
        inputs, outputs = (
            len(kernel.inputs),
            slice(len(kernel.inputs), -len(kernel.scratch) or None),
        )
        # A buffer can lie against only one fence, so one of the poisoned runs tries the other.
        at_start = run.context.settings.poison == POISONS[0]

        def attempt(shared: tuple[int, int] | None) -> tuple[int, list[Array]]:
            copies = [_fenced(each, slot, at_start) for slot, each in enumerate(buffers)]
            if shared:
                output, donor = inputs + shared[0], shared[1]
                copies[output] = copies[donor].reshape(copies[output].shape)
            status = self._loaded.call(run, number, [*(x.ctypes.data for x in copies), *sizes])
            pairs = zip(buffers[:inputs], copies, strict=False)
            if not shared and any(old.tobytes() != new.tobytes() for old, new in pairs):
                raise InternalError(f"the kernel `{kernel.name}` wrote to one of its inputs")
            return status, [each.copy() for each in copies[outputs]]

        status, self.written = attempt(None)
        for pair in kernel.in_place if status == FINISHED and not at_start else ():
            again, results = attempt(pair)
            if again == FINISHED and (difference := first_difference(self.written, results)):
                raise InternalError(
                    f"the kernel `{kernel.name}` cannot work in place: {difference}"
                )
        for output, result in zip(buffers[outputs], self.written, strict=True):
            output[...] = result
        return status


def _array_at(address: int, type_: TensorType, symbols: dict[str, int]) -> Array:
    shape, dtype = [size_of(dim, symbols) for dim in type_.shape], NUMPY_DTYPES[type_.dtype]
    memory = ctypes.c_char * (size_of(type_.size, symbols) * dtype.itemsize)
    return np.ndarray(shape, dtype, memoryview(memory.from_address(address)))


def _require_apart(kernel: Kernel, buffers: Sequence[Array]) -> None:
    inputs = len(kernel.inputs)
    offered = {(donor, inputs + output) for output, donor in kernel.in_place}
    for (i, first), (j, second) in itertools.combinations(enumerate(buffers), 2):
        is_in_place = (i, j) in offered and first.ctypes.data == second.ctypes.data
        if j >= inputs and not is_in_place and np.may_share_memory(first, second):
            raise InternalError(f"the kernel `{kernel.name}` is given buffers that overlap")


def _fenced(array: Array, slot: int, at_start: bool) -> Array:
    pages = _pages_between_fences(slot, max(1 << array.nbytes.bit_length(), mmap.PAGESIZE))
    offset = 0 if at_start else len(pages) - array.nbytes
    copy: Array = np.ndarray(array.shape, array.dtype, pages, offset)
    copy[...] = array
    return copy


@lru_cache(_KEPT)
def _pages_between_fences(slot: int, size: int) -> Array:
    """Each of a call's buffers has a slot of its own."""
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * _FENCE, mmap.MAP_PRIVATE), np.uint8)
    for fence in (memory[:_FENCE], memory[-_FENCE:]):
        start, length = ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(_FENCE)
        if ctypes.pythonapi.mprotect(start, length, _NO_ACCESS):
            raise MemoryError("cannot protect the pages around a buffer")
    return memory[_FENCE:-_FENCE]


def with_room_for_guards(needs: StackNeeds) -> StackNeeds:
    return attrs.evolve(needs, argument_words=needs.argument_words + len(_AFTER_ARGUMENTS))


@contextmanager
def arguments_guarded(run: Run, needs: StackNeeds) -> Iterator[None]:
    """A run's arguments lie at the very end of its stack, where an overrun would go unnoticed.

    `needs` has room for the guards.
    """
    if needs.argument_words * WORD > run.context.settings.argument_bytes:
        raise InternalError("a run has less room for its arguments than it asked for")
    end = run.context.arguments // WORD + needs.argument_words
    guards = slice(end - len(_AFTER_ARGUMENTS), end)
    WORDS[guards] = _AFTER_ARGUMENTS
    yield
    if WORDS[guards] != _AFTER_ARGUMENTS:
        raise InternalError("the run wrote past the room that it asked for its arguments")


def with_guarded_arrays(text: str) -> str:
    """LLVM text whose kernels trap as they return, if they wrote past an array on their stack."""

    def guarded(function: re.Match[str]) -> str:
        names = [name for name, _ in _LOCAL_ARRAY.findall(function[0])]
        checks = "".join(f"  call void @guard.check(ptr {name}.end)\n" for name in names)
        return _LOCAL_ARRAY.sub(_WITH_A_GUARD, function[0]).replace("\n  ret ", f"\n{checks}  ret ")

    return _FUNCTION.sub(guarded, text) + _GUARD_CHECK if _LOCAL_ARRAY.search(text) else text
