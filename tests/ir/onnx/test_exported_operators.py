"""Every operator's export is valid, survives the importer, and agrees with ONNX Runtime."""

import inspect
from random import Random

import numpy as np
import pytest
from exported_models import assert_close, node_types, run_onnxruntime
from operator_cases import SHAPE_STYLES, draw_call, module_of

import twinvm as tw
from twinvm.base.discovery import import_all
from twinvm.fuzz.compare.bits import first_difference
from twinvm.fuzz.operators.cases import Size
from twinvm.fuzz.operators.values import Edges
from twinvm.ir import primitives
from twinvm.ir.dtypes import INTEGER
from twinvm.ir.onnx import operators
from twinvm.ir.onnx.exporter import spread_out
from twinvm.ir.onnx.rules import RULES
from twinvm.ir.operator import REQUIRED
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.primitives.primitive import Primitive
from twinvm.tools.round_trip import round_trip

REQUANTIZING = ("requantize", "add", "subtract", "mul", "concatenate", "avg_pool2d", "leaky_relu")
READ_FLOAT_BITS = ("reinterpret", *(f"qnn.{name}" for name in REQUANTIZING))
EXPORTED = [name for name in built_in_operators() if name not in READ_FLOAT_BITS]
NO_FLOAT64_KERNEL = (
    *("erf", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("nn.gelu", "nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose"),
)
MAY_BE_OUT_OF_RANGE = ("cast", "cast_like")


@pytest.mark.parametrize("name", EXPORTED)
def test_an_operator_exports(name):
    operator, rng = built_in_operators()[name], Random(name)
    usual = "float32" if "float32" in operator.accepts else operator.accepts[0]
    for dtype, style in (usual, "static"), (rng.choice(operator.accepts), rng.choice(SHAPE_STYLES)):
        call = draw_call(operator, dtype, Size.SMALL, edges=Edges.NONE)
        module, args = module_of([call], [style])
        args = (
            [np.asarray(abs(each) % 100, each.dtype) for each in args]
            if name in MAY_BE_OUT_OF_RANGE
            else args
        )
        expected = tw.interpret(module)(*args)
        inputs = {f"x{k}": each for k, each in enumerate(args)}
        assert not first_difference(expected, round_trip(module, inputs)), call
        try:
            # An interpolated integer is truncated, so the least rounding can move it by 1.
            least = int(name.startswith(("image.", "nn.upsampling")) and dtype in INTEGER)
            assert_close(run_onnxruntime(module, *args), spread_out(expected), least)
        except NotImplementedError:
            assert name in NO_FLOAT64_KERNEL, call


def test_every_primitive_has_a_rule_and_every_rule_an_operator():
    import_all(operators)
    modules = [each for each in vars(primitives).values() if isinstance(each, type(primitives))]
    declared = {p for each in modules for p in vars(each).values() if isinstance(p, Primitive)}
    assert {each for each in RULES if isinstance(each, Primitive)} == declared
    assert {each for each in RULES if isinstance(each, str)} <= set(EXPORTED)


def test_a_rule_takes_its_operators_calls_without_their_optional_arguments():
    import_all(operators)
    for name in RULES.keys() & set(EXPORTED):
        operator = built_in_operators()[name]
        needed = [each for each in operator.arguments if each.default is REQUIRED]
        inspect.signature(RULES[name].form).bind(*needed, **operator.attributes)


@pytest.mark.parametrize(
    ("call", "nodes"),
    [
        ("nn.softmax(%x, axis=1)", "Softmax"),
        ("nn.conv2d(%x, %x, padding=[1, 1])", "Conv"),
        ("nn.conv2d_transpose(%x, %x, strides=[2, 2])", "ConvTranspose"),
        ("nn.layer_norm(%x, %v, %v)", "LayerNormalization"),
        ("nn.batch_norm(%x, %v, %v, %v, %v).0", "BatchNormalization"),
        ("nn.max_pool2d(%x, pool_size=[3, 3], strides=[2, 2], ceil_mode=True)", "MaxPool"),
        ("nn.avg_pool2d(%x, pool_size=[2, 2])", "AveragePool"),
        ("image.resize2d(%x, size=[7, 5])", "Resize"),
        ("nn.gelu(%x + %v)", "Add Gelu"),
        ("mean(%x, axis=[1])", "ReduceMean"),
        ("matmul(%x, %v)", "MatMul"),
        ("nn.pad(%x, pad_width=[[0, 0], [0, 0], [1, 1], [2, 0]], pad_mode='reflect')", "Pad"),
        ("reverse(expand_dims(%x, axis=0), axis=2)", "Unsqueeze Slice"),
        ("transpose(transpose(%x, axes=[1, 2, 3, 0]), axes=[1, 2, 3, 0])", "Transpose"),
    ],
)
def test_an_operator_becomes_its_own_node(call, nodes):
    params = "%x: Tensor[(4, 4, 4, 4), float32], %v: Tensor[(4), float32]"
    module = tw.parse(f"def @main({params}) {{ {call} }}".replace("'", '"'))
    assert node_types(tw.to_onnx(module).graph) == nodes.split()


LOWEST = -(2**31)
SIGNS = np.int32([7, -7, 7, -7, 5, LOWEST]), np.int32([2, 2, -2, -2, 0, -1])
HALVES = np.float32([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609])
IMAGE = np.arange(25, dtype="float32").reshape(1, 1, 5, 5)
LARGE = np.uint64([3, 2**63 + 5, 2**64 - 1, 0])


@pytest.mark.parametrize(
    ("call", "args"),
    [
        *((f"{name}(%a, %b)", SIGNS) for name in ("divide", "floor_divide", "mod", "floor_mod")),
        ("divide(%a, 0)", SIGNS[:1]),
        ("floor_mod(%a, %b)", [each[:4].astype("float32") for each in SIGNS]),
        ("(left_shift(%a, %b), right_shift(%a, %b))", (np.int8([-77] * 4), np.int8([1, 7, 8, -1]))),
        ("(round(%a), rint(%a), trunc(%a))", [HALVES]),
        ("take(%a, %b)", (HALVES, np.int32([-1, 3, 99]))),
        ("take(%a, %b, mode='wrap')", (HALVES, np.int32([-1, 3, 99]))),
        ("one_hot(%a, 1f, 0f, depth=3)", [np.int32([-1, 1, 3])]),
        ("one_hot(%a, depth=3)", [np.int32([-1, 1, 3])]),
        ("scatter_elements(%a, %b, %a)", (HALVES, np.int32([1, 1, 0, -7, 5, 5, 5, 0]))),
        ("strided_slice(%a, begin=[-99], end=[-999], strides=[-1])", [HALVES]),
        ("clip(%a, a_min=0, a_max=inf)", [np.float32([np.inf, -1])]),
        ("(max(%a), argmax(%a), sort(%a), where(%a > 3u64, %a, 1u64))", [LARGE]),
        ("max(%a, axis=[0])", [np.zeros((0, 2), "int16")]),
        ("mean(%a)", [np.int32([2**31 - 1, 2**31 - 2])]),
        ("nn.leaky_relu(%a, alpha=0.1)", [np.float64([-1])]),
        ("nn.max_pool2d(%a, pool_size=[1, 1], strides=[3, 3], ceil_mode=True)", [IMAGE]),
        ("nn.avg_pool2d(%a, pool_size=[2, 2], padding=[2, 2])", [IMAGE]),
        ("qnn.quantize(%a * 50f, 1f, 3, out_dtype='int8')", [HALVES]),
        ("qnn.quantize(%a, 1f, 3, out_dtype='int8', rounding='TOEVEN')", [HALVES[:-1]]),
    ],
)
def test_corners_where_the_plain_node_means_something_else(call, args):
    types = [tw.TensorType(each.shape, each.dtype.name) for each in args]
    params = ", ".join(f"%{name}: {type_}" for name, type_ in zip("ab", types, strict=False))
    module = tw.parse(f"def @main({params}) {{ {call} }}".replace("'", '"'))
    expected = spread_out(tw.interpret(module)(*args))
    for found, wanted in zip(run_onnxruntime(module, *args), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
