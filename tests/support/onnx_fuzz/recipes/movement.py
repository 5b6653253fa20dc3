"""Operators that make tensors, or move and pick their elements."""

import math

import numpy as np
from onnx import numpy_helper

from tests.support.onnx_fuzz.drafts import code_of, recipe


def _anything(node, least_rank=1, most_rank=4):
    return node.data(node.shape(least_rank, most_rank), edges=True)


def _result_dtype(node):
    return node.dtype(node.schema.outputs[0])


@recipe("Constant")
def constant(node):
    tensor = numpy_helper.from_array(node.integers(0, 9, node.shape()).astype(_result_dtype(node)))
    forms = {"value": tensor, "value_int": -3, "value_ints": [1, 2**40], "value_float": 0.1}
    name = node.pick(*filter(node.has, [*forms, "value_floats"]))
    node.set(name, forms.get(name, [0.1, 2.0]))


@recipe("ConstantOfShape")
def constant_of_shape(node):
    node.add(node.shape())
    node.maybe(
        "value", numpy_helper.from_array(np.array([node.between(0, 9)], _result_dtype(node)))
    )


@recipe("EyeLike")
def eye_like(node):
    _anything(node, 2, 2)
    node.maybe("k", node.between(-6, 6))
    node.maybe("dtype", code_of(_result_dtype(node)))


@recipe("Range")
def arange(node):
    unit = node.pick(1, 0.25, 0.1, 0.3) if node.dtype().startswith("float") else 1
    for steps in (node.between(-9, 9), node.between(-9, 9), node.pick(1, 1, 2, 3, -1, -2)):
        node.add(steps * unit)


@recipe("Shape Size NonZero")
def whole(node):
    _anything(node, 0)
    node.maybe("start", node.between(-6, 6))
    node.maybe("end", node.between(-6, 6))


@recipe("Reshape")
def reshape(node):
    x = _anything(node, 0)
    sizes = node.rng.sample([*x.shape, 1], x.ndim + node.between(0, 1)) if x.ndim else []
    sizes = sizes if math.prod(sizes) == x.size else list(x.shape)
    if len(sizes) > 1 and node.chance():
        sizes[:2] = [sizes[0] * sizes[1]]
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=False)):
        if old == new and not node["allowzero"] and node.chance(0.4):
            sizes[axis] = 0
    if sizes and node.chance():
        sizes[node.axis(len(sizes))] = -1
    node.add(sizes)


@recipe("Flatten")
def flatten(node):
    rank = _anything(node, 0).ndim
    node.maybe("axis", node.between(-rank, rank))


@recipe("Squeeze")
def squeeze(node):
    x = node.data([1 if node.chance() else size for size in node.shape()])
    if node.chance(0.8):
        node.either("axes", [k for k in node.axes(x.ndim) if x.shape[k] == 1], "axes")


@recipe("Unsqueeze")
def unsqueeze(node):
    rank = node.between(1, 5)
    axes = node.axes(rank)
    _anything(node, rank - len(axes), rank - len(axes))
    node.either("axes", axes, "axes")


@recipe("Transpose")
def transpose(node):
    rank = _anything(node, 0, 5).ndim
    node.maybe("perm", node.rng.sample(range(rank), rank))


@recipe("Expand")
def expand(node):
    shape = node.shape()
    node.data(node.broadcastable(shape))
    node.add(node.broadcastable(shape))


@recipe("Tile")
def tile(node):
    node.add([node.size(3) for _ in _anything(node, 0, 3).shape])


@recipe("Concat")
def concat(node):
    shape = node.shape(1)
    axis = node.set("axis", node.axis(len(shape)))
    for _ in range(node.between(1, 4)):
        shape[axis] = node.between(0, 3)
        node.data(shape)


def parts_of(node, total, count):
    return np.diff([0, *sorted(node.between(0, total, count - 1)), total]).tolist()


@recipe("Split")
def split(node):
    shape, node.outputs = node.shape(1), node.between(1, 4)
    axis = node.maybe("axis", node.axis(len(shape)))
    shape[axis] *= node.pick(1, node.outputs)
    node.data(shape)
    if node.chance():
        node.either("split", parts_of(node, shape[axis], node.outputs))
    else:
        node.set("num_outputs", node.outputs)


@recipe("Slice")
def slice_(node):
    x = _anything(node)
    axes = node.axes(x.ndim)
    limit = np.iinfo("int64" if node.has("starts") else node.dtype())
    for name in ("starts", "ends"):
        bounds = [node.pick(*node.between(-7, 7, 8), limit.min, limit.max) for _ in axes]
        node.either(name, bounds)
    node.maybe("axes", axes)
    node.optional(axes, "axes")
    node.optional([node.pick(1, 1, 2, 3, -1, -1, -2, 100, -100) for _ in axes])


@recipe("Pad")
def pad(node):
    x = _anything(node)
    node.maybe("mode", "constant", "reflect", "edge", *["wrap"] * (node.version >= 19))
    axes = node.axes(x.ndim) if node.version >= 18 and node.chance() else None
    node.either(
        "pads", node.between(node.pick(0, 0, -2), node.pick(1, 3), 2 * len(axes or x.shape))
    )
    node.maybe("value", 1.5, -2.0)
    node.optional(lambda: node.values(node.pick([], [1])))
    if axes:
        node.add(axes, "axes")


@recipe("CenterCropPad")
def center_crop_pad(node):
    x = _anything(node)
    node.add([node.size(7) for _ in node.maybe("axes", node.axes(x.ndim)) or x.shape])


@recipe("DepthToSpace SpaceToDepth")
def blocks(node):
    block, shape = node.set("blocksize", node.between(1, 3)), [node.size(2) for _ in range(4)]
    factors = [1, block**2, 1, 1] if node.op_type == "DepthToSpace" else [1, 1, block, block]
    node.data(np.multiply(shape, factors))
    node.maybe("mode", "DCR", "CRD")


@recipe("Trilu")
def trilu(node):
    _anything(node, 2)
    node.optional(node.between(-6, 6))


@recipe("OneHot")
def one_hot(node):
    depth = node.between(1, 5)
    indices = node.add(node.integers(-depth - 1, depth + 1, node.shape(0, 3)), "data")
    node.add(node.pick(depth, [depth]))
    node.add(node.values([2]))
    node.maybe("axis", node.axis(indices.ndim + 1))


def _positions(node, size, shape):
    return node.integers(-size, size - 1, shape)


@recipe("Gather")
def gather(node):
    x = _anything(node)
    size = x.shape[node.maybe("axis", node.axis(x.ndim))]
    node.add(_positions(node, size, node.shape(0, 2)), node.pick("data", "parameter"))


def _reduction(node):
    known = {16: ["add", "mul"], 18: ["max", "min"], 29: ["mean"]}
    options = [name for since, names in known.items() if node.version >= since for name in names]
    node.maybe("reduction", "none", *options)


@recipe("GatherElements Scatter ScatterElements")
def by_elements(node):
    x = _anything(node)
    axis = node.maybe("axis", node.axis(x.ndim))
    shape = [size if node.chance(0.7) else node.between(0, size) for size in x.shape]
    shape[axis] = node.size()
    node.add(_positions(node, x.shape[axis], shape), "data")
    if node.takes_more():
        node.data(shape)
        _reduction(node)


@recipe("GatherND ScatterND")
def by_tuples(node):
    x = _anything(node)
    batch = node.maybe("batch_dims", node.between(0, x.ndim - 1)) or 0
    end, shape = node.between(batch + 1, x.ndim), [*x.shape[:batch], *node.shape(0, 2)]
    node.add(np.stack([_positions(node, size, shape) for size in x.shape[batch:end]], -1))
    if node.takes_more():
        node.data([*shape, *x.shape[end:]])
        _reduction(node)


@recipe("TensorScatter")
def tensor_scatter(node):
    shape = list(_anything(node, 3).shape)
    axis = node.maybe("axis", node.between(1, len(shape) - 1))
    room, shape[axis] = shape[axis], node.between(0, shape[axis])
    node.data(shape)
    last = 9 if node.maybe("mode", "linear", "circular") == "circular" else room - shape[axis]
    node.optional(node.integers(0, last, shape[:1]))


@recipe("ReverseSequence")
def reverse_sequence(node):
    x, time = _anything(node, 2), node.set("time_axis", node.between(0, 1))
    node.add(node.integers(0, x.shape[time], [x.shape[node.set("batch_axis", 1 - time)]]), "data")


@recipe("Compress")
def compress(node):
    x = _anything(node)
    axis = node.maybe("axis", node.axis(x.ndim))
    size = x.size if axis is None else x.shape[axis]
    node.data([node.pick(size, node.between(0, size + 2))])
