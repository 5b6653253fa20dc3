"""The differences and refusals that docs/onnx.md lists, each under the name that it has there.

A difference is excused only by evidence from the case itself: `onnx.reference` or a formula gives
our result, or the results differ only where ONNX defines none.
"""

import math
from fractions import Fraction
from functools import partial

import attrs
import numpy as np

from tests.support.onnx_fuzz.comparison import difference

_POOLS = "AveragePool LpPool MaxPool com.microsoft.NhwcMaxPool com.microsoft.QLinearAveragePool"
REFUSALS = {
    "An attribute with a value that ONNX does not define": lambda node, said: (
        f"`{node.spoilt}`" in said
    ),
    "If nothing settles a rank": lambda node, said: (
        node.op_type == "Squeeze" and "do not settle that" in said
    ),
    "last axis must be static": lambda node, said: "needs a last axis of size 1" in said,
    "A pooling window must fit": lambda node, said: (
        node.name in _POOLS.split() and not _windows_fit(node)
    ),
    "`CausalConvWithState` needs a static kernel": lambda node, said: (
        "`CausalConvWithState` has no definition" in said
    ),
    "`ArgMax`, `ArgMin` and `Hardmax` need an axis": lambda node, said: (
        "needs at least one element" in said and not node.operands[0].value.size
    ),
    "An index into an empty axis is an error": lambda node, said: (
        "out of range for size 0" in said and not node.operands[0].value.size
    ),
    "`allowzero` and both 0 and -1": lambda node, said: (
        node["allowzero"] and {0, -1} <= {*node.operands[1].value}
    ),
}
DIFFERENCES = {}


def listed_refusal(node, error):
    return next((name for name, fits in REFUSALS.items() if fits(node, error.message)), None)


def listed_difference(trial, used=()):
    for name, (operators, explains) in DIFFERENCES.items():
        if trial.node.name in operators and name not in used:
            others = partial(listed_difference, used=(*used, name))
            with np.errstate(all="ignore"):
                if explains(attrs.evolve(trial, explain=others)):
                    return name
    return None


def listed(name, operators):
    def declare(explains):
        DIFFERENCES[name] = operators.split(), explains
        return explains

    return declare


def _per_axis(node):
    """For each spatial axis, its size, its window's extent and its stride."""
    is_channels_last = node["channels_last"] or node.op_type == "NhwcMaxPool"
    space = np.array(
        node.operands[0].value.shape[slice(1, -1) if is_channels_last else slice(2, None)]
    )
    kernel = np.array(node["kernel_shape"] or node.operands[1].value.shape[2:])
    return space, (kernel - 1) * (node["dilations"] or 1) + 1, np.array(node["strides"] or 1)


def _windows_fit(node):
    space, extents, _ = _per_axis(node)
    pads = np.reshape(node["pads"] or [0, 0], (2, -1)).sum(0)
    return "SAME" in node["auto_pad"] or np.all(extents <= space + pads)


# What ONNX leaves open.


@listed(
    "NaN in a maximum",
    """ArgMax ArgMin GlobalMaxPool Hardmax LogSoftmax MaxPool ReduceLogSumExp ReduceMax ReduceMin
    ScatterElements ScatterND Softmax Unique""",
)
def _nan_in_a_maximum(trial):
    x = trial.operands[0]
    return np.isnan(x).any() and trial.both_agree_given({0: np.where(np.isnan(x), 0, x)})


@listed("Infinity in a softmax", "LogSoftmax Softmax ReduceLogSumExp")
def _infinite_softmax(trial):
    return np.isinf(trial.operands[0]).any() and trial.agrees_except(np.isnan(trial.found[0]))


@listed("A formula that gives `0 * inf` or `inf / inf`", "Celu Gelu HardSwish Mish Softsign")
def _limit(trial):
    x, is_lost = trial.operands[0], np.isnan(trial.expected[0]) & ~np.isnan(trial.found[0])
    if trial.node["alpha"] == 0:
        return trial.agrees_except(is_lost)
    is_lost &= np.isinf(x)
    return is_lost.any() and trial.both_agree_given({0: np.where(is_lost, 0, x)})


@listed(
    "An integer result out of range",
    """Cast CastLike Pow Shrink ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd
    ReduceSum ReduceSumSquare""",
)
def _out_of_range(trial):
    (ours,), x = trial.found, trial.operands[0]
    is_cast = "Cast" in trial.node.op_type
    if ours.dtype.kind not in "iu" or (is_cast and x.dtype.kind != "f"):
        return False
    exact, limits = x.astype("float64") if is_cast else _in_float64(trial), np.iinfo(ours.dtype)
    return trial.agrees_except(~((exact > limits.min - 1.0) & (exact < limits.max + 1.0)))


def _in_float64(trial):
    return trial.results_given({0: trial.operands[0].astype("float64")})[0]


@listed("NaN in `QuantizeLinear`", "QuantizeLinear com.microsoft.QuantizeLinear")
def _quantized_nan(trial):
    return trial.agrees_except(np.isnan(trial.operands[0]))


@listed("A grid of one row with `align_corners`", "AffineGrid")
def _lone_corner(trial):
    is_lone = trial.node["align_corners"] and 1 in trial.operands[1][2:]
    return is_lone and trial.reference_agrees()


@listed("The mean of nothing", "GlobalAveragePool ReduceMean")
def _empty_mean(trial):
    return not trial.operands[0].size and trial.agrees_except(np.isnan(trial.found[0]))


@listed("A `Range` that ends within rounding of a step", "Range")
def _last_step(trial):
    (ours,), (theirs,) = trial.found, trial.expected
    shorter, longer = sorted([ours, theirs], key=len)
    ends_at_limit = len(longer) and difference(longer[-1], trial.operands[1]) is None
    return ours.dtype.kind == "f" and ends_at_limit and difference(shorter, longer[:-1]) is None


@listed("The last state after no steps", "GRU LSTM RNN Scan")
def _no_steps(trial):
    steps = trial.operands[-1 if trial.node.op_type == "Scan" else 0]
    return not steps.size and trial.agrees_except(True)


@listed("`QuantizeLinear` by a float16 scale", "QuantizeLinear")
def _half_scale(trial):
    x, scale, *_ = trial.operands
    wide = {0: x.astype("float32"), 1: scale.astype("float32")}
    return scale.dtype == "float16" and trial.peer_agrees_given(wide)


@listed("The mask of `Dropout`", "Dropout")
def _dropout_mask(trial):
    is_same = difference(trial.found[0], trial.expected[0]) is None
    return trial.node.version < 12 and is_same and trial.found[1].all()


@listed("Interpolated integers", "Resize Upsample")
def _interpolated_integers(trial):
    x, (ours,) = trial.operands[0], trial.found
    if x.dtype.kind not in "iu" or trial.node["mode"] == "nearest":
        return False
    real, limits = {0: x.astype("float32")}, np.iinfo(x.dtype)
    exact = np.clip(trial.results_given(real)[0], limits.min, limits.max)
    return np.all(abs(ours - exact) < 0.501) and trial.both_agree_given({0: real[0] / 64})


@listed("Activations with no parameters", "GRU LSTM RNN")
def _unstated_parameters(trial):
    node, names = trial.node, ("activation_alpha", "activation_beta")
    is_affected = {"Affine", "ScaledTanh", "ThresholdedRelu"} & {*(node["activations"] or ())}
    return is_affected and trial.both_agree_given(**{k: node[k] or [0.5] * 6 for k in names})


# Where ONNX Runtime departs from ONNX.


@listed(
    "float32 steps in a float64 result",
    """BlackmanWindow HammingWindow HannWindow GroupNormalization Shrink DFT Gelu HardSwish STFT
    ai.onnx.ml.TreeEnsemble""",
)
def _float32_steps(trial):
    narrow = [[each[0].astype("float32")] for each in (trial.found, trial.expected)]
    return trial.found[0].dtype == "float64" and difference(*narrow) is None


@listed("Cancellation in a normalisation", "InstanceNormalization LRN MeanVarianceNormalization")
def _cancellation(trial):
    node = trial.node
    if trial.reference_agrees():
        return True
    # With terms of both signs, the divisor of `LRN` can cancel to almost nothing.
    can_cancel = node.name == "LRN" and node["alpha"] * node["bias"] < 0
    return can_cancel and trial.agrees_except(abs(trial.found[0]) > 10 * abs(trial.operands[0]))


@listed("`ceil_mode` with `VALID`", _POOLS)
def _valid_ceiling(trial):
    is_both = trial.node["auto_pad"] == "VALID" and trial.node["ceil_mode"]
    return is_both and trial.peer_agrees_given(ceil_mode=0)


@listed("`SAME` padding of a pool", _POOLS)
def _same_padding(trial):
    space, extents, strides = _per_axis(trial.node)
    if "SAME" not in (auto_pad := trial.node["auto_pad"]):
        return False
    total = np.maximum((-(-space // strides) - 1) * strides + extents - space, 0)
    pads = [total // 2, total - total // 2][:: 1 if auto_pad == "SAME_UPPER" else -1]
    stated = {"auto_pad": None, "ceil_mode": None, "pads": np.ravel(pads).tolist()}
    return trial.peer_agrees_given(**stated)


@listed("`SAME` padding of `ConvTranspose`", "ConvTranspose")
def _same_transposed(trial):
    space, _, strides = _per_axis(trial.node)
    (ours,), (theirs,) = trial.found, trial.expected
    is_as_defined = "SAME" in trial.node["auto_pad"] and ours.shape[2:] == tuple(space * strides)
    shared = ours[tuple(map(slice, theirs.shape))]
    return is_as_defined and difference(shared, theirs) is None


@listed("`is_causal` with one query and a past", "Attention")
def _causal_query(trial):
    is_single = trial.operands[0].shape[-2] == 1
    return trial.node["is_causal"] and is_single and trial.reference_agrees()


@listed("A `Loop` with no condition", "Loop")
def _ignored_condition(trial):
    trips, condition, _ = trial.operands
    seen, (_, theirs) = trial.found[1], trial.expected
    return (
        condition is None and len(seen) == trips and difference(seen[: len(theirs)], theirs) is None
    )


@listed("`Col2Im` with one or three axes", "Col2Im")
def _other_ranks(trial):
    is_plain = not any(trial.node["pads"] or ()) and max(trial.node["strides"] or [1]) == 1
    return len(trial.operands[1]) != 2 and not is_plain and trial.reference_agrees()


@listed("An integer product over an empty axis", "MatMulInteger QLinearMatMul")
def _empty_product(trial):
    return trial.operands[0].shape[-1] == 0 and trial.reference_agrees()


@listed("Products of uint8 and int8", "ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def _saturated_pairs(trial):
    a, b = trial.operands[0], trial.operands[3 if "QLinear" in trial.node.op_type else 1]
    return a.dtype != b.dtype and trial.reference_agrees()


@listed("Masked scores of `Attention`", "Attention")
def _masked_scores(trial):
    (*ours, scores), (*theirs, their_scores) = trial.found, trial.expected
    finite = np.maximum(scores, np.finfo(scores.dtype).min)
    return difference([*ours, finite], [*theirs, their_scores]) is None and trial.reference_agrees()


@listed("`Sign` of a float16 NaN", "Sign")
def _sign_of_nan(trial):
    return trial.agrees_except(np.isnan(trial.operands[0])) and trial.reference_agrees()


@listed("A pool of nothing but `-inf`", "GlobalMaxPool MaxPool")
def _lowest_window(trial):
    ours, theirs = trial.found[0], trial.expected[0]
    if ours.dtype.kind != "f" or ours.shape != theirs.shape:
        return False
    return trial.agrees_except((ours == -np.inf) & (theirs <= np.finfo(ours.dtype).min))


@listed("`NonZero` of a scalar", "NonZero")
def _non_zero_scalar(trial):
    return trial.found[0].shape == (0, int(trial.operands[0].all())) and not trial.operands[0].ndim


@listed("Negative indices in `OneHot` 9", "OneHot")
def _negative_one_hot(trial):
    x = trial.operands[0]
    return trial.node.version < 11 and trial.peer_agrees_given({0: np.where(x < 0, 100, x)})


@listed("`keepdims` beside `split`", "SplitToSequence")
def _ignored_keepdims(trial):
    return trial.operands[1] is not None and trial.peer_agrees_given(keepdims=1)


@listed("`Squeeze` of no axes", "Squeeze")
def _no_axes(trial):
    x, *axes = trial.operands
    return axes and not axes[0].size and difference(trial.found, [x]) is None


@listed("`Slice` backward to the largest integer", "Slice")
def _backward_to_the_end(trial):
    if trial.node.version < 10:
        return False
    ends = trial.operands[2]
    return trial.peer_agrees_given({2: np.minimum(ends, 100)})


@listed("An inverse one-sided `DFT` of too many frequencies", "DFT")
def _extra_frequencies(trial):
    return trial.node["inverse"] and trial.node["onesided"] and trial.reference_agrees()


@listed(
    "Integers computed by rounded steps",
    "Pow ReduceL2 ReduceLogSumExp ReduceMean ReduceProd Shrink",
)
def _rounded_steps(trial):
    (ours,) = trial.found
    if ours.dtype.kind not in "iu":
        return False
    if trial.reference_agrees():
        return True
    exact, limits = np.trunc(_in_float64(trial)), np.iinfo(ours.dtype)
    is_open = ~((exact >= limits.min) & (exact < limits.max + 1.0))
    return trial.agrees_except(is_open | np.isclose(ours, exact, rtol=1e-13, atol=0))


@listed("A crop or `antialias` along an axis that keeps its size", "Resize")
def _crop_in_place(trial):
    is_kept = np.equal(trial.operands[0].shape, trial.found[0].shape).any()
    is_crop = trial.node["coordinate_transformation_mode"] == "tf_crop_and_resize"
    return (is_crop or trial.node["antialias"]) and is_kept and trial.reference_agrees()


@listed("`MatMulNBits` with `g_idx` and packed zero points", "com.microsoft.MatMulNBits")
def _ignored_zero_points(trial):
    zeros, groups = [*trial.operands, None, None][3:5]
    is_packed = zeros is not None and zeros.dtype == "uint8"
    return is_packed and groups is not None and trial.both_agree_given({3: zeros * 0 + 0x88})


@listed("Negative `axes` with an aspect ratio to keep", "Resize")
def _negative_axes(trial):
    axes, rank = trial.node["axes"] or [0], trial.operands[0].ndim
    return min(axes) < 0 and trial.peer_agrees_given(axes=[axis % rank for axis in axes])


@listed("Nearest `Resize` to `sizes`", "Resize")
def _exact_ratio(trial):
    node, x, (ours,) = trial.node, trial.operands[0], trial.found
    is_stretched = node["keep_aspect_ratio_policy"] in (None, "stretch")
    if len(trial.operands) < 4 or node["mode"] != "nearest" or not is_stretched:
        return False
    rounded = _ROUNDINGS[node["nearest_mode"] or "round_prefer_floor"]
    if (place := _PLACES.get(node["coordinate_transformation_mode"])) is None:
        return False
    for axis, (old, new) in enumerate(zip(x.shape, ours.shape, strict=True)):
        picks = [rounded(place(Fraction(i), old, new)) for i in range(new)]
        x = x.take(np.array(picks, int), axis, mode="clip")
    return ours.shape == trial.expected[0].shape and difference(ours, x) is None


_HALF = Fraction(1, 2)
_ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - _HALF),
    "round_prefer_ceil": lambda at: math.floor(at + _HALF),
}
_PLACES = {
    "asymmetric": lambda i, old, new: i * old / new,
    "half_pixel": lambda i, old, new: (i + _HALF) * old / new - _HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + _HALF) * old / new - _HALF,
    "pytorch_half_pixel": lambda i, old, new: ((i + _HALF) * old / new - _HALF) * (new > 1),
    "tf_half_pixel_for_nn": lambda i, old, new: (i + _HALF) * old / new,
}
