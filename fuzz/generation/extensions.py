"""The custom operators that generated programs may call: external functions, and a kernel."""

import ctypes
import math
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from twinvm.custom.externals import CFunction, PythonFunction
from twinvm.custom.registering import register_implementation
from twinvm.fuzz.generation.draft import Local, Scope
from twinvm.fuzz.generation.loops import kernel_registered
from twinvm.fuzz.generation.sizes import loosened
from twinvm.fuzz.generation.supply import make, obtain, random_dtype, random_tensor_type
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array
from twinvm.ir.ops.registry import Registry, add_operator
from twinvm.ir.types import TensorType, TupleType

EXTERNAL, _SPREAD = "fuzz.external", "fuzz.spread"
_COPIES = 9
_EXCHANGE, _EXCHANGE_IN_C = "fuzz.exchange", "fuzz.exchange_in_c"
_DLPACK_CODES = {
    **dict.fromkeys(dtypes.SIGNED, 0),
    **dict.fromkeys(dtypes.UNSIGNED, 1),
    **dict.fromkeys(("float16", "float32", "float64"), 2),
    "bfloat16": 4,
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e5m2": 12,
}
_CHECKSUM = TensorType((), "uint32")

# It states DLPack's layout for itself, as a user's library would.
_IN_C = """
#include <stdint.h>
#include <string.h>

typedef struct {
    unsigned char *data;
    int32_t device, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t offset;
} Tensor;

static size_t describe(const Tensor *t, uint32_t *sum) {
    int64_t fields[] = {t->device, t->device_id, t->rank, t->code, t->bits, t->lanes, t->offset};
    size_t bytes = t->bits / 8;
    for (int n = 0; n < 7; n++) *sum = *sum * 31 + fields[n];
    for (int n = 0; n < t->rank; n++) *sum = (*sum * 31 + t->shape[n]) * 31 + t->strides[n];
    for (int n = 0; n < t->rank; n++) bytes *= t->shape[n];
    return bytes;
}

int32_t exchange(Tensor *x, Tensor *y, Tensor *like_y, Tensor *like_x, Tensor *checksum) {
    uint32_t *sum = (uint32_t *)checksum->data;
    size_t a = describe(x, sum), b = describe(like_y, sum), shared = a < b ? a : b;
    memcpy(like_y->data, x->data, shared);
    memcpy(like_x->data, y->data, shared);
    return a && x->data[0] % 16 == 5;
}
"""


def external_call(scope: Scope) -> None:
    local = scope.take(lambda type_: isinstance(type_, TensorType))
    local = local or obtain(scope, random_tensor_type(scope))
    scope.bind(f"{EXTERNAL}({local})", local.type)


def spread(scope: Scope) -> None:
    """Its many results take more of a run's arguments than any kernel's buffers do."""
    type_ = TensorType(scope.rng.choice(((), (), (2, 1, 3))), "int32")
    scope.bind(f"{_SPREAD}({make(scope, type_)})", TupleType((type_,) * _COPIES))


def exchange(scope: Scope) -> None:
    """Its operands are new, since it can tell one NaN from another."""

    def operand() -> Local:
        shape = tuple(scope.rng.choices((0, 1, 2, 2, 3, 3, 5), k=scope.rng.randint(0, 3)))
        dtype = "bool" if scope.flag(0.2) else random_dtype(scope, list(_DLPACK_CODES))
        local = make(scope, loosened(TensorType(shape, dtype), scope.rng, 0.2))
        is_computed = shape and scope.flag(0.3)
        return Local(f"reverse({local})", local.type) if is_computed else local

    x, y, name = operand(), operand(), scope.rng.choice((_EXCHANGE, _EXCHANGE_IN_C))
    scope.bind(f"{name}({x}, {y})", TupleType((y.type, x.type, _CHECKSUM)))


@contextmanager
def extensions_registered(text: str) -> Iterator[None]:
    """Inside, the program `text` can be parsed and compiled."""
    with Registry(), kernel_registered(text):
        if EXTERNAL in text:
            function = PythonFunction(_every_other, inputs=1, outputs=lambda x: x, name=None)
            add_operator(function._as_operator(EXTERNAL))
        if _SPREAD in text:
            function = PythonFunction(_multiples, 1, lambda x: [x] * _COPIES, None)
            add_operator(function._as_operator(_SPREAD))
        if _EXCHANGE in text:
            _register_exchanges()
        yield


def _register_exchanges() -> None:
    """The interpreter runs the one in Python. For the other name, the VM must pick the one in C."""

    def outputs(x: TensorType, y: TensorType) -> list[TensorType]:
        return [y, x, _CHECKSUM]

    for name in (_EXCHANGE, _EXCHANGE_IN_C):
        add_operator(PythonFunction(_exchange, 2, outputs, None)._as_operator(name))
    idle = PythonFunction(lambda *arrays: None, 2, outputs, None)
    register_implementation(_EXCHANGE, idle, name="outranked", priority=9)
    register_implementation(_EXCHANGE, idle, name="unfit", priority=30, condition=lambda *_: False)
    register_implementation(_EXCHANGE, idle, name="foreign", priority=30, target="elsewhere")
    if library := _library():
        in_c = CFunction("exchange", library, 2, outputs, {}, None)
        register_implementation(_EXCHANGE_IN_C, in_c, priority=20)


@cache
def _library() -> ctypes.CDLL | None:
    """None without a C compiler."""
    with tempfile.TemporaryDirectory(prefix="twinvm-fuzz-") as folder:
        path = str(Path(folder, "exchange.so"))
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
        try:
            subprocess.run(command, input=_IN_C, text=True, capture_output=True, check=True)
            return ctypes.CDLL(path)
        except (OSError, subprocess.CalledProcessError):
            return None


def _every_other(x: Array, out: Array) -> None:
    """The elements left unwritten must read as zero."""
    out.flat[::2] = x.flat[::2]


def _multiples(*arrays: Array) -> None:
    for factor, out in enumerate(arrays[1:], 1):
        np.multiply(arrays[0], factor, out=out)


def _exchange(x: Array, y: Array, like_y: Array, like_x: Array, checksum: Array) -> None:
    """Each operand's bytes go where the other's belong, so a bool may get any. Some calls fail."""
    total, shared = 0, min(x.nbytes, y.nbytes)
    for array in (x, like_y):
        code = _DLPACK_CODES[array.dtype.name]
        fields = [1, 0, array.ndim, code, 8 * array.itemsize, 1, 0]
        for axis, size in enumerate(array.shape):
            fields += [size, math.prod(array.shape[axis + 1 :])]
        for field in fields:
            total = (total * 31 + field) % 2**32
    checksum[()] = total + x.flags.writeable
    for source, target in ((x, like_y), (y, like_x)):
        target.reshape(-1).view(np.uint8)[:shared] = source.reshape(-1).view(np.uint8)[:shared]
    if x.size and x.tobytes()[0] % 16 == 5:
        raise ValueError("this operand is refused")
