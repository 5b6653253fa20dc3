"""The types of operator calls. Tracing an operator is slow, and programs repeat themselves."""

from collections.abc import Hashable

from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.expansion import expansion_key, result_type
from twinvm.ir.types import Type

_REMEMBERED = 1 << 14
_known: dict[Hashable, Type] = {}


def operator_type(call: OpCall) -> Type:
    key = expansion_key(call), *[arg.type for arg in call.args]
    if (known := _known.get(key)) is None:
        if len(_known) >= _REMEMBERED:
            _known.clear()
        known = _known[key] = result_type(call)
    return known
