"""The derivative of a tensor while it is being added up, and as functions pass it on."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

import attrs

from twinvm.ir import dims, nodes, walk
from twinvm.ir.dims import Dim, Shape
from twinvm.ir.dtypes import DType
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code
from twinvm.ir.module import INSTANCE_OF
from twinvm.ir.nodes import Atom, tensor_type
from twinvm.ir.text.parser import parse_definitions
from twinvm.ir.types import PRELUDE, AdtType, TensorType, Type

_ZERO, _DENSE = 0, 1
"""Tags in `sums.relay`."""
_EXTRAS = {"Product": "products", "Window": "windows"}
"""Constructors with files of their own, as few modules need their kernels."""
_LARGE = 2048
"""Elements. From here it pays not to pass over a whole tensor to add a little to it."""


def is_small(shape: Shape) -> bool:
    return dims.provably_at_most(dims.product(shape), _LARGE - 1)


class Rows(NamedTuple):
    """`values` to add at `places` to a tensor, which is seen as a matrix of `height` rows."""

    places: Atom
    values: Atom
    height: Dim

    def added_to(self, total: Atom, code: Code) -> Atom:
        """Axes of size 1 are left out, so that a lone place or value stays a scalar."""
        count, width = ([] if size == 1 else [size] for size in tensor_type(self.values).shape)
        table = code.reshape(total, [self.height, *width])
        places = code.reshape(self.places, [1, *count])
        values = code.reshape(self.values, [*count, *width])
        return code.op("scatter_nd", table, places, values, mode="add")


class Product(NamedTuple):
    """`left.T @ right`, to add to a tensor that is seen as a matrix of that shape."""

    left: Atom
    right: Atom

    @property
    def shape(self) -> Shape:
        return tensor_type(self.left).shape[1], tensor_type(self.right).shape[1]

    def computed(self, code: Code) -> Atom:
        is_outer = tensor_type(self.left).shape[0] == 1  # It then fuses with the sum that it joins.
        return code.op(
            "multiply" if is_outer else "matmul", code.transpose(self.left, [1, 0]), self.right
        )


@attrs.frozen
class Terms:
    """A sum. Only `packed` serves for a data type, and only `dense` for a scalar."""

    dense: Atom | None = None
    rows: tuple[Rows, ...] = ()
    packed: Atom | None = None
    products: tuple[Product, ...] = ()

    @property
    def is_best_dense(self) -> bool:
        """Whether making one tensor of it costs no more than its terms did."""
        return bool(self.dense and not self.packed and not self.products)


@cache
def _source(extras: frozenset[str]) -> str:
    def text(stem: str) -> str:
        return resources.files(__package__).joinpath(f"{stem}.relay").read_text("utf-8")

    source = text("sums")
    for extra, stem in _EXTRAS.items():
        source = source + text(stem) if extra in extras else re.sub(f".*{extra}#.*", "", source)
    return source


class TensorSums:
    """Writes the arithmetic on `Terms`, with the help of `sums.relay`."""

    def __init__(self, additions: Additions) -> None:
        self._additions = additions
        self._marks: dict[DType, str] = {}
        self._extras: dict[DType, frozenset[str]] = {}

    def _name(self, stem: str, dtype: DType, *extras: str) -> str:
        if dtype not in self._marks:
            self._marks[dtype] = self._additions.name("")
        known = self._extras.get(dtype)
        if known is None or not known.issuperset(extras):
            self._extras[dtype] = frozenset([*(known or ()), *extras])
            self._define(dtype)
        return stem + self._marks[dtype]

    def _define(self, dtype: DType) -> None:
        mark = self._marks[dtype]
        text = _source(self._extras[dtype]).replace("DTYPE", dtype).replace("#", mark)
        functions, types = parse_definitions(text, PRELUDE)
        self._additions.types.update(types)
        for name, function in functions.items():
            attributes = {INSTANCE_OF: name.removesuffix(mark)}
            self._additions.functions[name] = attrs.evolve(function, attributes=attributes)

    def packed_type(self, type_: TensorType) -> Type:
        return AdtType(self._name("Sum", type_.dtype)) if type_.shape else type_

    def add(self, a: Terms, b: Terms, type_: TensorType, code: Code) -> Terms:
        dense, packed = a.dense or b.dense, a.packed or b.packed
        if a.dense and b.dense:
            dense = code.op("add", a.dense, code.seen_as(b.dense, a.dense.type))
        if a.packed and b.packed:
            packed = code.call(self._name("add", type_.dtype), [a.packed, b.packed], a.packed.type)
        return Terms(dense, a.rows + b.rows, packed, a.products + b.products)

    def dense(self, terms: Terms | None, type_: TensorType, code: Code) -> Atom:
        """The sum itself. `type_` has no `?`."""
        terms = terms or Terms()
        total = terms.dense and code.seen_as(terms.dense, type_)
        for product in terms.products:
            more = code.reshape(product.computed(code), type_.shape)
            total = code.op("add", total, more) if total else more
        if terms.packed:
            total = self._unpacked(terms.packed, total, type_, code)
        total = total or code.zeros(type_)
        for rows in terms.rows:
            total = rows.added_to(total, code)
        return code.seen_as(code.reshape(total, type_.shape), type_)

    def _unpacked(self, packed: Atom, more: Atom | None, type_: TensorType, code: Code) -> Atom:
        """`packed` plus `more`, which may come out flat."""
        flat = TensorType((type_.size,), type_.dtype)
        if more and _is_stored(more, code):
            args = [packed, code.reshape(more, flat.shape)]
            return code.call(self._name("added to", flat.dtype), args, flat)
        earlier = code.call(
            self._name("dense", flat.dtype), [packed, code.witness(flat.size)], flat
        )
        if not more:
            return earlier
        code.put_off(more)  # Kernels do not fuse across a call.
        return code.op("add", code.reshape(earlier, type_.shape), more)

    def pack(self, terms: Terms | None, type_: TensorType, code: Code) -> Atom:
        if not type_.shape:
            return self.dense(terms, type_, code)
        terms, packed_type = terms or Terms(), self.packed_type(type_)
        shapes = [each.shape for each in terms.products if is_small(each.shape)]
        if terms.dense or shapes:
            shape = tensor_type(code.opened(terms.dense)).shape if terms.dense else shapes[0]
            whole = self.dense(terms, TensorType(shape, type_.dtype), code)
            return code.construct(packed_type, _DENSE, [code.reshape(whole, [dims.product(shape)])])
        packed = terms.packed or code.construct(packed_type, _ZERO, [])
        for places, values, height in terms.rows:
            args = [packed, places, values, code.witness(height)]
            packed = code.call(self._name("with rows", type_.dtype), args, packed_type)
        for product in terms.products:
            name = self._name("with product", type_.dtype, "Product")
            rows = code.op("concatenate", code.make_tuple(product), axis=1)
            sizes = code.zeros(TensorType((*product.shape, 0), "bool"))
            packed = code.call(name, [packed, rows, sizes], packed_type)
        return packed

    def cut(
        self, terms: Terms, type_: TensorType, height: Dim, widths: Sequence[Dim], code: Code
    ) -> list[Terms]:
        """A matrix into parts that stand side by side, without copying one that is most of it."""
        packed, part = self.pack(terms, type_, code), self._name("part", type_.dtype, "Window")
        whole = code.zeros(TensorType((height, dims.total(widths), 0), "bool"))
        window = code.call(self._name("window", type_.dtype), [packed, whole], packed.type)
        parts = []
        for k, width in enumerate(widths):
            skip = code.op("dimensions", values=dims.total(widths[:k]))
            parts.append(code.call(part, [window, skip, code.witness(width)], packed.type))
        return [Terms(packed=each) for each in parts]

    def unpack(self, packed: Atom) -> Terms:
        return Terms(packed) if isinstance(packed.type, TensorType) else Terms(packed=packed)


def _is_stored(tensor: Atom, code: Code) -> bool:
    """Whether it is in memory anyway. If not, adding to it can join the kernel that computes it."""
    while made := code.definitions.get(tensor):
        name = made.operator.name if isinstance(made, nodes.OpCall) else None
        if name == "scatter_nd" or isinstance(made, nodes.Call):
            return True
        if name not in (None, "reshape"):
            return False
        tensor = walk.operands(made)[0]
    return True
