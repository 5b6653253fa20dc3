"""Uses an operator of ONNX as a step of another."""

from typing import Any

import attrs
import onnx

from twinvm.importers.onnx.node import CONVERTERS, Node
from twinvm.ir.builder.expressions import Expr


def all_results(node: Node, op_type: str, *inputs: Expr | None, **attributes: Any) -> list[Expr]:
    """The results of `op_type`. An attribute that is not given is that of `node`, or a default."""
    schema, settled = onnx.defs.get_schema(op_type), {}
    for name, each in schema.attributes.items():
        if name in node.attributes:
            settled[name] = node[name]
        elif each.default_value.name:
            default = onnx.helper.get_attribute_value(each.default_value)
            settled[name] = default.decode() if isinstance(default, bytes) else default
    step = attrs.evolve(
        node, op_type=op_type, version=schema.since_version, attributes=settled | attributes
    )
    results = CONVERTERS.by_name[op_type](step, *inputs)
    return [results] if isinstance(results, Expr) else list(results)


def standard(node: Node, op_type: str, *inputs: Expr | None, **attributes: Any) -> Expr:
    return all_results(node, op_type, *inputs, **attributes)[0]


def plus(x: Expr, term: Expr | None) -> Expr:
    return x if term is None else x + term
