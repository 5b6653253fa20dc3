"""Takes a closure apart, to run its function."""

from collections.abc import Sequence

from twinvm.ir import dtypes
from twinvm.ir.types import FunctionType, TensorType, Type
from twinvm.vm.boundary.interface import Entry
from twinvm.vm.llvm.machine import CACHE_LINE
from twinvm.vm.llvm.text import CONTEXT, Reg
from twinvm.vm.native.writer import Writer, value_type
from twinvm.vm.runtime.layout import ALIGNMENT

_MOST_FETCHED = 1024
"""Bytes of a tensor. The processor fetches ahead in a longer one by itself."""


def take_apart(
    closure: Reg, tag: int, entry: Entry, args: Sequence[Reg], writer: Writer
) -> tuple[list[Reg], list[Reg]]:
    """The parameters and the symbols of its function."""

    def word(type_: str, position: int) -> Reg:
        return writer.load(type_, writer.field(closure, "words", position))

    captures = list(map(word, map(value_type, entry.captures), entry.record.positions))
    sizes = [word("i64", position) for position, _ in enumerate(entry.symbols, len(captures))]
    typed = zip(captures, entry.captures, strict=True)
    links = [capture for capture, type_ in typed if isinstance(type_, FunctionType)]
    if links and any(map(_short_bytes, entry.captures)):
        _fetch_ahead(links[-1], tag, entry, writer)
    writer.call("tw_take_apart", [CONTEXT, closure])
    return [*captures, *args], sizes


def _fetch_ahead(link: Reg, tag: int, entry: Entry, writer: Writer) -> None:
    """A loop's pullbacks are a chain of one kind of closure, which has long left the cache."""
    with writer.only_if(writer.compare("icmp eq", writer.tag(link), tag)):
        for type_, position in zip(entry.captures, entry.record.positions, strict=True):
            if size := _short_bytes(type_):
                tensor = writer.load("ptr", writer.field(link, "words", position))
                for offset in range(0, ALIGNMENT + size, CACHE_LINE):
                    writer.prefetch(writer.at(tensor, offset))


def _short_bytes(type_: Type) -> int:
    """The bytes of a tensor that is known to be short, or else 0."""
    if not isinstance(type_, TensorType) or not type_.shape or not isinstance(type_.size, int):
        return 0
    size = type_.size * dtypes.itemsize(type_.dtype)
    return size if size <= _MOST_FETCHED else 0
