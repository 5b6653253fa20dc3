"""A rule that keeps a scatter into narrow floats from widening the whole tensor to change a row."""

import attrs

from twinvm.ir import dtypes
from twinvm.ir.nodes import Atom, PrimCall, tensor_type
from twinvm.ir.primitives.elementwise import cast
from twinvm.ir.primitives.indexing import scatter, take
from twinvm.ir.primitives.movement import reshape
from twinvm.ir.primitives.primitive import PRIMITIVES, Primitive
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules


def scatter_without_widening(rounding: PrimCall, at: Rewriter) -> Outcome:
    """The other elements come back as they were, so only the new rows need rounding."""
    if rounding.primitive is not cast or rounding.attributes["dtype"] not in dtypes.NARROW:
        return None
    update = _made_by(scatter, rounding.args[0], at)
    widening = update and _made_by(cast, update.args[0], at)
    if not (update and widening):
        return None
    (wide, indices, rows), (source,) = update.args, widening.args
    combine, narrow = update.attributes["combine"], rounding.attributes["dtype"]
    is_exact = (tensor_type(source).dtype, tensor_type(wide).dtype) == (
        narrow,
        dtypes.computed_in(narrow),
    )
    # What is combined into one row twice is rounded only once.
    if not is_exact or (combine != "replace" and tensor_type(indices).size != 1):
        return None

    def emit(primitive: Primitive, *args: Atom, **attributes: object) -> Atom:
        call = attrs.evolve(update, primitive=primitive, args=args, attributes=attributes)
        return at.emit(call, primitive.rule(*map(tensor_type, args), **attributes))

    table = emit(reshape, source, shape=tensor_type(wide).shape)
    if combine != "replace":
        old = emit(cast, emit(take, table, indices, axis=0), **widening.attributes)
        rows = emit(PRIMITIVES[combine], old, rows)
    updated = emit(scatter, table, indices, emit(cast, rows, dtype=narrow), combine="replace")
    return emit(reshape, updated, shape=tensor_type(rounding.args[0]).shape)


def _made_by(primitive: Primitive, atom: Atom, at: Rewriter) -> PrimCall | None:
    """The call that gives `atom`, under any shape, if it is of `primitive`."""
    while isinstance(call := at.definition(atom), PrimCall) and call.primitive is reshape:
        atom = call.args[0]
    return call if isinstance(call, PrimCall) and call.primitive is primitive else None


RULES: Rules = ((PrimCall, scatter_without_widening),)
