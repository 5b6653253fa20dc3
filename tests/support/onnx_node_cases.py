"""ONNX's own node tests, and how a runtime's answers to one are judged."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import twinvm as tw
from twinvm import onnx_backend
from twinvm.fuzz.compare.bits import first_difference
from twinvm.ir.dtypes import is_float

KNOWN_DIFFERENCES = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts taps that overhang the padding; our result is ONNX Runtime's"
    ),
    **dict.fromkeys(
        ["test_dft_inverse", "test_dft_inverse_opset19"],
        "where the exact result is 0 it expects its generator's rounding error, 1.9e-7",
    ),
    **dict.fromkeys(
        [
            *(f"test_bernoulli{a}{b}" for a in ("", "_double", "_seed") for b in ("", "_expanded")),
            *(f"test_training_dropout{a}{b}" for a in ("", "_default") for b in ("", "_mask")),
        ],
        "it expects NumPy's random numbers, and ONNX defines no generator",
    ),
    "test_attention_4d_causal_fp16_expanded": (
        "2 of 192 results are 2 ULP from those expected, which on average are the less exact"
    ),
}


@cache
def node_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def plain(value):
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def compare(found, expected, case):
    """As ONNX's runner does, but integers must be exact."""
    if isinstance(expected, list):
        assert isinstance(found, list | tuple), f"expected a sequence, found {found!r}"
        assert len(found) == len(expected), f"{len(found)} values instead of {len(expected)}"
        for pair in zip(found, expected, strict=True):
            compare(*pair, case)
    elif expected is None:
        assert found is None
    elif not is_float(expected):
        np.testing.assert_array_equal(found, expected, strict=expected.dtype.kind not in "OU")
    else:
        assert found.dtype == expected.dtype, f"{found.dtype} instead of {expected.dtype}"
        rtol = max(case.rtol, 2**-6) if expected.dtype == "bfloat16" else case.rtol
        wide = (each.astype("float64") for each in (found, expected))
        np.testing.assert_allclose(*wide, rtol, case.atol, strict=True)


def refusal(case):
    """None if the VM passes and the interpreter gives the same bits, or else why it is refused."""
    try:
        vm, reference = (onnx_backend.prepare(case.model, engine=name) for name in ("vm", "interp"))
        for inputs, expected in map(plain, case.data_sets):
            found = list(vm.run(inputs))
            compare(found, expected, case)
            difference = first_difference(list(reference.run(inputs)), found)
            assert difference is None, f"the engines disagree: {difference}"
    except tw.LoadError as error:
        return error.message
    return None
