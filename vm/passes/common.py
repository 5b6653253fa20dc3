"""Computes each expression once per block.

Sharing stops at a block's edge: reaching across it would force into memory values that fusion
would otherwise never store.
"""

from collections.abc import Hashable

from twinvm.ir.nodes import Atom, Check, Constant, PrimCall, Project
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules

_COMPARED_BY_VALUE = 256
"""Constants with more bytes than this are the same only if they are one array."""


def share_primitive(call: PrimCall, at: Rewriter) -> Outcome:
    key = (call.primitive, *map(operand_key, call.args), *call.attributes.items())
    return _once(key, call, at)


def share_projection(project: Project, at: Rewriter) -> Outcome:
    return _once((project.value, project.index), project, at)


def share_check(check: Check, at: Rewriter) -> Outcome:
    """A condition that has been checked holds, whatever a second check would have said."""
    return _once((Check, check.condition), check, at)


def operand_key(atom: Atom) -> Hashable:
    """Equal only for atoms that have the same bits."""
    if not isinstance(atom, Constant):
        return atom
    array = atom.value
    return (array.dtype, array.shape, array.tobytes()) if _is_small(atom) else id(array)


def _is_small(constant: Constant) -> bool:
    return constant.value.nbytes <= _COMPARED_BY_VALUE


def _once(key: Hashable, expr: PrimCall | Project | Check, at: Rewriter) -> Outcome:
    var = at.memo.get(key)
    if var is None:
        var = at.memo[key] = at.emit(expr, at.type, at.binding.var.name)
    return var


RULES: Rules = ((PrimCall, share_primitive), (Project, share_projection), (Check, share_check))
