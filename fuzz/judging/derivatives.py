"""Holds the derivatives of `@main` to finite differences, and `vjp` to `jvp`.

Both engines run what one transform wrote, so their agreeing says nothing of it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

import attrs
import numpy as np

from twinvm.fuzz.compare.engines import INTERPRETER, Engine
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.judging.expected import MARK
from twinvm.fuzz.operators.values import Edges, random_integers, random_values
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.operators import Tensors
from twinvm.ir.dtypes import Array, dtype_of, is_float
from twinvm.ir.module import Module
from twinvm.ir.nodes import OpCall
from twinvm.ir.text.scanner import METADATA
from twinvm.ir.types import TupleType, erased
from twinvm.ir.values.data import Data, Value, tensors
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import global_signature

PRIMAL = "primal"
_STEP = 1e-6
_FURTHER_STEPS = (1e-5, 1e-7, 1e-10)
_LONG_STEP = 0.1
_JITTER = 0.01
_ROUNDING = 1e-14
"""How far a run may be from the truth, as a share of the greatest value that it meets."""


def derivatives_text(text: str, module: Module) -> str:
    """The program as `@primal`, and a `@main` that gives its `jvp` and its `vjp`."""
    type_ = global_signature(module, "main").type
    x, args = TupleType(type_.params), ", ".join(f"%x.{k}" for k in range(len(type_.params)))
    code, mark, metadata = text.partition(METADATA)
    return code.partition(MARK)[0].replace("@main(", f"@{PRIMAL}(") + (
        f"\ndef @main(%x: {x}, %dx: {x}, %dy: {erased(type_.result)}) {{\n"
        f"let %f = fn (%x: {x}) {{ @{PRIMAL}({args}) }};\n"
        f"(jvp(%f, %x, %dx).1, vjp(%f, %x).1(%dy)) }}\n{mark}{metadata}"
    )


def derivatives_sample(text: str, x: Sequence[Value], y: Value) -> Sample:
    """For a `derivatives_text`, whose `@primal` takes `x` to `y`."""
    rng = Random(0)
    return Sample(text, {"x": tuple(x), "dx": _direction(tuple(x), rng), "dy": _direction(y, rng)})


def _direction(value: Value, rng: Random) -> Value:
    def drawn(x: Array) -> Array:
        return random_values(rng, x.shape, dtype_of(x), Edges.NONE, (-1, 1)) if is_float(x) else x

    return _mapped(value, drawn)


def _jitter(value: Value, rng: Random) -> Value:
    """Unlike a direction, it has no two elements alike, and so leaves no tie."""

    def drawn(x: Array) -> Array:
        return np.asarray(random_integers(rng, x.shape, -(2**52), 2**52) / 2**52)

    return _mapped(value, drawn)


def _moved(x: Value, dx: Value, step: float, scale: float = 1) -> Value:
    changes = iter(tensors(dx))

    def moved(leaf: Array) -> Array:
        change = next(changes)
        return np.asarray(scale * leaf + step * change) if leaf.dtype == "float64" else leaf

    return _mapped(x, moved)


def _mapped(value: Value, change: Callable[[Array], object]) -> Value:
    """Unlike `map_leaves`, it goes to a shared part once for each way to it, and in order."""
    if isinstance(value, Data):
        return Data(value.constructor, *_mapped(value.fields, change))
    if isinstance(value, tuple | list):
        return type(value)(_mapped(part, change) for part in value)
    return change(value)


def _flat(value: Value) -> Array:
    return np.concatenate([[], *(x.ravel() for x in tensors(value) if x.dtype == "float64")])


@attrs.define
class _Conditions:
    """What a run met, which bears on how far differences can be trusted."""

    greatest: float = 1.0
    is_singular: bool = False
    """Whether a slope may be infinite, as that of `sqrt` is at 0 and that of `asin` at 1."""
    is_coarse: bool = False
    """Whether a float64 became a narrower float, which no small step changes."""

    def observe(self, call: OpCall, args: Sequence[Tensors], result: Tensors) -> None:
        floats = [x.astype("float64") for x in tensors([*args, result]) if is_float(x)]
        sizes = np.abs(_flat(floats))
        self.greatest = sizes[np.isfinite(sizes)].max(initial=self.greatest)
        self.is_singular |= bool(np.any(~np.isfinite(sizes) | (sizes == 0) | (sizes == 1)))
        narrow = [y for y in tensors(result) if is_float(y) and y.dtype != "float64"]
        self.is_coarse |= bool(narrow and _flat(list(args)).size)


@attrs.frozen
class Assessment:
    mismatch: str | None = None
    is_confirmed: bool = False
    """Whether differences bore out a derivative that is not 0."""


def assess_derivatives(
    module: Module, x: Sequence[Value], limits: Limits, *, stops_gradient: bool
) -> Assessment:
    """Of the checked `derivatives_text`, near `x`: at `x` itself, ties and kinks are likely."""
    at = partial(_assessed, module, limits=limits, by_differences=not stops_gradient)
    jitter = _jitter(tuple(x), Random(1))
    with np.errstate(all="ignore"):
        found = at(_moved(tuple(x), jitter, _JITTER * math.e))
        # A wrong rule stays wrong at smaller values. Steps that rounding leaves, as it does in
        # `atanh(tanh(15))`, do not.
        if found.mismatch and at(_moved(tuple(x), jitter, _JITTER, 1 / math.e)).is_confirmed:
            return Assessment()
    return found


def _assessed(module: Module, x: Value, *, limits: Limits, by_differences: bool) -> Assessment:
    met = _Conditions()
    observed = Engine("interp", partial(Interpreter, observer=met.observe))
    primal = observed.run(module, x, PRIMAL, limits)
    if primal.error or met.is_coarse:
        return Assessment()
    y, rng = primal.value, Random(0)
    dx = _mapped(_direction(x, rng), lambda d: d if d.dtype == "float64" else np.zeros_like(d))
    dy = _direction(y, rng)
    derived = INTERPRETER.run(module, (x, dx, dy), "main", limits)
    if derived.error:
        failure = f"`@main` runs, and its derivatives do not: {derived.error}"
        return Assessment(None if derived.is_inconclusive else failure)
    if list(map(_form, derived.value)) != [_form(y), _form(x)]:
        return Assessment("a derivative of `@main` has other sizes or constructors than its value")
    tangent, gradient = map(_flat, derived.value)
    if not met.is_singular and not np.isfinite([*tangent, *gradient]).all():
        return Assessment("a derivative of `@main` is not finite, though no value is singular")

    def slope(step: float) -> Array:
        near = INTERPRETER.run(module, _moved(x, dx, step), PRIMAL, limits)
        is_alike = not near.error and _form(near.value) == _form(y)
        return (_flat(near.value) - _flat(y)) / step if is_alike else tangent * math.nan

    found = Assessment()
    if by_differences:
        found = _against_differences(tangent, slope, _ROUNDING * met.greatest)
    backward, forward = gradient * _flat(dx), tangent * _flat(dy)
    size = np.abs(backward).sum() + np.abs(forward).sum() + met.greatest
    if not found.mismatch and abs(backward.sum() - forward.sum()) > 1e-8 * size:
        products = f"is {forward.sum():.9g} by `jvp` and {backward.sum():.9g} by `vjp`"
        return Assessment(f"a weighted sum of the derivatives of `@main` {products}")
    return found


def _form(value: Value) -> Value:
    return _mapped(value, lambda leaf: str(leaf.shape))


def _against_differences(
    tangent: Array, slope: Callable[[float], Array], rounding: float
) -> Assessment:
    """Slopes that disagree, from side to side or from step to step, show a kink or a jump."""
    slopes = [slope(_STEP), slope(-_STEP)]
    central = np.mean(slopes, axis=0)
    allowed = 1e-5 * np.abs(central) + rounding / _STEP
    error = np.abs(tangent - central)
    if (error > allowed).any():
        slopes += [slope(sign * step) for step in _FURTHER_STEPS for sign in (1, -1)]
        is_rounded_flat = (central == 0) & (slope(_LONG_STEP) != 0)
        misses = np.isfinite(error) & (error > allowed + 4 * np.ptp(slopes, axis=0))
        if (wrong := np.flatnonzero(misses & ~is_rounded_flat)).size:
            return Assessment(
                f"`jvp` of `@main` gives {tangent[wrong[0]]:.9g} for float {wrong[0]} of the "
                f"result, and finite differences {central[wrong[0]]:.9g}"
            )
    return Assessment(
        is_confirmed=bool(np.any((error <= allowed) & (abs(central) > 100 * allowed)))
    )
