"""The types of operator calls. Tracing an operator is slow, and programs repeat themselves."""

from collections.abc import Hashable

from twinvm.ir import dims
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.expansion import expansion_key, result_type
from twinvm.ir.types import Type, dims_in, forget_sizes, type_symbols

_REMEMBERED = 1 << 14
_known: dict[Hashable, Type] = {}


def operator_type(call: OpCall) -> Type:
    """With `?` for each size that this call makes large."""
    exact = exact_operator_type(call)
    if not type_symbols(exact) or not any(map(dims.is_large, dims_in(exact))):
        return exact
    given = {size for arg in call.args for size in dims_in(arg.type)}
    return forget_sizes(exact, lambda size: dims.is_large(size) and size not in given)


def exact_operator_type(call: OpCall) -> Type:
    key = expansion_key(call), *[arg.type for arg in call.args]
    if (known := _known.get(key)) is None:
        if len(_known) >= _REMEMBERED:
            _known.clear()
        known = _known[key] = result_type(call)
    return known
