"""A closure's code: it unpacks itself and the run's arguments, and becomes its function."""

from twinvm.ir import dtypes
from twinvm.ir.types import FunctionType, TensorType, Type
from twinvm.vm.boundary.interface import Entry
from twinvm.vm.llvm.machine import CACHE_LINE
from twinvm.vm.llvm.text import CONTEXT, Reg, pointer
from twinvm.vm.native.calls import Calls
from twinvm.vm.native.functions import Surroundings
from twinvm.vm.native.writer import Definition, Writer, value_type
from twinvm.vm.runtime.layout import ALIGNMENT

_MOST_FETCHED = 1024
"""Bytes of a tensor. The processor fetches ahead in a longer one by itself."""


def entry_symbol(tag: int) -> str:
    return f"entry.{tag}"


def translate_entry(tag: int, around: Surroundings) -> Definition:
    entry, writer = around.interface.entries[tag], Writer(around.shared)
    calls, captured = Calls(writer, around.machine), len(entry.captures)
    closure = pointer("%closure")

    def word(type_: str, position: int) -> Reg:
        return writer.load(type_, writer.field(closure, "words", position))

    captures = list(map(word, map(value_type, entry.captures), entry.record.positions))
    params = around.program.functions[entry.function].params[captured:]
    args = calls.get_arguments([value_type(param.type) for param in params])
    sizes = [word("i64", position) for position, _ in enumerate(entry.symbols, captured)]
    links = [
        each
        for each, t in zip(captures, entry.captures, strict=True)
        if isinstance(t, FunctionType)
    ]
    if links and any(map(_short_bytes, entry.captures)):
        _fetch_ahead(links[-1], tag, entry, writer)
    writer.call("tw_take_apart", [CONTEXT, closure])
    calls.tail_call(writer.use(around.symbols[entry.function]), captures + args + sizes)
    return writer.finish(entry_symbol(tag), [closure])


def _fetch_ahead(link: Reg, tag: int, entry: Entry, writer: Writer) -> None:
    """A loop's pullbacks are a chain of one kind of closure, which has long left the cache."""
    with writer.only_if(
        writer.compare("icmp eq", writer.load("i32", writer.field(link, "tag")), tag)
    ):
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
