"""The functions that mean something only inside a kernel, where they are read rather than run."""

from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from twinvm.base.errors import ArgumentError


def _outside(name: str) -> ArgumentError:
    return ArgumentError(f"`tw.{name}` only works inside a function marked `@tw.kernel`")


def output_tensor(shape: int | Sequence[int], dtype: npt.DTypeLike = "float32") -> Any:
    """A tensor of zeros, for the kernel to fill in and return."""
    raise _outside("output_tensor")


def scratch_tensor(shape: int | Sequence[int], dtype: npt.DTypeLike = "float32") -> Any:
    """A tensor of zeros to work in. Inside a loop, each trip gets a new one."""
    raise _outside("scratch_tensor")


def parallel(*bounds: int) -> range:
    """A `range` whose trips are shared among threads. Trips that might conflict are refused."""
    raise _outside("parallel")


def vectorize(*bounds: int) -> range:
    """A `range` whose trips run in vector lanes, if they are independent and need no checks."""
    raise _outside("vectorize")


def unroll(*bounds: int) -> range:
    """A `range` whose body is written out once per trip, if its bounds are constants."""
    raise _outside("unroll")
