"""Types laid out as `Form`s, against which the shortcut checks and converts values."""

from collections.abc import Sequence
from ctypes import addressof, c_int64
from operator import attrgetter
from typing import Any

import numpy as np

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.types import LIST, AdtType, TensorType, TupleType, Type, display_name
from twinvm.ir.values.data import Data
from twinvm.vm.boundary.interface import Interface
from twinvm.vm.bytecode.operands import is_counted
from twinvm.vm.runtime import layout
from twinvm.vm.runtime.layout import Form
from twinvm.vm.runtime.run import NUMPY_DTYPES

_MOST_DATA_TYPES = 64
"""A type may mention ever larger instances of itself."""
_READ_DATA = attrgetter("type_name", "constructor", "fields")


class Forms:
    """Owns their memory. Methods give addresses. No value fits a form that has no Python class."""

    def __init__(self, interface: Interface, symbols: Sequence[str]) -> None:
        self._interface = interface
        self._symbols = {name: index for index, name in enumerate(symbols)}
        self._forms: dict[Type, Form] = {}
        self._data_types = 0
        self._memory: list[object] = []

    def of(self, type_: Type) -> int:
        if type_ not in self._forms:
            form = self._forms[type_] = Form()
            if isinstance(type_, TensorType):
                self._tensor(form, type_)
            elif isinstance(type_, TupleType):
                form.kind, form.python_class = layout.TUPLE_FORM, id(tuple)
                self._record(form, type_, 0)
            elif isinstance(type_, AdtType) and self._data_types < _MOST_DATA_TYPES:
                self._data_types += 1
                self._data(form, type_)
        return addressof(self._forms[type_])

    def carried(self, type_: Type) -> int:
        form = Form(layout.CARRIED_FORM, id(int), length=is_counted(type_), parts=self.of(type_))
        return self.keep(form)

    def tuple_of(self, fields: Sequence[int], positions: Sequence[int]) -> int:
        """From the forms of its fields, and the word in which each lies."""
        parts, words = self._words(fields), self._words(positions)
        return self.keep(Form(layout.TUPLE_FORM, length=len(fields), parts=parts, positions=words))

    def keep(self, memory: Any) -> int:
        self._memory.append(memory)
        return addressof(memory)

    def _tensor(self, form: Form, type_: TensorType) -> None:
        dtype = NUMPY_DTYPES[type_.dtype]
        form.kind, form.length = layout.TENSOR_FORM, type_.rank
        form.dtype, form.item_size = id(dtype), dtype.itemsize
        sizes = [size for dim in type_.shape if (size := self._size(dim)) is not None]
        if len(sizes) == type_.rank:
            form.parts = self._words(sizes)
        if type_.dtype != "bool":  # Such an array's bytes may be other than 0 and 1.
            form.python_class = id(np.ndarray)

    def _size(self, dim: Dim) -> int | None:
        if isinstance(dim, int):
            return dim if 0 <= dim < 1 << 63 else None
        if dim == dims.ANY:
            return layout.ANY_SIZE
        index = self._symbols.get(dims.symbol_name(dim) or "")
        return None if index is None else layout.FIRST_SYMBOL - index

    def _data(self, form: Form, type_: AdtType) -> None:
        by_name = {
            display_name(each.name): self.keep(self._record(Form(), type_, each.tag))
            for each in self._interface.types[type_.name].constructors
        }
        if type_.name == LIST:
            form.kind, form.python_class = layout.LIST_FORM, id(list)
            form.parts = self._words([by_name["Cons"], by_name["Nil"]])
        else:
            constructors = dict.fromkeys([None, display_name(type_.name)], by_name)
            self._memory.append(constructors)
            form.kind, form.python_class = layout.DATA_FORM, id(Data)
            form.constructors, form.data_reader = id(constructors), id(_READ_DATA)

    def _record(self, form: Form, type_: Type, tag: int) -> Form:
        record = self._interface.records.of(type_, tag)
        form.length, form.record_tag, form.record_children = (
            len(record.fields),
            tag,
            record.children,
        )
        form.parts = self._words([*map(self.of, record.fields)])
        form.positions = self._words(record.positions)
        return form

    def _words(self, words: Sequence[int]) -> int:
        return self.keep((c_int64 * len(words))(*words))
