"""`call_dps_packed`, the operator that calls a registered function by name."""

from collections.abc import Mapping
from typing import Any

import attrs

from twinvm.base.errors import TypeCheckError, suggest
from twinvm.base.source import Span
from twinvm.ir.attributes import Attributes, DTypeName
from twinvm.ir.dims import Dim
from twinvm.ir.operator import Operator
from twinvm.ir.ops.checks import refuse, require_at_most
from twinvm.ir.ops.contracts import Contract, Implementation
from twinvm.ir.ops.expansion import Traced
from twinvm.ir.ops.registry import registered_functions
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.types import TensorType


class _Resolved(str):
    """A function's name, with what it meant where the call was written."""

    function: Implementation

    def __repr__(self) -> str:
        """Expansions are cached by this, and two scopes may use one name."""
        return f"<{self} at {id(self.function):#x}>"


@attrs.frozen(eq=False, repr=False)
class _CallByName(Operator):
    def bind(self, given: Mapping[str, Any], span: Span) -> Attributes:
        attributes = super().bind(given, span)
        known = registered_functions()
        if (name := _Resolved(attributes["func"])) not in known:
            advice = suggest(name, known) or "register it with `tw.register_func`"
            raise TypeCheckError(f"there is no function named '{name}' to call", span, advice)
        name.function = known[name]
        return {**attributes, "func": name}


def call_dps_packed(
    inputs: tuple[Tensor, ...],
    *,
    func: str,
    shape: tuple[Dim, ...] | tuple[tuple[Dim, ...], ...],
    dtype: DTypeName | tuple[DTypeName, ...] = "float32",
) -> Traced:
    """The function registered as `func`, called on `inputs` and a new tensor of `shape`.

    With a list of shapes, it is given a tensor for each, and the result is a tuple.
    """
    several = [each for each in shape if isinstance(each, tuple)]
    shapes = several or [tuple(each for each in shape if not isinstance(each, tuple))]
    dtypes = dtype if isinstance(dtype, tuple) else (dtype,) * len(shapes)
    if len(dtypes) != len(shapes):
        refuse(f"needs a dtype for each shape, found {len(dtypes)} for {len(shapes)}")
    for size in dict.fromkeys(size for each in shapes for size in each):
        require_at_most(0, size, "needs sizes of at least 0, found ", size)
    assert isinstance(func, _Resolved)
    contract = Contract(
        "call_dps_packed", f"function '{func}'", tuple(map(TensorType, shapes, dtypes))
    )
    outputs = func.function._implement(inputs, {}, contract)
    return outputs if several else outputs[0]


CALL_DPS_PACKED = _CallByName("call_dps_packed", call_dps_packed)
