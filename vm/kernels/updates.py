"""Puts a scatter off until the reads of its tensor that follow it, so that it may work in place.

In `%x.at[i].set(%x[j]).at[j].set(%x[i])`, the first update comes before `%x[i]` is read.
"""

from twinvm.ir.nodes import Atom, Binding, Block, PrimCall
from twinvm.ir.primitives.indexing import scatter
from twinvm.ir.primitives.movement import remap, reshape
from twinvm.ir.walk import atoms_read
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.fusion import is_barrier, keeps_order

_PUT_OFF = Decision("in place: an update waits for a read")


def put_off_updates(block: Block) -> Block:
    calls = {b.var: b.value for b in block.bindings if isinstance(b.value, PrimCall)}
    if not any(call.primitive is scatter for call in calls.values()):
        return block
    memory: dict[Atom, Atom] = {}  # What each view is a view of.
    last_read: dict[Atom, int] = {}
    for position, binding in enumerate(block.bindings):
        if call := calls.get(binding.var):
            sources = [memory.get(arg, arg) for arg in call.args]
            last_read.update(dict.fromkeys(sources, position))
            if call.primitive in (remap, reshape):
                memory[binding.var] = sources[0]

    bindings: list[Binding] = []
    waiting: dict[Atom, Binding] = {}
    until = 0
    for position, binding in enumerate(block.bindings):
        var, value = binding.var, binding.value
        if (call := calls.get(var)) and (call.primitive is scatter or keeps_order(call)):
            base = call.args[0]
            read_later = 0 if var in memory else last_read[memory.get(base, base)]
            if _PUT_OFF.made_if(read_later > position) or (base in waiting and position < until):
                waiting[var], until = binding, max(until, read_later)
                continue
        if (
            position > until
            or is_barrier(value)
            or not waiting.keys().isdisjoint(atoms_read(value))
        ):
            bindings += waiting.values()
            waiting = {}
        bindings.append(binding)
    return Block((*bindings, *waiting.values()), block.result)
