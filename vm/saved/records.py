"""Writes a graph of frozen objects as JSON records, and reads it back.

Each record has a kind and named fields, and refers to earlier records by number, so sharing is
kept and nothing nests. Only the kinds that the caller lists can be written or made.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from twinvm.base.errors import LoadError
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.vm.saved.container import ALIGNMENT, Section

T = TypeVar("T")


@attrs.frozen
class Kind:
    """How objects of one class are taken apart into fields, and made again from them."""

    name: str
    class_: type
    fields: Callable[[Any], Mapping[str, object]]
    make: Callable[..., object]

    @staticmethod
    def of(class_: type) -> "Kind":
        """An attrs class, by its fields."""
        names = [field.name for field in attrs.fields(class_) if field.init]
        return Kind(
            class_.__name__,
            class_,
            lambda value: {each: getattr(value, each) for each in names},
            class_,
        )


class ArrayStore:
    """Lays out arrays in the current section. What is already in the file is not repeated."""

    def __init__(self) -> None:
        self.sections: dict[Section, list[memoryview]] = {}
        self._places: dict[tuple[int, int], tuple[int, int]] = {}
        self._section, self._size = Section.MODULE_ARRAYS, 0

    def start(self, section: Section) -> None:
        self._section, self._size = section, 0
        self.sections[section] = []

    def place(self, array: Array) -> dict[str, object]:
        key = (array.ctypes.data, array.nbytes)
        if key not in self._places:
            self._places[key] = (self._section.value, self._size)
            padding = bytes(-array.nbytes % ALIGNMENT)
            self.sections[self._section] += (
                array.reshape(-1).view(np.uint8).data,
                memoryview(padding),
            )
            self._size += array.nbytes + len(padding)
        section, offset = self._places[key]
        return {
            "dtype": dtype_of(array),
            "shape": array.shape,
            "section": section,
            "offset": offset,
        }


def encode(root: object, kinds: Iterable[Kind], store: ArrayStore) -> bytes:
    by_type = {kind.class_: kind for kind in (*_plain_kinds(store.place, ()), *kinds)}
    records: list[dict[str, object]] = []
    numbers: dict[int, tuple[int, object]] = {}

    def written(value: object) -> object:
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, tuple | list):
            return [written(item) for item in value]
        if id(value) not in numbers:
            if type(value) not in by_type:
                raise LoadError(f"cannot save a program that holds {value!r}")
            kind = by_type[type(value)]
            fields = {name: written(field) for name, field in kind.fields(value).items()}
            numbers[id(value)] = (len(records), value)  # Holding it keeps its id its own.
            records.append({"$": kind.name, **fields})
        return {"@": numbers[id(value)][0]}

    written(root)
    return zlib.compress(json.dumps(records, separators=(",", ":")).encode(), 1)


def decode(
    encoded: memoryview,
    kinds: Iterable[Kind],
    sections: Sequence[memoryview],
    root: type[T],
    file: str,
) -> T:
    """The last record, which is the root."""
    makers = {kind.name: kind.make for kind in (*_plain_kinds(vars, sections), *kinds)}
    made: list[object] = []

    def read(record: dict[str, Any]) -> object:
        if "@" in record:
            return made[record["@"]]
        make = makers[record.pop("$")]
        made.append(make(**{name: _frozen(field) for name, field in record.items()}))
        return None

    try:
        json.loads(zlib.decompress(encoded), object_hook=read)
        if isinstance(made[-1], root):
            return made[-1]
        raise TypeError(f"the last is no {root.__name__}")
    except (zlib.error, ValueError, LookupError, TypeError) as error:
        raise LoadError(f"{file} is damaged: its records are malformed ({error!r})") from None


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _plain_kinds(
    place: Callable[[Array], Mapping[str, object]], sections: Sequence[memoryview]
) -> Iterable[Kind]:
    def array(dtype: str, shape: tuple[int, ...], section: int, offset: int) -> Array:
        return np.ndarray(shape, dtype, sections[section], offset)

    yield Kind("array", np.ndarray, place, array)
    yield Kind(
        "map", dict, lambda value: {"items": tuple(value.items())}, lambda items: dict(items)
    )
    yield Kind("float", float, lambda value: {"hex": value.hex()}, lambda hex: float.fromhex(hex))
    yield Kind(
        "bytes",
        bytes,
        lambda value: {"array": np.frombuffer(value, np.uint8)},
        lambda array: array.tobytes(),
    )
