"""Plans a product, so that its blocks suit the caches and threads can share them."""

import math

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.group import Group
from twinvm.vm.kernels.schedules.contraction.constants import (
    needs_widening,
    stored_parts,
    with_fields_at_the_top,
)
from twinvm.vm.kernels.schedules.contraction.operands import as_view, guess, least
from twinvm.vm.kernels.schedules.contraction.plan import Blocking, Packing, ProductPlan
from twinvm.vm.kernels.schedules.contraction.product import Product
from twinvm.vm.kernels.schedules.contraction.tiles import SUMS_IN_FLIGHT, Tile, best_tile
from twinvm.vm.kernels.schedules.writer import STREAMS
from twinvm.vm.llvm.machine import Machine

# These are in bytes. Together they suit a second-level cache of 512 KiB or more, and those that
# live on the stack stay within a kernel's share of it.
_LONGEST_PANEL = 320 << 10
_WHOLE_STACK = 212 << 10
_RIGHT_BLOCK = 96 << 10
_LEFT_BLOCK = 224 << 10
_SUMS_BLOCK = 116 << 10

_PASS_STEPS = 512
_SKIMMING_STEPS = 64
_SPARE_REGISTERS = 3
_LONGEST_GROUP = 16
"""Of links that are widened together."""
_WIDE = 4
"""Panels enough to make light of listing a pass's rows."""
_FEW_ROWS = 64
_MOST_ROWS = 1024
_MOST_PANELS = 32
_ENOUGH_TASKS = 24
_ENOUGH_PACKING_TASKS = 8
_SMALLEST_TASK = 1 << 15
"""In vector multiplications."""

_PACKINGS = {each: Decision(f"packing: {each.name.lower().replace('_', ' ')}") for each in Packing}
_IN_REGISTERS = Decision("packing: narrow, for a single tile")
_BANDS = Decision("blocks: several down")
_STRIPS = Decision("blocks: several across")
_LONG = Decision("blocks: passes along run-time weights")
_LONG_CONSTANT = Decision("blocks: passes along constant weights")
_SKIMS = Decision("blocks: skimming")
_SKIMS_IN_PLACE = Decision("blocks: skimming in place")


def plan_for(product: Product, group: Group, machine: Machine) -> ProductPlan:
    product = attrs.evolve(product, right=with_fields_at_the_top(product.right, group))
    parts = stored_parts(product.right, group)
    widest = SUMS_IN_FLIGHT
    if any(part.is_packed for part in parts):  # Each vector of sums has a word, and temporaries.
        widest = min(widest, (machine.vector_registers - _SPARE_REGISTERS) // 3)
    tile = best_tile(
        machine, product.arithmetic, guess(product.rows), guess(product.columns), widest
    )
    packing = Packing.CONSTANT if parts else _packing(product, tile)
    parts = parts if needs_widening(product.right, parts) else ()
    # Widening in registers is repeated for each tile of rows.
    is_one_tile = dims.provably_at_most(product.rows, tile.rows) and product.segments == 1
    if parts and not _IN_REGISTERS.made_if(is_one_tile):
        packing = Packing.WIDENED
    _PACKINGS[packing].made()
    blocking = choose_blocking(product, tile, packing)
    if (parts or product.arithmetic.bunch) and blocking.pass_steps:
        whole_groups = math.ceil(blocking.pass_steps / _LONGEST_GROUP) * _LONGEST_GROUP
        blocking = attrs.evolve(blocking, pass_steps=whole_groups)
    return ProductPlan(product, tile, packing, blocking, widest, parts)


def _packing(product: Product, tile: Tile) -> Packing:
    right, view = product.right, as_view(product.right, product.right.rank - 1)
    is_even = view and product.is_plain_matrix and right.strides(view.offset)[-2] is not None
    if is_even and product.rows == tile.rows and product.columns % tile.columns == 0:
        return Packing.NEVER
    # Long chains leave room on the stack for few panels, and narrow strips are slow to gather.
    is_static = not dims.symbols_of(product.chain, product.columns)
    is_long = guess(product.chain) * _line(product, tile) * _WIDE > _WHOLE_STACK
    is_tall = product.fewest_rows > _WIDE * _FEW_ROWS
    return Packing.AHEAD if is_static and is_long and is_tall else Packing.ON_DEMAND


def _line(product: Product, tile: Tile) -> int:
    """The bytes in one step of a panel."""
    return tile.columns * dtypes.itemsize(product.arithmetic.dtype)


def choose_blocking(product: Product, tile: Tile, packing: Packing) -> Blocking:
    line = _line(product, tile)
    pass_steps = _pass_steps(product, line, packing)
    budget = _RIGHT_BLOCK if packing.is_whole or pass_steps else _WHOLE_STACK
    lines = pass_steps or guess(product.chain)
    if not packing.is_whole:
        lines = (stack_lines if packing is Packing.WIDENED else packed_lines)(lines, tile)
    piece = lines * line
    panels = dims.ceil_divide(product.columns, tile.columns)
    width = max(_capped(panels, min(budget // piece, _MOST_PANELS)), 1)

    # Packing at run time is repeated for each block of rows, so then blocks are as tall as can be.
    height = _capped(product.rows, _MOST_ROWS)
    if packing.is_whole:
        fitting = _LEFT_BLOCK // (guess(product.steps) * dtypes.itemsize(product.arithmetic.dtype))
        # Rows too long to stay cached come from further off anyway, so more of them share a panel.
        height = min(height, max(fitting, _FEW_ROWS * (1 if 2 * fitting > _FEW_ROWS else 2)))
    if pass_steps:
        height = min(height, _SUMS_BLOCK // (_WIDE * line))
        width = min(width, _SUMS_BLOCK // ((height + tile.rows) * line))

    height, width = _shared_out(product, tile, packing, height, max(width, 1))
    height = even_part(product.rows, height)
    width = even_part(panels, width)
    _BANDS.made_if(height < product.fewest_rows)
    _STRIPS.made_if(width < least(panels))
    return Blocking(math.ceil(height / tile.rows) * tile.rows, width, pass_steps)


def packed_lines(steps: int, tile: Tile) -> int:
    """Whole squares to transpose, and a line that keeps panels out of each other's cache sets."""
    return steps + -steps % tile.width + 1


def stack_lines(steps: int, tile: Tile) -> int:
    """The same for widening, whose groups may overhang `steps` at both ends."""
    return packed_lines(steps + 2 * _LONGEST_GROUP, tile)


def _skims(product: Product, packing: Packing) -> bool:
    """Whether the time goes on reading a large right operand, which is quickest in wide blocks."""
    size = guess(dims.product((product.segments, product.run, product.columns)))
    return (
        packing in (Packing.ON_DEMAND, Packing.NEVER)
        and dims.provably_at_most(product.rows, _FEW_ROWS)
        and product.right.main_strides()[-1] == 1
        and size * dtypes.itemsize(product.arithmetic.dtype) > _LONGEST_PANEL
    )


def _pass_steps(product: Product, line: int, packing: Packing) -> int | None:
    """Pausing a chain costs time, so it needs a reason."""
    longest = (_LONGEST_PANEL if packing.is_whole else _WHOLE_STACK) // line
    usual = min(_PASS_STEPS, _RIGHT_BLOCK // line)
    if _skims(product, packing):
        is_unpacked = packing is Packing.NEVER
        (_SKIMS_IN_PLACE if is_unpacked else _SKIMS).made()
        longest = usual = STREAMS if is_unpacked else _SKIMMING_STEPS
    if product.margins or not isinstance(product.chain, int) or product.chain > longest:
        _LONG_CONSTANT.made_if(packing.is_constant and guess(product.steps) > usual)
        _LONG.made_if(not packing.is_constant and guess(product.steps) > usual)
        return even_part(product.steps, usual)
    return None


def _shared_out(
    product: Product, tile: Tile, packing: Packing, height: int, width: int
) -> tuple[int, int]:
    """Shrink a block until there are enough for threads to finish together, if that is cheap."""
    # Rows are split only as far as they are sure to exist.
    rows = product.fewest_rows
    usual = min(height, _FEW_ROWS // 2 if rows == 1 != product.rows else rows)
    batch = math.prod(n for n in product.batch if isinstance(n, int))
    panels = math.ceil(guess(product.columns) / tile.columns)
    chain = guess(product.chain)
    is_ready = packing.is_whole or packing.is_constant
    enough = _ENOUGH_TASKS if is_ready else _ENOUGH_PACKING_TASKS
    if _skims(product, packing):
        enough = 2
    while batch * math.ceil(rows / height) * math.ceil(panels / width) < enough:
        is_tall = min(rows, usual) >= 16 * tile.rows
        if max(usual, 4) * width * tile.vectors * chain < 2 * _SMALLEST_TASK:
            break
        if is_tall and (width == 1 or (packing.is_whole and usual >= width * tile.columns)):
            height = usual = math.ceil(usual / 2)
        elif width > 1:
            width = math.ceil(width / 2)
        else:
            break
    return height, width


def _capped(size: Dim, most: int) -> int:
    return min(size, most) if isinstance(size, int) else most


def even_part(whole: Dim, most: int) -> int:
    """The least size that cuts `whole` into no more parts than `most` does."""
    if not isinstance(whole, int):
        return most
    return math.ceil(whole / math.ceil(whole / most)) if whole else 1
