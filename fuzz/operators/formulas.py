"""Judges an operator's result by a plain NumPy formula. The engines share operators' definitions,
so their agreeing says nothing about those.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.base.source import NOWHERE
from twinvm.fuzz.operators.cases import Case
from twinvm.fuzz.operators.values import Edges, edges_in
from twinvm.ir.dtypes import FLOAT_FORMATS, Array, dtype_of, is_float
from twinvm.ir.rounding import converted


@attrs.frozen
class Formula:
    """`compute` takes the arguments as arrays, and by keyword whichever attributes it names.

    It gives an array or a tuple of them, and may mask elements that it cannot vouch for. Integers
    must match in dtype and value. A float may be off by `ulps` times its dtype's epsilon times the
    larger of itself and `scale`; with `ulps` at 0 it must be the formula's value, rounded, down to
    the sign of a zero.
    """

    compute: Callable[..., Any]
    ulps: float = 0
    scale: Callable[..., Any] | float = 0
    """For results that can cancel: the size of their terms, computed like the result."""
    drift: Callable[..., Any] | float = 0
    """For long chains: the ulps of `scale` that may stand instead, in the dtype that adds up."""
    edges: Edges = Edges.ALL
    """The inputs that it holds for. An intermediate value may overflow where float64 does not."""
    widens: bool = True
    """Whether float arguments come as float64, rather than as they are."""

    def applies_to(self, inputs: Sequence[Array]) -> bool:
        return all(edges_in(each) <= max(self.edges, Edges.MILD) for each in inputs)

    @ieee_environment()
    def mismatch(self, case: Case, inputs: Sequence[Array], result: Any) -> str | None:
        """How `result` departs from the formula, if it does. `inputs` has an array per operand."""
        expected = _fields(self._evaluate(self.compute, case, inputs))
        scale, drift = (
            self._evaluate(each, case, inputs) if callable(each) else each
            for each in (self.scale, self.drift)
        )
        found = _fields(result)
        if len(found) != len(expected):
            return f"gave {len(found)} results, where the formula gives {len(expected)}"
        scales = scale if isinstance(scale, tuple) else (scale,) * len(found)
        faults = map(partial(self._compare, drift=drift), found, expected, scales)
        return next(filter(None, faults), None)

    def _evaluate(self, function: Callable[..., Any], case: Case, inputs: Sequence[Array]) -> Any:
        if self.widens:
            inputs = [each.astype("float64") if is_float(each) else each for each in inputs]
        attributes = case.operator.bind(case.attributes, NOWHERE)
        if attributes:
            wanted = inspect.signature(function).parameters
            if not any(each.kind == each.VAR_KEYWORD for each in wanted.values()):
                attributes = {name: attributes[name] for name in attributes if name in wanted}
        return function(*case.grouped(inputs), **attributes)

    def _compare(self, found: Array, expected: Array, scale: Any, drift: Any) -> str | None:
        unknown, expected = np.ma.getmaskarray(expected), np.ma.getdata(expected)
        are_floats = is_float(found) and is_float(expected)
        same_dtype = found.dtype == expected.dtype or (are_floats and self.widens)
        if found.shape != expected.shape or not same_dtype:
            formula = f"{expected.dtype}{list(expected.shape)}"
            return f"gave {found.dtype}{list(found.shape)}, where the formula gives {formula}"
        close = self._close(found, expected, scale, drift) if are_floats else found == expected
        wrong = np.argwhere(~(close | unknown))
        if not len(wrong):
            return None
        at = tuple(wrong[0].tolist())
        return f"gave {found[at]!s} at {list(at)}, where the formula gives {expected[at]!s}"

    def _close(self, found: Array, expected: Array, scale: Any, drift: Any) -> Array:
        rounded = converted(expected, dtype_of(found))
        both_nan = np.isnan(found) & np.isnan(rounded)
        if not self.ulps:
            same: Array = (found == rounded) & (np.signbit(found) == np.signbit(rounded))
            return np.asarray(same | both_nan)
        limits = FLOAT_FORMATS[dtype_of(found)]
        size = np.fmax(np.fmax(np.abs(expected), np.abs(scale)), limits.smallest_normal)
        # Near the largest float, being a little off can mean overflowing.
        top = limits.largest
        wide = found.astype("float64")
        if not limits.has_infinities:
            wide = np.where(np.isnan(wide), np.copysign(top, expected), wide)
        error = np.abs(np.clip(wide, -top, top) - np.clip(expected, -top, top))
        drift = drift * scale
        drifted = FLOAT_FORMATS[limits.computed_in].epsilon * np.where(np.isfinite(drift), drift, 0)
        within = error <= np.maximum(self.ulps * limits.epsilon * np.fmin(size, top), drifted)
        return np.asarray(both_nan | (found == rounded) | (within & np.isfinite(expected)))


def _fields(value: Any) -> list[Array]:
    return [np.asanyarray(each) for each in (value if isinstance(value, tuple) else (value,))]
