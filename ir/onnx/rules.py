"""Where the ONNX forms of operators and primitives are declared.

A rule is a function over traced tensors, with the parameters of what it exports. An operator with
no rule, or whose rule gives None, is exported as its definition: through the primitives' rules.
"""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import attrs

from twinvm.ir.ops.expansion import Traced
from twinvm.ir.primitives.primitive import Primitive

Form: TypeAlias = Callable[..., Traced | None]
F = TypeVar("F", bound=Form)


@attrs.frozen
class Rule:
    form: Form
    is_exact: bool
    """Whether importing the export gives back every bit. If not, it rounds in other places."""
    keeps_float16: bool
    """Whether it is given float16 as it is, because it rounds only once. Others get float32."""


RULES: dict[str | Primitive, Rule] = {}


def exports(*what: str | Primitive, exact: bool = True, float16: bool = False) -> Callable[[F], F]:
    """Declare the form of primitives, and of the operators of these names."""

    def declare(form: F) -> F:
        assert RULES.keys().isdisjoint(what), what
        RULES.update(dict.fromkeys(what, Rule(form, exact, float16)))
        return form

    return declare
