"""Operators that move elements, where ONNX has a node for the whole of one."""

from typing import Any

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.onnx.operators.index_maps import FAR, padded
from twinvm.ir.onnx.rules import exports
from twinvm.ir.onnx.toolkit import fit, is_empty, node, nodes, result_shape
from twinvm.ir.ops.library import slicing
from twinvm.ir.ops.library.nn.layouts import relayout
from twinvm.ir.ops.library.padding import Widths
from twinvm.ir.ops.shapes import as_int64, scalar, vector
from twinvm.ir.ops.tensor import Tensor

_BLOCK_DTYPES = ("float16", "float32", "float64", "int8", "uint8")


@exports("strided_slice")
def strided_slice(
    x: Tensor,
    *,
    begin: tuple[Dim | None, ...],
    end: tuple[Dim | None, ...],
    strides: tuple[int, ...] | None,
    axes: tuple[int, ...] | None,
    slice_mode: str,
) -> Tensor | None:
    # Going backwards, ONNX clamps a start otherwise than Python does.
    steps = strides or (1,) * len(begin)
    chosen = tuple(range(len(begin))) if axes is None else axes
    is_whole = len(begin) == len(end) == len(steps) == len(chosen) > 0
    if slice_mode != "end" or not is_whole or not all(0 < step < 2**31 for step in steps):
        return None
    starts = [0 if each is None else each for each in begin]
    stops = [FAR if each in (None, 2**31 - 1) else each for each in end]
    return node("Slice", x, *map(vector, (starts, stops, chosen, steps)), shape=result_shape())


@exports("split")
def split(x: Tensor, *, axis: int, **attributes: Any) -> tuple[Tensor, ...]:
    parts = slicing.split(x, axis=axis, **attributes)
    sizes = vector([part.shape[axis] for part in parts])
    return nodes("Split", (x, sizes), [part.type for part in parts], axis=axis)


@exports("tile")
def tile(x: Tensor, *, reps: tuple[Dim, ...]) -> Tensor | None:
    if not reps or x.dtype == "float16":
        return None
    x = x.reshape((1,) * (len(reps) - x.rank) + x.shape)
    return node("Tile", x, vector((1,) * (x.rank - len(reps)) + reps), shape=result_shape())


@exports("nn.pad")
def pad(
    x: Tensor, pad_value: Tensor | None = None, *, pad_width: Widths, pad_mode: str
) -> Tensor | None:
    """ONNX does not say what comes of cropping what is not there, or of mirroring twice."""
    if not x.rank or is_empty(x) or pad_mode == "symmetric":
        return None
    for size, (before, after) in zip(x.shape, pad_width, strict=True):
        if pad_mode == "constant":
            excess = dims.maximum(-before, 0) + dims.maximum(-after, 0) - size
        else:
            reach = dims.maximum(size - (pad_mode == "reflect"), 0)
            beyond = 0 if pad_mode == "edge" else dims.maximum(before, after) - reach
            excess = dims.maximum(-before, -after, beyond)
        if not dims.provably_at_most(excess, 0):
            return None
    if pad_value is None or pad_mode != "constant":
        return padded(x, pad_width, None, pad_mode)
    return padded(x, pad_width, scalar(pad_value, "`pad_value`").cast(x.dtype))


@exports("nn.mirror_pad")
def mirror_pad(x: Tensor, *, pad_width: Widths, mode: str) -> Tensor | None:
    return pad(x, pad_width=pad_width, pad_mode=mode.lower())


@exports("trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: bool) -> Tensor:
    offset = None if k is None else as_int64(scalar(k, "`k`"), "`k`")
    return node("Trilu", fit("Trilu", x), offset, upper=upper).cast(x.dtype)


@exports("nn.depth_to_space")
def depth_to_space(x: Tensor, *, block_size: int, layout: str, mode: str) -> Tensor | None:
    if x.dtype not in _BLOCK_DTYPES:
        return None
    x = relayout(x, layout, "NCHW")
    batch, depth, height, width = x.shape
    shape = (batch, depth // block_size**2, height * block_size, width * block_size)
    moved = node("DepthToSpace", x, shape=shape, blocksize=block_size, mode=mode)
    return relayout(moved, "NCHW", layout)


@exports("nn.space_to_depth")
def space_to_depth(x: Tensor, *, block_size: int, layout: str, mode: str) -> Tensor | None:
    if x.dtype not in _BLOCK_DTYPES or mode != "DCR":
        return None
    x = relayout(x, layout, "NCHW")
    batch, depth, height, width = x.shape
    shape = (batch, depth * block_size**2, height // block_size, width // block_size)
    return relayout(node("SpaceToDepth", x, shape=shape, blocksize=block_size), "NCHW", layout)
