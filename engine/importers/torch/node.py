"""One call of an ATen operator, as the function that translates it sees it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import torch

from twinvm.importers.bindings import Bindings
from twinvm.importers.common import ConverterTable
from twinvm.importers.scalars import Scalar, as_size, as_tensor
from twinvm.ir import dtypes
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType

Converter: TypeAlias = Callable[..., Any]
"""Takes the node and then the arguments of the operator's schema, by their names there."""

CONVERTERS = ConverterTable[Converter]()


def converts(overloads: str) -> Callable[[Converter], Converter]:
    """Declare the converter of some overloads, in whose names `.default` is left out."""
    names = (name if "." in name else f"{name}.default" for name in overloads.split())
    return CONVERTERS.converts(*(f"aten.{name}" for name in names))


def dtype_for(dtype: torch.dtype) -> DType:
    if (name := str(dtype).removeprefix("torch.")) not in dtypes.ALL:
        raise ValueError(f"twinvm has no dtype like {dtype}")
    return name


@attrs.frozen
class Node:
    fx: torch.fx.Node
    bindings: Bindings

    @property
    def name(self) -> str:
        """The operator's, without its overload."""
        return str(self.fx.target).split(".")[1]

    @property
    def dtype(self) -> DType:
        """That of the first result, to which whatever a converter gives is cast."""
        example = self.fx.meta["val"]
        return dtype_for((example[0] if isinstance(example, tuple | list) else example).dtype)

    def operand(self, value: Scalar) -> Expr:
        """`value` in the dtype that PyTorch computes this call in."""
        return as_tensor(value, dtypes.computed_in(self.dtype))

    def size(self, value: Scalar) -> Dim:
        return as_size(self.bindings, value)

    def sizes(self, values: list[Scalar]) -> list[Dim]:
        return list(map(self.size, values))

    def is_read(self, result: int) -> bool:
        return any(user.args[1:] == (result,) and user.users for user in self.fx.users)

    def key(self) -> Expr:
        """A random key of its own, which comes from the program's `seed`."""
        self.bindings.draws[self.fx.name] += 1
        own = const(self.bindings.draws.total() << 32, "uint64")
        return op.random.bits(self.bindings.seed.astype("uint64") ^ own, dtype="uint64")
