"""Finds the tuples that are taken apart, as those that carry several results are."""

from collections.abc import Sequence

from twinvm.ir.types import TupleType
from twinvm.vm.bytecode.instructions import GetField, Instruction, Release
from twinvm.vm.bytecode.operands import is_counted


def dismantling(code: Sequence[Instruction]) -> set[Instruction]:
    """What reads a tuple's counted fields once and releases it, and so only moves them."""
    found: set[Instruction] = set()
    reads: list[GetField] = []
    for it in code:
        if isinstance(it, Release) and isinstance(it.src.type, TupleType):
            own = [each for each in reads if each.src is it.src and is_counted(each.dst.type)]
            counted = [index for index, type_ in enumerate(it.src.type.fields) if is_counted(type_)]
            if sorted(each.index for each in own) == counted:
                found.update([*own, it])
        if isinstance(it, GetField):
            reads.append(it)
        else:
            reads.clear()
    return found
