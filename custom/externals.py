"""Functions outside the program, in Python or in C, that fill in the outputs made for them."""

import ctypes
import inspect
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, Error, LoadError, RunError, TypeCheckError, counted
from twinvm.base.floatenv import ieee_environment
from twinvm.custom.definitions import Definition, parameters_of
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.types import TypeLike, as_dtype, as_type
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.inference.symbols import measurable_symbols, solve_symbols, symbols_in
from twinvm.ir.operator import REQUIRED, Parameter
from twinvm.ir.ops.checks import refuse, require_at_most
from twinvm.ir.ops.contracts import Contract
from twinvm.ir.ops.custom_calls import External, ExternalCall, bind_outputs
from twinvm.ir.ops.expansion import Traced, spread
from twinvm.ir.ops.tensor import Tensor, constant
from twinvm.ir.ops.trace import current_trace
from twinvm.ir.symbol_names import ANY_NAME
from twinvm.ir.types import TensorType, TupleType, components
from twinvm.vm.dlpack import call_with_tensors

Types: TypeAlias = tuple[TensorType, ...]
Declared: TypeAlias = int | TypeLike | Sequence[TypeLike]
"""How many tensors there are, or their types."""


@attrs.frozen
class _Buffers:
    """What is declared about the inputs, or about the outputs. Any of it may be unknown."""

    count: int | None = None
    types: Types | None = None
    rule: Callable[..., Declared] | None = None

    @classmethod
    def of(cls, declared: Declared | Callable[..., Declared]) -> "_Buffers":
        if declared is None or isinstance(declared, int):
            return cls(declared)
        if callable(declared):
            return cls(rule=declared)
        whole: Any = tuple(declared) if isinstance(declared, list | tuple) else declared
        types = components(type_) if isinstance(type_ := as_type(whole), TupleType) else (type_,)
        tensors = tuple(each for each in types if isinstance(each, TensorType))
        if len(tensors) != len(types):
            raise ArgumentError(f"an external function takes only tensors, found {type_}")
        return cls(len(tensors), tensors)


class ExternalFunction(Definition):
    def __init__(
        self,
        name: str,
        inputs: _Buffers,
        outputs: _Buffers,
        names: Sequence[str],
        attributes: Sequence[Parameter],
        doc: str | None = None,
    ) -> None:
        if outputs.count is not None and outputs.count < 1:
            raise ArgumentError(f"'{name}' must have at least one output")
        if inputs.rule or (inputs.count or 0) < 0:
            raise ArgumentError(f"the inputs of '{name}' must be a number or a list of types")
        _check_symbols(name, inputs, outputs)
        numbered = [*names, *(f"x{k}" for k in range(len(names), inputs.count or 0))]
        arguments = [Parameter(each, Tensor, REQUIRED) for each in numbered[: inputs.count or 0]]
        super().__init__(name, arguments, attributes, doc)
        self._inputs, self._outputs = inputs, outputs

    @property
    def _has_type(self) -> bool:
        """Whether it can be an operator by itself."""
        return self._inputs.count is not None and bool(self._outputs.types or self._outputs.rule)

    def _trace(self, *args: Any, **attributes: Any) -> Traced:
        if not self._has_type:
            refuse("does not declare the types of its outputs", "call it with `call_dps_packed`")
        contract = Contract("this call", f"'{self.__name__}'", ())
        outputs = self._record(args, attributes, self._output_types(args, contract))
        return outputs if len(outputs) > 1 else outputs[0]

    def _implement(
        self, args: Sequence[Traced], attributes: Mapping[str, Any], contract: Contract
    ) -> tuple[Tensor, ...]:
        tensors = spread(args)
        if self._outputs.count is not None:
            contract.check_count(self._outputs.count)
        if self._inputs.count not in (None, len(tensors)):
            contract.breach(f"passes {counted(len(tensors), 'tensor')}", self._inputs.count)
        types = self._output_types(tensors, contract)
        # The sizes are compared before the function is trusted with any buffer.
        contract.check(types)
        return self._record(tensors, self._taken(attributes), contract.results)

    def _output_types(self, args: Sequence[Tensor], contract: Contract) -> Types:
        found = [arg.type for arg in args]
        sizes = solve_symbols(self._inputs.types, found) if self._inputs.types else {}

        def sized(types: Types) -> Types:
            return tuple(type_.with_sizes(sizes) for type_ in types)

        for index, declared in enumerate(sized(self._inputs.types or ())):
            contract.match(declared, found[index], "passes", f" as argument {index + 1}")
        if not self._outputs.rule:
            return sized(self._outputs.types or ()) or contract.results
        try:
            types = _Buffers.of(self._outputs.rule(*found)).types
        except Exception as error:
            cause = (
                error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            )
            message = f"the output types of '{self.__name__}' could not be found: {cause}"
            raise TypeCheckError(message, current_trace().span) from error
        visible = {*symbols_in(TupleType(tuple(found)))}
        if not types or not visible.issuperset(
            dims.symbols_of(*(d for t in types for d in t.shape))
        ):
            refuse("needs output types whose sizes follow from its inputs'")
        return types

    def _record(
        self, args: Sequence[Tensor], attributes: Mapping[str, Any], types: Types
    ) -> tuple[Tensor, ...]:
        for size in dict.fromkeys(size for type_ in types for size in type_.shape):
            require_at_most(0, size, "would make a tensor with the negative size ", size)
        external, extra = self._bound(attributes)
        call = ExternalCall(
            external, tuple(each.atom for each in (*args, *extra)), span=current_trace().span
        )
        return bind_outputs(call, types)

    @abstractmethod
    def _bound(self, attributes: Mapping[str, Any]) -> tuple[External, list[Tensor]]:
        """The function for one call, and the inputs that it takes after the call's own."""


class PythonFunction(ExternalFunction):
    def __init__(
        self, function: Callable[..., object], inputs: Declared, outputs: Any, name: str | None
    ) -> None:
        name = name or getattr(function, "__name__", "external")
        if isinstance(function, Definition | Expr) or not callable(function):
            raise ArgumentError(
                f"an external function is a Python function on arrays, found {function!r}",
                help="a kernel or a composite is registered as it is, without `tw.external`",
            )
        names, attributes = _parameters(function)
        ins, outs = _Buffers.of(inputs), _Buffers.of(outputs)
        if outs.rule and ins.count is None and (ruled := _parameters(outs.rule)[0]) is not None:
            ins = _Buffers(len(ruled))
        if names is not None:
            if ins.count is None and outs.count is not None:
                ins = _Buffers(max(len(names) - outs.count, 0))
            if outs.count is None and ins.count is not None:
                outs = attrs.evolve(outs, count=len(names) - ins.count)
            if None not in (ins.count, outs.count) and len(names) != (ins.count or 0) + (
                outs.count or 0
            ):
                raise ArgumentError(
                    f"'{name}' takes {counted(len(names), 'array')}, but is declared with "
                    f"{counted(ins.count or 0, 'input')} and {counted(outs.count or 0, 'output')}",
                    help=_DESTINATION_PASSING,
                )
        super().__init__(name, ins, outs, names or (), attributes, function.__doc__)
        self._function = function

    def _bound(self, attributes: Mapping[str, Any]) -> tuple[External, list[Tensor]]:
        name = self.__name__

        def call(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
            try:
                with ieee_environment():
                    returned = self._function(*inputs, *outputs, **attributes)
            except Exception as error:
                raise RunError(f"`{name}` raised {type(error).__name__}: {error}") from error
            for part in returned if isinstance(returned, tuple | list) else (returned,):
                if part is not None and not any(part is output for output in outputs):
                    message = (
                        f"`{name}` returned a {type(part).__name__} instead of filling its outputs"
                    )
                    raise RunError(message, help=_DESTINATION_PASSING)

        return External(name, call), []


class CFunction(ExternalFunction):
    def __init__(
        self,
        symbol: str,
        library: str | os.PathLike[str] | ctypes.CDLL,
        inputs: Declared,
        outputs: Any,
        attributes: Mapping[str, DType],
        name: str | None,
    ) -> None:
        try:
            loaded = library if isinstance(library, ctypes.CDLL) else ctypes.CDLL(_located(library))
            self._function = loaded[symbol]
        except (OSError, AttributeError) as error:
            raise LoadError(f"cannot load the C function '{symbol}': {error}") from None
        ins, outs = _Buffers.of(inputs), _Buffers.of(outputs)
        if ins.count is None or outs == _Buffers():
            raise ArgumentError(f"the C function '{symbol}' must declare `inputs` and `outputs`")
        self._dtypes = {key: as_dtype(dtype) for key, dtype in attributes.items()}
        scalars = [
            Parameter(key, float if dtype in dtypes.FLOAT else int, REQUIRED)
            for key, dtype in self._dtypes.items()
        ]
        super().__init__(name or symbol, ins, outs, (), scalars)

    def _bound(self, attributes: Mapping[str, Any]) -> tuple[External, list[Tensor]]:
        address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

        def call(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
            with ieee_environment():
                status = call_with_tensors(address, [*inputs, *outputs])
            if status:
                raise RunError(f"`{self.__name__}` failed with status {status}")

        scalars = [constant(np.asarray(attributes[k]), t) for k, t in self._dtypes.items()]
        return External(self.__name__, call, address), scalars


_DESTINATION_PASSING = (
    "it takes its inputs and then its outputs, and fills those in place, as in `out[...] = x + 1`"
)


def _located(library: str | os.PathLike[str]) -> str:
    """The loader looks for a bare name only among the system's libraries."""
    return os.path.abspath(library) if os.path.exists(library) else os.fspath(library)


def _parameters(function: Callable[..., object]) -> tuple[list[str] | None, list[Parameter]]:
    """The names of the arrays that it takes, unless there may be any number, and its attributes."""
    try:
        declared = inspect.signature(function).parameters.values()
    except ValueError:
        return None, []
    if isinstance(function, np.ufunc) or any(
        p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in declared
    ):
        return None, []
    arguments, attributes = parameters_of(function)
    return [each.name for each in arguments], attributes


def _check_symbols(name: str, inputs: _Buffers, outputs: _Buffers) -> None:
    known = {*measurable_symbols(TupleType(inputs.types or ()))} - {ANY_NAME}
    sizes = [size for type_ in outputs.types or () for size in type_.shape]
    for symbol in (*symbols_in(TupleType(inputs.types or ())), *dims.symbols_of(*sizes)):
        if symbol not in known:
            advice = "name it as one whole dimension in `inputs`, or give `outputs` as a function"
            raise ArgumentError(
                f"the size `{symbol}` of '{name}' does not follow from its inputs", help=advice
            )
