"""Objects that outlive any run, which is what a closure given to Python is made of.

They are laid out like those on a heap but are immortal to the runtime, so any number of runs can
read one at once, and passing one back in costs nothing. Python's own counts free them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import addressof, c_uint64, py_object

import attrs

from twinvm.ir.types import FunctionType, TensorType, Type
from twinvm.ir.values.descent import Descent
from twinvm.vm.boundary.interface import Interface
from twinvm.vm.runtime.layout import BORROWS_ELEMENTS, OFF_HEAP, WORD, Object
from twinvm.vm.runtime.run import Run, tag_of, words_at, words_of


class Frozen:
    """The word before the object's header is the `id` of this."""

    __slots__ = ("_memory", "address", "keeps")

    def __init__(self, tag: int, words: Sequence[int], keeps: object = None) -> None:
        header = memoryview(bytes(Object(tag=tag, size_class=OFF_HEAP))).cast("Q")
        contents = [id(self), *header, *words]
        self._memory = (c_uint64 * len(contents))(*contents)
        self.address = addressof(self._memory) + WORD
        self.keeps = keeps
        """Whatever its words point to or, for a host closure, the callback."""

    @staticmethod
    def at(address: int) -> Frozen | None:
        if Object.from_address(address).size_class != OFF_HEAP:
            return None
        frozen: Frozen = ctypes.cast(words_at(address - WORD, 1)[0], py_object).value
        return frozen


@attrs.define
class Freezer:
    """Copies values off a run's heap. What is shared, or frozen already, is not copied again."""

    run: Run
    interface: Interface
    _made: dict[int, Frozen] = attrs.field(factory=dict)

    def freeze(self, word: int, type_: Type) -> Descent[Frozen]:
        if frozen := self._made.get(word) or Frozen.at(word):
            return frozen
        if isinstance(type_, TensorType):
            array = self.run.to_array(word, type_, may_take=False)
            frozen = Frozen(BORROWS_ELEMENTS, [0, array.ctypes.data, *array.shape], array)
        else:
            frozen = yield from self._record(word, type_)
        self._made[word] = frozen
        return frozen

    def _record(self, word: int, type_: Type) -> Descent[Frozen]:
        tag = tag_of(word)
        if isinstance(type_, FunctionType):
            entry = self.interface.entries[tag]
            record, symbols = entry.record, len(entry.symbols)
        else:
            record, symbols = self.interface.records.of(type_, tag), 0
        words, children = words_of(word, len(record.fields) + symbols), []
        for position, field in enumerate(record.order[: record.children]):
            children.append((yield self.freeze(words[position], record.fields[field])))
            words[position] = children[-1].address
        return Frozen(tag, words, children)
