"""Follows the values that have a wider type in the module than in the model.

Converters write float16 models that overflow if every node rounds. So, as on ONNX Runtime's CPU, a
node is translated on float32 operands, and those of its results that the model takes for float16
are `Unrounded`. Integers of fewer than 8 bits are `Unpacked`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import onnx

from twinvm.importers.bindings import Bindings, type_of
from twinvm.importers.onnx.containers import mapped
from twinvm.importers.onnx.protos import Unsupported
from twinvm.importers.onnx.small_integers import SMALL_INTEGERS, SmallInteger
from twinvm.importers.onnx.survey import Schema, formal_at
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.dtypes import DType
from twinvm.ir.types import TensorType, leaves

_NEVER_ROUND = {
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
"""These take float16 as it is, so a table of weights is not widened to pick one row from it."""
_NEED_THE_DTYPE = {("BitCast", 0), ("CastLike", 1)}
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")


@attrs.frozen
class Unrounded:
    """A value that has float16 in the model, and float32 in the module."""

    wide: Expr


@attrs.frozen
class Unpacked:
    """Integers that take a byte each in the module."""

    wide: Expr
    type: SmallInteger


Value: TypeAlias = Expr | Unrounded | Unpacked


def of_element_type(value: Expr, code: int) -> Value:
    return Unpacked(value, SMALL_INTEGERS[code]) if code in SMALL_INTEGERS else value


def held(value: Value) -> Expr:
    return value if isinstance(value, Expr) else value.wide


def changed(value: Value, change: Callable[[Expr], Expr]) -> Value:
    return (
        change(value) if isinstance(value, Expr) else attrs.evolve(value, wide=change(value.wide))
    )


def rounded(value: Value) -> Expr:
    """`value` at the dtype that the model gives it."""
    return (
        _recast(value.wide, "float32", "float16") if isinstance(value, Unrounded) else held(value)
    )


def unrounded(value: Value) -> Value:
    if isinstance(value, Expr) and _dtype(value) == "float16":
        return Unrounded(_recast(value, "float16", "float32"))
    return value


def _recast(value: Expr, old: DType, new: DType) -> Expr:
    if _dtype(value) != old:
        return value
    if isinstance(type_of(value), TensorType):
        return value.astype(new)
    return mapped(value, lambda item: _recast(item, old, new))


def _dtype(value: Expr) -> DType | None:
    """That of a tensor or of those in a container, which an empty sequence does not have yet."""
    leaf = next(iter(leaves(type_of(value))))
    return leaf.dtype if isinstance(leaf, TensorType) else None


def _is_half(value: Value | None) -> bool:
    return value is not None and (isinstance(value, Unrounded) or _dtype(held(value)) == "float16")


@attrs.define
class Precision:
    """Widens the operands of one node, and tells which of its results stand for float16."""

    schema: Schema
    inputs: Sequence[Value | None]
    bindings: Bindings
    is_strict: bool
    _returned: dict[int, bool] = attrs.field(factory=dict)
    """For each result of its subgraphs, counted from the end, whether it stands for float16."""

    @property
    def _widens(self) -> bool:
        if self.schema.name in _NEVER_ROUND:
            return any(isinstance(each, Unrounded) for each in self.inputs)
        return not self.is_strict

    def operands(self) -> list[Expr | None]:
        return [None if v is None else self._operand(k, v) for k, v in enumerate(self.inputs)]

    def _operand(self, index: int, value: Value) -> Expr:
        if (self.schema.name, index) in _NEED_THE_DTYPE or not self._widens:
            return rounded(value)
        wide = held(unrounded(value))
        # Folding would put a float32 copy of a small weight in the module.
        return wide if wide is held(value) else self.bindings.bind(wide, folds=False)

    def entering(self, params: Sequence[Expr]) -> list[Value]:
        """The inputs of a subgraph, which line up with the last ones of its node."""
        _refuse_small_integers(self.inputs)
        halves = [False] * len(params) + [self._widens and _is_half(each) for each in self.inputs]
        pairs = zip(params, halves[len(self.inputs) :], strict=True)
        return [Unrounded(param) if is_half else param for param, is_half in pairs]

    def leaving(self, results: Sequence[Value]) -> list[Expr]:
        """The outputs of a subgraph, which line up with the last results of its node."""
        _refuse_small_integers(results)
        for k, each in enumerate(results, -len(results)):
            self._returned[k] = self._returned.get(k, False) or _is_half(each)
        return [held(unrounded(each) if self._widens else each) for each in results]

    def results(self, computed: Sequence[Expr], attributes: Mapping[str, Any]) -> list[Value]:
        if small := self.small_result(attributes):
            return [Unpacked(computed[0], small), *computed[1:]]

        def stands_for_half(index: int) -> bool:
            if self._returned:
                return self._returned.get(index - len(computed), False)
            return self._is_half_output(index, attributes)

        return [
            Unrounded(each)
            if self._widens and _dtype(each) in ("float32", None) and stands_for_half(index)
            else each
            for index, each in enumerate(computed)
        ]

    @property
    def small_operand(self) -> SmallInteger | None:
        return _small_type(next(iter(self.inputs), None))

    def small_result(self, attributes: Mapping[str, Any]) -> SmallInteger | None:
        if alike := self._inputs_like_output(0):
            return _small_type(alike[0])
        codes = _stated_types(attributes)
        if self.schema.name in ("Constant", "ConstantOfShape") and "value" in attributes:
            codes.append(attributes["value"][0].t.data_type)
        return next((SMALL_INTEGERS[code] for code in codes if code in SMALL_INTEGERS), None)

    def _is_half_output(self, index: int, attributes: Mapping[str, Any]) -> bool:
        """Its dtype is that of the inputs of its kind, or an attribute's, or else any input's."""
        alike, codes = self._inputs_like_output(index), _stated_types(attributes)
        if any(codes) and not alike:
            return onnx.TensorProto.FLOAT16 in codes
        return any(map(_is_half, alike or self.inputs))

    def _inputs_like_output(self, index: int) -> list[Value]:
        kind = formal_at(self.schema.outputs, index).type_str
        return [
            each
            for k, each in enumerate(self.inputs)
            if each is not None and formal_at(self.schema.inputs, k).type_str == kind
        ]


def _stated_types(attributes: Mapping[str, Any]) -> list[int]:
    return [attributes[name][0].i for name in _DTYPE_ATTRIBUTES if name in attributes]


def _small_type(value: Value | None) -> SmallInteger | None:
    return value.type if isinstance(value, Unpacked) else None


def _refuse_small_integers(values: Sequence[Value | None]) -> None:
    if any(map(_small_type, values)):
        raise Unsupported("carries integers of fewer than 8 bits; `Cast` them to INT8 first")
