"""Hashes values bit for bit. All NaNs count as one value, and so do all functions."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from twinvm.base.errors import ArgumentError, memory_to
from twinvm.base.floatenv import ieee_environment
from twinvm.ir.dtypes import ALL, Array, is_float
from twinvm.ir.values.arrays import array_in, describe
from twinvm.ir.values.data import Data, Value, parts
from twinvm.ir.values.descent import Descent, descend


def canonical_bits(array: Array) -> Array:
    """The elements as unsigned integers, with one pattern for every NaN."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if is_float(array):
        array = np.where(np.isnan(array), array.dtype.type(np.nan), array)
    return array.view(f"<u{array.itemsize}")


@memory_to("hash the value")
@ieee_environment()
def digest(value: Value) -> str:
    """A SHA-256 of a result's structure, dtypes, shapes and bits, to compare across machines.

    It also takes mappings by name, in any order, and whatever else NumPy reads as numbers.
    """
    return descend(_digest(value, {}))


def _digest(value: Value, known: dict[int, str]) -> Descent[str]:
    """A `Data` inside it counts as its own digest, so that a shared subtree is read once."""
    hasher, pending = hashlib.sha256(), [value]
    while pending:
        part = pending.pop()
        if isinstance(part, Data) and part is not value:
            if id(part) not in known:
                known[id(part)] = yield _digest(part, known)
            hasher.update(f"data {known[id(part)]}\n".encode())
            continue
        if isinstance(part, Mapping):
            names = sorted(part, key=str)
            hasher.update(f"a mapping of {list(map(str, names))}\n".encode())
            pending.extend(part[name] for name in reversed(names))
        elif (inside := parts(part)) is not None or callable(part):
            hasher.update(outline(part).encode() + b"\n")
            pending.extend(reversed(inside or ()))
        else:
            array = _numbers(part)
            hasher.update(outline(array).encode() + b"\n")
            hasher.update(canonical_bits(array).tobytes())
    return hasher.hexdigest()


def _numbers(value: object) -> Array:
    """A hash that passed over what it cannot read would make unequal values look equal."""
    with suppress(ValueError, TypeError, BufferError, RuntimeError):
        if (array := array_in(value)).dtype.name in ALL:
            return array
    advice = "pass tensors, alone or in tuples, lists, dicts and `tw.Data`"
    raise ArgumentError(f"there is no digest of {describe(value)}", help=advice)


def outline(value: Value) -> str:
    """All about a value but its elements and parts. Digests depend on this wording."""
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype.name}{list(value.shape)}"
    if isinstance(value, Data):
        return f"{value.constructor} of {len(value.fields)}"
    if isinstance(value, tuple | list):
        return f"a {'list' if isinstance(value, list) else 'tuple'} of {len(value)}"
    return "a function" if callable(value) else describe(value)
