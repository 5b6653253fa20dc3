"""What an engine is allowed where it approximates a function, or uses its textbook formula.

Our own routines for these are polynomials and steps on bits, which say nothing of another's.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Rounding, bounded, swing
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array
from twinvm.ir.ops import tensor
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.ops.checks import normal_axis
from twinvm.ir.ops.library import activations, arithmetic, floats, reductions
from twinvm.ir.ops.library.elementary import exponential
from twinvm.ir.ops.library.elementary.coefficients import ERF, ERF_TAIL
from twinvm.ir.ops.library.elementary.erf import erf
from twinvm.ir.ops.library.elementary.hyperbolic import tanh
from twinvm.ir.ops.library.elementary.logarithm import log
from twinvm.ir.ops.library.nn import normalization
from twinvm.ir.ops.library.rounding import floor
from twinvm.ir.ops.stand_ins import StandIns
from twinvm.ir.ops.tensor import Operand, Tensor, apply, emit
from twinvm.ir.primitives.primitive import Primitive
from twinvm.ir.primitives.reduction import Combine
from twinvm.ir.types import TensorType

_APPROXIMATION = 32
"""In roundings, of which two make a unit in the last place."""
_NEAR = 0.01


@attrs.frozen(eq=False, repr=False)
class Whole(Primitive):
    """A function that stays one step of a trace. No engine runs it, so it is not registered."""

    bound: Callable[..., Bounded] = attrs.field(kw_only=True)

    def __attrs_post_init__(self) -> None:
        pass


@attrs.frozen
class _Approximated:
    exact: Callable[..., Array]
    floor: float = 0
    """Results below this size may err as much as one of this size: `expm1` may be `exp(x) - 1`."""
    is_periodic: bool = False
    near_a_pole: Callable[..., Array] | None = None
    slope: Callable[[Array], Array | float] | None = None
    """The steepest that it is near a result, which is quicker than trying the ends of a range."""

    def __call__(self, args: Sequence[Bounded], rounding: Rounding) -> Bounded:
        if self.is_periodic:  # Reducing an angle rounds it, and wide ranges hide their extremes.
            (x,) = args
            reach = x.radii + 2 * rounding.unit * abs(x.wide)
            args = [bounded(x.wide, x.type_name, reach).opened(reach > 0.25)]
        value = self.exact(*(each.wide for each in args))
        size = np.maximum(abs(value), max(self.floor, rounding.underflow / rounding.unit))
        # An exponential turns the rounding of its argument into this many of its own.
        roundings = _APPROXIMATION + 2 * abs(np.log(size))
        if self.slope and (radius := args[0].radius) is not None and radius.max(initial=0) < _NEAR:
            inherited: Array | None = radius * self.slope(value)
        else:
            inherited = swing(self.exact, args, value)
        result = rounding.result(value, inherited, roundings * size)
        return result.opened(self.near_a_pole(*args)) if self.near_a_pole else result


def _erf(x: Array) -> Array:
    """NumPy has none."""
    size = np.minimum(abs(x), 6)
    near = size + size * np.polyval(ERF["float64"][::-1], size * size)
    root = np.polyval(ERF_TAIL["float64"][::-1], size - 1)
    return np.asarray(np.copysign(np.where(size < 1, near, 1 - np.square(root * root)), x))


_APPROXIMATED = {
    "exp": _Approximated(np.exp, slope=lambda result: result * math.exp(_NEAR)),
    "exp2": _Approximated(np.exp2),
    "cosh": _Approximated(np.cosh),
    "hypot": _Approximated(np.hypot),
    "power": _Approximated(
        np.power, near_a_pole=lambda x, y: (y.wide <= y.radii) & (abs(x.wide) < x.radii)
    ),
    "erf": _Approximated(_erf, floor=1, slope=lambda _: 2 / math.sqrt(math.pi)),
    "sigmoid": _Approximated(lambda x: 1 / (1 + np.exp(-x)), floor=1),
    **{
        name: _Approximated(getattr(np, name), floor=1)
        for name in (
            *("expm1", "log", "log1p", "log2", "log10", "sinh", "tanh"),
            *("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"),
        )
    },
    "sin": _Approximated(np.sin, floor=1, is_periodic=True),
    "cos": _Approximated(np.cos, floor=1, is_periodic=True),
    "tan": _Approximated(
        np.tan, floor=1, is_periodic=True, near_a_pole=lambda x: abs(np.cos(x.wide)) < 2 * x.radii
    ),
}


def _kept_whole(name: str, bound: Callable[..., Bounded]) -> Callable[..., Tensor]:
    def rule(*operands: TensorType) -> TensorType:
        return max(operands, key=lambda each: each.rank)

    whole = Whole(name, rule, elementwise=True, bound=bound)
    return lambda *operands: apply(whole, *operands)


def _on_floats(name: str) -> Callable[..., Tensor]:
    whole, own = _kept_whole(name, _APPROXIMATED[name]), inspect.unwrap(_definition(name))
    return lambda *args: (whole if args[0].dtype in dtypes.FLOAT else own)(*args)


def _definition(name: str) -> Callable[..., Any]:
    return find_operator(name).definition


def _times_sign(args: Sequence[Bounded], rounding: Rounding) -> Bounded:
    y, x = args
    value = y.wide * np.copysign(1, x.wide)
    either = np.where(abs(x.wide) < x.radii, 2 * abs(y.wide), 0)
    return bounded(value, rounding.dtype, y.radii + either)


def _extremes(args: Sequence[Bounded], _: Rounding, axes: tuple[int, ...], sign: int) -> Bounded:
    (x,) = args
    value, radii = sign * x.wide, x.radii
    is_best = value == value.max(axes, keepdims=True)
    rivals = ~(value + radii < (value - radii).max(axes, keepdims=True))
    is_unsure = (rivals & (radii > 0)) | np.isnan(value)
    is_close = (rivals.sum(axes, keepdims=True) > 1) & is_unsure.any(axes, keepdims=True)
    return bounded(is_best | np.isnan(value), "bool", None).opened(rivals & is_close)


_EXTREMES = Whole("is_extreme", lambda x, **_: TensorType(x.shape, "bool"), bound=_extremes)


def _is_extreme(x: Tensor, axes: Sequence[int], combine: Combine) -> Tensor:
    """Comparing with the maximum would make the greatest element a near tie with itself."""
    if x.dtype not in dtypes.FLOAT:
        return x.equal(reductions.fold_over(x, axes, combine, keepdims=True))
    return emit(_EXTREMES, x, axes=tuple(axes), sign=1 if combine == "maximum" else -1)


def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        gate = tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        gate = erf(x * math.sqrt(0.5))
    return x * 0.5 * (gate + 1)


def _log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axes = [normal_axis(axis, x.rank)]
    shifted = x - reductions.fold_over(x, axes, "maximum", keepdims=True)
    total = reductions.sum_over(exponential.exp(shifted), axes, keepdims=True)
    return shifted - log(total)


def _floor_divide(x: Tensor, y: Tensor) -> Tensor:
    own: Callable[..., Tensor] = inspect.unwrap(arithmetic.floor_divide)
    return floor(x / y) if x.dtype in dtypes.FLOAT else own(x, y)


def _product(x: Tensor, gate: Operand) -> Tensor:
    return x * gate


STAND_INS: StandIns = {
    **{_definition(name): _on_floats(name) for name in _APPROXIMATED},
    exponential.exp_nonpositive: exponential.exp,
    floats.times_sign: _kept_whole("times_sign", _times_sign),
    floats.at_least: tensor.maximum,
    floats.at_most: tensor.minimum,
    reductions.is_extreme: _is_extreme,
    arithmetic.floor_divide: _floor_divide,
    activations.gated: _product,
    activations.gelu: _gelu,
    activations.softsign: lambda x: x / (1 + abs(x)),
    normalization.log_softmax: _log_softmax,
}
