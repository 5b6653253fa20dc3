"""One node of a model, as the function that translates it sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import onnx

from twinvm.importers.common import ConverterTable
from twinvm.importers.onnx.bindings import Bindings
from twinvm.importers.onnx.protos import Unsupported
from twinvm.importers.onnx.small_integers import SmallInteger
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

Converter: TypeAlias = Callable[..., Expr | Sequence[Expr]]
"""Takes the node and then its inputs, with None for those left out, and gives its outputs."""

CONVERTERS = ConverterTable[Converter]()
"""By name, after its domain unless that is the default. The others run as ONNX's functions."""
converts = CONVERTERS.converts


class NotConstant(Unsupported):
    """A value that decides a rank or an axis is not known until run time."""

    def __init__(self, what: str, sources: set[str]) -> None:
        super().__init__(f"needs its `{what}` to be constant, as ranks and axes are static")
        self.sources = sources


@attrs.frozen
class Subgraph:
    declared: onnx.GraphProto
    run: Callable[[Sequence[Expr]], list[Expr]]
    """Translates it into the innermost open block, given its inputs."""


@attrs.frozen
class Node:
    op_type: str
    version: int
    """The opset in which the operator last changed."""
    attributes: Mapping[str, Any]
    """With ONNX's defaults. Tensors are arrays, and graphs are `Subgraph`s."""
    outputs: Sequence[str]
    bindings: Bindings
    small_result: SmallInteger | None = None
    """The type of its first output, if that has fewer than 8 bits."""

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(name)

    def bind(self, value: Expr, name: str = "") -> Expr:
        return self.bindings.bind(value, name)

    def either(self, value: Expr | None, name: str, dtype: str = "int64") -> Expr | None:
        """An input or, as in older opsets, the attribute `name`."""
        if value is None and self[name] is not None:
            return const(np.array(self[name]).astype(dtype))
        return value

    def known(self, value: Expr) -> list[Any] | None:
        """The elements of a tensor, as Python numbers and dimensions, if they are known."""
        elements = self.bindings.known(value)
        return None if elements is None else list(elements.flat)

    def integers(self, value: Expr | None, name: str) -> list[int] | None:
        """The elements of `either`, which must be constant."""
        if (value := self.either(value, name)) is None:
            return None
        known = self.known(value)
        if known is None or not all(isinstance(each, int) for each in known):
            raise NotConstant(name, self.bindings.sources(value))
        return known

    def sizes(self, value: Expr) -> list[Dim]:
        """The elements of a scalar or short vector as dimensions, measured if not known."""
        value = op.reshape(value.astype("int64"), [-1])
        if (known := self.known(value)) is not None:
            return known
        empty = op.dyn.zeros(op.concatenate([const([0], "int64"), value]), dtype="bool")
        measured = self.bind(empty, "measured").shape[1:]
        some = self.bindings.partly_known(value)
        return [
            size if some is None or some[k] is None else some[k] for k, size in enumerate(measured)
        ]


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank
