"""What kernels, composites and external functions have in common."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import GenericAlias
from typing import Any, get_origin

import attrs

from twinvm.base.errors import ArgumentError, counted
from twinvm.ir.attributes import convert, describe
from twinvm.ir.builder.operators import as_attribute, call_operator
from twinvm.ir.operator import REQUIRED, Operator, Parameter, StatedOperator
from twinvm.ir.ops.contracts import Contract
from twinvm.ir.ops.expansion import Traced, spread
from twinvm.ir.ops.tensor import Tensor
from twinvm.ir.ops.trace import current_trace

_SCALARS = (bool, int, float, str)
_AROUND_SCALARS = {"tuple", "list", "Sequence", "collections", "abc", "typing", "Optional", "None"}
_PLAIN: Any = (
    int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[tuple[int, ...], ...] | None
)
"""An attribute whose annotation and default do not tell its type."""


class Definition(ABC):
    """Something that can be made an operator, or an implementation of one."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[Parameter],
        attributes: Sequence[Parameter],
        doc: str | None,
    ) -> None:
        self.__name__ = name
        self.__doc__ = doc
        self._arguments = tuple(arguments)
        self._attributes = {each.name: each for each in attributes}

        def definition(*args: Any, **attributes: Any) -> Traced:
            return self._trace(*args, **attributes)

        definition.__doc__ = doc
        stated = self._arguments, self._attributes
        self._operator = StatedOperator(name, definition, stated=stated)

    @abstractmethod
    def _trace(self, *args: Any, **attributes: Any) -> Traced:
        """Record a call in the current trace."""

    def _as_operator(self, name: str) -> Operator:
        return attrs.evolve(self._operator, name=name)

    def _implement(
        self, args: Sequence[Traced], attributes: Mapping[str, Any], contract: Contract
    ) -> tuple[Tensor, ...]:
        """Record a call that stands in for another operator's, and takes what it wants of those."""
        least = sum(each.default is REQUIRED for each in self._arguments)
        if not least <= len(args := self._spread(args)) <= len(self._arguments):
            contract.breach(f"passes {counted(len(args), 'argument')}", len(self._arguments))
        outputs = spread([self._trace(*args, **self._taken(attributes))])
        contract.check([output.type for output in outputs])
        return tuple(x.reshape(t.shape) for x, t in zip(outputs, contract.results, strict=True))

    def _spread(self, args: Sequence[Traced]) -> Sequence[Traced]:
        return spread(args)

    def _taken(self, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        stated = {name: attributes[name] for name in self._attributes if name in attributes}
        return self._operator.bind(stated, current_trace().span)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """A call of it, in a composite or in a program being built."""
        return call_operator(self._operator, args, keywords)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__name__}>"


def parameters_of(function: Callable[..., object]) -> tuple[list[Parameter], list[Parameter]]:
    """Attributes are the keyword-only parameters, and those with a plain default or annotation."""
    arguments, attributes = [], []
    for each in inspect.signature(function).parameters.values():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise ArgumentError(f"an operator cannot be defined with the parameter `{each}`")
        annotation = _annotation(each)
        if annotation is None and each.kind is not each.KEYWORD_ONLY:
            arguments.append(Parameter(each.name, Tensor, each.default))
            continue
        annotation = annotation or _PLAIN
        if each.default is None:
            annotation = annotation | None
        default = as_attribute(each.default)
        try:
            default = default if default is REQUIRED else convert(default, annotation)
        except ValueError:
            message = f"the attribute `{each.name}` must default to {describe(annotation)}"
            raise ArgumentError(f"{message}, found {each.default!r}") from None
        attributes.append(Parameter(each.name, annotation, default))
    return arguments, attributes


def _annotation(parameter: inspect.Parameter) -> Any:
    """The type of an attribute, or None for what may be a tensor."""
    written, default = parameter.annotation, parameter.default
    for scalar in _SCALARS:
        if written in (scalar, scalar.__name__):
            return scalar
    if get_origin(written) is tuple and written.__args__[0] in _SCALARS:
        return GenericAlias(tuple, (written.__args__[0], ...))
    words = set(re.findall(r"\w+", str(written))) - _AROUND_SCALARS
    if words and words <= {scalar.__name__ for scalar in _SCALARS}:
        return _PLAIN
    if default is REQUIRED or default is None:
        return None
    return next((scalar for scalar in (bool, float, str) if isinstance(default, scalar)), _PLAIN)
