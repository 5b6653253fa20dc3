"""`tw.fuzz_op`"""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any

from twinvm.base.errors import ArgumentError
from twinvm.custom.registering import DefinitionLike, as_definition
from twinvm.fuzz.compare.bits import Tolerance
from twinvm.fuzz.custom import OperatorFuzzer, OperatorReport
from twinvm.ir.builder.operators import OperatorName
from twinvm.ir.builder.types import TypeLike, as_type
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.target import Target, as_target
from twinvm.ir.types import TensorType, TupleType, Type


def fuzz_op(
    operator: str | DefinitionLike,
    inputs: Sequence[TypeLike] | None = None,
    *,
    attributes: Mapping[str, Any] | None = None,
    target: str | Target = "host",
    reference: Callable[..., Any] | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
    count: int = 25,
    seed: int = 0,
) -> OperatorReport:
    """Try an operator on random calls: on every engine, and against a `reference` on arrays.

    `inputs` gives the arguments' types, in which symbols take random sizes. Without it, a built-in
    operator gets calls of every kind, and any other gets operands of one dtype that broadcast.
    """
    if isinstance(operator, OperatorName):
        operator = operator._name
    if not isinstance(inputs, list | tuple | None):
        raise ArgumentError(f"`inputs` must be a list of types, found {inputs!r}")
    if not count >= 1:
        raise ArgumentError(f"`count` must be at least 1, found {count!r}")
    found = (
        find_operator(operator) if isinstance(operator, str) else as_definition(operator)._operator
    )
    types = None if inputs is None else [as_type(each) for each in inputs]
    if not all(map(_holds_only_tensors, types or ())):
        raise ArgumentError(f"`inputs` must be types of tensors, found {inputs!r}")
    return OperatorFuzzer(
        found,
        types,
        attributes or {},
        as_target(target),
        reference,
        Tolerance(rtol, atol) if rtol or atol else None,
        Random(seed),
    ).run(count)


def _holds_only_tensors(type_: Type) -> bool:
    parts = type_.fields if isinstance(type_, TupleType) else (type_,)
    return all(isinstance(each, TensorType) for each in parts)
