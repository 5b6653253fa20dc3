"""Schemas for the operators that ONNX Runtime adds to ONNX, which the `onnx` package lacks."""

import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args

import onnx
from onnx.defs import OpSchema

from twinvm.importers.onnx.node import Converter, converts

AConverter = TypeVar("AConverter", bound=Converter)

DECLARED: dict[str, OpSchema] = {}
"""By the name under which `CONVERTERS` has each."""

_MOST_OPTIONAL = 16
_Option = OpSchema.FormalParameterOption
_KINDS = {
    int: OpSchema.AttrType.INT,
    float: OpSchema.AttrType.FLOAT,
    str: OpSchema.AttrType.STRING,
    list[int]: OpSchema.AttrType.INTS,
    list[float]: OpSchema.AttrType.FLOATS,
    list[str]: OpSchema.AttrType.STRINGS,
}


def declares(
    *names: str, like: str = "", results: str = "T", **attributes: Any
) -> Callable[[AConverter], AConverter]:
    """`converts`, for an operator such as "com.microsoft.Gelu". Its inputs are the converter's.

    An attribute is given by its default, by its type if it is required, or as `int | None`. It
    also has the attributes of the ONNX operator that it is `like`. Its `results` have the floats
    of its inputs, `T`, or those of `stash_type`, `U`. The last letter stands for any that follow.
    """

    def declare(converter: AConverter) -> AConverter:
        _, *parameters = inspect.signature(converter).parameters.values()
        inherited = onnx.defs.get_schema(like).attributes if like else {}
        own = {name: _attribute(name, each) for name, each in attributes.items()}
        for name in names:
            domain, _, op_type = name.rpartition(".")
            DECLARED[name] = OpSchema(
                op_type,
                domain,
                1,
                inputs=[formal for each in parameters for formal in _inputs(each)],
                outputs=[OpSchema.FormalParameter("y", kind) for kind in results],
                type_constraints=[(kind, ["tensor(float)"], "") for kind in "TU"],
                attributes=list((inherited | own).values()),
            )
        converts(*names)(converter)
        return converter

    return declare


def _inputs(parameter: inspect.Parameter) -> list[OpSchema.FormalParameter]:
    is_many = parameter.kind == parameter.VAR_POSITIONAL
    if NoneType in get_args(parameter.annotation):  # ONNX has no input that is both.
        options = [_Option.Optional] * (_MOST_OPTIONAL if is_many else 1)
    else:
        options = [_Option.Variadic if is_many else _Option.Single]
    return [OpSchema.FormalParameter(parameter.name, "T", param_option=each) for each in options]


def _attribute(name: str, stated: Any) -> OpSchema.Attribute:
    if isinstance(stated, UnionType):
        return OpSchema.Attribute(name, _KINDS[get_args(stated)[0]], required=False)
    if stated in _KINDS:
        return OpSchema.Attribute(name, _KINDS[stated], required=True)
    return OpSchema.Attribute(name, onnx.helper.make_attribute(name, stated))
