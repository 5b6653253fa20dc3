"""A kernel as the definition of an operator."""

import ast
from functools import lru_cache
from typing import Any

from twinvm.base.errors import CompileError, TypeCheckError
from twinvm.base.floatenv import ieee_environment
from twinvm.custom.definitions import Definition, parameters_of
from twinvm.custom.kernels.code import Code
from twinvm.custom.kernels.expressions import cannot_call
from twinvm.custom.kernels.functions import Functions
from twinvm.custom.kernels.joins import JoinPlans, Restart
from twinvm.custom.kernels.source import KernelSource
from twinvm.custom.kernels.statements import Frame
from twinvm.custom.kernels.values import View, describe
from twinvm.ir import dims
from twinvm.ir.dtypes import DType
from twinvm.ir.loops.nodes import Buffer, Procedure
from twinvm.ir.ops.checks import require, require_at_most
from twinvm.ir.ops.custom_calls import Routine, RoutineCall, bind_outputs
from twinvm.ir.ops.expansion import Traced
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.types import TensorType

_ROUTINES_KEPT = 512


class LoopKernel(Definition):
    def __init__(self, source: KernelSource) -> None:
        super().__init__(source.name, *parameters_of(source.function), source.function.__doc__)
        self._source = source
        _check_calls(source)

    def _trace(self, *args: Any, **attributes: Any) -> Traced:
        forms = tuple((arg.rank, arg.dtype) for arg in args)
        routine = _routine(self, forms, tuple(attributes.items()), repr(attributes))
        sizes, procedure = routine.sizes([arg.shape for arg in args]), routine.procedure
        for assertion in routine.assertions:
            message = f"needs {assertion.text}, as {assertion.span} asserts"
            for fact in assertion.facts:
                require([dims.minimum(dims.substitute(fact, sizes), 0)], message)
        types = [each.type.with_sizes(sizes) for each in procedure.outputs + procedure.scratch]
        for size in dict.fromkeys(size for type_ in types for size in type_.shape):
            require_at_most(0, size, "would make a tensor with the negative size ", size)
        trace = current_trace()
        call = RoutineCall(routine, tuple(arg.atom for arg in args), trace.origin, span=trace.span)
        outputs = bind_outputs(call, types[: len(procedure.outputs)])
        return outputs if routine.returns_tuple else outputs[0]


@lru_cache(_ROUTINES_KEPT)
@ieee_environment()
def _routine(
    kernel: LoopKernel,
    forms: tuple[tuple[int, DType], ...],
    attributes: tuple[tuple[str, object], ...],
    _: str,
) -> Routine:
    """The last argument, the attributes as text, tells 1 from 1.0 and 0.0 from -0.0."""
    source, names = kernel._source, [each.name for each in kernel._arguments]
    inputs = tuple(
        Buffer(name, TensorType(tuple(dims.symbol(f"{name}.{k}") for k in range(rank)), dtype))
        for name, (rank, dtype) in zip(names, forms, strict=False)
    )
    sizes = dims.symbols_of(*(size for each in inputs for size in each.type.shape))
    plans: JoinPlans = {}
    while True:
        code = Code(sizes)
        functions = Functions(code)
        arguments: dict[str, object] = dict.fromkeys(names)
        arguments |= {each.name: View(each) for each in inputs}
        arguments |= {name: functions.adopted(value) for name, value in attributes}
        try:
            result = Frame(code, functions, plans, source).run(arguments)
        except Restart:
            continue
        except RecursionError:
            message = f"`{source.name}` nests too deeply"
            raise TypeCheckError(message, source.span(source.tree), "name its parts") from None
        outputs = _outputs(result, code, source)
        procedure = Procedure(
            inputs,
            outputs,
            tuple(each for each in code.allocated if each not in outputs),
            sizes,
            (*code.tables.values(), *code.body),
            tuple(error(text, span, advice) for error, text, span, advice in code.failures),
            wants_auto_vectorizer=True,
        )
        return Routine(source.name, procedure, tuple(code.assertions), isinstance(result, tuple))


def _outputs(result: object, code: Code, source: KernelSource) -> tuple[Buffer, ...]:
    returns = [node for node in source.nodes() if isinstance(node, ast.Return)]
    span = source.span(max(returns, key=lambda node: node.lineno, default=source.tree))
    outputs = []
    for part in result if isinstance(result, tuple) and result else (result,):
        if not isinstance(part, View) or part.prefix or part.buffer not in code.allocated:
            message = f"`{source.name}` must return tensors from `tw.output_tensor`"
            raise TypeCheckError(f"{message}, but this is {_origin(part)}", span)
        if part.buffer in outputs:
            raise TypeCheckError(f"`{source.name}` returns one tensor twice", span)
        outputs.append(part.buffer)
    return tuple(outputs)


def _origin(value: object) -> str:
    return "some other tensor" if isinstance(value, View) else describe(value)


def _check_calls(source: KernelSource) -> None:
    """Refuse now the calls of functions that are already known, and known not to be allowed."""

    def resolved(node: ast.expr) -> object:
        if isinstance(node, ast.Attribute):
            return (
                None if (owner := resolved(node.value)) is None else getattr(owner, node.attr, None)
            )
        if isinstance(node, ast.Name) and node.id not in source.local_names:
            return source.names.get(node.id)
        return None

    functions = Functions(Code(()))
    for node in source.nodes():
        if not isinstance(node, ast.Call) or (function := resolved(node.func)) is None:
            continue
        if not isinstance(function, LoopKernel) and not functions.find(function):
            message, advice = cannot_call(node, function)
            raise CompileError(message, source.span(node), advice)
