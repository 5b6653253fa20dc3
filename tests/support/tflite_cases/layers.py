"""Normalisations, products, convolutions, pools and resizing."""

import numpy as np
from ai_edge_litert.interpreter import OpResolverType
from ai_edge_litert.schema_py_generated import TensorType
from litert import Tensor

from tflite_cases.case import QUANTIZED, SAME, VALID, limits, recipe


@recipe("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def normalization(m):
    kind = m.kind()
    if kind.scale and m.chance():
        kind = m.quantized(kind.dtype, 30)
    output = kind.like()
    if kind.scale:
        widens = m.name == "SOFTMAX" and m.chance(0.2)
        low, high = limits(dtype := "int16" if widens else kind.dtype)
        scale, zero = {
            "SOFTMAX": (2**-15, 0) if kind.dtype == "int16" else (1 / (high - low + 1), low),
            "LOG_SOFTMAX": (2**-4, high),
            "L2_NORMALIZATION": (2**-7, low + 128),
        }[m.name]
        output = m.same(Tensor(dtype, scale=scale, zero=zero))
    x = m.input(kind, m.shape(1, 4))
    if kind.scale and m.chance(0.2):
        # A long, flat row takes a fixed-point sum to its limits.
        x = m.input(kind, [2, m.between(300, 9000)], 0, m.pick(1, 9, 127))
    if m.name == "SOFTMAX":
        m.add([x], output, "Softmax", beta=m.pick(1, 1, 0.5, m.rng.uniform(0.05, 3)))
    else:
        m.add([x], output, "L2Norm" if m.name == "L2_NORMALIZATION" else None)


@recipe("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(m):
    # The reference kernel leaves out the last channel of each window, unlike the default one.
    m.resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    x = m.input(Tensor("float32"), m.sizes(4))
    options = {"radius": m.between(0, 6), "bias": m.rng.uniform(0.5, 2), "alpha": m.rng.random()}
    m.add([x], x.like(), "LocalResponseNormalization", beta=m.pick(0.5, 0.75, 1), **options)


def product_kinds(m):
    """An input's kind, and the dtype of its weights."""
    kind = m.quantized(m.pick("float32", "float32", "int8", *QUANTIZED))
    usual = m.pick("float32", "int8") if kind.dtype == "float32" else "int8"
    usual = "uint8" if kind.dtype == "uint8" else usual
    return kind, m.pick(*[usual] * 7, "int4", "int4", m.pick(*QUANTIZED))


def weights(m, dtype, shape, axis=None):
    """Real values below about 1/2. With an axis, they may have a scale for each channel."""
    if dtype == "float32":
        return m.constant(Tensor(dtype), shape, -0.5, 0.5)
    kind, high = m.quantized(dtype, 0.4), limits(dtype)[1]
    if dtype != "uint8" and m.chance(0.9):
        kind = kind.like(zero=0)
    if axis is not None and m.chance():
        scales = kind.scale * m.rng.uniform(0.5, 1, shape[axis])
        kind = kind.like(scale=m.pick(scales, scales, np.full_like(scales, kind.scale)), axis=axis)
    return m.constant(kind, shape, 0 if dtype == "uint8" else -high, high)


def biased(m, x, w, size, options):
    """A bias or None, whose dtype `options` may state."""
    dtype = m.pick("int64", "int64", "int32") if x.dtype == "int16" else "int32"
    if x.scale and m.chance(0.7 if x.dtype == "int16" else 0.1):
        options["quantizedBiasType"] = getattr(TensorType, dtype.upper())
    if m.chance(0.2):
        return None
    if not x.scale:
        return weights(m, "float32", [size])
    return m.constant(
        Tensor(dtype, scale=np.float32(x.scale) * np.float32(w.scale)), [size], -999, 999
    )


@recipe("FULLY_CONNECTED")
def fully_connected(m):
    (kind, stored), (units, depth) = product_kinds(m), m.sizes(2, 40)
    x, w = (
        m.input(kind, [*m.sizes(m.between(0, 3), 3), depth]),
        weights(m, stored, [units, depth], 0),
    )
    options = {"keepNumDims": m.chance(), "asymmetricQuantizeInputs": m.chance()}
    options["fusedActivationFunction"] = m.activation()
    output = m.quantized(m.pick(*QUANTIZED)) if kind.scale and m.chance(0.1) else m.rescaled(kind)
    m.add([x, w, biased(m, x, w, units, options)], output, "FullyConnected", **options)


@recipe("BATCH_MATMUL")
def batch_matmul(m):
    (kind, stored), (rows, depth, columns) = product_kinds(m), m.sizes(3, 9)
    batch, left, right = m.sizes(m.between(0, 3), 3), m.chance(), m.chance()
    x = m.input(kind, m.narrowed(batch) + ([depth, rows] if left else [rows, depth]))
    shape = m.narrowed(batch) + ([columns, depth] if right else [depth, columns])
    y = m.pick(
        weights(m, stored, shape, None if x.scale else len(shape) - 1 - right),
        m.input(m.rescaled(kind), shape),
    )
    output = Tensor("int32", scale=1) if kind.scale and m.chance(0.1) else m.rescaled(kind, 20)
    m.add([x, y], output, "BatchMatMul", adjX=left, adjY=right, asymmetricQuantizeInputs=m.chance())


def window(m, axes, dilates=True):
    options = {"padding": m.pick(SAME, VALID), "fusedActivationFunction": m.activation()}
    options |= {f"stride{axis}": m.pick(1, 1, 2, 3) for axis in axes}
    return options | {f"dilation{axis}Factor": m.pick(1, 1, 2, 3) for axis in axes if dilates}


@recipe("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(m):
    (kind, stored), options = product_kinds(m), window(m, "HW")
    groups, taken, made = m.sizes(3, 4)
    if m.name == "CONV_2D":
        groups, table = m.pick(1, 1, groups), "Conv2D"
        w = weights(m, stored, [groups * made, *m.sizes(2, 3), taken], 0)
    else:
        taken, options["depthMultiplier"], table = 1, m.pick(made, made, 0), "DepthwiseConv2D"
        w = weights(m, stored, [1, *m.sizes(2, 3), groups * made], 3)
    x = m.input(kind, [m.between(1, 2), *m.sizes(2, 9), groups * taken])
    bias = biased(m, x, w, groups * made, options if m.name == "CONV_2D" else {})
    m.add([x, w, bias] if bias else [x, w], m.rescaled(kind), table, **options)


@recipe("CONV_3D")
def convolution_3d(m):
    x = m.input(Tensor("float32"), [m.between(1, 2), *m.sizes(3, 7), m.between(1, 3)])
    w = weights(m, "float32", [*m.sizes(3, 3), x.shape[-1], m.between(1, 3)])
    m.add([x, w, biased(m, x, w, w.shape[-1], {})], x.like(), "Conv3D", **window(m, "DHW"))


@recipe("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_convolution(m):
    is_flat = m.name == "TRANSPOSE_CONV"
    axes = "HW" if is_flat else "DHW"
    kind, stored = product_kinds(m) if is_flat else (Tensor("float32"), "float32")
    options, taps, (taken, made) = (
        window(m, axes, not is_flat),
        m.sizes(len(axes), 3),
        m.sizes(2, 4),
    )
    x = m.input(kind, [m.between(1, 2), *m.sizes(len(axes), 4), taken])
    w = weights(m, stored, [made, *taps, taken] if is_flat else [*taps, made, taken], 0)
    sizes = []
    for axis, size, count in zip(axes, x.shape[1:-1], taps, strict=True):
        stride, dilation = options[f"stride{axis}"], options.get(f"dilation{axis}Factor", 1)
        overhang = (count - 1) * dilation * (options["padding"] == VALID)
        sizes.append((size - 1) * stride + overhang + m.between(1, stride))
    inputs = [
        m.setting([x.shape[0], *sizes, made], "int32", 0.03),
        w,
        x,
        biased(m, x, w, made, options),
    ]
    m.add(
        list(filter(None, inputs)),
        m.rescaled(kind),
        "TransposeConv" if is_flat else "Conv3D",
        **options,
    )


@recipe("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(m):
    x = m.input(m.kind(), [m.between(1, 2), *m.sizes(2, 9), m.between(1, 4)])
    options = {"filterHeight": m.between(1, 4), "filterWidth": m.between(1, 4)}
    m.add([x], m.same(x), "Pool2D", **options, **window(m, "HW", dilates=False))


@recipe("Convolution2DTransposeBias")
def mediapipe_transposed_convolution(m):
    m.resolver = OpResolverType.BUILTIN  # Only XNNPACK has MediaPipe's operators.
    real, strides, is_valid = Tensor("float32"), m.sizes(2, 3), m.chance()
    taps, (taken, made) = [stride + m.between(0, 2) for stride in strides], m.sizes(2, 4)
    x = m.input(real, [m.between(1, 2), *m.sizes(2, 4), taken])
    axes = zip(x.shape[1:3], strides, taps, strict=True)
    sizes = [(size - 1) * step + (count if is_valid else step) for size, step, count in axes]
    inputs = [x, m.constant(real, [made, *taps, taken]), m.constant(real, [made])]
    result = real.like(shape=(x.shape[0], *sizes, made))
    m.add(inputs, result, "struct", padding=1 + is_valid, width=strides[1], height=strides[0])


@recipe("MaxPoolingWithArgmax2D", "MaxUnpooling2D")
def mediapipe_pool_and_unpool(m):
    """XNNPACK keeps positions as the bits of integers, so they are compared by their effect."""
    m.resolver = OpResolverType.BUILTIN
    real, height, width = Tensor("float32"), m.between(2, 3), m.between(1, 3)
    batch, rows, columns, channels = shape = tuple(m.sizes(4, 3))
    whole = (batch, rows * height, columns * width, channels)
    x = m.input(real, whole, -4, 4)
    fields = [m.pick(1, 2), width, height, width, height, *[0] * 5]
    options = {f"field{k}": each for k, each in enumerate(fields)}
    made = [real.like(shape=shape), real.like(shape=shape)]
    best, places = m.step("MaxPoolingWithArgmax2D", [x], made, "struct", **options)
    restored = m.step("MaxUnpooling2D", [best, places], real.like(shape=whole), "struct", **options)
    m.outputs += [best, restored]


@recipe("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(m):
    x = m.input(m.kind(), [m.between(1, 2), *m.sizes(2, 12), m.between(1, 3)])
    options = {"alignCorners": m.chance(0.4), "halfPixelCenters": m.chance(0.4)}
    size = m.setting(m.sizes(2, 25), "int32")
    m.add([x, size], m.same(x), m.name.title().replace("_", ""), **options)
