"""The Python, `math`, NumPy and twinvm functions that a kernel may call."""

import math
import re
from collections.abc import Callable, Hashable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from twinvm.base.errors import RunError
from twinvm.custom.kernels import markers
from twinvm.custom.kernels.arithmetic import Arithmetic, as_int64
from twinvm.custom.kernels.code import Code
from twinvm.custom.kernels.values import (
    FLOAT,
    INT,
    Kind,
    Refusal,
    Scalar,
    Trips,
    View,
    describe,
    kind_of,
)
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.operators import OperatorName
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.loops import nodes
from twinvm.ir.loops.nodes import Literal, Operand
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.types import MAX_RANK

_SAME_NAMES = (
    "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot copysign "
    "isnan isinf isfinite"
)
_INVERSES = "sin cos tan tan2 sinh cosh tanh"
_REAL: Mapping[object, str] = {
    **{getattr(m, name): name for m in (math, np) for name in _SAME_NAMES.split()},
    **{getattr(math, "a" + name): "a" + name for name in _INVERSES.split()},
    **{getattr(np, "arc" + name): "a" + name for name in _INVERSES.split()},
    **{getattr(np, name): name for name in ("floor", "ceil", "trunc", "rint", "logaddexp")},
    math.erf: "erf",
    math.pow: "power",
    math.fabs: "abs",
    np.fabs: "abs",
    math.fmod: "mod",
    np.round: "rint",
}
_BINARY: Mapping[object, str] = {
    **{getattr(np, name): name for name in ("add", "subtract", "multiply", "divide", "power")},
    pow: "power",
    np.floor_divide: "floor_divide",
    np.mod: "floor_mod",
    np.fmod: "mod",
}
_FOLDS: Mapping[object, tuple[str, int]] = {
    **dict.fromkeys((sum, np.sum), ("add", 0)),
    **dict.fromkeys((math.prod, np.prod), ("multiply", 1)),
}
_EXTREMA: Mapping[object, str] = {
    min: "minimum",
    max: "maximum",
    np.minimum: "minimum",
    np.maximum: "maximum",
}
_ROUNDINGS: Mapping[object, str] = {
    int: "trunc",
    round: "rint",
    math.floor: "floor",
    math.ceil: "ceil",
    math.trunc: "trunc",
}


class Functions:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._numbers = numbers = Arithmetic(code)
        self._table: dict[object, Callable[..., object]] = {
            **{f: partial(self._real, name) for f, name in _REAL.items()},
            **{f: partial(numbers.binary, name) for f, name in _BINARY.items()},
            **{f: partial(self._fold, *how) for f, how in _FOLDS.items()},
            **dict.fromkeys((tuple, list), self._items),
            **{f: partial(self._extremum, name) for f, name in _EXTREMA.items()},
            **{f: partial(self._rounded, name) for f, name in _ROUNDINGS.items()},
            **{np.dtype(d).type: partial(numbers.converted, kind=Kind(d)) for d in dtypes.ALL},
            **{
                f: partial(self._range, f)
                for f in (range, markers.parallel, markers.vectorize, markers.unroll)
            },
            **{f: partial(self._constant, f) for f in (np.finfo, np.iinfo, np.dtype)},
            **dict.fromkeys((abs, np.abs), partial(numbers.unary, "abs")),
            np.sign: lambda x: numbers.function("sign", [x]),
            np.square: lambda x: numbers.binary("multiply", x, x),
            np.where: self._where,
            divmod: lambda a, b: (
                numbers.binary("floor_divide", a, b),
                numbers.binary("floor_mod", a, b),
            ),
            np.clip: lambda x, a_min, a_max: self._extremum(
                "minimum", self._extremum("maximum", x, a_min), a_max
            ),
            float: self._float,
            bool: numbers.truth,
            len: lambda value: self.trips(value).count,
            enumerate: self._enumerate,
            zip: self._zip,
            reversed: self._reversed,
            markers.output_tensor: partial(self._zeros, "out", False),
            markers.scratch_tensor: partial(self._zeros, "scratch", True),
        }

    def find(self, function: object) -> Callable[..., object] | None:
        if isinstance(function, OperatorName):
            return partial(self._operator, function)
        return self._table.get(function) if isinstance(function, Hashable) else None

    def adopted(self, value: object) -> object:
        """A Python value from outside the kernel, as one of its own."""
        match value:
            case np.generic() | np.ndarray() if value.dtype.name in dtypes.ALL:
                array = np.array(value, value.dtype.name, order="C")
                if array.ndim:
                    return View(self._code.table(array))
                return Scalar(Literal.of(array, array.dtype.name))
            case tuple() | list():
                return tuple(map(self.adopted, value))
            case int() if not isinstance(value, bool):
                return as_int64(value)
        return value

    def item(self, container: object, index: object, name: str) -> object:
        """One step of a subscript. An element of a tensor stays a view, to read or to write."""
        position = self._numbers.integer(index, "an index")
        if isinstance(container, tuple) and isinstance(position, int):
            if not -len(container) <= position < len(container):
                raise Refusal(f"`{name}` is {describe(container)}, with no item {position}")
            return container[position]
        view = self._tabulated(container, name) if isinstance(container, tuple) else container
        if not isinstance(view, View):
            raise Refusal(f"`{name}` cannot be indexed: it is {describe(view)}")
        if not view.shape:
            raise Refusal(f"`{name}` is given more indices than its rank, {view.buffer.type.rank}")
        return self._code.part(view, position, name)

    def loaded(self, value: object) -> object:
        return self._code.read(value) if isinstance(value, View) and not value.shape else value

    def trips(self, value: object) -> Trips:
        if isinstance(value, Trips):
            return value
        if isinstance(value, tuple):
            count: Dim = len(value)
        elif isinstance(value, View) and value.shape:
            count = value.shape[0]
        else:
            raise Refusal(f"expected a range, a tuple or a tensor, found {describe(value)}")
        marker = markers.unroll if isinstance(value, tuple) else None
        return Trips(
            count, lambda trip: self.loaded(self.item(value, trip, "the sequence")), marker
        )

    def _tabulated(self, items: tuple[object, ...], name: str) -> View:
        def plain(value: object) -> object:
            if isinstance(value, Scalar) and isinstance(value.operand, Literal):
                kinds.append(kind_of(value))
                return value.operand.value
            return [*map(plain, value)] if isinstance(value, tuple) else value

        kinds: list[Kind] = []
        try:
            table = np.array(plain(items))
        except ValueError:
            table = np.array(None)
        if table.dtype.name not in dtypes.ALL:
            raise Refusal(
                f"`{name}` can take a computed index only if it is a table of constant numbers",
                help="in a `tw.unroll` loop with constant bounds, the index is a constant",
            )
        return View(self._code.table(table), weak=not kinds)

    def _real(self, name: str, *args: object) -> object:
        return self._numbers.function(name, args, is_real=True)

    def _extremum(self, name: str, first: object, *rest: object) -> object:
        values = first if isinstance(first, tuple) and first and not rest else (first, *rest)
        return reduce(partial(self._numbers.binary, name), values)

    def _items(self, value: object) -> tuple[object, ...]:
        if not isinstance(value, tuple):
            advice = "go through a tensor or a range with `for`"
            raise Refusal(f"expected a tuple, found {describe(value)}", help=advice)
        return value

    def _fold(self, name: str, start: object, items: object) -> object:
        return reduce(partial(self._numbers.binary, name), self._items(items), start)

    def _where(self, condition: object, then: object, otherwise: object) -> object:
        truth = self._numbers.operand(self._numbers.truth(condition))
        return self._numbers.choice(Scalar(truth), then, otherwise)

    def _float(self, value: object) -> object:
        if isinstance(value, str) and re.fullmatch("[+-]?(inf|infinity|nan)", value.lower()):
            return float(value)
        return self._numbers.converted(value, FLOAT)

    def _rounded(self, name: str, value: object) -> object:
        if isinstance(value, float):
            value = float(getattr(np, name)(value))
        elif kind_of(value).dtype in dtypes.FLOAT and name != "trunc":
            value = self._real(name, value)
        return self._numbers.converted(value, INT)

    def _operator(self, name: OperatorName, *args: object, **attributes: object) -> object:
        operator = find_operator(name._name, self._code.span)
        count = len(operator.arguments)
        if len(args) > count + len(operator.attributes):
            raise Refusal(f"`{operator.name}` is given too many arguments")
        attributes |= dict(zip(operator.attributes, args[count:], strict=False))
        plain = {
            k: _dtype_name(v) if isinstance(v, np.dtype | type) else v
            for k, v in attributes.items()
        }
        return self._numbers.operator(operator, args[:count], plain)

    def _constant(self, function: Callable[[Any], object], dtype: object) -> object:
        try:
            return function(_dtype_name(dtype))
        except ValueError as error:
            raise Refusal(str(error)) from None

    def _zeros(
        self, name: str, may_be_local: bool, shape: object, dtype: object = "float32"
    ) -> View:
        sizes = []
        for size in shape if isinstance(shape, tuple) else (shape,):
            if not isinstance(size := self._numbers.integer(size, "a size"), int | DimExpr):
                raise Refusal(
                    "the shape of a tensor may depend only on attributes and the arguments' shapes",
                    help="sizes may use `+`, `-`, `*`, `//`, `min`, `max`, and `%` by a constant",
                )
            if dims.bounds(size)[1] < 0:
                raise Refusal("a size cannot be negative")
            sizes.append(size)
        if len(sizes) > MAX_RANK:
            raise Refusal(f"a tensor has at most {MAX_RANK} dimensions")
        return self._code.zeros(name, tuple(sizes), _dtype_name(dtype), may_be_local)

    def _range(self, marker: object, first: object, stop: object = None, step: object = 1) -> Trips:
        def bound(value: object) -> object:
            integer: Dim | Operand = self._numbers.integer(value, "a bound of a range")
            return integer if isinstance(integer, int | DimExpr) else Scalar(integer, weak=True)

        start, stop, step = map(bound, (0, first, step) if stop is None else (first, stop, step))
        compute = self._numbers.binary
        if step == 0:
            raise Refusal("the step of a range cannot be 0")
        if isinstance(step, int):
            sign: object = 1 if step > 0 else -1
        else:
            sign = self._numbers.function("sign", [step])
            with self._code.when(self._numbers.operand(self._numbers.negation(step))):
                self._code.add(nodes.Fail(self._code.failure(RunError, "the step of a range is 0")))
        length = compute("add", compute("subtract", stop, start), compute("subtract", step, sign))
        count = length if step == 1 else compute("floor_divide", length, step)
        return Trips(
            count, lambda trip: compute("add", start, compute("multiply", trip, step)), marker
        )

    def _enumerate(self, items: object, start: object = 0) -> Trips:
        trips = self.trips(items)
        number = partial(self._numbers.binary, "add", start)
        return Trips(trips.count, lambda trip: (number(trip), trips.item(trip)), trips.marker)

    def _zip(self, first: object, *others: object) -> Trips:
        each = [self.trips(items) for items in (first, *others)]
        count = self._extremum("minimum", *(trips.count for trips in each))
        return Trips(count, lambda trip: tuple(t.item(trip) for t in each), each[0].marker)

    def _reversed(self, items: object) -> Trips:
        trips = self.trips(items)
        count = self.count(trips)
        return Trips(count, lambda trip: trips.item(count - 1 - trip), trips.marker)

    def count(self, trips: Trips) -> Dim:
        """The number of trips, or something negative if there are none."""
        if isinstance(trips.count, int | DimExpr):
            return trips.count
        clamped = self._numbers.binary("maximum", trips.count, 0)
        return self._code.symbol_for(self._numbers.operand(clamped))


def _dtype_name(dtype: object) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else dtype
    if not isinstance(name, str) or name not in dtypes.ALL:
        raise Refusal(
            f"expected a dtype, found {describe(dtype)}", help=f"one of {', '.join(dtypes.ALL)}"
        )
    return name
