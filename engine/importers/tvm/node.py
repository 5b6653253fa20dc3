"""One call of a Relax operator, as the function that translates it sees it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import tvm
import tvm_ffi

from twinvm.importers.bindings import Bindings
from twinvm.importers.common import ConverterTable
from twinvm.importers.scalars import Scalar, as_size, as_tensor
from twinvm.ir import dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType
from twinvm.ir.types import Type

Converter: TypeAlias = Callable[..., Any]
"""Takes the node and then its operands."""

CONVERTERS = ConverterTable[Converter]()


def converts(names: str) -> Callable[[Converter], Converter]:
    return CONVERTERS.converts(*(f"relax.{name}" for name in names.split()))


def dtype_for(dtype: Any) -> DType:
    """Empty for a dtype that is left open."""
    name = "" if dtype is None else str(getattr(dtype, "dtype", dtype))
    if name not in (*dtypes.ALL, "", "void"):
        raise ValueError(f"twinvm has no dtype like {name}")
    return name.removeprefix("void")


def _plain(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Array):
        return list(map(_plain, value))
    if isinstance(value, tvm_ffi.dtype | tvm.ir.PrimType):
        return dtype_for(value) or None
    if isinstance(value, tvm.ir.Constant):
        return value.value
    return str(value) if isinstance(value, str) else value


@attrs.frozen
class Node:
    call: Any
    bindings: Bindings
    stated: Callable[[Any], Type]
    """Our type for one of Relax's."""

    @property
    def name(self) -> str:
        return str(self.call.op.name).removeprefix("relax.")

    @property
    def dtype(self) -> DType:
        """That of the result."""
        return dtype_for(self.call.ty.dtype)

    def __getitem__(self, name: str) -> Any:
        return _plain(getattr(self.call.attrs, name))

    def attributes(self, names: str) -> dict[str, Any]:
        return {name: self[name] for name in names.split()}

    def size(self, value: Scalar) -> Dim:
        return as_size(self.bindings, value)

    def integer(self, value: Scalar) -> int:
        """One that decides an axis or a rank, and so must be constant."""
        known = self.bindings.known(as_tensor(value))
        if known is None or not isinstance(known.item(), int):
            raise ValueError("it needs a constant where it is given a computed number")
        return int(known.item())
