"""Loads and stores: whole vectors where lanes are adjacent, and masked or gathered otherwise."""

from functools import lru_cache

import attrs

from twinvm.ir import dims, dtypes
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.nodes import LANE, LANE_NAME, Copy, Lanes, Load, Store
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.emit.module import ModuleText
from twinvm.vm.kernels.emit.positions import Positions
from twinvm.vm.llvm.text import FunctionText, Reg, constant_vector, memory_type

_DIRECTIONS = {LANE: 1, -LANE: -1}

_SHORT = Decision("tail: a short vector")
_MASKED = Decision("tail: a masked vector")
_BACKWARDS = Decision("layout: lanes in reverse")
_REPEATED = Decision("layout: lanes that repeat an element")
_APART = Decision("layout: lanes apart")


@lru_cache(maxsize=4096)
def _along_lanes(offset: Dim) -> tuple[Dim, int]:
    start = dims.substitute(offset, {LANE_NAME: 0})
    return start, _DIRECTIONS.get(offset - start, 0)


@attrs.frozen
class Memory:
    module: ModuleText
    text: FunctionText
    positions: Positions

    def address(self, base: Reg, dtype: DType, offset: Dim, width: int = 1) -> Reg:
        """Neighbouring elements share all but the last step."""
        element, (rest, last) = memory_type(dtype), dims.split_constant(offset)
        near = self.text.at(base, self.positions.evaluate(rest, width), element)
        return self.text.at(near, self.positions.evaluate(last), element)

    def load(self, load: Load, base: Reg, valid: Reg | None) -> Reg:
        loaded = self._load(load, base, valid)
        if load.target.dtype == "bool":
            return self.text.compare("icmp ne", loaded, 0)
        return loaded

    def _load(self, load: Load, base: Reg, valid: Reg | None) -> Reg:
        text, dtype, lanes = self.text, load.buffer.type.dtype, Lanes(load.target.width, load.count)
        zero = Reg("zeroinitializer", memory_type(load.target.dtype), lanes.width)
        start, direction = self._run(load.offset, lanes)
        is_uniform = valid is None or valid.width == 1
        if is_uniform and (steps := self._steps(load.offset, lanes, start, direction)):
            _BACKWARDS.made_if(direction < 0)
            _REPEATED.made_if(not direction)
            lowest = min(steps)
            count = max(steps) - lowest + 1
            address = self.address(base, dtype, start + lowest)
            if valid is not None:
                address = text.select(valid, address, self.module.zeros())
            loaded = text.load(zero.element, address, count, dtypes.itemsize(dtype), load.is_pinned)
            picks = [*(n - lowest for n in steps), *[count] * (lanes.width - len(steps))]
            return loaded if picks == [*range(count)] else text.shuffle(picks, loaded)
        mask = self._mask(lanes)
        if valid is not None:
            mask = text.binary("and", mask, text.splat(valid, lanes.width))
        kind, mask = ("load", self._hidden(mask)) if direction > 0 else ("gather", mask)
        address = self._masked_address(base, dtype, load.offset, lanes)
        name = f"llvm.masked.{kind}.{zero.suffix}.{address.suffix}"
        return text.call(name, [address, mask, zero], zero.element, lanes.width)

    def store(self, store: Store, base: Reg, value: Reg) -> None:
        text, dtype, lanes = self.text, store.buffer.type.dtype, store.lanes
        if value.element == "i1":
            value = text.convert("zext", value, "i8")
        value = text.splat(value, lanes.width)
        start, direction = self._run(store.offset, lanes)
        if direction > 0 and isinstance(lanes.count, int):
            if _SHORT.made_if(lanes.count < lanes.width):
                value = text.shuffle(range(lanes.count), value)
            text.store(value, self.address(base, dtype, start), dtypes.itemsize(dtype))
            return
        mask = self._mask(lanes)
        kind, mask = ("store", self._hidden(mask)) if direction > 0 else ("scatter", mask)
        address = self._masked_address(base, dtype, store.offset, lanes)
        name = f"llvm.masked.{kind}.{value.suffix}.{address.suffix}"
        text.call(name, [value, address, mask])

    def copy(self, copy: Copy, target: Reg, source: Reg) -> None:
        text, type_ = self.text, copy.target.type
        size = self.positions.evaluate(type_.size * dtypes.itemsize(type_.dtype))
        with text.only_if(text.compare("icmp ne", target, source)):
            text.copy(target, source, size)

    def _run(self, offset: Dim, lanes: Lanes) -> tuple[Dim, int]:
        """The first lane's offset, and 1 or -1 if the others adjoin it upward or downward."""
        start, direction = _along_lanes(offset)
        return start, 1 if lanes.width == 1 else 0 if self.positions.varies(start) else direction

    def _steps(self, offset: Dim, lanes: Lanes, start: Dim, direction: int) -> list[int]:
        """How far each lane lies from the first, if they are known to leave no gaps."""
        if not isinstance(lanes.count, int) or self.positions.varies(start):
            return []
        if direction:
            return [lane * direction for lane in range(lanes.count)]
        steps = [0]
        for lane in range(1, lanes.count):
            step = dims.substitute(offset, {LANE_NAME: lane}) - start
            if not isinstance(step, int) or step - steps[-1] not in (0, 1):
                return []
            steps.append(step)
        return steps

    def _masked_address(self, base: Reg, dtype: DType, offset: Dim, lanes: Lanes) -> Reg:
        start, direction = self._run(offset, lanes)
        if _MASKED.made_if(direction > 0):
            address = self.address(base, dtype, start)
        else:
            _APART.made()
            address = self.text.splat(self.address(base, dtype, offset, lanes.width), lanes.width)
        return address._replace(name=f"align {dtypes.itemsize(dtype)} {address.name}")

    def _mask(self, lanes: Lanes) -> Reg:
        if isinstance(lanes.count, int):
            return constant_vector("i1", [int(lane < lanes.count) for lane in range(lanes.width)])
        count = self.text.convert("trunc", self.positions.evaluate(lanes.count), "i32")
        numbers = constant_vector("i32", range(lanes.width))
        return self.text.compare("icmp slt", numbers, self.text.splat(count, lanes.width))

    def _hidden(self, mask: Reg) -> Reg:
        """The same mask, with no lane that LLVM can predict.

        When LLVM 22 splits a masked load for x86 and finds one half's mask all false, it may load
        that half regardless, or abort.
        """
        text = self.text
        zero = text.define('call i32 asm "", "=r,0"(i32 0) nounwind willreturn memory(none)', "i32")
        never = text.compare("icmp ne", zero, 0)
        return text.binary("xor", mask, text.splat(never, mask.width))
