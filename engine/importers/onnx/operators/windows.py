"""Convolution and pooling, and the operators that undo a sliding window."""

from collections.abc import Sequence

import attrs

from twinvm.importers.formulas import cast, reshaped, widened
from twinvm.importers.onnx.node import Node, converts
from twinvm.importers.onnx.operators.reductions import reduced
from twinvm.importers.onnx.protos import Unsupported
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.ops.library.nn.windows import Window


def _spatial_rank(x: Expr) -> int:
    if not 3 <= len(x.shape) <= 5:
        raise Unsupported(f"needs 1 to 3 spatial axes, found {len(x.shape) - 2}")
    return len(x.shape) - 2


def stated_windows(node: Node, taps: Sequence[Dim]) -> list[Window]:
    rank = len(taps)
    for name, count in [("strides", rank), ("dilations", rank), ("pads", 2 * rank)]:
        if node[name] and len(node[name]) != count:
            raise ValueError(f"it needs {count} values of `{name}`, found {len(node[name])}")
    strides, dilations = node["strides"] or [1] * rank, node["dilations"] or [1] * rank
    pads = node["pads"] if node["pads"] and node["auto_pad"] != "VALID" else [0] * 2 * rank
    parts = zip(taps, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Window(*each) for each in parts]


def _padded(window: Window, total: Dim, auto_pad: str) -> Window:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return attrs.evolve(window, before=before, after=total - before)


def _windows(node: Node, x: Expr, taps: Sequence[Dim]) -> list[Window]:
    windows = stated_windows(node, taps)
    if node["auto_pad"] not in ("SAME_UPPER", "SAME_LOWER"):
        return windows
    totals = [
        dims.maximum((dims.ceil_divide(n, w.stride) - 1) * w.stride + w.extent - n, 0)
        for w, n in zip(windows, x.shape[2:], strict=True)
    ]
    return [_padded(w, total, node["auto_pad"]) for w, total in zip(windows, totals, strict=True)]


def _geometry(windows: Sequence[Window]) -> dict[str, Sequence[Dim]]:
    return {
        "strides": [each.stride for each in windows],
        "dilation": [each.dilation for each in windows],
        "padding": [each.before for each in windows] + [each.after for each in windows],
    }


def kernel_of(node: Node, weights: Expr) -> Sequence[Dim]:
    kernel, stated = weights.shape[2:], node["kernel_shape"]
    if stated and not dims.symbols_of(*kernel) and tuple(stated) != kernel:
        raise ValueError(f"its `kernel_shape` is {stated}, but that of its weights {list(kernel)}")
    return kernel


def convolved(node: Node, x: Expr, weights: Expr) -> Expr:
    geometry = _geometry(_windows(node, x, kernel_of(node, weights)))
    return op.nn[f"conv{_spatial_rank(x)}d"](x, weights, groups=node["group"], **geometry)


@converts("Conv")
def _conv(node: Node, x: Expr, weights: Expr, bias: Expr | None = None) -> Expr:
    result = convolved(node, x, weights)
    return result if bias is None else op.nn.bias_add(result, bias)


@converts("ConvTranspose")
def _conv_transpose(node: Node, x: Expr, weights: Expr, bias: Expr | None = None) -> Expr:
    rank, windows, margins = _spatial_rank(x), stated_windows(node, kernel_of(node, weights)), []
    for k, (window, size) in enumerate(zip(windows, x.shape[2:], strict=True)):
        extra = node["output_padding"][k] if node["output_padding"] else 0
        if node["output_shape"] or node["auto_pad"] in ("SAME_UPPER", "SAME_LOWER"):
            wanted = (
                node["output_shape"][k - rank] if node["output_shape"] else size * window.stride
            )
            total = (size - 1) * window.stride + window.extent + extra - wanted
            window = _padded(window, dims.maximum(total, 0), node["auto_pad"])
            extra += dims.maximum(-total, 0)
        # What lies beyond the last tap is zeros.
        windows[k] = attrs.evolve(window, after=dims.maximum(window.after - extra, 0))
        margins.append([0, dims.maximum(extra - window.after, 0)])
    result = op.nn[f"conv{rank}d_transpose"](x, weights, groups=node["group"], **_geometry(windows))
    if any(margin != [0, 0] for margin in margins):
        result = op.nn.pad(result, pad_width=[[0, 0], [0, 0], *margins])
    return result if bias is None else op.nn.bias_add(result, bias)


def _count(window: Window, size: Dim, ceil_mode: bool = False) -> Dim:
    """How many windows there are. One that would start past the data does not count."""
    room = window.before + size + window.after - window.extent
    if not ceil_mode:
        return room // window.stride + 1
    starts = dims.ceil_divide(window.before + size, window.stride)
    return dims.minimum(dims.ceil_divide(room, window.stride) + 1, starts)


def _rounds_up(node: Node) -> bool:
    return bool(node["ceil_mode"]) and node["auto_pad"] in ("NOTSET", "")


def _pooled(node: Node, x: Expr, kind: str, **options: bool) -> Expr:
    windows, ceil_mode = _windows(node, x, node["kernel_shape"]), _rounds_up(node)
    pool = op.nn[f"{kind}_pool{_spatial_rank(x)}d"]
    result = pool(x, node["kernel_shape"], ceil_mode=ceil_mode, **_geometry(windows), **options)
    sizes = [_count(*each, ceil_mode) for each in zip(windows, x.shape[2:], strict=True)]
    if tuple(sizes) == result.shape[2:]:
        return result
    return op.strided_slice(result, [0] * len(sizes), sizes, axes=[*range(2, len(x.shape))])


def _patches(x: Expr, windows: Sequence[Window], ceil_mode: bool, fill: float) -> Expr:
    """The elements of each window, along one new last axis."""
    rank = len(windows)
    counts = [_count(*each, ceil_mode) for each in zip(windows, x.shape[-rank:], strict=True)]
    widths: list[list[Dim]] = [[0, 0]] * (len(x.shape) - rank)
    for window, count, size in zip(windows, counts, x.shape[-rank:], strict=True):
        widths.append([window.before, window.start(count - 1) + window.extent - size])
    padded = op.nn.pad(x, const(fill, x.dtype), pad_width=widths)
    extents, geometry = [each.extent for each in windows], _geometry(windows)
    spans = op.sliding_window(padded, -rank, extents, geometry["strides"])
    taps = op.strided_slice(spans, [0] * rank, extents, geometry["dilation"], [*range(-rank, 0)])
    return reshaped(taps, [*x.shape[:-rank], *counts, dims.product(w.taps for w in windows)])


def _numbered(shape: Sequence[Dim]) -> Expr:
    return reshaped(op.iota([dims.product(shape)], dtype="int64"), shape)


@converts("AveragePool")
def _average_pool(node: Node, x: Expr) -> Expr:
    return _pooled(node, x, "avg", count_include_pad=bool(node["count_include_pad"]))


@converts("MaxPool")
def _max_pool(node: Node, x: Expr) -> list[Expr]:
    best = _pooled(node, x, "max")
    if not any(node.outputs[1:]):
        return [best]
    windows, ceil_mode = _windows(node, x, node["kernel_shape"]), _rounds_up(node)
    numbers = _numbered(x.shape)
    if node["storage_order"]:
        columns_first = [0, 1, *reversed(range(2, len(x.shape)))]
        numbers = op.transpose(_numbered([x.shape[k] for k in columns_first]), columns_first)
    places = _patches(numbers, windows, ceil_mode, -1)
    values = _patches(x, windows, ceil_mode, dtypes.lowest(x.dtype))
    is_best = op.equal(values, op.expand_dims(best, -1)) | op.not_equal(values, values)
    first = op.argmax(is_best & (places >= 0), [-1], keepdims=True)
    return [best, op.squeeze(op.gather(places, first, axis=-1), -1)]


def _norm(x: Expr, p: float, axes: list[int], keepdims: bool) -> Expr:
    return cast(reduced("sum", abs(widened(x)) ** p, axes, keepdims) ** (1 / p), x.dtype)


@converts("LpPool")
def _lp_pool(node: Node, x: Expr) -> Expr:
    patches = _patches(x, _windows(node, x, node["kernel_shape"]), _rounds_up(node), 0)
    return _norm(patches, node["p"], [-1], keepdims=False)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(node: Node, x: Expr) -> Expr:
    axes = list(range(2, len(x.shape)))
    if node.op_type == "GlobalLpPool":
        return _norm(x, node["p"], axes, keepdims=True)
    is_max = node.op_type == "GlobalMaxPool"
    if 1 <= len(axes) <= 3:
        return op.nn[f"global_{'max' if is_max else 'avg'}_pool{len(axes)}d"](x)
    return reduced("max" if is_max else "mean", x, axes, keepdims=True)


@converts("MaxUnpool")
def _max_unpool(node: Node, x: Expr, indices: Expr, shape: Expr | None = None) -> Expr:
    windows = stated_windows(node, node["kernel_shape"])
    sizes = [w.start(n - 1) + w.extent - w.after for w, n in zip(windows, x.shape[2:], strict=True)]
    whole = [*x.shape[:2], *sizes] if shape is None else node.sizes(shape)
    blank = op.zeros([dims.product(whole)], x.dtype)
    filled = op.scatter_elements(blank, op.reshape(indices, [-1]), op.reshape(x, [-1]))
    return reshaped(filled, whole)


@converts("Col2Im")
def _columns_to_image(node: Node, x: Expr, image_shape: Expr, block_shape: Expr) -> Expr:
    image, block = node.sizes(image_shape), node.sizes(block_shape)
    pixels, taps = dims.product(image), dims.product(block)
    # Taps in the padding go to one spare pixel, which -1 names.
    places = _patches(_numbered(image), stated_windows(node, block), False, -1)
    places = op.reshape(op.transpose(op.reshape(places, [-1, taps])), [-1])
    planes = (x.shape[0], x.shape[1] // taps)
    values = reshaped(x, [*planes, *places.shape])
    blank = op.zeros([*planes, pixels + 1], x.dtype)
    summed = op.scatter_elements(blank, op.broadcast_to(places, values.shape), values, 2, "add")
    return reshaped(op.split(summed, [pixels], 2)[0], [*planes, *image])
