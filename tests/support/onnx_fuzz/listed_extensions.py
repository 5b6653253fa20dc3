"""More of `listed`: the differences that docs/onnx-extensions.md lists."""

import numpy as np

from tests.support.onnx_fuzz.listed import listed

_WEIGHTS = {
    "com.microsoft.DynamicQuantizeLSTM": (1, 2),
    "com.microsoft.DynamicQuantizeMatMul": (1,),
    "com.microsoft.MatMulIntegerToFloat": (1,),
    "com.microsoft.QAttention": (1,),
    "com.microsoft.QGemm": (3,),
    "com.microsoft.QLinearConv": (3,),
}
_RESULT_SCALES = {
    "com.microsoft.QGemm": 7,
    "com.microsoft.QLinearAdd": 6,
    "com.microsoft.QLinearAveragePool": 3,
    "com.microsoft.QLinearGlobalAveragePool": 3,
    "com.microsoft.QLinearMul": 6,
    "com.microsoft.QLinearSoftmax": 3,
}


@listed("Weights of int8 that use all 8 bits", " ".join(_WEIGHTS))
def _saturated_pairs(trial):
    weights = {k: trial.operands[k] for k in _WEIGHTS[trial.node.name]}
    is_signed = all(each.dtype == "int8" for each in weights.values())
    return is_signed and trial.both_agree_given({k: each >> 1 for k, each in weights.items()})


@listed("A quantised result halfway between two steps", " ".join(_RESULT_SCALES))
def _tie(trial):
    k, (theirs,) = _RESULT_SCALES[trial.node.name], trial.expected
    if theirs.dtype.kind == "f":
        return False
    nudged = (trial.operands[k] * np.float32(1 + by) for by in (-1e-4, 1e-4))
    one, other = (trial.results_given({k: scale})[0] for scale in nudged)
    return one.shape == theirs.shape and np.all((theirs == one) | (theirs == other))


@listed("NaN as a key of `LabelEncoder` 2", "ai.onnx.ml.LabelEncoder")
def _nan_key(trial):
    is_a_key = np.isnan(trial.node["keys_floats"] or []).any()
    return trial.node.version == 2 and is_a_key and trial.agrees_except(np.isnan(trial.operands[0]))


@listed("`post_transform` of `TreeEnsemble`", "ai.onnx.ml.TreeEnsemble")
def _swapped_transforms(trial):
    code = trial.node["post_transform"]
    return code in (1, 2) and trial.peer_agrees_given(post_transform=3 - code)


@listed("A fraction in a test of membership", "ai.onnx.ml.TreeEnsemble")
def _truncated_member(trial):
    x = trial.operands[0]
    return trial.node["membership_values"] and trial.both_agree_given({0: np.round(x)})


@listed(
    "Two `base_values` for trees that score both of two classes",
    "ai.onnx.ml.TreeEnsembleClassifier",
)
def _lost_weights(trial):
    is_both = {*trial.node["class_ids"]} == {0, 1} and len(trial.node["base_values"] or ()) == 2
    return is_both and trial.both_agree_given(base_values=None)
