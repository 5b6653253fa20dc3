"""Reads inputs from the files that people keep arrays in, and writes results."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import attrs
import numpy as np

from twinvm.base.errors import LoadError
from twinvm.base.files import read_text, reporting, writing
from twinvm.base.source import Source, Span
from twinvm.ir import dtypes
from twinvm.ir.values.data import Data, Value, repeated_parts, tensors
from twinvm.ir.values.foreign import for_npy, from_npy

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
_MOST_REPEATED = 1_000_000
_SAFETENSORS_DTYPES = {each.suffix.upper(): name for name, each in dtypes.FORMATS.items()} | {
    "BOOL": "bool",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}


def read_data(path: Path) -> object:
    """One value, or a dictionary of them by name."""
    if (reader := _READERS.get(path.suffix.lower())) is None:
        advice = f"its name must end in one of: {', '.join(_READERS)}"
        raise LoadError(f"cannot tell the format of {path}", help=advice)
    with reporting("read", path):
        return reader(path)


def write_result(path: Path, result: Value) -> None:
    """Store the result's tensors depth first, under the keys "0", "1" and so on."""
    if repeated_parts(result) > _MOST_REPEATED:
        message = (
            f"{path} would have to repeat more than {_MOST_REPEATED:,} shared parts of the result"
        )
        raise LoadError(message, help="call the program from Python, where they stay shared")
    arrays: dict[str, Any] = {str(k): for_npy(array) for k, array in enumerate(tensors(result))}
    is_single = path.suffix.lower() == ".npy"
    if is_single and len(arrays) != 1:
        message = f"{path} can hold one tensor, and the result has {len(arrays)}"
        raise LoadError(message, help="write a .npz file")
    with writing(path) as file:
        if is_single:
            np.save(file, arrays["0"])
        else:
            np.savez(file, **arrays)


def _read_numpy(path: Path) -> object:
    with path.open("rb") as file:
        try:
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return from_npy(loaded)
            return {name: from_npy(array) for name, array in loaded.items()}
        except Exception as error:  # A damaged header or archive raises all manner of things.
            is_pickle = "pickle" in str(error)
            cause = "it is no NumPy file, or holds Python objects" if is_pickle else error
            raise LoadError(f"cannot read {path}: {cause}") from None


def _read_safetensors(path: Path) -> object:
    from safetensors import SafetensorError, deserialize

    try:
        stored = deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    except SafetensorError as error:
        raise LoadError(f"cannot read {path}: {error}") from None
    arrays = {name: _tensor(**fields) for name, fields in stored}
    # The format keeps no order, so go by name, with x2 before x10.
    names = sorted(arrays, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    return {name: arrays[name] for name in names}


def _tensor(dtype: str, shape: list[int], data: bytes) -> object:
    if dtype not in _SAFETENSORS_DTYPES:
        return _Unreadable(dtype)
    return np.frombuffer(data, _SAFETENSORS_DTYPES[dtype]).reshape(shape)


@attrs.frozen
class _Unreadable:
    """A tensor that is an error only if it is used."""

    dtype: str

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"its dtype is {self.dtype}, which twinvm does not have")


def _read_json(path: Path) -> object:
    text = read_text(path)
    try:
        return json.loads(text, object_hook=_as_data, parse_float=_number)
    except json.JSONDecodeError as error:
        span = Span(Source(str(path), text), error.lineno, error.colno)
        raise LoadError(f"this is not valid JSON: {error.msg}", span) from None
    except RecursionError:
        raise LoadError(f"cannot read {path}: its brackets nest too deeply") from None
    except ValueError as error:
        raise LoadError(f"cannot read {path}: {error}") from None


def _number(digits: str) -> int | float:
    """JSON has one kind of number, so `3.0` and `1e3` serve as integers too."""
    if math.isinf(value := float(digits)):
        raise ValueError(f"{digits} does not fit in float64; write `Infinity` for infinity")
    is_whole = value.is_integer() and abs(value) < 2**53 and str(value) != "-0.0"
    return int(value) if is_whole else value


def _as_data(members: dict[str, Any]) -> object:
    """`{"constructor": "Some", "fields": [1]}` is the value `Some(1)`."""
    name, fields = members.get("constructor"), members.get("fields", [])
    return Data(name, *fields) if isinstance(name, str) and isinstance(fields, list) else members


_READERS: dict[str, Callable[[Path], object]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".safetensors": _read_safetensors,
    ".json": _read_json,
}
