"""Code that widens narrow panels: straight into a tile's registers, or onto the stack."""

import math
from collections.abc import Iterator, Sequence

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import LANE, Buffer, Lanes, Literal, Operand
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.primitives.primitive import Primitive
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Apply
from twinvm.vm.kernels.schedules.contraction.blocking import stack_lines
from twinvm.vm.kernels.schedules.contraction.constants import WORD, Stored
from twinvm.vm.kernels.schedules.contraction.operands import guess
from twinvm.vm.kernels.schedules.contraction.packer import Lines, Piece
from twinvm.vm.kernels.schedules.contraction.plan import Part, ProductPlan
from twinvm.vm.kernels.schedules.writer import KernelWriter

_SHORTEST_GROUP = 4

_SIGNED_FIELDS = Decision("widening: signed fields of a word")
_UNSIGNED_FIELDS = Decision("widening: unsigned fields of a word")
_BLOCKS = Decision("widening: a value for several links")
_ODD_BLOCKS = Decision("widening: blocks that end inside a group")
_MID_GROUP = Decision("widening: a pass that starts inside a group")


def group_size(parts: Sequence[Stored]) -> int:
    """How many links are widened together, from one word and usually under one scale."""
    return max([_SHORTEST_GROUP, *(part.links_per_line for part in parts if part.is_packed)])


def lines_of(part: Stored, plan: ProductPlan) -> int:
    """In a panel, whose chains are filled out to whole groups."""
    links, size = guess(plan.product.chain), group_size(plan.parts)
    filled = math.ceil(links / size) * size
    return 1 if part.grain >= links else math.ceil(filled / part.links_per_line)


@attrs.frozen
class NarrowPiece(Piece):
    """As a `Piece` it is the bulkiest of its parts, which is the one worth prefetching."""

    buffers: Sequence[Buffer]
    """One for each of the plan's `parts`."""
    first_panel: Dim
    first_link: Dim

    def steps_at_once(self, plan: ProductPlan) -> int:
        return group_size(plan.parts)

    def reader(self, writer: KernelWriter, plan: ProductPlan, panels: Sequence[Dim]) -> Lines:
        """Its first link must start a group, and so must any steps that are read together."""
        size = group_size(plan.parts)
        origin = writer.named(self.first_link // size) * size
        numbers = [writer.named(self.first_panel + panel) for panel in panels]

        def lines(first: Dim, count: int) -> Iterator[Iterator[Operand]]:
            vectors = [
                _Vector(writer, plan, self.buffers, panel, vector, origin + first, count)
                for panel in numbers
                for vector in range(plan.tile.vectors)
            ]
            for step in range(count):
                yield (vector.at(step) for vector in vectors)

        return lines

    def widened(self, writer: KernelWriter, plan: ProductPlan, panels: Dim, steps: Part) -> Piece:
        """Its first few `panels`, on the stack. Whole groups are widened, to cover `steps`."""
        tile, size = plan.tile, group_size(plan.parts)
        pitch = stack_lines(plan.blocking.pass_steps or guess(steps.count), tile) * tile.columns
        buffer = writer.local(plan.blocking.panels * pitch, plan.product.right.dtype)
        is_mid_group = _MID_GROUP.made_if(plan.product.segments != 1 and plan.blocking.pass_steps)
        lead = writer.named(steps.first % size) if is_mid_group else 0
        with writer.loop(panels) as panel:
            lines = self.reader(writer, plan, [panel])
            with writer.loop(dims.ceil_divide(lead + steps.count, size)) as group:
                for step, vectors in enumerate(lines(group * size, size)):
                    line = panel * pitch + (group * size + step) * tile.columns
                    for n, vector in enumerate(vectors):
                        writer.store(
                            buffer, line + n * tile.width + LANE, vector, Lanes(tile.width)
                        )
        return Piece(buffer, lead * tile.columns, pitch, tile.columns)


@attrs.define
class _Vector:
    """One vector of a panel's columns, over `count` links. What they share is computed once."""

    writer: KernelWriter
    plan: ProductPlan
    buffers: Sequence[Buffer]
    panel: Dim
    number: int
    first: Dim
    count: int
    _loaded: dict[tuple[Stored, Dim], Operand] = attrs.field(factory=dict)
    _computed: dict[tuple[object, ...], Operand] = attrs.field(factory=dict)

    def at(self, step: int) -> Operand:
        return self._value(len(self.plan.product.right.steps) - 1, step)

    def _value(self, number: int, step: int) -> Operand:
        own = self.plan.product.right.steps[number]
        if isinstance(own, Literal):
            return own
        if part := next((each for each in self.plan.parts if each.step == number), None):
            primitive, args = prim.cast, [self._stored(part, step)]
            if args[0].dtype == own.dtype:
                return args[0]
        else:
            assert isinstance(own, Apply)
            primitive, args = own.primitive, [self._value(arg, step) for arg in own.args]
        if (key := (number, *args)) not in self._computed:
            self._computed[key] = self.writer.compute(primitive, own.dtype, *args)
        return self._computed[key]

    def _stored(self, part: Stored, step: int) -> Operand:
        plan, span = self.plan, part.links_per_line
        line: Dim = 0
        if lines_of(part, plan) > 1:
            line = (self.first + (0 if span % self.count == 0 else step)) // span
            (_BLOCKS if span % self.count == 0 else _ODD_BLOCKS).made_if(part.grain > 1)
        # Beside the words there is no room for scales, and LLVM would spill both.
        is_pinned = plan.parts[0].is_packed and part.dtype == plan.product.right.dtype
        if is_pinned or (part, line) not in self._loaded:
            start = (self.panel * lines_of(part, plan) + line) * plan.tile.columns
            offset, lanes = start + self.number * plan.tile.width + LANE, Lanes(plan.tile.width)
            buffer = self.buffers[plan.parts.index(part)]
            self._loaded[part, line] = self.writer.load(buffer, offset, lanes, is_pinned=is_pinned)
        loaded = self._loaded[part, line]
        return self._field(loaded, part, (self.first + step) % span) if part.is_packed else loaded

    def _field(self, word: Operand, part: Stored, place: Dim) -> Operand:
        writer, spare = self.writer, dtypes.bits(WORD) - part.bits

        def shifted(shift: Primitive, x: Operand, count: Dim) -> Operand:
            known = count if isinstance(count, int) else writer.cast(writer.index(count), WORD)
            return writer.apply(shift, x, known)

        if _SIGNED_FIELDS.made_if(part.dtype in dtypes.SIGNED):
            at_top = shifted(prim.shift_left, word, spare - place * part.bits)
            return shifted(prim.shift_right, at_top, spare)
        _UNSIGNED_FIELDS.made()
        at_bottom = shifted(prim.shift_right, word, place * part.bits)
        return writer.apply(prim.bit_and, at_bottom, (1 << part.bits) - 1)
