"""MediaPipe's operators that crop features around some landmarks, and map new ones back.

A crop is a 4 by 4 matrix, of which the first two rows take its points to those of the image. These
are version 2 of the operators. Version 1 has other options and ranks, and is refused.
"""

from functools import reduce

import numpy as np

from twinvm.importers.tflite.model import LANDMARKS
from twinvm.importers.tflite.node import Node, converts
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.operators import op

_CROP_AROUND, _SAMPLE_CROP, _MAP_BACK = LANDMARKS


def _require_version_2(node: Node, rank: int, *options: str) -> None:
    is_float = all(each.dtype == "float32" for each in node.exprs)
    if not (is_float and node[0].rank == rank and all(node.options[name] for name in options)):
        node.refuse("is supported only in its version 2, on float32")
    if any(each.shape[0] != 1 for each in node.exprs):
        node.refuse("needs a batch of 1")


def _turned(x: Expr, y: Expr, angle: Expr) -> tuple[Expr, Expr]:
    cos, sin = op.cos(angle), op.sin(angle)
    return cos * x - sin * y, sin * x + cos * y


def _mapped(crop: Expr, x: Expr, y: Expr) -> list[Expr]:
    return [crop[0, k, 0] * x + crop[0, k, 1] * y + crop[0, k, 3] for k in (0, 1)]


@converts(_CROP_AROUND)
def _crop_around(node: Node) -> Expr:
    """The box of some landmarks, once the line between two of them lies at a given angle."""
    _require_version_2(node, 3, "subset_idxs", "output_width", "output_height")
    points, options = node[0].expr[0], node.options
    line = points[options["right_rotation_idx"]] - points[options["left_rotation_idx"]]
    angle = float(options["target_rotation_radians"]) - op.atan2(line[1], line[0])
    chosen = points[const(options["subset_idxs"], "int32")]
    upright = _turned(chosen[:, 0], chosen[:, 1], angle)
    middle_x, middle_y = ((op.min(each) + op.max(each)) / 2 for each in upright)
    centre = _turned(middle_x, middle_y, -angle)
    sizes, scales = (options["output_width"], options["output_height"]), ("scale_x", "scale_y")
    wide, high = (
        (op.max(each) - op.min(each)) * float(options[scale]) / size
        for each, scale, size in zip(upright, scales, sizes, strict=True)
    )
    zero = const(0, "float32")
    across, down = _turned(wide, zero, -angle), _turned(zero, high, -angle)
    rows = [
        op.stack([x, y, zero, middle - x * (sizes[0] / 2) - y * (sizes[1] / 2)])
        for x, y, middle in zip(across, down, centre, strict=True)
    ]
    return op.concatenate([op.stack(rows), const(np.eye(2, 4, 2, "float32"))])[None]


@converts(_SAMPLE_CROP)
def _sample_crop(node: Node) -> Expr:
    """Bilinear, at the centres of pixels, with zeros for those that fall outside the image."""
    _require_version_2(node, 4, "output_width", "output_height")
    image, shape = node[0].expr[0], [node.options["output_height"], node.options["output_width"], 1]
    centres = (op.iota(shape, axis, "float32") + 0.5 for axis in (1, 0))
    x, y = (each - 0.5 for each in _mapped(node[1].expr, *centres))
    last_y, last_x = (op.dimensions(size - 1, "float32") for size in image.shape[:2])
    is_inside = (x >= 0) & (x <= last_x) & (y >= 0) & (y <= last_y)

    def taps(place: Expr, last: Expr) -> list[tuple[Expr, Expr]]:
        low = op.floor(place)
        pairs = (low, 1 - (place - low)), (low + 1, place - low)
        return [(op.minimum(op.maximum(at, 0), last).astype("int32")[..., 0], w) for at, w in pairs]

    terms = [
        image[row, column] * (row_weight * column_weight)
        for row, row_weight in taps(y, last_y)
        for column, column_weight in taps(x, last_x)
    ]
    return op.where(is_inside, reduce(op.add, terms), 0)[None]


@converts(_MAP_BACK)
def _map_back(node: Node) -> Expr:
    """A third coordinate stays as it is."""
    _require_version_2(node, 3)
    points = node[0].expr
    mapped = _mapped(node[1].expr, points[..., :1], points[..., 1:2])
    return op.concatenate([*mapped, points[..., 2:]], 2)
