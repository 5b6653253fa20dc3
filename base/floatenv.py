"""The IEEE 754 default environment, whatever rounding or flush-to-zero mode the host has set."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_libc = ctypes.PyDLL(None) if sys.platform in ("linux", "darwin") else None
"""Other systems spell the default in ways of their own, so there the mode is left as it is."""
_FENV_BYTES = 64  # More than `fenv_t` takes on any supported platform.
_DEFAULT = (
    ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(_libc, "_FE_DFL_ENV")))
    if _libc and sys.platform == "darwin"
    else ctypes.c_void_p(-1)
)


@contextmanager
def ieee_environment() -> Iterator[None]:
    """Round to nearest, keep subnormals and silence NumPy's warnings. Also works as a decorator."""
    saved = ctypes.create_string_buffer(_FENV_BYTES)
    if _libc:
        _libc.fegetenv(saved)
        _libc.fesetenv(_DEFAULT)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        if _libc:
            _libc.fesetenv(saved)
