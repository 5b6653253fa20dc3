"""Element types. A program names one as NumPy does, and all else about it is a row of `FORMATS`."""

import enum
from typing import Any, TypeAlias

import attrs
import ml_dtypes  # noqa: F401  It teaches NumPy the names of bfloat16 and the float8s.
import numpy as np
import numpy.typing as npt

DType: TypeAlias = str
Array: TypeAlias = npt.NDArray[Any]


class Kind(enum.Enum):
    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()


@attrs.frozen
class Format:
    name: DType
    kind: Kind
    bits: int
    """As stored, so a bool has 8."""
    suffix: str
    """Of a literal in program text."""
    c_type: str
    dlpack_code: int

    @property
    def signed(self) -> DType:
        """The signed integer dtype of the same width."""
        return f"int{self.bits}"

    @property
    def unsigned(self) -> DType:
        return f"uint{self.bits}"


@attrs.frozen
class FloatFormat(Format):
    """A binary format laid out as IEEE 754's are."""

    fraction_bits: int
    computed_in: DType
    """The dtype that its arithmetic is done in."""
    has_infinities: bool = True
    """If not, its greatest exponent holds numbers too, and all ones are its only NaN."""

    @property
    def exponent_bits(self) -> int:
        return self.bits - 1 - self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def epsilon(self) -> float:
        """The gap above 1."""
        return 2.0**-self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def largest(self) -> float:
        if self.has_infinities:
            return (2 - self.epsilon) * 2.0**self.bias
        return (2 - 2 * self.epsilon) * 2.0 ** (self.bias + 1)

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def overflow_bits(self) -> int:
        """What follows the largest number: infinity, or else NaN."""
        return self.sign_bit - (1 << self.fraction_bits if self.has_infinities else 1)

    @property
    def quiet_nan_bits(self) -> int:
        return self.overflow_bits | 1 << (self.fraction_bits - 1)


_TABLE = (
    Format("bool", Kind.BOOL, 8, "", "bool", 6),
    Format("int8", Kind.SIGNED, 8, "i8", "int8_t", 0),
    Format("int16", Kind.SIGNED, 16, "i16", "int16_t", 0),
    Format("int32", Kind.SIGNED, 32, "i32", "int32_t", 0),
    Format("int64", Kind.SIGNED, 64, "i64", "int64_t", 0),
    Format("uint8", Kind.UNSIGNED, 8, "u8", "uint8_t", 1),
    Format("uint16", Kind.UNSIGNED, 16, "u16", "uint16_t", 1),
    Format("uint32", Kind.UNSIGNED, 32, "u32", "uint32_t", 1),
    Format("uint64", Kind.UNSIGNED, 64, "u64", "uint64_t", 1),
    FloatFormat("float16", Kind.FLOAT, 16, "f16", "uint16_t", 2, 10, "float32"),
    FloatFormat("float32", Kind.FLOAT, 32, "f32", "float", 2, 23, "float32"),
    FloatFormat("float64", Kind.FLOAT, 64, "f64", "double", 2, 52, "float64"),
    FloatFormat("bfloat16", Kind.FLOAT, 16, "bf16", "uint16_t", 4, 7, "float32"),
    FloatFormat("float8_e4m3fn", Kind.FLOAT, 8, "f8e4m3fn", "uint8_t", 10, 3, "float32", False),
    FloatFormat("float8_e5m2", Kind.FLOAT, 8, "f8e5m2", "uint8_t", 12, 2, "float32"),
)

FORMATS = {each.name: each for each in _TABLE}
FLOAT_FORMATS = {each.name: each for each in _TABLE if isinstance(each, FloatFormat)}
BY_DLPACK_TYPE = {(each.dlpack_code, each.bits): each.name for each in _TABLE}


def _of_kind(kind: Kind) -> tuple[DType, ...]:
    return tuple(each.name for each in _TABLE if each.kind is kind)


BOOL = _of_kind(Kind.BOOL)
SIGNED = _of_kind(Kind.SIGNED)
UNSIGNED = _of_kind(Kind.UNSIGNED)
FLOAT = _of_kind(Kind.FLOAT)
INTEGER = SIGNED + UNSIGNED
NUMERIC = INTEGER + FLOAT
ALL = BOOL + NUMERIC

REAL = tuple(name for name, each in FLOAT_FORMATS.items() if each.computed_in == name)
"""The floats that have arithmetic of their own."""
NARROW = tuple(name for name in FLOAT if name not in REAL)
"""The floats that are only stored, moved and cast."""
ADDED_TO_NUMPY = tuple(name for name in FLOAT if not np.issubdtype(name, np.floating))
"""Those that come from ml_dtypes."""
IN_NUMPY = tuple(name for name in ALL if name not in ADDED_TO_NUMPY)

_NAME = {np.dtype(dtype): dtype for dtype in ALL}
_FLOAT_SCALARS = {np.dtype(dtype).type for dtype in FLOAT} | {np.longdouble}
_ADDED_SCALARS = {np.dtype(dtype).type for dtype in ADDED_TO_NUMPY}


def dtype_of(array: Array) -> DType:
    """The dtype of an array in native byte order; far quicker than `array.dtype.name`."""
    return _NAME[array.dtype]


def is_float(array: Array | np.generic) -> bool:
    """NumPy's own `kind` is "f" only for the formats that it defines itself."""
    return array.dtype.type in _FLOAT_SCALARS


def is_added_to_numpy(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.type in _ADDED_SCALARS


def computed_in(dtype: DType) -> DType:
    return FLOAT_FORMATS[dtype].computed_in if dtype in NARROW else dtype


def itemsize(dtype: DType) -> int:
    return FORMATS[dtype].bits // 8


def bits(dtype: DType) -> int:
    return FORMATS[dtype].bits


def lowest(dtype: DType) -> float:
    """The value that no other lies below, and so the identity of `maximum`."""
    if dtype in FLOAT:
        return -highest(dtype)
    return -(1 << (bits(dtype) - 1)) if dtype in SIGNED else 0


def highest(dtype: DType) -> float:
    """The value that no other lies above, and so the identity of `minimum`."""
    if dtype in FLOAT:
        return np.inf if FLOAT_FORMATS[dtype].has_infinities else FLOAT_FORMATS[dtype].largest
    if dtype == "bool":
        return 1
    return (1 << (bits(dtype) - (dtype in SIGNED))) - 1
