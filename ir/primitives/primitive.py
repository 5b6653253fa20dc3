"""What a primitive is. Operators check what users wrote, so a broken rule here is our own bug."""

from collections.abc import Callable

import attrs

from twinvm.base.errors import InternalError
from twinvm.ir.types import TensorType

PRIMITIVES: dict[str, "Primitive"] = {}


@attrs.frozen(eq=False, repr=False)
class Primitive:
    """`rule` takes the operands' types and the attributes, and gives the type of the one result."""

    name: str
    rule: Callable[..., TensorType]
    elementwise: bool = False

    def __attrs_post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return f"prim.{self.name}"

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self.name,)


def _named(name: str) -> Primitive:
    return PRIMITIVES[name]


def primitive(rule: Callable[..., TensorType]) -> Primitive:
    """Declare a primitive by its type rule, whose docstring gives its meaning."""
    return Primitive(rule.__name__, rule)


def expect(condition: bool, *types: TensorType) -> None:
    if not condition:
        raise InternalError(f"a primitive was misapplied to {', '.join(map(str, types))}")
