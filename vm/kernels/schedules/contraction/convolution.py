"""A convolution as a tiled `Product`, straight from its channels-last input."""

import math
from collections.abc import Sequence

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.primitives import contraction
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import Index, delinearise
from twinvm.vm.kernels.schedules.contraction.arithmetic import choose_arithmetic
from twinvm.vm.kernels.schedules.contraction.constants import is_finite
from twinvm.vm.kernels.schedules.contraction.geometry import Axis, axes_of, borders_of
from twinvm.vm.kernels.schedules.contraction.operands import as_view, guess, least
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.source import source_of
from twinvm.vm.kernels.schedules.contraction.sparse import skips_zeros
from twinvm.vm.kernels.schedules.contraction.tiled import multiply
from twinvm.vm.kernels.schedules.writer import KernelWriter

_MOST_GROWTH = 32
# In multiplications: to pause one chain, to list one row, and to copy one element.
_PAUSE_COST = 7
_LISTING_COST = 256
_COPY_COST = 30

_JOINED = Decision("convolution: a row of taps as one run")
_SKIPS_PADDING = Decision("convolution: padding skipped")
_TRANSPOSED = Decision("convolution: transposed")


def can_pad(writer: KernelWriter) -> bool:
    """Whether the input with a border of zeros is a reasonable stand-in for it."""
    stage = writer.group.stage
    is_forward = stage.primitive is contraction.conv
    return is_forward and math.prod(axis.growth for axis in axes_of(stage)) <= _MOST_GROWTH


def should_skip_taps(writer: KernelWriter) -> bool:
    stage = writer.group.stage
    if stage.primitive is not contraction.conv:
        return stage.primitive is contraction.conv_transpose
    (x, weights), axes = stage.operands, axes_of(stage)
    if all(axis.border == (0, 0) for axis in axes) or not is_finite(weights, writer.group):
        return False
    if skips_zeros(writer):  # Its chains pause anyway.
        return True
    depth, outputs = map(guess, weights.shape[-2:])
    arithmetic = choose_arithmetic(writer, x, weights)
    pause = (_PAUSE_COST + _LISTING_COST / outputs) * arithmetic.depth
    skipping = math.prod(axis.share_inside for axis in axes) * (1 + pause / depth)
    uses = outputs * math.prod(guess(axis.taps) / axis.stride for axis in axes)
    is_copied_anyway = arithmetic.left != arithmetic.dtype or not as_view(x, x.rank - 1)
    padding = 1 + (0 if is_copied_anyway else _COPY_COST / uses)
    return not can_pad(writer) or (skipping < padding and not arithmetic.shift)


def padded_convolution(writer: KernelWriter) -> None:
    """Chains run unbroken over a copy of the input that has the padding in it."""
    _convolve(writer, skips=False)


def convolution_skipping_taps(writer: KernelWriter) -> None:
    """One pass for each tap, over only those pixels for which it lands inside the input."""
    _convolve(writer, skips=True)


def _convolve(writer: KernelWriter, *, skips: bool) -> None:
    stage = writer.group.stage
    (x, weights), groups, axes = stage.operands, stage["groups"], axes_of(stage)
    *window, depth, outputs = weights.shape
    pixels, columns = (x.shape[0], *stage["size"]), outputs // groups
    is_transposed = stage.primitive is contraction.conv_transpose
    arithmetic = choose_arithmetic(writer, x, weights, may_shift=not skips)
    (_TRANSPOSED if is_transposed else _SKIPS_PADDING).made_if(skips)

    # Where a row of the window lies end to end in memory, it is all one run.
    run, dense_axes = depth, 1
    if not skips and groups == 1 and axes[-1].dilation == 1 and window[-1] != 1:
        _JOINED.made()
        run, dense_axes, window[-1] = depth * window[-1], 2, 1
    left = source_of(writer, x, arithmetic, dense_axes, () if skips else borders_of(axes))

    def taps_of(row: Dim, segment: Dim) -> tuple[Dim, list[tuple[Axis, Dim, Dim]]]:
        image, *place = delinearise(row, pixels)
        return image, list(zip(axes, place, delinearise(segment, tuple(window)), strict=True))

    def read(axis: Axis, position: Dim, tap: Dim) -> Dim:
        return axis.source(position, tap) if skips else axis.padded(position, tap)

    def run_start(batch: Index, row: Dim, segment: Dim) -> Dim:
        image, taps = taps_of(row, segment)
        return left.offset((image, *(read(*tap) for tap in taps), batch[0] * depth))

    def margins(row: Dim, segment: Dim) -> Sequence[Dim]:
        found = []
        for axis, position, tap in taps_of(row, segment)[1]:
            found += [read(axis, position, tap), axis.length - 1 - read(axis, position, tap)]
            if is_transposed:
                found.append(-axis.miss(position, tap))
        return found

    def weight_index(batch: Index, link: Dim, column: Dim) -> Index:
        return (*delinearise(link, weights.shape[:-1]), batch[0] * columns + column)

    product = Product(
        arithmetic,
        batch=(groups,),
        rows=dims.product(pixels),
        fewest_rows=least(x.shape[0]) * math.prod(axis.least_size for axis in axes),
        columns=columns,
        segments=dims.product(window),
        run=run,
        left=left.buffer,
        run_start=run_start,
        right=weights,
        right_index=weight_index,
        result_index=lambda at, row, column: (*delinearise(row, pixels), at[0] * columns + column),
        margins=margins if skips else None,
    )
    multiply(writer, product)
