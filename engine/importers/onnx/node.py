"""One node of a model, as the function that translates it sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
import onnx

from twinvm.importers.bindings import Bindings, Question, tensor_of, term_of
from twinvm.importers.common import ConverterTable
from twinvm.importers.onnx.refusals import NotConstant
from twinvm.importers.onnx.small_integers import SmallInteger
from twinvm.ir import dims
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.location import here
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim

Converter: TypeAlias = Callable[..., Expr | Sequence[Expr]]
"""Takes the node and then its inputs, with None for those left out, and gives its outputs."""

CONVERTERS = ConverterTable[Converter]()
"""By name, after its domain unless that is the default. The others run as ONNX's functions."""
converts = CONVERTERS.converts

_LONGEST_OPEN_SHAPE = 8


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
    small_operand: SmallInteger | None = None
    small_result: SmallInteger | None = None
    """The types of its first input and first output, if they have fewer than 8 bits."""
    can_fix_inputs: bool = False
    """Whether the model can be imported again with the value of an input, if a node needs it."""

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

    def is_open(self, axes: Expr | None) -> bool:
        """Whether the node has to serve any value of `axes`."""
        if axes is None or self.can_fix_inputs:
            return False
        known = self.known(axes)
        return known is None or bool(dims.symbols_of(*known))

    def axes(self, value: Expr | None, name: str, rank: int) -> list[int] | None:
        """`integers`, where order means nothing. If they are open, each choice becomes a case."""
        if value is None or not self.is_open(value):
            return self.integers(value, name)
        listed, count = self.vector(value, rank), self.length(value, rank)
        if count > rank:
            raise ValueError(f"a tensor of rank {rank} does not have {count} axes")
        rising = op.sort(op.where(listed < 0, listed + rank, listed))
        ends = op.concatenate([const([-1], "int64"), rising, const([rank], "int64")])
        message = f"needs its `{name}` to name different axes of a tensor of rank {rank}"
        self.bindings.require(op.all(ends[:-1] < ends[1:]), message)

        def is_next(k: int, axis: int) -> bool:
            key, among = (term_of(value), rank, k, axis), f"among its `{name}`"
            question = Question(key, op.equal(rising[k], axis), f"axis {axis}", among, here())
            return axis == rank - count + k or self.bindings.decide(question)

        chosen = [-1]
        for k in range(count):
            chosen.append(next(axis for axis in range(chosen[-1] + 1, rank) if is_next(k, axis)))
        return chosen[1:]

    def is_size(self, size: Dim, value: int, subject: str) -> bool:
        """If only a run can tell, each answer becomes a case."""
        low, high = dims.bounds(size)
        if low == high or not low <= value <= high:
            return low == value
        return self.bindings.decide(size_question(size, value, subject))

    def length(self, value: Expr, longest: int = _LONGEST_OPEN_SHAPE) -> int:
        """Of some sizes, bounds or axes. If it is open, each up to `longest` becomes a case."""
        if isinstance(length := dims.product(value.shape), int):
            return length
        for count in range(longest + 1):
            if self.is_size(length, count, "the number of its sizes, bounds or axes"):
                return count
        raise ValueError(f"it is given more than {longest} sizes, bounds or axes")

    def vector(self, value: Expr, longest: int = _LONGEST_OPEN_SHAPE) -> Expr:
        """The elements as an int64 vector of that `length`."""
        return op.reshape(value.astype("int64"), [self.length(value, longest)], allowzero=True)

    def sizes(self, value: Expr) -> list[Dim]:
        """The elements of a scalar or short vector as dimensions, measured if not known."""
        return self.bindings.sizes(self.vector(value))


def size_question(size: Dim, value: int, subject: str) -> Question:
    condition = op.equal(tensor_of(size), value)
    return Question((size, value), condition, subject, str(value), here(), size)
