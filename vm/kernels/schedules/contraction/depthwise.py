"""Convolutions whose groups have one channel each, with vectors across the channels."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import attrs
import numpy as np

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Lanes, Operand, Variable
from twinvm.ir.primitives import contraction
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.index_algebra import Index, delinearise
from twinvm.vm.kernels.schedules.contraction.arithmetic import Arithmetic, multiply_add
from twinvm.vm.kernels.schedules.contraction.constants import is_finite
from twinvm.vm.kernels.schedules.contraction.convolution import can_pad
from twinvm.vm.kernels.schedules.contraction.geometry import Axis, axes_of, borders_of
from twinvm.vm.kernels.schedules.contraction.operands import as_view, guess
from twinvm.vm.kernels.schedules.contraction.plain import finish_chain
from twinvm.vm.kernels.schedules.contraction.source import Border, Source, source_of
from twinvm.vm.kernels.schedules.writer import KernelWriter

_MOST_UNROLLED_TAPS = 25
_MOST_CHAINS = 10
"""Enough to hide the latency of a multiply-add, with registers to spare."""

_SKIPS = Decision("depthwise: padding skipped")
_PADS = Decision("depthwise: input copied")
_MULTIPLIER = Decision("depthwise: several outputs a channel")
_TRANSPOSED = Decision("depthwise: transposed")
_LOOPS = Decision("depthwise: a loop of taps")


def is_depthwise(writer: KernelWriter) -> bool:
    stage = writer.group.stage
    is_possible = stage.primitive is contraction.conv_transpose or can_pad(writer)
    return is_possible and stage["groups"] > 1 and stage.operands[1].shape[-2] == 1


def has_long_windows(writer: KernelWriter) -> bool:
    return can_pad(writer) and is_depthwise(writer) and not _unrolled(axes_of(writer.group.stage))


def _width(writer: KernelWriter) -> int:
    size = dtypes.itemsize(writer.group.stage.operands[0].dtype)
    return max(writer.machine.vector_bytes // size, 1)


def _sources(writer: KernelWriter, borders: Sequence[Border]) -> tuple[Source, Source]:
    """The input, with a channel for each output, and the weights."""
    stage = writer.group.stage
    x, weights = stage.operands
    multiplier = weights.shape[-1] // stage["groups"]
    if _MULTIPLIER.made_if(multiplier != 1):
        x = x.over((*x.shape[:-1], weights.shape[-1]), lambda *at: (*at[:-1], at[-1] // multiplier))
    plain = Arithmetic(x.dtype, _width(writer), x.dtype, x.dtype)
    return source_of(writer, x, plain, 1, borders), source_of(writer, weights, plain, 1)


def long_depthwise(writer: KernelWriter) -> None:
    """Several pixels side by side. In a gradient of weights they are few, and the window vast."""
    stage = writer.group.stage
    axes, epilogue, dtype = axes_of(stage), stage.epilogue, stage.operands[0].dtype
    assert epilogue is not None
    pixels, channels, window = epilogue.shape[:-1], epilogue.shape[-1], [a.taps for a in axes]
    (image, filters), width = _sources(writer, borders_of(axes)), _width(writer)
    count = dims.product(pixels)
    chains = math.ceil(guess(count) / math.ceil(guess(count) / _MOST_CHAINS))
    cost = chains * (dims.product(window) + epilogue.cost)
    bands = dims.ceil_divide(count, chains)
    for (band, channel), lanes in writer.sweep((bands, channels), width, cost):
        # A band that is not full computes its last pixel several times.
        numbers = [writer.named(dims.minimum(band * chains + k, count - 1)) for k in range(chains)]
        totals = {writer.variable(0, dtype, width): delinearise(k, pixels) for k in numbers}
        with writer.nest(window) as taps:
            writer.poll_if_long(cost)
            weight = writer.load(filters.buffer, filters.offset((*taps, 0, channel)), lanes)
            for total, (item, *place) in totals.items():
                offset = image.offset((item, *map(Axis.padded, axes, place, taps), channel))
                element = writer.load(image.buffer, offset, lanes)
                writer.assign(total, multiply_add(writer, total, element, weight))
        sums, whole = writer.local(chains * width, dtype), Lanes(width)
        for k, total in enumerate(totals):
            writer.store(sums, k * width + LANE, total, whole)
        with writer.loop(dims.minimum(count - band * chains, chains)) as chain:
            pixel = delinearise(writer.named(band * chains + chain), pixels)
            finished = writer.load(sums, chain * width + LANE, whole)
            finish_chain(writer, (*pixel, channel), finished, lanes)


def depthwise(writer: KernelWriter) -> None:
    stage = writer.group.stage
    (x, weights), axes, epilogue = stage.operands, axes_of(stage), stage.epilogue
    assert epilogue is not None
    window, channels, dtype = weights.shape[:-2], weights.shape[-1], x.dtype
    # An input that must be computed anyway is computed once, into a copy with a border.
    is_stored = channels == stage["groups"] and as_view(x, x.rank - 1) is not None
    is_transposed = _TRANSPOSED.made_if(stage.primitive is contraction.conv_transpose)
    skips = is_transposed or (is_stored and is_finite(weights, writer.group))
    (_SKIPS if skips else _PADS).made()
    (image, filters), width = _sources(writer, () if skips else borders_of(axes)), _width(writer)

    *rows, length, _ = epilogue.shape
    cost = length * channels * (dims.product(window) + epilogue.cost)
    with writer.parallel(rows, cost) as row:
        for channel, lanes in writer.vectors(channels, width):
            sliding = _Window(writer, axes, skips, image, filters, channel, lanes)
            with writer.loop(length) as position:
                writer.poll_if_long(cost)
                total = writer.variable(0, dtype, width)
                sliding.add_taps(total, (*row, position))
                finish_chain(writer, (*row, position, channel), total, lanes)


@attrs.define
class _Window:
    """One vector of channels. A small window's weights are loaded once, to stay in registers."""

    writer: KernelWriter
    axes: list[Axis]
    skips: bool
    image: Source
    filters: Source
    channel: Dim
    lanes: Lanes
    _held: dict[Index, Operand] = attrs.field(init=False)

    @_held.default
    def _load_weights(self) -> dict[Index, Operand]:
        shape = _unrolled(self.axes)
        return {taps: self._weight(taps) for taps in np.ndindex(shape)} if shape else {}

    def _weight(self, taps: Index) -> Operand:
        offset = self.filters.offset((*taps, 0, self.channel))
        return self.writer.load(self.filters.buffer, offset, self.lanes)

    def add_taps(self, total: Variable, pixel: Index, taps: Index = ()) -> None:
        """Add in every tap whose position in the window starts with `taps`."""
        writer, rest = self.writer, self.axes[len(taps) :]
        if rest:
            position = pixel[1 + len(taps)]
            for tap in self._first_taps(rest):
                with rest[0].when_inside(writer, position, tap) if self.skips else nullcontext():
                    self.add_taps(total, pixel, (*taps, tap))
            return
        place = map(Axis.source if self.skips else Axis.padded, self.axes, pixel[1:], taps)
        offset = self.image.offset((pixel[0], *place, self.channel))
        element = writer.load(self.image.buffer, offset, self.lanes)
        weight = self._held.get(taps) or self._weight(taps)
        writer.assign(total, multiply_add(writer, total, element, weight))

    def _first_taps(self, axes: list[Axis]) -> Iterator[Dim]:
        if shape := _unrolled(axes):
            yield from range(shape[0])
        else:
            _LOOPS.made()
            with self.writer.loop(axes[0].taps) as tap:
                yield tap


def _unrolled(axes: list[Axis]) -> tuple[int, ...] | None:
    """The shape of a window, if it has few enough taps to write each one out."""
    shape = tuple(axis.taps for axis in axes if isinstance(axis.taps, int))
    return shape if len(shape) == len(axes) and math.prod(shape) <= _MOST_UNROLLED_TAPS else None
