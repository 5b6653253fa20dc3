"""The values that an attribute may take, which ONNX's schemas give only in prose."""

from collections.abc import Sequence
from typing import Any

import onnx

_FLAGS = """align_corners allowzero antialias ceil_mode center_point_box count_include_pad
    detect_negative detect_positive exclude_outside exclusive fmod input_forget interleaved inverse
    is_causal keepdims largest layout new_axis noop_with_empty_axes onesided periodic reverse
    saturate select_last_index sorted spatial storage_order training_mode upper directions
    scan_input_directions scan_output_directions"""
_ALIGNMENTS = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric
    tf_half_pixel_for_nn tf_crop_and_resize"""
_FUSED = """Clip Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh
    ThresholdedRelu"""
_MODES = "BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF"

# By the attribute's name, or by the operator's too. Where "" is listed, ONNX Runtime reads it.
_CHOICES: dict[str, Sequence[int | str]] = {
    **dict.fromkeys(_FLAGS.split(), (0, 1)),
    "activation": ("none", "silu", "swish"),
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""),
    "direction": ("forward", "reverse", "bidirectional"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", ""),
    "padding_mode": ("zeros", "border", "reflection"),
    "quant_type": (0, 1),
    "qk_matmul_output_mode": (0, 1, 2, 3),
    "reduction": ("none", "add", "mul", "max", "min", "mean", ""),
    "round_mode": ("up", "down", "nearest"),
    "aggregate_function": ("SUM", "AVERAGE", "MIN", "MAX"),
    "kernel_type": ("LINEAR", "POLY", "RBF", "SIGMOID"),
    **dict.fromkeys(["k_quant_type", "v_quant_type"], ("NONE", "PER_TENSOR", "PER_CHANNEL")),
    "metric": ("sqeuclidean", "euclidean"),
    "norm": ("MAX", "L1", "L2"),
    "post_transform": ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"),
    "BitShift.direction": ("LEFT", "RIGHT"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    **dict.fromkeys(["FusedConv.activation", "FusedGemm.activation"], _FUSED.split()),
    "GridSample.mode": ("nearest", "linear", "cubic", "bilinear", "bicubic"),
    "LpNormalization.p": (1, 2),
    "NegativeLogLikelihoodLoss.reduction": ("none", "sum", "mean"),
    "Pad.mode": ("constant", "reflect", "edge", "wrap"),
    "Resize.coordinate_transformation_mode": _ALIGNMENTS.split(),
    "Resize.mode": ("nearest", "linear", "cubic", "bilinear"),
    "RoiAlign.coordinate_transformation_mode": ("half_pixel", "output_half_pixel"),
    "RoiAlign.mode": ("avg", "max"),
    "SoftmaxCrossEntropyLoss.reduction": ("none", "sum", "mean"),
    "SpaceToDepth.mode": ("DCR", "CRD"),
    "TensorScatter.mode": ("linear", "circular"),
    "TreeEnsemble.aggregate_function": range(4),
    "TreeEnsemble.post_transform": range(5),
    **dict.fromkeys(
        ["TreeEnsembleClassifier.nodes_modes", "TreeEnsembleRegressor.nodes_modes"], _MODES.split()
    ),
    "Upsample.mode": ("nearest", "linear", "bilinear"),
}
_LEAST = {
    **dict.fromkeys(["blocksize", "dilations", "group", "hidden_size", "kernel_shape", "p"], 1),
    **dict.fromkeys(["num_groups", "num_outputs", "offset_group", "size", "strides"], 1),
    **dict.fromkeys(["output_height", "output_width", "kv_num_heads", "n_targets", "targets"], 1),
    **dict.fromkeys(["batch_dims", "block_size", "output_padding", "sampling_ratio"], 0),
}


def check_choice(op_type: str, name: str, attribute: onnx.AttributeProto) -> None:
    """Refuse a value that ONNX gives no meaning, since runtimes each read it in their own way."""
    if (op_type, name) == ("CenterCropPad", "axes") and not attribute.ints:
        raise ValueError("its attribute `axes` is empty")
    choices, least = _CHOICES.get(f"{op_type}.{name}", _CHOICES.get(name)), _LEAST.get(name)
    if choices is None and least is None:
        return
    value = onnx.helper.get_attribute_value(attribute)
    for each in value if isinstance(value, list) else [value]:
        found: Any = each.decode() if isinstance(each, bytes) else each
        if choices is not None and found not in choices:
            listed = ", ".join(repr(choice) for choice in choices if choice != "")
            raise ValueError(f"its attribute `{name}` must be one of {listed}, found {found!r}")
        if least is not None and found < least:
            raise ValueError(f"its attribute `{name}` must be at least {least}, found {found}")
