"""Convolutions, pooling, resizing and sampling."""

import math

import numpy as np

from tests.support.onnx_fuzz.drafts import recipe
from tests.support.onnx_fuzz.recipes.arithmetic import add_scale

_SCALES = (
    0.2,
    0.25,
    0.3,
    1 / 3,
    0.5,
    0.6,
    2 / 3,
    0.7,
    0.75,
    0.8,
    0.9,
    1,
    1.1,
    1.2,
    1.5,
    5 / 3,
    2,
    3,
)
_ALIGNMENTS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def _window(node, rank=None):
    """Set a window's attributes. Gives its shape, and that of a space which it mostly fits."""
    rank = rank or node.pick(1, 2, 2, 3)
    kernel = node.between(1, 3, rank)
    node.maybe("strides", node.between(1, 3, rank))
    dilations = node.maybe("dilations", node.between(1, node.pick(1, 2), rank)) or [1] * rank
    if node["auto_pad"] in (None, "NOTSET"):
        node.maybe("pads", [node.between(0, taps - node.chance(0.9)) for taps in kernel * 2])
    if "pool" in node.op_type.lower() or node.chance():
        node.set("kernel_shape", kernel)
    extents = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations, strict=True)]
    return kernel, [max(1, extent + node.between(-1, 7 - 2 * rank)) for extent in extents]


def window_counts(node, kernel, space):
    rank = len(kernel)
    pads = np.reshape(node["pads"] or [0] * 2 * rank, (2, rank)).sum(0)
    extents = (np.array(kernel) - 1) * (node["dilations"] or 1) + 1
    return np.maximum((space + pads - extents) // (node["strides"] or 1) + 1, 0).tolist()


def _convolution_shapes(node):
    (kernel, space), groups = _window(node), node.maybe("group", 1, 2, 3)
    inputs, outputs = node.between(1, 3, 2)
    return [node.size(2), groups * inputs, *space], [groups * outputs, inputs, *kernel]


@recipe("Conv")
def conv(node):
    _, weights = map(node.data, _convolution_shapes(node))
    node.optional_data(weights.shape[:1])


@recipe("ConvInteger")
def integer_conv(node):
    _, weights = map(node.data, _convolution_shapes(node))
    node.optional(lambda: node.values([]))
    node.optional(lambda: node.values(node.pick([], weights.shape[:1])))


@recipe("QLinearConv")
def quantized_conv(node):
    image, weights = _convolution_shapes(node)
    for shape, scales in [(image, []), (weights, node.pick([], weights[:1])), (None, [])]:
        if shape:
            node.data(shape)
        add_scale(node, scales)
        node.add(np.full(scales, node.values([])))
    node.optional_data(weights[:1])


@recipe("ConvTranspose")
def conv_transpose(node):
    (kernel, space), groups = _window(node), node.maybe("group", 1, 2)
    inputs, outputs = node.between(1, 3, 2)
    node.data([node.size(2), groups * inputs, *space])
    node.data([groups * inputs, outputs, *kernel])
    node.optional_data([groups * outputs])
    strides = node["strides"] or [1] * len(space)
    node.maybe("output_padding", [node.between(0, stride - 1) for stride in strides])
    if node.chance(0.3):
        sizes = np.multiply(space, strides) + node.between(-1, 2, len(space))
        node.set("output_shape", sizes.tolist())


def pooled_shape(node):
    return [node.size(2), node.size(2), *_window(node)[1]]


@recipe("AveragePool LpPool MaxPool")
def pool(node):
    node.data(pooled_shape(node), edges=node.op_type == "MaxPool")
    node.maybe("p", 1, 2, 3)


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(node):
    node.data(node.shape(3, 5), edges=True)
    node.maybe("p", 1, 2, 3)


@recipe("MaxUnpool")
def unpool(node):
    kernel, space = _window(node)
    planes = node.between(1, 2, 2)
    x = node.data([*planes, *window_counts(node, kernel, space)])
    node.add(np.reshape(node.rng.sample(range(x.size), x.size), x.shape), "data")
    node.optional([*planes, *space])


@recipe("Col2Im")
def columns_to_image(node):
    kernel, space = _window(node)
    count = math.prod(window_counts(node, kernel, space))
    node.data([node.size(2), node.size(2) * math.prod(kernel), count])
    node.add(space)
    node.add(kernel)


@recipe("DeformConv")
def deformable_conv(node):
    kernel, space = _window(node, rank=2)
    groups, parts = node.maybe("group", 1, 2), node.maybe("offset_group", 1, 2)
    batch, taps, counts = node.size(2), math.prod(kernel), window_counts(node, kernel, space)
    node.data([batch, groups * parts, *space])
    weights = node.data([groups * node.between(1, 2), parts, *kernel])
    node.data([batch, parts * taps * 2, *counts])
    node.optional_data(weights.shape[:1])
    node.optional_data([batch, parts * taps, *counts])


@recipe("Resize Upsample")
def resize(node):
    is_old, rank = node.version < 11, node.pick(1, 2, 3, 4, 4, 4, 4, 5)
    mode = node.maybe("mode", "nearest", "linear", *["cubic"] * (not is_old))
    scaled = range(rank)[-2:] if node.chance(0.8) else range(rank)[1:3]
    x = node.data([node.size(node.pick(6, 20) if k in scaled else 2) for k in range(rank)])
    if mode != "cubic":
        node.attributes.pop("exclude_outside", None)
    if mode == "nearest":
        node.attributes.pop("antialias", None)
    special = {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"] * 2}.get(node.version, [])
    node.maybe("coordinate_transformation_mode", *_ALIGNMENTS, "tf_crop_and_resize", *special)
    axes = node.maybe("axes", [k - rank * node.chance(0.2) for k in reversed(scaled)]) or range(
        rank
    )
    is_scaled = np.array([k % rank in scaled for k in axes])
    options = [
        s for s in (*_SCALES, node.uniform(0.2, 3, ())) if s >= 1 or node.op_type == "Resize"
    ]
    scales = np.where(is_scaled, [float(node.pick(*options)) for _ in axes], 1)
    if is_old:
        node.either("scales", scales.tolist())
        return
    if node["coordinate_transformation_mode"] == "tf_crop_and_resize":
        starts, ends = node.uniform(-0.2, 0.5, len(axes)), node.uniform(0.5, 1.2, len(axes))
        node.add([*np.where(is_scaled, starts, 0), *np.where(is_scaled, ends, 1)])
    else:
        node.optional([])
    if node.chance(0.6):
        node.attributes.pop("keep_aspect_ratio_policy", None)
        node.add(scales)
    else:
        node.optional([])
        node.add(np.ceil(scales * [x.shape[k] for k in axes]))


@recipe("GridSample")
def grid_sample(node):
    rank = node.pick(2, 2, 3) if node.version >= 20 else 2
    prefix = "bi" * (node.version < 20)
    node.maybe("mode", "nearest", f"{prefix}linear", f"{prefix}cubic")
    x = node.data([node.size(2), node.size(2), *node.between(1, 5, rank)])
    node.data([len(x), *node.shape(rank, rank), rank])


@recipe("AffineGrid")
def affine_grid(node):
    rank = node.pick(2, 3)
    theta = node.data([node.size(2), rank, rank + 1])
    node.add([len(theta), 2, *node.shape(rank, rank)])


@recipe("RoiAlign")
def roi_align(node):
    x, count = node.data([*node.between(1, 2, 2), *node.between(1, 6, 2)]), node.size(3)
    corners = node.uniform(-1, 4, (count, 2))
    node.add(np.hstack([corners, corners + node.uniform(0, 4, (count, 2))]))
    node.add(node.integers(0, len(x) - 1, [count]), "data")
    node.maybe("mode", "avg", "max")
    node.maybe("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    node.maybe("spatial_scale", 0.5, 1.3)
    node.maybe("sampling_ratio", 0, 1, 2)
    node.maybe("output_height", 1, 2, 3)
    node.maybe("output_width", 1, 2, 3)


@recipe("NonMaxSuppression")
def suppress(node):
    batch, classes, count = node.size(2), node.size(2), node.size(7)
    node.add(node.uniform(0, 3, (batch, count, 4)))
    node.data([batch, classes, count])
    for value in (node.pick(0, 1, 3, 2**62), node.pick(0, 0.1, 0.5, 1), node.pick(-1, 0, 0.5)):
        node.optional(node.pick(value, [value]))
