"""The types of operator calls. Tracing an operator is slow, and programs repeat themselves."""

from collections.abc import Hashable

from twinvm.ir import dims
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.expansion import expansion_key, result_type
from twinvm.ir.types import Type, dims_in, forget_sizes

_REMEMBERED = 1 << 14
_known: dict[Hashable, tuple[Type, Type]] = {}


def exact_operator_type(call: OpCall) -> Type:
    return _types(call)[0]


def operator_type(call: OpCall) -> Type:
    """With `?` for each size that this call makes large."""
    return _types(call)[1]


def _types(call: OpCall) -> tuple[Type, Type]:
    key = expansion_key(call), *[arg.type for arg in call.args]
    if (known := _known.get(key)) is None:
        if len(_known) >= _REMEMBERED:
            _known.clear()
        exact = result_type(call)
        known = _known[key] = exact, _kept_small(exact, call)
    return known


def _kept_small(exact: Type, call: OpCall) -> Type:
    large = set(filter(dims.is_large, dims_in(exact)))
    if not large:
        return exact
    made = large.difference(*(dims_in(arg.type) for arg in call.args))
    return forget_sizes(exact, made.__contains__)
