"""Number literals, read and written exactly."""

import math
import re
from decimal import Decimal
from typing import Any

import attrs
import numpy as np

from twinvm.base.errors import ParseError
from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType
from twinvm.ir.rounding import converted, printable_scalar
from twinvm.ir.text.scanner import NUMBER, Scanner, abridged

SUFFIXES = {dtypes.FORMATS[dtype].suffix: dtype for dtype in dtypes.NUMERIC} | {"f": "float32"}
_SUFFIX_OF = {dtype: suffix for suffix, dtype in SUFFIXES.items()} | {"int32": "", "float32": ""}
_FLOAT_SUFFIXES = ["", *(suffix for suffix, dtype in SUFFIXES.items() if dtype in dtypes.FLOAT)]
_WORDS = {"True", "False"} | {word + each for word in ("inf", "nan") for each in _FLOAT_SUFFIXES}
_NUMBER = re.compile(NUMBER)
_PARTS = re.compile(r"(inf|nan|[0-9.]+(?:[eE][-+]?[0-9]+)?)(.*)")
_LONGEST = 1200  # Enough to spell out any float64 in full.


@attrs.frozen
class Number:
    """A scalar literal. `digits` has the sign, and `dtype` is what the literal itself states."""

    digits: str
    dtype: DType | None
    span: Span

    @property
    def is_integer(self) -> bool:
        return self.digits.removeprefix("-").isdecimal() and self.dtype not in dtypes.FLOAT

    @property
    def natural_dtype(self) -> DType:
        if self.dtype:
            return self.dtype
        if not self.is_integer:
            return "float32"
        return "int32" if _fits(int(self.digits), "int32") else "int64"

    def as_python(self) -> bool | int | float:
        if self.dtype == "bool":
            return self.digits == "1"
        return int(self.digits) if self.is_integer else float(self.value("float64"))

    def value(self, dtype: DType) -> int | float:
        """The nearest value of `dtype`, or an error if there is none near."""
        if dtype in dtypes.FLOAT:
            rounded = _round_once(self.digits, dtype)
            if math.isfinite(rounded) or self.digits.removeprefix("-") == str(abs(rounded)):
                return rounded
            has_infinities = dtypes.FLOAT_FORMATS[dtype].has_infinities
            advice = "write `inf` for infinity" if has_infinities else _range_text(dtype)
        elif not self.is_integer:
            raise ParseError(f"{dtype} needs an integer, found {abridged(self.digits)}", self.span)
        elif _fits(int(self.digits), dtype):
            return int(self.digits)
        else:
            advice = _range_text(dtype)
        raise ParseError(f"{abridged(self.digits)} does not fit in {dtype}", self.span, advice)


def starts_number(token: str) -> bool:
    return token in _WORDS or _NUMBER.match(token) is not None


def read_number(scanner: Scanner, advice: str | None = None) -> Number:
    start = scanner.start
    sign = "-" if scanner.accept("-") else ""
    if not starts_number(scanner.text) or (sign and scanner.text in ("True", "False")):
        scanner.unexpected("a number", advice)
    if scanner.kind == "field" and (whole := _NUMBER.match(scanner.code, scanner.start)):
        scanner.resize(len(whole[0]))
    span = scanner.span_at(start, scanner.end - start)
    token = scanner.advance()
    if token in ("True", "False"):
        return Number("1" if token == "True" else "0", "bool", span)
    if len(token) > _LONGEST:
        scanner.fail(f"this number is longer than {_LONGEST} characters", span=span)
    parts = _PARTS.fullmatch(token)
    assert parts
    digits, suffix = parts.groups()
    if suffix and suffix not in SUFFIXES:
        advice = f"numbers are decimal, and their suffixes are {', '.join(SUFFIXES)}"
        scanner.fail(f"`{abridged(token)}` is not a number", advice, span)
    return Number(sign + digits, SUFFIXES.get(suffix), span)


def digits_text(value: Any) -> str:
    """The shortest digits that read back as `value` at its own dtype."""
    if not dtypes.is_float(value):
        return str(value.item())
    value = printable_scalar(value)
    positional = value == 0 or 1e-4 <= abs(float(value)) < 1e16
    if positional:
        return np.format_float_positional(value, trim="0")
    return np.format_float_scientific(value, trim="-")


def scalar_text(value: np.generic) -> str:
    return digits_text(value) + _SUFFIX_OF.get(value.dtype.name, "")


def _range_text(dtype: DType) -> str:
    return f"{dtype} holds {dtypes.lowest(dtype)} to {dtypes.highest(dtype)}"


def _fits(value: int, dtype: DType) -> bool:
    return dtypes.lowest(dtype) <= value <= dtypes.highest(dtype)


def _round_once(digits: str, dtype: DType) -> float:
    wide = float(digits)
    if dtype == "float64" or wide == 0 or math.isnan(wide):
        return wide
    # Rounding to odd on the way keeps the second rounding from seeing a tie that is not there.
    if math.isfinite(wide) and wide / math.ulp(wide) % 2 == 0:
        exact, rounded = Decimal(digits), Decimal.from_float(wide)
        if exact != rounded:
            wide = math.nextafter(wide, math.inf if exact > rounded else -math.inf)
    with np.errstate(all="ignore"):
        return float(converted(wide, dtype))
