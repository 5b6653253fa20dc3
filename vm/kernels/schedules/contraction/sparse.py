"""A product whose left operand has been through a ReLU takes only the links that are not zero.

One bit for each element of that operand says which those are. Rows have their zeros in different
places, so a tile is a single row, and loads a vector of weights for each multiplication. That keeps
up with the multipliers only from the first-level cache, so a pass covers as few links as fit there.
"""

import math

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Literal
from twinvm.ir.primitives import contraction
from twinvm.ir.primitives import elementwise as prim
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula
from twinvm.vm.kernels.group import Group
from twinvm.vm.kernels.index_algebra import Index
from twinvm.vm.kernels.rectified import is_rectified
from twinvm.vm.kernels.schedules.contraction import constants, prefetching
from twinvm.vm.kernels.schedules.contraction.blocking import even_part
from twinvm.vm.kernels.schedules.contraction.finishing import finish_block
from twinvm.vm.kernels.schedules.contraction.operands import as_view, guess, least
from twinvm.vm.kernels.schedules.contraction.packer import Lines
from twinvm.vm.kernels.schedules.contraction.panels import Panels, panels_for
from twinvm.vm.kernels.schedules.contraction.plan import Blocking, Packing, Part, ProductPlan
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.rows import RowList, list_rows
from twinvm.vm.kernels.schedules.contraction.tiles import SUMS_IN_FLIGHT, Sums, Tile
from twinvm.vm.kernels.schedules.writer import KernelWriter

_WIDTH = 8
"""Of a vector, on the machines where this is known to pay. Its flags fill a byte."""
_WORD = 64
"""The flags that are read at once, and so the most links in a pass."""
_MOST_VECTORS = 12
_FEWEST_LINKS = 32
_FEWEST_ROWS, _MOST_ROWS = 64, 200
_ENOUGH_TASKS = 16
_ROWS_AHEAD = 2
_MOST_FETCHED = 128
"""Of the next pass's weights, by one row."""
_CACHED_WEIGHTS = 1 << 17
_ROWS_TO_HIDE_MEMORY = 32
"""Fewer wait for weights that are not cached, which come sooner as one unbroken stream."""

_SPARSE = Decision("arithmetic: zeros skipped", needs=("avx2",), unless=("avx512bw",))


def skips_zeros(writer: KernelWriter) -> bool:
    group = writer.group
    x, weights = group.stage.operands
    rectified = {number for number, slot in enumerate(group.slots) if slot.is_rectified}
    if x.dtype != "float32" or writer.machine.vector_bytes != 4 * _WIDTH:
        return False
    parts = constants.stored_parts(weights, group) if is_rectified(x, rectified) else ()
    if not parts or constants.needs_widening(weights, parts):
        return False
    depth, outputs = map(guess, weights.shape[-2:])
    if group.stage.primitive is contraction.matmul:
        is_tall = least(dims.product(x.shape[weights.rank - 2 : -1])) >= _ROWS_TO_HIDE_MEMORY
        pays = is_tall or depth * outputs <= _CACHED_WEIGHTS
    else:
        pays, outputs = True, outputs // group.stage["groups"]
    pays &= depth >= _FEWEST_LINKS and outputs >= SUMS_IN_FLIGHT * _WIDTH
    return pays and _suits_flags(x, group) and constants.is_finite(weights, group)


def _suits_flags(x: Formula, group: Group) -> bool:
    """Flags are made for a whole tensor, and those of each run must start a byte."""
    strides = [guess(group.stage.operands[1].shape[-2])]
    if view := as_view(x, x.rank - 1):
        if not dims.provably_at_most(group.slots[view.slot].type.size, dims.product(x.shape)):
            return False
        strides += [n for _, n in dims.terms(view.offset - dims.axis_index(x.rank - 1))]
    return math.gcd(*strides) % _WIDTH == 0


def multiply_sparsely(writer: KernelWriter, product: Product) -> None:
    _SPARSE.made()
    stage, plan = writer.group.stage, _plan_for(product)
    assert stage.epilogue is not None
    writer.allow_in_place(stage.epilogue, but_not=stage.operands)
    flags, pieces = _flags_of(writer, product.left), panels_for(writer, plan)
    bands = writer.named(dims.ceil_divide(product.rows, plan.blocking.rows))
    height = writer.named(dims.ceil_divide(product.rows, bands))
    cost = writer.named(height * plan.tile.columns * (product.chain // 4 + stage.epilogue.cost))
    with writer.parallel((*product.batch, bands, plan.panels), cost) as (*batch, band, panel):
        rows = Part.of(writer, product.rows, height, band)
        sums = writer.local(plan.blocking.rows * plan.tile.columns, "float32")
        _Task(writer, plan, pieces, flags, tuple(batch), rows, Part(panel, 1), sums).write()


def _plan_for(product: Product) -> ProductPlan:
    across = math.ceil(guess(product.columns) / _WIDTH)
    vectors = min(range(SUMS_IN_FLIGHT, _MOST_VECTORS + 1), key=lambda n: -across % n)
    shared_out = product.fewest_rows * math.ceil(across / vectors) // _ENOUGH_TASKS
    height = even_part(product.rows, min(max(shared_out, _FEWEST_ROWS), _MOST_ROWS))
    blocking = Blocking(height, 1, even_part(product.run // _WIDTH, _WORD // _WIDTH) * _WIDTH)
    return ProductPlan(product, Tile(1, vectors, _WIDTH), Packing.CONSTANT, blocking, vectors)


def _flags_of(writer: KernelWriter, left: Buffer) -> Buffer:
    """A bit for each element, which is set unless it is zero."""
    flags = writer.scratch([(left.type.size + _WORD) // _WIDTH], "uint8")
    for (at,), lanes in writer.sweep((left.type.size,), 4 * _WIDTH, 1):
        found = writer.bitcast(
            writer.apply(prim.not_equal, writer.load(left, at, lanes), 0.0), "uint8"
        )
        writer.store(flags, writer.named(at - LANE) // _WIDTH + LANE, found, Lanes(found.width))
    return flags


@attrs.frozen
class _Task:
    """Some rows, by one panel."""

    writer: KernelWriter
    plan: ProductPlan
    pieces: Panels
    flags: Buffer
    batch: Index
    rows: Part
    panel: Part
    sums: Buffer

    def write(self) -> None:
        writer, plan, product = self.writer, self.plan, self.plan.product
        length = plan.blocking.pass_steps
        assert length is not None
        with writer.loop(self.rows.count * plan.tile.vectors) as vector:
            writer.store(self.sums, vector * _WIDTH + LANE, 0, Lanes(_WIDTH))
        with writer.loop(product.segments) as segment:
            listed = list_rows(writer, plan, self.batch, self.rows, segment)
            with writer.loop(dims.ceil_divide(product.run, length)) as number:
                writer.poll_if_long(product.chain * self.sums.type.size)
                self._pass(listed, segment, Part.of(writer, product.run, length, number))
        finish_block(writer, plan, self.batch, self.rows, self.panel, self.sums, plan.tile.columns)

    def _pass(self, listed: RowList, segment: Dim, links: Part) -> None:
        writer, plan, product = self.writer, self.plan, self.plan.product
        chain = Part(segment * product.run + links.first, links.count)
        piece = self.pieces(self.batch, self.panel, chain)
        rows = min(plan.blocking.rows, product.fewest_rows)
        share = min(math.ceil(_WORD / rows * plan.tile.columns), _MOST_FETCHED)
        is_last = writer.apply(prim.less_equal, product.chain, chain.end)
        with writer.subroutine():
            passed = writer.passed
            piece = attrs.evolve(piece, start=passed(piece.start))
            links, pace = Part(passed(links.first), passed(links.count)), passed(share)
            lines, size = piece.reader(writer, plan, [0]), links.count * piece.line
            with writer.loop(passed(listed.count)) as entry:
                slot, left = listed.slot(entry), product.left
                following = piece.start + size + dims.minimum(entry * pace, size)
                writer.prefetch(piece.buffer, following, share)
                writer.prefetch(left, listed.start(entry + _ROWS_AHEAD) + links.first, _WORD)
                with writer.when(is_last):
                    self._fetch_results(slot)
                sums = Sums.zeros(writer, plan.tile, product.arithmetic)
                sums.load(self.sums, [slot * plan.tile.columns])
                self._advance(sums, Part(listed.start(entry) + links.first, links.count), lines)
                sums.store(self.sums, [slot * plan.tile.columns])

    def _fetch_results(self, slot: Dim) -> None:
        writer, plan, row = self.writer, self.plan, self.rows.first + slot
        places = prefetching.result_places(writer, plan, self.batch, row, self.panel.first)
        for buffer, at in places:
            writer.prefetch(buffer, writer.passed_along(at, slot), plan.tile.columns)

    def _advance(self, sums: Sums, elements: Part, lines: Lines) -> None:
        """Take a link for each of these `elements` of the left operand that is not zero."""
        writer, apply = self.writer, self.writer.apply
        word = writer.load(self.flags, writer.named(elements.first) // _WIDTH, dtype="uint64")
        spare = writer.cast(writer.index(_WORD - elements.count), "uint64")
        wanted = apply(prim.shift_right, Literal("uint64", 2**_WORD - 1), spare)
        todo = writer.variable(apply(prim.bit_and, word, wanted), "uint64")
        goes_on = writer.variable(apply(prim.not_equal, todo, 0), "bool")
        with writer.repeat_while(goes_on):
            lowest = writer.intrinsic("llvm.cttz.i64", "int64", 1, todo, Literal("bool", 1))
            link = writer.bind(lowest)
            sums.advance(self.plan.product.left, [elements.first + link], 1, lines(link, 1))
            writer.assign(todo, apply(prim.bit_and, todo, apply(prim.subtract, todo, 1)))
            writer.assign(goes_on, apply(prim.not_equal, todo, 0))
