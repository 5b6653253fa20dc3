"""Packs buffers that come and go into one stretch of memory."""

import bisect

import attrs

from twinvm.vm.decisions import Decision

ALIGNMENT = 64

_IN_A_HOLE = Decision("memory: where a dead buffer was")


@attrs.define
class Arena:
    """Hands out offsets by best fit. `size` is the most that it ever had to span."""

    alignment: int = ALIGNMENT
    size: int = 0
    _holes: list[tuple[int, int]] = attrs.field(factory=list)
    """Starts and ends, in order."""
    _ends: dict[int, int] = attrs.field(factory=dict)

    def take(self, size: int) -> int:
        size = max(-(-size // self.alignment), 1) * self.alignment
        fitting = [(end - start, start, end) for start, end in self._holes if end - start >= size]
        if _IN_A_HOLE.made_if(fitting):
            _, start, end = min(fitting)
            self._holes.remove((start, end))
            if start + size < end:
                bisect.insort(self._holes, (start + size, end))
        else:
            has_room_on_top = self._holes and self._holes[-1][1] == self.size
            start = self._holes.pop()[0] if has_room_on_top else self.size
            self.size = start + size
        self._ends[start] = start + size
        return start

    def give_back(self, start: int) -> None:
        end = self._ends.pop(start)
        index = bisect.bisect(self._holes, (start, end))
        if index < len(self._holes) and self._holes[index][0] == end:
            end = self._holes.pop(index)[1]
        if index > 0 and self._holes[index - 1][1] == start:
            index -= 1
            start = self._holes.pop(index)[0]
        self._holes.insert(index, (start, end))
