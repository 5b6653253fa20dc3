"""Runs a program on bounded tensors: the interpreter's walk, with a bound for each primitive."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

import attrs
import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Known, Rounding, bounded, in_pieces
from twinvm.fuzz.bounds.combining import bound_combination
from twinvm.fuzz.bounds.elementwise import bound_elementwise
from twinvm.fuzz.bounds.functions import STAND_INS, Whole
from twinvm.interp.deadline import check_deadline
from twinvm.interp.machine import TreeWalker
from twinvm.interp.meter import Meter
from twinvm.interp.objects import Cell, Closure, Object
from twinvm.interp.operators import CallSite, OperatorRun
from twinvm.interp.plans import BlockPlans
from twinvm.interp.sizes import Symbols
from twinvm.ir.dtypes import FLOAT_FORMATS, DType, FloatFormat
from twinvm.ir.module import Module
from twinvm.ir.nodes import Check, Expr, OpCall, PrimCall
from twinvm.ir.ops.custom_calls import ExternalCall, RoutineCall
from twinvm.ir.ops.stand_ins import StandIns
from twinvm.ir.types import LIST, TensorType, Type, display_name, leaves
from twinvm.ir.values.data import preorder
from twinvm.ir.values.limits import Limits

_FINEST = FLOAT_FORMATS["float64"]
_FOLDED_INTO_PRODUCTS = ("add", "subtract", "multiply", "fma", "remap", "reshape")


@attrs.frozen
class BoundedProgram:
    """A module whose `@main` has no symbols, and takes and gives tensors and lists of them."""

    module: Module
    saturates: bool = False
    """Whether it quantises. Otherwise a cast out of range is open."""
    _plans: BlockPlans = attrs.field(init=False, factory=BlockPlans)

    def __call__(self, args: Sequence[Known]) -> list[Known]:
        """Its results. If an argument is a narrow float, an engine may work in that throughout."""
        narrowest = _coarsest(each.type_name for each in args if isinstance(each, Bounded))
        perform = partial(_bounded_call, narrowest, self.saturates)
        walker = TreeWalker(self.module, self._plans, Limits().depth, Meter(None), perform=perform)
        main = Closure(self.module.functions["main"], {}, {})
        result = walker.run(main, [self._chained(each) for each in args])
        return [_unchained(each) for each in preorder(result) if not isinstance(each, tuple)]

    def _chained(self, value: Known) -> Object:
        if not isinstance(value, list):
            return value
        made = {display_name(each.name): each for each in self.module.types[LIST].constructors}
        chain = Cell(made["Nil"], ())
        for item in reversed(value):
            chain = Cell(made["Cons"], (item, chain))
        return chain


def _unchained(value: Object) -> Known:
    if not isinstance(value, Cell):
        return Bounded.of(value)
    if value.constructor.adt != LIST:
        return None
    items = []
    while value.fields:
        item, value = value.fields
        items.append(Bounded.of(item))
    return items


def _coarsest(names: Iterable[DType]) -> FloatFormat:
    """No engine computes in a float8."""
    formats = (each for each in map(FLOAT_FORMATS.get, names) if each and each.bits > 8)
    return max(formats, key=lambda each: each.epsilon, default=_FINEST)


def without_jumps(result: Bounded, x: Bounded, others: Sequence[Bounded]) -> Bounded:
    """For the `result` of interpolating `x`: on a pixel's edge it is a near tie which pixels are
    read, but the result does not jump.
    """
    if not x.is_float or not all(each.is_exact for each in others):
        return result
    steepest = 4 * abs(x.wide).max(initial=0)
    shift = 2 * FLOAT_FORMATS[x.type_name].epsilon * (max(x.shape[-3:]) + 2)
    radius = np.fmin(result.radii, steepest * shift + 2 * x.radii.max(initial=0))
    return bounded(result.value, result.type_name, radius)


def _interpolates(call: OpCall) -> bool:
    given = call.attributes
    is_resize = re.search("resize[123]d|upsampling", call.operator.name)
    crops = given.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    is_plain = not crops and not given.get("out_dtype")
    return bool(is_resize) and is_plain and given.get("method") not in (None, "nearest_neighbor")


def _bounded_call(
    precision: FloatFormat,
    saturates: bool,
    site: CallSite,
    args: Sequence[Object],
    symbols: Symbols,
    room: float,
) -> Object:
    own = [each.dtype.name for each in args if not isinstance(each, tuple)]
    precision = _coarsest([*own, precision.name])
    run = _BoundingRun(symbols, site.span, room, precision, saturates)
    result = site.run_as(run, args)
    if _interpolates(site.template.call):
        tensors: list[Any] = [result, *args]
        interpolated, x, *others = map(Bounded.of, tensors)
        return without_jumps(interpolated, x, others)
    return result


@attrs.define(eq=False)
class _BoundingRun(OperatorRun):
    stand_ins: ClassVar[StandIns] = STAND_INS

    precision: FloatFormat
    saturates: bool

    def evaluate(self, expr: Expr, type_: Type) -> Any:
        # An index that a near tie decides leaves open only the elements that it picks.
        if isinstance(expr, Check) and Bounded.of(self.read(expr.condition)).value:
            return ()
        return super().evaluate(expr, type_)

    def _outputs(self, call: RoutineCall | ExternalCall, type_: Type) -> list[Any]:
        """Nothing says how a user's function rounds, so only its results' types are judged."""
        types = (each for each in leaves(type_) if isinstance(each, TensorType))
        return [Bounded.of(self._zeros(each)).opened(np.array(True)) for each in types]

    def primitive(self, call: PrimCall, type_: TensorType) -> Bounded:
        check_deadline()
        args = [Bounded.of(self.read(each)) for each in call.args]
        precision = _coarsest([type_.dtype, self.precision.name])
        rounding = Rounding(type_.dtype, precision, self.saturates)
        primitive = call.primitive
        if isinstance(primitive, Whole):
            rule = primitive.bound
        else:
            rule = partial(
                bound_elementwise if primitive.elementwise else bound_combination, primitive
            )

        def bound(*args: Bounded) -> Bounded:
            return rule(args, rounding, **call.attributes)

        result = in_pieces(bound, args) if primitive.elementwise else bound(*args)
        if primitive.name in _FOLDED_INTO_PRODUCTS:
            return attrs.evolve(result, chain=max(each.chain for each in args))
        return result
