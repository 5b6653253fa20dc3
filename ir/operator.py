"""An operator is one Python function over traced tensors.

Its signature declares the arguments and attributes, its docstring is its reference entry, and
tracing it gives both the type of a call and the primitives that compute it.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, get_origin, get_type_hints

import attrs

from twinvm.base.errors import TypeCheckError, suggest
from twinvm.base.source import Span
from twinvm.ir import dtypes
from twinvm.ir.attributes import Attributes, convert, describe
from twinvm.ir.dtypes import DType
from twinvm.ir.types import TypeParam

REQUIRED: Any = inspect.Parameter.empty


@attrs.frozen
class Parameter:
    """An argument or an attribute."""

    name: str
    annotation: Any
    default: Any


@attrs.frozen(eq=False, repr=False)
class Operator:
    """Arguments are the definition's positional parameters, attributes its keyword-only ones."""

    name: str
    definition: Callable[..., Any]
    accepts: tuple[DType, ...] = dtypes.ALL
    """The dtypes of the first argument."""
    widens: bool = False
    """Whether narrow floats, such as float16, are widened, and the result rounded back once."""
    reads_literals: bool = False
    """Whether the result's shape may depend on arguments that are written as constants."""
    advice: str | None = attrs.field(default=None, kw_only=True)
    """For a call that it refuses, if it is often mistaken for another operator."""

    @cached_property
    def arguments(self) -> tuple[Parameter, ...]:
        return tuple(self._parameters(inspect.Parameter.POSITIONAL_OR_KEYWORD))

    @cached_property
    def attributes(self) -> Mapping[str, Parameter]:
        return {each.name: each for each in self._parameters(inspect.Parameter.KEYWORD_ONLY)}

    @property
    def attributes_advice(self) -> str | None:
        """For a call that may have taken an attribute for an argument."""
        if [get_origin(each.annotation) for each in self.arguments] == [tuple]:
            return self.advice or f"its tensors go in one tuple or list: `{self.name}((a, b))`"
        listed = ", ".join(f"`{name}=`" for name in self.attributes)
        fixed = f"after the arguments come attributes, which cannot be computed: {listed}"
        return self.advice or (fixed if listed else None)

    def _parameters(self, kind: object) -> list[Parameter]:
        hints = get_type_hints(self.definition)
        declared = inspect.signature(self.definition).parameters.values()
        return [Parameter(p.name, hints[p.name], p.default) for p in declared if p.kind == kind]

    def bind(self, given: Mapping[str, Any], span: Span) -> Attributes:
        """Every attribute of a call, checked and with defaults filled in."""
        for name in given:
            if name not in self.attributes:
                known = f"its attributes are: {', '.join(self.attributes) or 'none'}"
                advice = suggest(name, self.attributes) or known
                raise TypeCheckError(f"`{self.name}` has no attribute `{name}`", span, advice)
        return {name: self._attribute(each, given, span) for name, each in self.attributes.items()}

    def _attribute(self, attribute: Parameter, given: Mapping[str, Any], span: Span) -> Any:
        name = attribute.name
        if name not in given:
            if attribute.default is REQUIRED:
                message = f"`{self.name}` needs the attribute `{name}`"
                raise TypeCheckError(message, span, f"give it by name: `{name}=...`")
            return attribute.default
        if isinstance(given[name], TypeParam):  # Each instance of a generic function binds it.
            return given[name]
        for value in (given[name], [given[name]]):  # `axis=1` may stand for `axis=[1]`.
            with suppress(ValueError, OverflowError):
                return convert(value, attribute.annotation)
        expected = describe(attribute.annotation)
        message = f"`{name}` of `{self.name}` must be {expected}, found {given[name]!r}"
        raise TypeCheckError(message, span, self.advice)

    def __repr__(self) -> str:
        return self.name


@attrs.frozen(eq=False, repr=False)
class StatedOperator(Operator):
    """An operator whose arguments and attributes are `stated`, not read from its definition."""

    stated: tuple[tuple[Parameter, ...], Mapping[str, Parameter]] = attrs.field(kw_only=True)

    @cached_property
    def arguments(self) -> tuple[Parameter, ...]:
        return self.stated[0]

    @cached_property
    def attributes(self) -> Mapping[str, Parameter]:
        return self.stated[1]
