"""`tw.op`: a Python function for every registered operator."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, get_origin

import numpy as np

from twinvm.base.errors import ArgumentError, ParseError
from twinvm.ir.builder import preview
from twinvm.ir.builder.expressions import Expr, apply_operator, as_expr, const, previews, terms
from twinvm.ir.builder.location import here
from twinvm.ir.operator import Operator, Parameter
from twinvm.ir.ops.catalogue import advice_for_unknown, find_operator, known_operators
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.syntax.joins import JOINS, joining_call
from twinvm.ir.syntax.prints import print_call
from twinvm.ir.syntax.sized_calls import SIZED, sized_call
from twinvm.ir.types import UNIT, TensorType, TupleType


class _NoSuchOperator(ParseError, AttributeError):
    """The error that text gets, in a class that `hasattr` understands."""


class OperatorName:
    """An operator's dotted name so far: `op.nn.conv2d`, or `op["nn.conv2d"]`.

    A call takes the arguments and then the attributes, by position or by name.
    """

    __iter__ = None  # Python would otherwise go on for ever through `op[0]`, `op[1]`, ...

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getitem__(self, name: str) -> "OperatorName":
        return OperatorName(f"{self._name}.{name}" if self._name else name)

    def __getattr__(self, name: str) -> "OperatorName":
        if name.startswith("_"):
            raise AttributeError(name)
        whole, known = self[name]._name, known_operators()
        if whole not in known and not any(each.startswith(whole + ".") for each in known):
            message = f"there is no operator named `{whole}`"
            raise _NoSuchOperator(message, here(), advice_for_unknown(whole))
        return self[name]

    def __call__(self, /, *args: Any, **keywords: Any) -> Expr:
        return call_operator(find_operator(self._name, here()), args, keywords)

    def __dir__(self) -> Iterable[str]:
        prefix = self._name and self._name + "."
        below = (name.removeprefix(prefix) for name in known_operators() if name.startswith(prefix))
        return {name.partition(".")[0] for name in below}

    def __repr__(self) -> str:
        if not (operator := known_operators().get(self._name)):
            return f"<operators: {', '.join(dir(self))}>"
        parts = [
            each.name
            if each.default is inspect.Parameter.empty
            else f"{each.name}={each.default!r}"
            for each in (*operator.arguments, *operator.attributes.values())
        ]
        return f"{self._name}({', '.join(parts)})\n\n{inspect.getdoc(operator.definition) or ''}"


def call_operator(operator: Operator, args: Sequence[Any], keywords: dict[str, Any]) -> Expr:
    if operator is PRINT:
        items = [arg if isinstance(arg, str) else as_expr(arg)._term for arg in args]
        return Expr(print_call(items, PRINT.bind(keywords, here())["end"], here()), UNIT)
    operands, attributes = split_arguments(operator, args, keywords)
    operands = list(map(_operand, operands, operator.arguments))
    if operator.name in JOINS and operands and _may_be_list(parts := operands[0]):
        return Expr(joining_call(operator, parts._term, operator.bind(attributes, here()), here()))
    computed: list[Expr] = []
    if (name := SIZED.get(operator.name, "")) in attributes:
        attributes[name] = _sizes(attributes[name], computed)
    if not computed:
        return apply_operator(operator, operands, attributes)
    given = list(map(as_expr, operands))
    call = sized_call(operator, terms(given), attributes, here())
    return Expr(call, preview.expanded(call, previews(given + computed)))


def _may_be_list(value: object) -> bool:
    return isinstance(value, Expr) and not isinstance(value.type, TupleType | TensorType)


def _sizes(value: Any, computed: list[Expr]) -> Any:
    """`value` with terms for the expressions in it, which are added to `computed`."""
    if isinstance(value, list | tuple):
        return tuple([_sizes(each, computed) for each in value])
    if not isinstance(value, Expr):
        return value.tolist() if isinstance(value, np.generic) else value
    computed.append(value)
    return value._term


def split_arguments(
    operator: Operator, args: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The operands and the attributes among the arguments of a Python call."""
    names = [*(each.name for each in operator.arguments), *operator.attributes]
    if len(args) > len(names) or any(name in keywords for name in names[: len(args)]):
        message = f"`{operator.name}` takes ({', '.join(names)}), each once"
        raise ArgumentError(message, here())
    given = dict(zip(names, args, strict=False)) | keywords
    operands = []
    for parameter in operator.arguments:
        if (operand := given.pop(parameter.name, None)) is not None:
            operands.append((parameter, operand))
    for (parameter, _), due in zip(operands, operator.arguments, strict=False):
        if parameter is not due:
            raise ArgumentError(f"`{operator.name}` needs its argument `{due.name}`", here())
    attributes = {k: as_attribute(v) for k, v in given.items()}
    return [operand for _, operand in operands], attributes


def _operand(value: Any, parameter: Parameter) -> Any:
    """A Python list is a tuple of tensors or one constant."""
    if not isinstance(value, list | tuple):
        return value
    return tuple(value) if get_origin(parameter.annotation) is tuple else const(value)


def as_attribute(value: Any) -> Any:
    """Allows a NumPy dtype for its name."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return value


op = OperatorName()
