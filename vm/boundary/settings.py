"""How an executable's runs are set up."""

import numbers
from collections.abc import Iterable
from ctypes import Array as CArray
from ctypes import addressof, c_uint64

import attrs

from twinvm.base.errors import ArgumentError
from twinvm.base.host import usable_cpus, usable_memory
from twinvm.ir.dtypes import Array
from twinvm.ir.values.limits import Limits
from twinvm.vm.boundary.tier import StackNeeds, Tier
from twinvm.vm.runtime import layout
from twinvm.vm.runtime.loaded import runtime
from twinvm.vm.runtime.run import bits_of

_ROOM_FOR_CALLEES = 8 << 20
"""What kernels and C externals may use, as on a main thread."""


@attrs.frozen(kw_only=True)
class RunOptions:
    threads: int | None = None
    """By default, as many as there are processors that this process may use."""
    limits: Limits = attrs.field(factory=Limits)
    poison: int | None = None
    """A byte to fill fresh and freed memory with, and to lay around each buffer. With it, a run
    that leaks or writes outside a buffer raises `InternalError`."""

    def __attrs_post_init__(self) -> None:
        threads = self.threads
        if threads is None:
            return
        if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or threads < 1:
            raise ArgumentError(f"`threads` must be a positive integer, found {threads!r}")


class LoadedSettings:
    """The runtime's `Settings`, and the tables that they point to."""

    def __init__(self, tier: Tier, options: RunOptions) -> None:
        interface, limits = tier.interface, options.limits
        self.memory_limit = limits.memory or usable_memory()
        self._arrays = interface.constants
        self._tables: list[CArray[c_uint64]] = []
        host = runtime().addresses["tw_host_closure"]
        entries = {layout.HOST_CLOSURE: host, **tier.entries}
        self._settings = layout.Settings(
            entries=self._table(entries[tag] for tag in range(len(entries))),
            constants=self._table(map(self._constant, interface.constants)),
            externals=self._table(each.address or 0 for each in interface.externals),
            threads=min(options.threads or usable_cpus(), layout.MAX_THREADS),
            memory_limit=self.memory_limit,
            depth_limit=limits.depth,
            timeout=max(int(limits.timeout * 1e9), 1) if limits.timeout else 0,
            poison=layout.NO_POISON if options.poison is None else options.poison & 0xFF,
            **stack_settings(tier.stack_needs, limits.depth, usable_memory() // 4),
        )
        self.address = addressof(self._settings)

    def _table(self, words: Iterable[int]) -> int:
        listed = list(words)
        self._tables.append((c_uint64 * len(listed))(*listed))
        return addressof(self._tables[-1])

    def _constant(self, array: Array) -> int:
        if not array.ndim:
            return bits_of(array)
        header = layout.Object(count=layout.IMMORTAL, tag=layout.BORROWS_ELEMENTS)
        tensor = layout.Tensor(header, data=array.ctypes.data)
        return self._table([*memoryview(bytes(tensor)).cast("Q"), *array.shape])


def stack_settings(needs: StackNeeds, depth: int, most: int) -> dict[str, int]:
    """The fields of `Settings` that size a run's stack. It is only reserved until it is used."""
    argument_bytes = -(-needs.argument_words * layout.WORD // layout.ALIGNMENT) * layout.ALIGNMENT
    reserve = _ROOM_FOR_CALLEES + needs.largest_frame
    wanted = 2 * reserve + argument_bytes + min(depth * needs.per_call, most)
    # Coarse sizes let one stack serve many programs.
    stack_bytes = -(-wanted // (32 << 20)) * (32 << 20)
    return {"argument_bytes": argument_bytes, "stack_reserve": reserve, "stack_bytes": stack_bytes}
