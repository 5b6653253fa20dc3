"""What a converter is given, and how one is declared."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import attrs

from twinvm.base.errors import LoadError
from twinvm.importers.common import RUN_WHAT_PRECEDES, ConverterTable
from twinvm.importers.tflite.model import Graph, Operator, Tensor
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.location import here
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array


@attrs.frozen(eq=False)
class Operand:
    """A tensor of the model, and the expression that computes it. No size of that is `?`."""

    tensor: Tensor
    expr: Expr
    known: Array | None = None
    """Its value, if that is settled at import. An array of objects holds symbolic dimensions."""

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.expr.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> "Result":
        return self.expr if self.known is None else self.known

    @property
    def sizes(self) -> list[Dim] | None:
        """The elements in a flat list, if they are known."""
        return None if self.known is None else list(self.known.ravel().tolist())

    def centred(self, dtype: str = "int32") -> Expr:
        """The quantised integers less their zero point."""
        wide, zero = self.expr.astype(dtype), self.tensor.zero_point
        return wide - zero if zero else wide


Result: TypeAlias = Expr | Array
"""An array is a result that is known at import."""
Inliner: TypeAlias = Callable[[Graph, Sequence[Expr]], Expr]


@attrs.frozen(eq=False)
class Node:
    """One operator of the model. Indexing gives its inputs."""

    operator: Operator
    inputs: tuple[Operand | None, ...]
    inline: Inliner
    """Gives the tuple that a subgraph computes from some arguments."""

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def options(self) -> Mapping[str, Any]:
        return self.operator.options

    @property
    def output(self) -> Tensor:
        return self.operator.outputs[0]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(each.expr for each in self.inputs if each)

    def __getitem__(self, position: int) -> Operand:
        return self.optional(position) or self.refuse(f"lacks input {position}")

    def optional(self, position: int) -> Operand | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def integers(self, position: int) -> list[int]:
        """An input that has to be constant, because it decides a rank or an axis."""
        sizes = self[position].sizes
        if sizes is None or not all(isinstance(size, int) for size in sizes):
            self.refuse(f"needs a constant for input {position}")
        return [int(size) for size in sizes if isinstance(size, int)]

    def require_unquantized(self) -> None:
        if any(each and each.tensor.is_quantized for each in self.inputs):
            self.refuse("is not supported on quantised tensors")

    def refuse(self, reason: str) -> NoReturn:
        raise LoadError(f"{self.name} {reason}", here(), RUN_WHAT_PRECEDES)


Converter: TypeAlias = Callable[[Node], Result | Sequence[Result]]

CONVERTERS = ConverterTable[Converter]()
"""For builtin operators, and the custom ones that are supported."""
converts = CONVERTERS.converts
