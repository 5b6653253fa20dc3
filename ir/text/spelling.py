"""How names, types, attributes and constants are written, so that they read back as they were."""

import json
import re
from collections.abc import Mapping

import numpy as np

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.dtypes import Array, dtype_of
from twinvm.ir.nodes import Constructor
from twinvm.ir.symbol_names import is_spellable, shown
from twinvm.ir.text.metadata import CONSTANT_KEY
from twinvm.ir.text.namespace import QUALIFIER, Namespace
from twinvm.ir.text.numbers import digits_text, scalar_text, starts_number
from twinvm.ir.text.read_expressions import KEYWORDS
from twinvm.ir.text.read_types import NOT_SYMBOLS
from twinvm.ir.text.scanner import IDENTIFIER
from twinvm.ir.types import (
    PRELUDE,
    AdtType,
    FunctionType,
    TensorPattern,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    display_name,
)

_IDENTIFIER = re.compile(IDENTIFIER)
_RESERVED = {*KEYWORDS, *dtypes.ALL, "Tensor", "true", "false", "none"}
_LARGEST_LITERAL = 32


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def with_sigil(sigil: str, name: str) -> str:
    return sigil + (name if re.fullmatch(r"\w+", name) else quoted(name))


def identifier(name: str) -> str:
    plain = _IDENTIFIER.fullmatch(name) and name not in _RESERVED and not starts_number(name)
    return name if plain else "$" + quoted(name)


def dimension_text(dim: Dim) -> str:
    names = {name: shown(name) for name in dims.symbols_of(dim)}
    spelled = {
        name: dims.symbol("$" + quoted(own) if own in NOT_SYMBOLS else identifier(own))
        for name, own in names.items()
        if is_spellable(own)
    }
    return str(dims.substitute(dim, spelled))


def value_text(value: object) -> str:
    """The value of an attribute."""
    match value:
        case str():
            return quoted(value)
        case DimExpr():
            return dimension_text(value)
        case tuple() | list():
            return f"[{', '.join(map(value_text, value))}]"
    return str(value)


def attribute_texts(attributes: Mapping[str, object]) -> list[str]:
    return [
        f"{name if _IDENTIFIER.fullmatch(name) else identifier(name)}={value_text(value)}"
        for name, value in attributes.items()
    ]


def tensor_text(array: Array) -> str:
    """A literal for `array`, however large."""
    dtype = dtype_of(array)
    if not array.ndim:
        return scalar_text(array.flat[0])
    if not array.size:
        shape = f", shape={list(array.shape)}" * (array.ndim > 1)
        return f'tensor([], dtype="{dtype}"{shape})'
    evident = dtype in ("bool", "int32", "float32")
    return f"tensor({_nested(array)}" + (")" if evident else f', dtype="{dtype}")')


def _nested(array: Array | np.generic) -> str:
    if isinstance(array, np.generic):
        return digits_text(array)
    return f"[{', '.join(map(_nested, array))}]"


class Speller:
    """Spells what depends on the module: the prelude's hidden names, and large constants."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._types: dict[Type, str] = {}
        self._hidden: set[str] = set()
        self._index_of: dict[int, int] = {}
        self.constants: list[Array] = []
        """Those spelled as references to the metadata."""

    def constant(self, array: Array) -> str:
        return tensor_text(array) if array.size <= _LARGEST_LITERAL else self.reference(array)

    def reference(self, array: Array) -> str:
        if id(array) not in self._index_of:
            self._index_of[id(array)] = len(self.constants)
            self.constants.append(array)
        return f"meta[{CONSTANT_KEY}][{self._index_of[id(array)]}]"

    def function(self, name: str) -> str:
        shown = display_name(name)
        if self._namespace.functions.get(shown, name) != name:
            return f"@{QUALIFIER}{shown}"
        return with_sigil("@", shown)

    def constructor(self, constructor: Constructor) -> str:
        visible = self._namespace.constructors.get(constructor.name, constructor)
        hidden = constructor.adt.startswith(PRELUDE) and visible.adt != constructor.adt
        return QUALIFIER * hidden + identifier(constructor.name)

    def type_params(self, names: tuple[str, ...]) -> str:
        """From here on, a data type that is named like one of them is told apart by `[]`."""
        if clashing := self._namespace.types.keys() & names:
            self._hidden |= clashing
            self._types.clear()
        return f"[{', '.join(map(identifier, names))}]" if names else ""

    def type(self, type_: Type) -> str:
        if type_ not in self._types:
            self._types[type_] = self._spell_type(type_)
        return self._types[type_]

    def types(self, types: tuple[Type, ...]) -> str:
        return ", ".join(map(self.type, types))

    def _spell_type(self, type_: Type) -> str:
        match type_:
            case TensorType(shape, dtype) if shape:
                return f"Tensor[({', '.join(map(dimension_text, shape))}), {dtype}]"
            case TupleType(fields):
                return f"({self.types(fields)}{',' * (len(fields) == 1)})"
            case FunctionType(params, result):
                return f"fn ({self.types(params)}) -> {self.type(result)}"
            case AdtType(name, args):
                visible = self._namespace.types.get(display_name(name))
                head = QUALIFIER * bool(visible and visible.name != name)
                head += identifier(display_name(name))
                return f"{head}[{self.types(args)}]" if args or name in self._hidden else head
            case TensorPattern(_, str(shape), dtype):
                return f"Tensor[{shape}, {dtype}]"
            case TensorPattern(_, tuple(shape), dtype):
                return f"Tensor[({', '.join(map(dimension_text, shape))}), {dtype}]"
            case TypeParam(name):
                return identifier(name)
        return str(type_)
