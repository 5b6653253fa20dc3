"""Zeroes a new tensor row by row, inside the loop that first fills it.

That saves a pass over memory, and shares the work among that loop's threads. What a trip is sure
to overwrite is not zeroed at all.
"""

from twinvm.custom.kernels.code import Code, Counter
from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.loops.nodes import Body, Buffer, For, Leave, Statement, Store, all_statements
from twinvm.ir.loops.proofs import Knowledge


def clear_by_rows(code: Code, loop: Counter, body: Body, first_access: int) -> list[Statement]:
    """Statements to start each trip with. The loop runs to its end, and is not inside another."""
    earlier = {access.buffer for access in code.accesses[:first_access]}
    inside = code.accesses[first_access:]
    trip, opening = dims.symbol(loop.symbol), []
    for buffer in dict.fromkeys(each.buffer for each in inside if each.buffer not in earlier):
        if buffer.type.rank < 2:
            continue
        accesses = [each for each in inside if each.buffer is buffer]
        first, *others = {each.place[0] - trip for each in accesses}
        rows, row = buffer.type.shape[0], dims.product(buffer.type.shape[1:])
        if others or not isinstance(first, int) or first < 0:
            continue
        fits = Knowledge().given(loop.stop - 1).proves(rows - first - loop.stop)
        if fits and code.unclear(buffer):
            start = (first + trip) * row
            is_read = not all(each.writes for each in accesses)
            written = (0, 0) if is_read else _overwritten(code, body, buffer, start)
            _clear_around(code, buffer, 0, rows, (first, loop.stop), row)
            with code.aside() as statements:
                _clear_around(code, buffer, start, row, written)
            opening += statements
    return opening


def _overwritten(code: Code, body: Body, buffer: Buffer, start: Dim) -> tuple[int, Dim]:
    """A run of elements that `body` always writes: how far past `start` it is, and how long."""
    if any(isinstance(each, Leave) for each in all_statements(body)):
        return 0, 0
    for loop in body:
        if isinstance(loop, For) and code.sizes.issuperset(dims.symbols_of(loop.stop)):
            for store in loop.body:
                if isinstance(store, Store) and store.buffer is buffer:
                    first = store.offset - start - dims.symbol(loop.symbol)
                    if isinstance(first, int) and first >= 0:
                        return first, loop.stop
    return 0, 0


def _clear_around(
    code: Code, buffer: Buffer, start: Dim, count: Dim, spared: tuple[int, Dim], size: Dim = 1
) -> None:
    """Zero `count` items of `size` elements each, but for a run of them."""
    first, length = spared
    end = first + dims.maximum(length, 0)
    code.clear(buffer, start, dims.minimum(first, count) * size)
    code.clear(buffer, start + end * size, (count - end) * size)
