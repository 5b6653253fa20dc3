"""Where LiteRT contradicts an operator's definition. `docs/tflite.md` has the evidence for each.

Each function says which elements of a case's result may differ, or whether the whole case may.
`ours` is one result of ours, or None if we gave an error. `theirs` is all of LiteRT's.
"""

from collections import defaultdict

import numpy as np

from tflite_cases.case import NONE, QUANTIZED

DEPARTURES = defaultdict(list)


def departure(*names):
    def declare(function):
        for name in names:
            DEPARTURES[name].append(function)
        return function

    return declare


def real(x):
    return (x.value.astype("float64") - x.zero) * x.scale


@departure(
    *("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "EQUAL", "NOT_EQUAL", "SUM", "MEAN"),
    *("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
    *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU", "HARD_SWISH"),
    *("ELU", "EXP", "GELU", "LOG", "LOGISTIC", "TANH", "SOFTMAX", "SQRT", "RSQRT", "SIN", "COS"),
)
def missing_scale(case, ours, theirs):
    x = case.subject.inputs[0]
    return x.dtype in QUANTIZED and x.scale is None


@departure("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL", "PRELU")
def mixed_dtypes(case, ours, theirs):
    x, w, output = (t.dtype for t in (*case.subject.inputs[:2], case.subject.outputs[0]))
    if case.name == "BATCH_MATMUL":
        return (x, output) == ("int16", "int32")
    if x == "float32":
        return w == "int16"
    weights = ("uint8",) if x == "uint8" else ("int8", "int4")
    return w not in weights or (output != x and (x, output) != ("uint8", "int16"))


@departure("DEPTHWISE_CONV_2D", "BROADCAST_TO")
def unpacked_int4(case, ours, theirs):
    x, other = (each.dtype for each in case.subject.inputs[:2])
    return x == "int4" if case.name == "BROADCAST_TO" else (x, other) == ("int16", "int4")


@departure("DEPTHWISE_CONV_2D")
def one_depthwise_scale(case, ours, theirs):
    x, w = case.subject.inputs[:2]
    return x.dtype == "float32" != w.dtype and np.size(w.scale) < w.shape[-1]


@departure("GATHER", "EMBEDDING_LOOKUP")
def odd_int4_rows(case, ours, theirs):
    is_gather = case.name == "GATHER"
    x = case.subject.inputs[0 if is_gather else 1]
    axis = case.subject.options[1]["axis"] if is_gather else 0
    return x.dtype == "int4" and np.prod(x.shape[axis:][1:]) % 2 == 1


@departure("MATRIX_DIAG", "MATRIX_SET_DIAG")
def unchecked_dtype(case, ours, theirs):
    return case.subject.inputs[0].dtype not in ("float32", "int32", "int64", *QUANTIZED)


@departure("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN")
def empty_reduction(case, ours, theirs):
    return ours is not None and ours.shape == theirs[0].shape and 0 in case.subject.inputs[0].shape


@departure("TFLite_Detection_PostProcess")
def unwritten_detections(case, ours, theirs):
    if ours is None or ours.ndim == 1:
        return False
    is_unused = np.arange(ours.shape[1]) >= theirs[3].item()
    return (ours == 0) & (is_unused[:, None] if ours.ndim == 3 else is_unused)


@departure("TFLite_Detection_PostProcess")
def split_tie(case, ours, theirs):
    gaps = -np.diff(theirs[2][0, : int(theirs[3].item())])
    step = case.subject.inputs[1].scale
    return ours is not None and bool(step) and ((gaps > 0) & (gaps < step / 2)).any()


@departure("BATCH_MATMUL")
def several_batch_axes(case, ours, theirs):
    x, y = case.subject.inputs
    several = [sum(size > 1 for size in each.shape[:-2]) > 1 for each in (x, y)]
    is_asymmetric = case.subject.options[1]["asymmetricQuantizeInputs"]
    return x.dtype == "float32" != y.dtype and (several[0] or (several[1] and is_asymmetric))


@departure("BIDIRECTIONAL_SEQUENCE_RNN")
def repeated_sequence(case, ours, theirs):
    x, w = case.subject.inputs[:2]
    return w.dtype != "float32" and case.subject.options[1]["timeMajor"] and x.shape[0] > 1


@departure("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def peepholes_with_projection(case, ours, theirs):
    inputs = case.subject.inputs
    return inputs[0].dtype == "int8" and bool(inputs[10] and inputs[16])


@departure("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
def lstm_without_activation(case, ours, theirs):
    is_real = case.subject.inputs[0].scale is None
    return is_real and case.subject.options[1]["fusedActivationFunction"] == NONE


@departure("BIDIRECTIONAL_SEQUENCE_LSTM")
def merged_batches(case, ours, theirs):
    options, x = case.subject.options[1], case.subject.inputs[0]
    return options["mergeOutputs"] and not options["timeMajor"] and x.shape[0] > 1


@departure("WHILE")
def state_cleared_by_allocation(case, ours, theirs):
    body = case.graphs[case.subject.options[1]["bodySubgraphIndex"]]
    has_handle = any(each.dtype == "resource" for each in body.inputs)
    return has_handle and any(each.is_state for each in body.tensors())


@departure("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def scale_of_one_or_more(case, ours, theirs):
    x, y = case.subject.inputs
    if ours is None or max(x.scale or 0, y.scale or 0) < 1:
        return False
    # Both sides are compared after rounding to a multiple of 1/256.
    is_near = abs(real(x) - real(y)) <= 1 / 256
    return is_near | (ours == getattr(np, case.name.lower())(real(x), real(y)))


@departure("DIV")
def tiny_quotient(case, ours, theirs):
    (x, y), [output] = case.subject.inputs, case.subject.outputs
    if ours is None or output.scale is None:
        return False
    return (abs(real(x) / real(y)) < output.scale / 2) & (ours == output.zero)


@departure("DIV")
def clamped_infinity(case, ours, theirs):
    if ours is None or ours.dtype != "float32" or ours.shape != theirs[0].shape:
        return False
    return np.isinf(ours) & (theirs[0] == np.nan_to_num(ours))


@departure("SOFTMAX", "LOG_SOFTMAX")
def overflowing_sum(case, ours, theirs):
    [x], options = case.subject.inputs, case.subject.options
    if ours is None or x.dtype not in ("int8", "uint8") or x.scale is None:
        return False
    logits = real(x) * (options[1]["beta"] if options else 1)
    return np.exp(logits - logits.max(-1, keepdims=True)).sum(-1, keepdims=True) > 4095


@departure("POW")
def overflowing_power(case, ours, theirs):
    x, y = (each.value.astype("float64") for each in case.subject.inputs)
    return case.subject.inputs[0].dtype == "int32" and ours is not None and abs(x**y) >= 2**31


@departure("RESHAPE")
def ignored_shape(case, ours, theirs):
    return case.subject.inputs[-1].dtype == "int64" and len(case.subject.inputs) == 2


@departure("STRIDED_SLICE")
def impossible_slice(case, ours, theirs):
    """We must do as NumPy does, also where that is to fail."""
    options = case.subject.options[1]
    x, *bounds = (each.value for each in case.subject.inputs)
    index, lengths, is_doubtful = [], [], options["offset"]
    for k, (begin, end, stride) in enumerate(np.transpose(bounds).tolist()):
        is_set = {name.removesuffix("Mask") for name, mask in options.items() if mask >> k & 1}
        begin, end = (None if n in is_set else v for n, v in (("begin", begin), ("end", end)))
        if is_set & {"ellipsis", "newAxis"}:
            index.append(... if "ellipsis" in is_set else None)
            lengths.append(... if "ellipsis" in is_set else slice(None))
        elif "shrinkAxis" in is_set:
            index.append(begin or 0)
            is_doubtful |= stride < 0
        else:
            index.append(slice(begin, None if options["offset"] else end, stride))
            lengths.append(slice(end and max(-(-end // stride), 0) if options["offset"] else None))
    try:
        expected = x[tuple(index)]
    except IndexError:
        return ours is None
    has_empty_ellipsis = sum(each is not None for each in index) > x.ndim
    return (is_doubtful or has_empty_ellipsis) and np.array_equal(ours, expected[tuple(lengths)])
