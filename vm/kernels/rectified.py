"""Tells which tensors have been through a ReLU, and so are likely to be half zeros or more.

It is only a guess, which decides speed and never bits.
"""

from collections.abc import Container

from twinvm.ir.loops.nodes import Literal
from twinvm.ir.primitives import elementwise as prim
from twinvm.ir.primitives import movement
from twinvm.vm.kernels.formula import Apply, Formula, Read
from twinvm.vm.kernels.group import Stage


def is_rectified(formula: Formula, rectified_slots: Container[int]) -> bool:
    found: list[bool] = []
    for step in formula.steps:
        match step:
            case Read(slot):
                found.append(slot in rectified_slots)
            case Apply(prim.maximum, args):
                bounds = (formula.steps[arg] for arg in args)
                found.append(any(isinstance(x, Literal) and x.value == 0 for x in bounds))
            case Apply(prim.minimum | prim.cast | prim.select, args):
                # Not a product: hard swish, `x * relu6(x + 3) / 6`, has few zeros.
                found.append(any(found[arg] for arg in args if formula.steps[arg].dtype != "bool"))
            case _:
                found.append(False)
    return found[-1]


def rectifies(stage: Stage, rectified_slots: Container[int]) -> bool:
    if stage.epilogue is not None:
        return is_rectified(stage.epilogue, rectified_slots)
    is_max_pool = ("combine", "maximum") in stage.attributes
    keeps_zeros = stage.primitive in (None, movement.concat) or is_max_pool
    return keeps_zeros and all(is_rectified(each, rectified_slots) for each in stage.operands)
