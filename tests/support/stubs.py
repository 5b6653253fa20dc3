"""Writes engine/namespaces.pyi from the operators' declarations and the prelude."""

import inspect
import types
from pathlib import Path
from typing import Literal, Union, get_args, get_origin

from twinvm.ir.attributes import DTypeName
from twinvm.ir.dims import DimExpr
from twinvm.ir.operator import REQUIRED
from twinvm.ir.ops.catalogue import reserved_operators
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.syntax.sized_calls import SIZED
from twinvm.ir.text.prelude import prelude_function, prelude_names, prelude_types
from twinvm.ir.types import display_name
from twinvm.tools.manual import function_heading

STUB = Path(__file__).parents[2] / "engine" / "namespaces.pyi"

HEAD = '''\
# Written by tests/support/regenerate.py from the declarations. Do not edit.
# ruff: noqa: E501
# fmt: off

from collections.abc import Sequence
from typing import Literal, SupportsFloat, SupportsIndex, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from twinvm.ir import types
from twinvm.ir.builder.expressions import Expr, ExprLike
from twinvm.ir.builder.operators import OperatorName
from twinvm.ir.builder.types import TypeLike
from twinvm.ir.dims import DimExpr
from twinvm.ir.dtypes import Array
from twinvm.ir.types import AdtType

_T = TypeVar("_T")
_Several: TypeAlias = _T | Sequence[_T] | Array

class TensorType(types.TensorType):
    """A size is an integer, `None` for `?`, a name, or arithmetic on `tw.dim(name)`."""
    def __init__(self, shape: Sequence[int | str | DimExpr | None], dtype: DTypeLike) -> None: ...

class _Custom:
    """A family of users' operators, such as `my` in `tw.op.my.swish`."""
    def __getattr__(self, name: str) -> OperatorName: ...
'''
ANY_OPERATOR = """\
    def __getattr__(self, name: str) -> _Custom: ...
    def __getitem__(self, name: str) -> OperatorName: ...
"""
SIMPLE = {
    bool: "bool",
    int: "SupportsIndex",
    float: "SupportsFloat",
    str: "str",
    types.NoneType: "None",
    DimExpr: "DimExpr",
    DTypeName: "DTypeLike",
}


def stub_text():
    tree = {}
    for name, operator in sorted(reserved_operators().items()):
        *family, last = name.split(".")
        level = tree
        for part in family:
            level = level.setdefault(part, {})
        level[last] = operator
    operators = "\n".join(_classes("_Op", tree)) + ANY_OPERATOR
    return "\n".join([HEAD, operators, _prelude(), "op: _Op\nprelude: _Prelude\n"])


def _classes(name, members):
    """The classes of the families inside, and then this one's."""
    text = f"class {name}:\n"
    for key, member in members.items():
        if isinstance(member, dict):
            yield from _classes(name + key.title(), member)
            text += f"    {key}: {name}{key.title()}\n"
        else:
            about = " ".join(inspect.getdoc(member.definition).split("\n\n")[0].split())
            text += f"    def {key}(self, {', '.join(_parameters(member))}) -> Expr:\n"
            text += f"        {about!r}\n"
    yield text


def _parameters(operator):
    is_optional = False
    for each in (*operator.arguments, *operator.attributes.values()):
        if each.name in operator.attributes:
            written = _annotation(each.annotation, SIZED.get(operator.name) == each.name)
        elif operator is PRINT:
            yield "*values: ExprLike | str"
            continue
        else:
            written = "ExprLike" + " | None" * (each.default is None)
        # Python allows no required parameter after an optional one.
        is_optional |= each.default is not REQUIRED
        default = "..." if each.default is REQUIRED else repr(each.default)
        yield f"{each.name}: {written}" + f" = {default}" * is_optional


def _annotation(declared, may_be_computed):
    origin, args = get_origin(declared), get_args(declared)
    if declared in SIMPLE:
        return SIMPLE[declared] + " | Expr" * (may_be_computed and declared is int)
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, args))}]"
    if origin is tuple:
        return f"_Several[{_annotation(args[0], may_be_computed)}]"
    assert origin in (Union, types.UnionType), declared
    return " | ".join(_annotation(each, may_be_computed) for each in args)


def _prelude():
    def method(name, count, takes, gives):
        params = "".join(f", {letter}: {takes}" for letter in "abc"[:count])
        return f"    def {name}(self{params}, /) -> {gives}: ...\n"

    text = "class _Prelude:\n"
    for data_type in prelude_types().values():
        count = len(data_type.type_params)
        text += method(display_name(data_type.name), count, "TypeLike", "AdtType")
        for each in data_type.constructors:
            name = "None_" if each.name == "None" else each.name
            text += method(name, len(each.fields), "ExprLike", "Expr")
    for name in prelude_names():
        heading = function_heading(name, prelude_function(name))
        text += f"    {display_name(name)}: Expr\n    {heading!r}\n"
    return text
