"""Computes now, with the interpreter's references, the primitives whose operands are constants.

Weights may be moved, cast and scaled whatever their size. A result that is much larger than its
operands is left to the kernels: broadcasts, fills and iotas fuse into their users for free.
"""

import numpy as np

from twinvm.base.errors import InternalError
from twinvm.interp.operators import evaluate_primitive
from twinvm.ir import dims
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import Atom, Constant, Expr, PrimCall, tensor_type
from twinvm.ir.primitives import contraction, movement
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules
from twinvm.ir.walk import symbols_read
from twinvm.vm.passes.shapes import static_size

_ALWAYS = 32
"""A result with at most this many elements is never too large."""
_LARGEST_JOIN = 1 << 24
_MOST_PRODUCTS = 1 << 22


def fold_constants(call: PrimCall, at: Rewriter) -> Outcome:
    sources = [_sources(arg, at) for arg in call.args]
    size = static_size(at.type)
    if None in sources or size is None or symbols_read(call):
        return None
    sizes = [constant.value.size for constants in sources for constant in constants or ()]
    room = max([_ALWAYS, *sizes])
    if call.primitive is movement.concat:
        room = max(room, min(sum(sizes), _LARGEST_JOIN))
    operands = [static_size(arg.type) or 0 for arg in call.args]
    if max([size, *operands]) > room or size * _chain_length(call) > max(room, _MOST_PRODUCTS):
        return None
    try:
        return Constant(np.asarray(_evaluate(call, at), order="C"))
    except InternalError:
        return None  # An index is out of range, so a check before this call fails.


def _sources(atom: Atom, at: Rewriter) -> tuple[Constant, ...] | None:
    """The constants that `atom` is, or is a broadcast of. None if it depends on anything else."""
    if isinstance(atom, Constant):
        return (atom,)
    call = at.definition(atom)
    if not isinstance(call, PrimCall) or call.primitive not in (movement.remap, movement.iota):
        return None
    constants = tuple(arg for arg in call.args if isinstance(arg, Constant))
    return constants if len(constants) == len(call.args) and not symbols_read(call) else None


def _chain_length(call: PrimCall) -> int:
    """How many products go into each element of the result."""
    if call.primitive is contraction.matmul:
        depth = tensor_type(call.args[0]).shape[-1]
    elif call.primitive in (contraction.conv, contraction.conv_transpose):
        depth = dims.product(tensor_type(call.args[1]).shape[:-1])
    else:
        depth = 1
    assert isinstance(depth, int)
    return depth


def _evaluate(expr: Expr | None, at: Rewriter) -> Array:
    if isinstance(expr, Constant):
        return expr.value
    assert isinstance(expr, PrimCall)
    return evaluate_primitive(expr, [_evaluate(at.definition(arg) or arg, at) for arg in expr.args])


RULES: Rules = ((PrimCall, fold_constants),)
