"""Carries values onto a run's heap and off it, without recursion. What is shared stays shared."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import attrs

from twinvm.base.errors import MemoryLimitError
from twinvm.ir.types import LIST, AdtType, FunctionType, TensorType, Type, display_name
from twinvm.ir.values.conversion import Callback
from twinvm.ir.values.data import Data, Value
from twinvm.ir.values.descent import Descent, descend
from twinvm.vm.boundary.frozen import Freezer, Frozen
from twinvm.vm.boundary.interface import Interface
from twinvm.vm.bytecode.operands import is_counted
from twinvm.vm.bytecode.records import Record
from twinvm.vm.runtime.layout import HOST_CLOSURE
from twinvm.vm.runtime.run import Run, tag_of, words_of

_CONS, _NIL = 0, 1


class Functions(Protocol):
    """How closures look to Python."""

    def expose(self, closure: Frozen, type_: FunctionType) -> Value: ...

    def recognize(self, callback: Callback) -> Frozen | None: ...


@attrs.define
class Crossing:
    """What the values of one run have in common, whichever way they go."""

    run: Run
    interface: Interface
    functions: Functions
    closures: list[Frozen] = attrs.field(factory=list)
    """Those that have come in, which the run may refer to until it ends."""

    def inward(
        self, values: Sequence[Value], types: Iterable[Type], tensor: Callable[[Value], int]
    ) -> list[int]:
        """Words that each own a reference. `tensor` borrows an array, or copies it."""
        return descend(_Inward(self, tensor).each(values, types))

    def outward(self, words: Sequence[int], types: Iterable[Type], *, last: bool) -> list[Value]:
        """Values that share nothing with the program. `last` says that the run is over."""
        freezer = Freezer(self.run, self.interface)
        return descend(_Outward(self, last, freezer).each(words, types))

    def results(self, words: Sequence[int], types: Iterable[Type], *, last: bool) -> list[Value]:
        try:
            return self.outward(words, types, last=last)
        except MemoryError:
            raise MemoryLimitError("there is no memory to copy the result") from None

    def call_back(self, closure: int, args: Sequence[int]) -> int:
        """Call the Python callable that `closure` stands for, consuming the arguments."""
        callback = callback_at(closure)
        type_ = callback.type
        values = self.outward(args, type_.params, last=False)
        for word in itertools.compress(args, map(is_counted, type_.params)):
            self.run.release(word)
        return self.inward([callback(*values)], [type_.result], self.run.copy_array)[0]


def callback_at(host_closure: int) -> Callback:
    frozen = Frozen.at(host_closure)
    assert frozen and isinstance(frozen.keeps, Callback)
    return frozen.keeps


@attrs.define
class _Inward:
    crossing: Crossing
    tensor: Callable[[Value], int]
    _made: dict[tuple[int, Type], int] = attrs.field(factory=dict)

    def each(self, values: Iterable[Value], types: Iterable[Type]) -> Descent[list[int]]:
        words = []
        for value, type_ in zip(values, types, strict=False):
            if isinstance(type_, TensorType):
                words.append(self.tensor(value))
            elif isinstance(type_, FunctionType):
                words.append(self._closure(value))
            elif (key := (id(value), type_)) in self._made:
                self.crossing.run.retain(self._made[key])
                words.append(self._made[key])
            else:
                self._made[key] = yield self._structure(value, type_)
                words.append(self._made[key])
        return words

    def _structure(self, value: Value, type_: Type) -> Descent[int]:
        interface = self.crossing.interface
        if not isinstance(type_, AdtType):
            return self._record(0, interface.records.of(type_), value)
        if type_.name == LIST:
            return self._list(value, type_)
        tag = interface.constructor_tag(type_, value.constructor)
        return self._record(tag, interface.records.of(type_, tag), value.fields)

    def _record(self, tag: int, record: Record, fields: Sequence[Value]) -> Descent[int]:
        words = yield from self.each(fields, record.fields)
        in_order = [words[index] for index in record.order]
        return self.crossing.run.pack(tag, in_order, record.children)

    def _list(self, items: Sequence[Value], type_: AdtType) -> Descent[int]:
        pack, cons = self.crossing.run.pack, self.crossing.interface.records.of(type_, _CONS)
        heads = yield from self.each(items, itertools.repeat(type_.args[0]))
        tail = pack(_NIL, (), 0)
        for head in reversed(heads):
            tail = pack(_CONS, (tail, head) if cons.order[0] else (head, tail), cons.children)
        return tail

    def _closure(self, callback: Callback) -> int:
        closure = self.crossing.functions.recognize(callback) or Frozen(HOST_CLOSURE, (), callback)
        self.crossing.closures.append(closure)
        return closure.address


@attrs.define
class _Outward:
    crossing: Crossing
    may_take: bool
    freezer: Freezer
    _made: dict[tuple[int, Type], Value] = attrs.field(factory=dict)

    def each(self, words: Iterable[int], types: Iterable[Type]) -> Descent[list[Value]]:
        to_array, made, values = self.crossing.run.to_array, self._made, []
        value: Value
        for word, type_ in zip(words, types, strict=False):
            if not is_counted(type_):
                assert isinstance(type_, TensorType)
                value = to_array(word, type_, may_take=False)
            elif (value := made.get((word, type_))) is None:
                if isinstance(type_, TensorType):
                    value = to_array(word, type_, may_take=self.may_take)
                else:
                    value = yield self._structure(word, type_)
                # Every empty list is one object on the heap, but Python's can be appended to.
                if not isinstance(value, list) or value:
                    made[word, type_] = value
            values.append(value)
        return values

    def _structure(self, word: int, type_: Type) -> Descent[Value]:
        interface = self.crossing.interface
        if isinstance(type_, FunctionType):
            closure = yield from self.freezer.freeze(word, type_)
            return self.crossing.functions.expose(closure, type_)
        if isinstance(type_, AdtType) and type_.name == LIST:
            return (yield from self.each(self._heads(word, type_), itertools.repeat(type_.args[0])))
        tag = tag_of(word)
        fields = yield from self._fields(word, interface.records.of(type_, tag))
        if not isinstance(type_, AdtType):
            return tuple(fields)
        name = interface.types[type_.name].constructors[tag].name
        return Data(display_name(name), *fields, type_name=display_name(type_.name))

    def _fields(self, word: int, record: Record) -> Descent[list[Value]]:
        words = words_of(word, len(record.fields))
        return self.each([words[position] for position in record.positions], record.fields)

    def _heads(self, cell: int, type_: AdtType) -> list[int]:
        head, tail = self.crossing.interface.records.of(type_, _CONS).positions
        heads = []
        while tag_of(cell) == _CONS:
            words = words_of(cell, 2)
            heads.append(words[head])
            cell = words[tail]
        return heads
