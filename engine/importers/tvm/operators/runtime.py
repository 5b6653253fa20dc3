"""Operators that call out, check or print, and those that only guide TVM's passes."""

from typing import Any

from twinvm.custom.defining import call_dps_packed
from twinvm.importers.formulas import reshaped
from twinvm.importers.scalars import Scalar, as_tensor
from twinvm.importers.tvm.node import Node, converts
from twinvm.ir.builder.derivatives import stop_gradient
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.operators import op


@converts("builtin.stop_lift_params hint_on_device to_vdevice memory.ensure_zero_offset")
@converts("grad.start_checkpoint grad.end_checkpoint")
def _same(node: Node, x: Any) -> Any:
    return x


@converts("grad.no_grad")
def _no_grad(node: Node, x: Expr) -> Expr:
    return stop_gradient(x)


@converts("null_value")
def _nothing(node: Node) -> tuple[()]:
    return ()


@converts("assert_op")
def _assert(node: Node, condition: Scalar, message: str, *values: Any) -> tuple[()]:
    node.bindings.require(
        reshaped(as_tensor(condition, "bool"), []), f"failed an assertion: {message}"
    )
    return ()


@converts("print")
def _print(node: Node, template: str, *values: Any) -> tuple[()]:
    node.bindings.keep(op["print"](*[template] * bool(template), *map(as_tensor, values)))
    return ()


@converts("call_dps_packed")
def _call_by_name(node: Node, name: str, operands: tuple[Scalar, ...]) -> Expr:
    return call_dps_packed(name, tuple(map(as_tensor, operands)), node.stated(node.call.ty_args[0]))
