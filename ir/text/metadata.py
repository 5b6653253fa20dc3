"""The `#[metadata]` section: TVM's JSON table of the objects that `meta[Key][n]` refers to."""

import base64
import json
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import attrs
import numpy as np

from twinvm.base.errors import ParseError, suggest
from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.operator import Parameter
from twinvm.ir.text.scanner import METADATA, Scanner, abridged

T = TypeVar("T")

CONSTANT_KEY = "relay.Constant"

_MAGIC = 0xDD5E40F096B4A13F
_CPU = 1
_HEADER = struct.Struct("<QQiiiBBH")  # Magic, 0, device type and id, rank, type code, bits, lanes.
_TYPE_CODES = dtypes.BY_DLPACK_TYPE | {(1, 1): "bool"}  # Relay's own code for it, which we write.
_CODE_OF = {dtype: code for code, dtype in _TYPE_CODES.items()}
_BOXING = re.compile(r"relay\.attrs\.(Gather|Repeat|Reverse|Scatter|Stack|Take|YoloReorg)")
"""The classes of attributes that keep even a plain integer in a node of its own."""
_DEEPEST_LIST = 2
_DAMAGE = (LookupError, ValueError, TypeError, AttributeError, OverflowError, struct.error)


@attrs.frozen
class ExpressionNode:
    """An expression in the table. TVM repeats `arange`'s arguments as such attributes."""


class Metadata:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._read: dict[tuple[str, int], object] = {}

    def read_reference(self) -> object:
        """Read `meta[Key][n]`: an array, or the value of one attribute."""
        span, entry = self._scanner.span(), self._reference()
        if entry not in self._read:
            self._read[entry] = self._look_up(*entry, span, self._value)
        return self._read[entry]

    def read_attributes(self, declared: Mapping[str, Parameter]) -> dict[str, object]:
        """Read `meta[relay.attrs.X][n]`, for an operator with the `declared` attributes."""
        span, (key, index) = self._scanner.span(), self._reference()

        def attributes(node: Any) -> dict[str, object]:
            fields = node["attrs"].items()
            return {name: self._attribute(key, declared.get(name), text) for name, text in fields}

        return self._look_up(key, index, span, attributes)

    def _reference(self) -> tuple[str, int]:
        scanner = self._scanner
        scanner.advance()
        scanner.expect("[", "after `meta`")
        key = scanner.take("name", "a key such as `relay.Constant`")
        scanner.expect("]")
        scanner.expect("[")
        if scanner.kind != "number" or not scanner.text.isdecimal() or len(scanner.text) > 9:
            scanner.unexpected("an index")
        index = int(scanner.advance())
        scanner.expect("]")
        return key, index

    @cached_property
    def _table(self) -> Any:
        try:
            return json.loads(self._scanner.metadata)
        except (ValueError, RecursionError) as error:
            span = self._scanner.span_at(len(self._scanner.code), len(METADATA))
            raise ParseError(f"the metadata is not valid JSON: {error}", span) from None

    def _look_up(self, key: str, index: int, span: Span, read: Callable[[Any], T]) -> T:
        reference = f"`meta[{abridged(key)}][{index}]`"
        if not self._scanner.metadata:
            remedy = "print the program with `astext(show_meta_data=True)` in TVM"
            raise ParseError(f"{reference} needs a `{METADATA}` section", span, remedy)
        try:
            root = self._table["nodes"][self._table["root"]]
            arrays = dict(zip(root.get("keys", ()), root.get("data", ()), strict=True))
            entries = self._table["nodes"][arrays[key]].get("data", ()) if key in arrays else ()
            if index >= len(entries):
                advice = f"it has {len(entries)} of those" if entries else suggest(key, arrays)
                raise ParseError(f"the metadata has no {reference}", span, advice)
            return read(self._table["nodes"][entries[index]])
        except _DAMAGE as error:
            raise ParseError(f"the metadata of {reference} is damaged: {error}", span) from None

    def _value(self, node: Any, depth: int = 0) -> object:
        fields = node.get("attrs", {})
        match node["type_key"]:
            case "":
                return None
            case "relay.Constant":
                return _decode(self._table["b64ndarrays"][int(fields["data"])])
            case "Array" if depth < _DEEPEST_LIST:
                items = (self._table["nodes"][each] for each in node.get("data", ()))
                return tuple(self._value(each, depth + 1) for each in items)
            case "IntImm":
                return int(fields["value"])
            case "FloatImm":
                return float(fields["value"])
            case "runtime.BoxInt":
                return int(node["repr_str"])
            case "runtime.BoxFloat":
                return float(node["repr_str"])
            case "runtime.BoxBool":
                return node["repr_str"] in ("1", "true", "True")
            case "runtime.String":
                return str(node.get("repr_str", ""))
        return ExpressionNode()

    def _attribute(self, key: str, declared: Parameter | None, text: str) -> object:
        """A field holds its value or the number of a node, and only its type tells which."""
        if not declared:
            return text
        if not text.isdecimal():
            for number in (int, float):
                with suppress(ValueError):
                    return number(text)
            return text
        is_plain = declared.annotation in (bool, int, float) or declared.name == "depth"
        if is_plain and not _BOXING.match(key):
            return int(text)
        return self._value(self._table["nodes"][int(text)])


def metadata_text(constants: Sequence[Array]) -> str:
    """The section in which `meta[relay.Constant][n]` is `constants[n]`."""
    first = 3
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [CONSTANT_KEY], "data": [2]},
        {"type_key": "Array", "data": list(range(first, first + len(constants)))},
        *({"type_key": CONSTANT_KEY, "attrs": {"data": str(n)}} for n in range(len(constants))),
    ]
    listed = ",\n    ".join(map(json.dumps, nodes))
    arrays = '",\n    "'.join(map(_encode, constants))
    return (
        f'{METADATA}\n{{\n  "root": 1,\n  "nodes": [\n    {listed}\n  ],\n'
        f'  "b64ndarrays": [\n    "{arrays}"\n  ]\n}}\n'
    )


def _encode(array: Array) -> str:
    header = _HEADER.pack(_MAGIC, 0, _CPU, 0, array.ndim, *_CODE_OF[dtype_of(array)], 1)
    sizes = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return base64.b64encode(header + sizes + array.tobytes()).decode()


def _decode(text: str) -> Array:
    blob = base64.b64decode(text)
    magic, _, _, _, rank, code, bits, lanes = _HEADER.unpack_from(blob)
    if magic != _MAGIC:
        raise ValueError("it does not hold a tensor")
    if (code, bits) not in _TYPE_CODES or lanes != 1:
        raise ValueError(f"no dtype has type code {code}, {bits} bits and {lanes} lanes")
    sizes = struct.Struct(f"<{rank + 1}Q")
    *shape, _ = sizes.unpack_from(blob, _HEADER.size)
    dtype = _TYPE_CODES[code, bits]
    data = np.frombuffer(
        blob, np.uint8 if dtype == "bool" else dtype, offset=_HEADER.size + sizes.size
    )
    # The copy aligns the data, and makes every true byte a 1.
    array = data.reshape(shape).astype(dtype)
    array.flags.writeable = False
    return array
