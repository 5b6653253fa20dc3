"""The types of operator calls. Tracing an operator is slow, and programs repeat themselves."""

from collections.abc import Hashable
from functools import lru_cache

from twinvm.ir import dims
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.expansion import expansion_key, result_type
from twinvm.ir.types import Type, dims_in, forget_sizes, type_symbols

_REMEMBERED = 1 << 14
_known: dict[Hashable, Type] = {}


def operator_type(call: OpCall) -> Type:
    """With `?` for each size that this call makes large."""
    exact = exact_operator_type(call)
    if not _has_large_size(exact):
        return exact
    given = {size for arg in call.args for size in dims_in(arg.type)}
    return forget_sizes(exact, lambda size: dims.is_large(size) and size not in given)


@lru_cache(4096)
def _has_large_size(type_: Type) -> bool:
    return bool(type_symbols(type_)) and any(map(dims.is_large, dims_in(type_)))


def exact_operator_type(call: OpCall) -> Type:
    key = expansion_key(call), *[arg.type for arg in call.args]
    if (known := _known.get(key)) is None:
        if len(_known) >= _REMEMBERED:
            _known.clear()
        known = _known[key] = result_type(call)
    return known
