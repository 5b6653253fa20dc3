"""The few nodes whose bounds are not just those of their primitives. Each wraps a `Compute`."""

from collections.abc import Callable, Sequence

import numpy as np

from twinvm.fuzz.bounds.bounded import Bounded, Known, bounded
from twinvm.fuzz.bounds.evaluation import without_jumps
from twinvm.fuzz.nodewise.graph import Compute
from twinvm.importers.onnx.operators.classical.linear import TOLERANCE
from twinvm.ir.dtypes import FLOAT_FORMATS, Array


def multiplied_out(dequantize: Compute, args: Sequence[Known]) -> list[Known]:
    """An engine may compute `x * scale - zero * scale`, and so round terms of those sizes."""
    x, *parameters = args
    result = _tensor(dequantize(args)[0])
    zeros = Bounded(np.zeros_like(_tensor(x).value), _tensor(x).dtype)
    offset = _tensor(dequantize([zeros, *parameters])[0])
    radius = result.radii + 2 * FLOAT_FORMATS[result.type_name].epsilon * abs(offset.wide)
    return [bounded(result.value, result.type_name, radius)]


def with_float32_constants(activate: Compute, args: Sequence[Known]) -> list[Known]:
    """ONNX defines it by a function whose constants are float32, even for float64."""
    x, result = _tensor(args[0]), _tensor(activate(args)[0])
    if x.type_name != "float64":
        return [result]
    slack = FLOAT_FORMATS["float32"].epsilon * np.where(np.isfinite(x.wide), abs(x.wide), 0)
    return [bounded(result.value, result.type_name, result.radii + slack)]


def continuous(interpolate: Compute, args: Sequence[Known]) -> list[Known]:
    x, *others = map(_tensor, args)
    result = _tensor(interpolate(args)[0])
    return [without_jumps(result, x, others)]


def drawn_within(draw: Compute, centre: float, radius: float, args: Sequence[Known]) -> list[Known]:
    """Random numbers have a range, so that a model which scales them to nothing can be judged."""
    x = _tensor(draw(args)[0])
    slack = FLOAT_FORMATS[x.type_name].epsilon * (abs(centre) + radius)
    return [bounded(np.full(x.shape, centre), x.type_name, np.asarray(radius + slack))]


def coupled(
    voting: Compute, exactly: Callable[..., Sequence[Array]], args: Sequence[Known]
) -> list[Known]:
    """An SVM's probabilities come from an iteration, through which bounds grow without limit.

    An engine may stop it a sweep sooner or later, so they are as good as its tolerance.
    """
    x = _tensor(args[0])
    chances = exactly(x.value.astype(x.dtype))[1]
    is_open = np.isinf(x.radii).any(-1, keepdims=True)
    return [voting(args)[0], bounded(chances, "float32", np.where(is_open, np.inf, TOLERANCE))]


def within_a_step(
    compute: Compute, quantized: Sequence[bool], args: Sequence[Known]
) -> list[Known]:
    """TFLite, and ONNX Runtime in its own operators, leave the last rounding to each kernel."""
    results = zip(map(_tensor, compute(args)), quantized, strict=True)
    return [
        Bounded(x.value, x.dtype, np.asarray(x.radii + 1), leeway=1) if is_quantized else x
        for x, is_quantized in results
    ]


def rounding_its_input(product: Compute, args: Sequence[Known]) -> Sequence[Known]:
    """An `accuracy_level` lets ONNX Runtime round each row to as few as 8 bits."""
    x = _tensor(args[0])
    half_step = abs(x.wide).max(axis=-1, keepdims=True, initial=0) / (2 * np.iinfo(np.int8).max)
    return product([bounded(x.value, x.type_name, x.radii + half_step), *args[1:]])


def quantizing_at_will(product: Compute, args: Sequence[Known]) -> Sequence[Known]:
    """To multiply floats by quantised weights, each TFLite kernel quantises them in its own way."""

    def within_one_step(x: Bounded) -> Bounded:
        step = abs(x.wide).max(initial=0) / np.iinfo(np.int8).max
        return bounded(x.value, x.type_name, x.radii + step) if x.is_float else x

    return product([within_one_step(_tensor(each)) for each in args])


def _tensor(value: Known) -> Bounded:
    assert isinstance(value, Bounded)
    return value
