"""Compares values bit for bit. All NaNs count as one value, and so do all functions."""

import attrs
import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.ir.dtypes import Array, is_float
from twinvm.ir.rounding import printable_scalar
from twinvm.ir.values.conversion import Path, path_text
from twinvm.ir.values.data import Data, Value, parts
from twinvm.ir.values.digests import canonical_bits, outline


@attrs.frozen
class Tolerance:
    """For engines that do not promise our bits: floats may differ as `numpy.isclose` allows."""

    rtol: float = 0.0
    atol: float = 0.0


@attrs.frozen
class Difference:
    """The first place where two values differ, and what each has there."""

    place: str
    expected: str
    found: str
    extent: str = ""

    def __str__(self) -> str:
        text = f"{self.place} is {self.found} instead of {self.expected}"
        return f"{text}; {self.extent}" if self.extent else text


@ieee_environment()
def first_difference(
    expected: Value, found: Value, tolerance: Tolerance | None = None, name: str = "result"
) -> Difference | None:
    pending: list[tuple[Value, Value, Path]] = [(expected, found, name)]
    seen = set()
    while pending:
        expected, found, path = pending.pop()
        if (id(expected), id(found)) in seen:
            continue
        seen.add((id(expected), id(found)))
        if outline(expected) != outline(found):
            return Difference(path_text(path), outline(expected), outline(found))
        if isinstance(expected, Data) and len({expected.type_name, found.type_name} - {None}) > 1:
            return Difference(path_text(path), f"a {expected.type_name}", f"a {found.type_name}")
        if isinstance(expected, np.ndarray | np.generic):
            if difference := _in_arrays(np.asarray(expected), np.asarray(found), tolerance, path):
                return difference
        elif inside := parts(expected):
            path = (path, ".fields") if isinstance(expected, Data) else path
            pairs = enumerate(zip(inside, parts(found) or (), strict=True))
            pending += reversed([(a, b, (path, index)) for index, (a, b) in pairs])
    return None


def _in_arrays(
    expected: Array, found: Array, tolerance: Tolerance | None, path: Path
) -> Difference | None:
    bits = f"u{expected.itemsize}"
    if (expected.view(bits) == found.view(bits)).all():
        return None
    if tolerance and is_float(expected):
        wrong = ~np.isclose(found, expected, tolerance.rtol, tolerance.atol, equal_nan=True)
    else:
        wrong = canonical_bits(expected) != canonical_bits(found)
    if not wrong.any():
        return None
    index = np.unravel_index(np.argmax(wrong), expected.shape)
    place = path_text(path) + f"[{', '.join(map(str, index))}]" * bool(index)
    extent = f"{np.count_nonzero(wrong):,} of {expected.size:,} elements differ" * bool(index)
    return Difference(place, _element(expected, index), _element(found, index), extent)


def _element(array: Array, index: tuple[np.intp, ...]) -> str:
    if array.dtype.kind in "iu":
        return str(array[index])
    bits = int(canonical_bits(array)[index])
    return f"{printable_scalar(array[index])!s} (0x{bits:0{2 * array.itemsize}x})"
