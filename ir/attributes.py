"""Checks an operator's attributes against the annotations of its definition.

Annotations may be `bool`, `int`, `float`, `str`, `None`, `Dim`, `DTypeName`, a `Literal`,
`tuple[T, ...]`, or a union of those.
"""

import numbers
import types
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Union, get_args, get_origin

import numpy as np

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import DimExpr

Attributes: TypeAlias = Mapping[str, Any]
if TYPE_CHECKING:
    DTypeName: TypeAlias = str
else:
    DTypeName = Literal[dtypes.ALL]

_NOUNS = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    types.NoneType: "None",
    DimExpr: "a symbolic dimension",
}


def convert(value: Any, annotation: Any) -> Any:
    """`value` as the plain, immutable value that `annotation` describes, or a `ValueError`."""
    origin, args = get_origin(annotation), get_args(annotation)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if origin in (Union, types.UnionType):
        # Relay writes "no dtype" and "no layout" as an empty string.
        candidates = (value, None) if isinstance(value, str) and not value else (value,)
        for candidate in candidates:
            for alternative in args:
                try:
                    return convert(candidate, alternative)
                except ValueError:
                    continue
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(convert(item, args[0]) for item in value)
    elif origin is Literal:
        if any(type(value) is type(choice) and value == choice for choice in args):
            return value
    elif annotation is bool:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
    elif annotation is int:
        if isinstance(value, int) and dtypes.lowest("int64") <= value <= dtypes.highest("int64"):
            return int(value)
    elif annotation is float:
        if isinstance(value, numbers.Real):
            return float(value)
    elif isinstance(value, annotation) and value != dims.ANY:
        return value
    raise ValueError(value)


def describe(annotation: Any) -> str:
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation == DTypeName:
        return "a dtype"
    if origin in (Union, types.UnionType):
        return " or ".join(map(describe, args))
    if origin is tuple:
        return f"a list, each item {describe(args[0])}"
    if origin is Literal:
        return "one of " + ", ".join(f'"{c}"' if isinstance(c, str) else str(c) for c in args)
    return _NOUNS[annotation]
