"""Proves that no trip of a loop touches an element that another trip writes."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import attrs

from twinvm.base.source import Span
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Buffer
from twinvm.ir.loops.proofs import Knowledge, slope_of


@attrs.frozen
class Access:
    buffer: Buffer
    place: tuple[Dim, ...]
    """The element's indices, and then its offset. To differ in any of them is to be apart."""
    writes: bool
    counters: tuple[tuple[str, Dim], ...]
    span: Span = attrs.field(eq=False)


def first_conflict(
    accesses: Sequence[Access], counter: str, inner: Collection[str]
) -> tuple[Access, Access] | None:
    """A write and an access that two trips might make to one element.

    `inner` holds the symbols that belong to a trip, `counter` among them.
    """
    by_buffer: defaultdict[Buffer, dict[Access, None]] = defaultdict(dict)
    for access in accesses:
        by_buffer[access.buffer][access] = None
    for group in by_buffer.values():
        for write in (each for each in group if each.writes):
            for other in group:
                if not _are_apart(write, other, counter, inner):
                    return write, other
    return None


def _are_apart(first: Access, second: Access, counter: str, inner: Collection[str]) -> bool:
    primed = {name: dims.symbol(name + "'") for name in inner}
    known = Knowledge()
    for symbol, stop in first.counters:
        known = known.counting(symbol, stop)
    for symbol, stop in second.counters:
        if symbol in inner:
            known = known.counting(symbol + "'", dims.substitute(stop, primed))
    for a, b in zip(first.place, second.place, strict=True):
        gap = a - dims.substitute(b, primed)
        stride = slope_of(a, counter)
        if stride is not None and not any(name in inner for name in dims.symbols_of(stride)):
            # Each trip keeps to a stretch of its own if the rest of the gap is under one stride.
            rest = gap - stride * (dims.symbol(counter) - primed[counter])
            for width in (stride, -stride):
                if known.proves(width - 1 - rest) and known.proves(width - 1 + rest):
                    return True
        if known.proves(gap - 1) or known.proves(-gap - 1):
            return True
    return False
