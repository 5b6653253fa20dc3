"""What operators, functions and types say about themselves."""

import inspect
import textwrap
from typing import Any, Literal, get_args, get_origin

from twinvm.base.diagnostics import printable
from twinvm.ir import dtypes
from twinvm.ir.attributes import DTypeName
from twinvm.ir.builder import derivatives
from twinvm.ir.nodes import Constructor, DataType, Function
from twinvm.ir.operator import REQUIRED, Operator, Parameter
from twinvm.ir.syntax.derivatives import DERIVATIVES
from twinvm.ir.syntax.float_maps import MAP_FLOATS
from twinvm.ir.text.spelling import value_text
from twinvm.ir.types import display_name

DERIVATIVE_FORMS = {name: getattr(derivatives, name) for name in (*DERIVATIVES, MAP_FLOATS)}
"""In text these are syntax, so the builder's functions of their names describe them."""

_DTYPE_GROUPS = {
    "any dtype": dtypes.ALL,
    "numbers": dtypes.NUMERIC,
    "integers": dtypes.INTEGER,
    "floats": dtypes.FLOAT,
}


def function_heading(name: str, function: Function) -> str:
    params = ", ".join(f"%{param.name}: {param.type}" for param in function.params)
    head = f"def @{display_name(name)}{_type_params(function.type_params)}"
    return printable(f"{head}({params}) -> {function.result_type}")


def type_heading(data_type: DataType) -> str:
    constructors = ", ".join(map(_constructor, data_type.constructors))
    head = f"type {display_name(data_type.name)}{_type_params(data_type.type_params)}"
    return printable(f"{head} {{ {constructors} }}")


def operator_heading(operator: Operator) -> str:
    listed = [*map(_argument, operator.arguments), *map(_attribute, operator.attributes.values())]
    return textwrap.fill(f"{operator.name}({', '.join(listed)})", 96, subsequent_indent="  ")


def operator_description(operator: Operator) -> str:
    """Its docstring, and then what it takes."""
    facts = [f"Takes {_dtypes(operator.accepts)}."]
    for each in operator.attributes.values():
        if choices := attribute_choices(each.annotation):
            facts.append(f"`{each.name}` is one of {', '.join(map(value_text, choices))}.")
    about = inspect.getdoc(operator.definition) or ""
    return f"{about}\n\n{textwrap.fill(' '.join(facts), 100)}".lstrip()


def derivative_heading(name: str) -> str:
    parameters = inspect.signature(DERIVATIVE_FORMS[name]).parameters.values()
    listed = (each.name + "..." * (each.kind is each.VAR_POSITIONAL) for each in parameters)
    return f"{name}({', '.join(listed)})"


def attribute_choices(annotation: Any) -> list[object]:
    """The values of an attribute that takes only listed ones, and perhaps `None`."""
    if get_origin(annotation) is Literal:
        return [] if annotation == DTypeName else list(get_args(annotation))
    listed = [attribute_choices(part) for part in get_args(annotation) if part is not type(None)]
    return [choice for choices in listed for choice in choices] if all(listed) else []


def _constructor(constructor: Constructor) -> str:
    """That of a record is written as its fields."""
    if names := constructor.field_names:
        return ", ".join(map("{}: {}".format, names, constructor.fields))
    fields = ", ".join(map(str, constructor.fields))
    return f"{constructor.name}({fields})" if fields else constructor.name


def _type_params(names: tuple[str, ...]) -> str:
    return f"[{', '.join(names)}]" if names else ""


def _argument(parameter: Parameter) -> str:
    if get_origin(parameter.annotation) is tuple:
        return f"({parameter.name}...)"
    return parameter.name if parameter.default is REQUIRED else f"[{parameter.name}]"


def _attribute(parameter: Parameter) -> str:
    default = "…" if parameter.default is REQUIRED else value_text(parameter.default)
    return f"{parameter.name}={default.replace(', ', ',')}"


def _dtypes(accepted: tuple[str, ...]) -> str:
    names, rest = [], list(accepted)
    for name, group in _DTYPE_GROUPS.items():
        if set(group) <= set(rest):
            names.append(name)
            rest = [dtype for dtype in rest if dtype not in group]
    return ", ".join(names + rest)
