"""`tw.kernel` and `tw.external`."""

from __future__ import annotations

import ctypes
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, overload

import numpy as np

from twinvm.base.errors import ArgumentError
from twinvm.base.source import NOWHERE
from twinvm.custom.externals import CFunction, Declared, ExternalFunction, PythonFunction
from twinvm.custom.kernels.definition import LoopKernel
from twinvm.custom.kernels.source import KernelSource
from twinvm.custom.kernels.text import kernel_from_text
from twinvm.ir import dims
from twinvm.ir.builder.constants import constant_array
from twinvm.ir.builder.control import Function
from twinvm.ir.builder.expressions import Expr, ExprLike, var
from twinvm.ir.builder.location import label
from twinvm.ir.builder.modules import module
from twinvm.ir.builder.operators import op, split_arguments
from twinvm.ir.builder.types import TypeLike, as_type
from twinvm.ir.dtypes import Array, DType, is_float
from twinvm.ir.types import TensorType, TupleType, components
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.vm.options import VmOptions

_COMPILED_KEPT = 256


class Kernel(LoopKernel):
    def __init__(self, source: KernelSource) -> None:
        super().__init__(source)
        self.__module__ = source.function.__module__
        self.__signature__ = inspect.signature(source.function)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """On arrays, run it on the VM. On expressions, build a call of it."""
        if any(isinstance(each, Expr) for each in (*args, *keywords.values())):
            return super().__call__(*args, **keywords)
        operands, given = split_arguments(self._operator, args, keywords)
        attributes = self._operator.bind(given, NOWHERE)
        is_wide = any(getattr(each, "dtype", None) == "float64" for each in operands)
        arrays = [_as_array(each, is_wide) for each in operands]
        # Equal sizes share a symbol, which lets checks be dropped without compiling for each size.
        numbers: dict[int, int] = {}
        forms = tuple(
            (tuple(numbers.setdefault(size, len(numbers)) for size in each.shape), each.dtype.name)
            for each in arrays
        )
        return _compiled(self, forms, tuple(attributes.items()), repr(attributes))(*arrays)

    def __reduce__(self) -> str:
        """It pickles by name, as a function does."""
        return self._source.function.__qualname__


def _as_array(operand: Any, is_wide: bool) -> Array:
    """Python's floats are float32 as in program text, but lose no digits beside a float64."""
    if isinstance(operand, np.ndarray):
        return operand
    if is_wide and not hasattr(operand, "dtype"):
        wide = constant_array(operand, "float64")
        if is_float(np.asarray(operand)):
            return wide
    return constant_array(operand, None)


@lru_cache(_COMPILED_KEPT)
def _compiled(
    kernel: Kernel,
    forms: tuple[tuple[tuple[int, ...], DType], ...],
    attributes: tuple[tuple[str, object], ...],
    _: str,
) -> Program:
    """The last argument, the attributes as text, tells 1 from 1.0 and 0.0 from -0.0."""
    with label("", source=f"the call of `{kernel.__name__}`"):
        params = [
            var(parameter.name, shape=[f"n{number}" for number in sizes], dtype=dtype)
            for parameter, (sizes, dtype) in zip(kernel._arguments, forms, strict=False)
        ]
        call = LoopKernel.__call__(kernel, *params, **dict(attributes))
        return VmOptions()(module(Function(params, call)), Limits())


def kernel(function: Callable[..., object] | str) -> Kernel:
    """Compile loops in Python syntax, from a function or from the text of one.

    Its positional parameters are tensors and its keyword-only ones attributes. It returns tensors
    made by `output_tensor`. Text holds only `def`s, of which the last is the kernel.
    """
    if isinstance(function, str):
        return kernel_from_text(function, Kernel)
    if not isinstance(function, FunctionType) or function.__code__.co_name == "<lambda>":
        raise ArgumentError(f"`tw.kernel` takes a function defined with `def`, found {function!r}")
    return Kernel(KernelSource.of(function))


Outputs = Declared | Callable[..., Declared]


@overload
def external(
    function: None = None, *, inputs: Declared = None, outputs: Outputs = 1, name: str | None = None
) -> Callable[[Callable[..., object]], ExternalFunction]: ...
@overload
def external(
    function: Callable[..., object] | str,
    *,
    inputs: Declared = None,
    outputs: Outputs = 1,
    name: str | None = None,
    library: str | os.PathLike[str] | ctypes.CDLL | None = None,
    attributes: Mapping[str, DType] | None = None,
) -> ExternalFunction: ...
def external(
    function: Callable[..., object] | str | None = None,
    *,
    inputs: Declared = None,
    outputs: Outputs = 1,
    name: str | None = None,
    library: str | os.PathLike[str] | ctypes.CDLL | None = None,
    attributes: Mapping[str, DType] | None = None,
) -> object:
    """Declare a function that takes its inputs and then its outputs, which it fills in.

    It is a Python function on arrays, or the name of a C function in `library` that takes
    `DLTensor` pointers. `inputs` and `outputs` are each a number or a list of types, and `outputs`
    may be a function from the inputs' types to those. A C function gets the `attributes` named, as
    scalar inputs of the given dtypes.
    """
    if isinstance(function, str) and library is not None:
        return CFunction(function, library, inputs, outputs, attributes or {}, name)
    if isinstance(function, str) or library is not None or attributes is not None:
        raise ArgumentError(
            "a C function is given by its name and its `library`",
            help="a Python function takes attributes as keyword-only parameters",
        )
    declare = partial(PythonFunction, inputs=inputs, outputs=outputs, name=name)
    return declare if function is None else declare(function)


def call_dps_packed(name: str, inputs: Sequence[ExprLike], result: TypeLike) -> Expr:
    """Build a call of the function registered as `name`, whose `result` is a tensor or a tuple."""
    type_ = as_type(result)
    parts = components(type_) if isinstance(type_, TupleType) else (type_,)
    tensors = [
        each for each in parts if isinstance(each, TensorType) and dims.ANY not in each.shape
    ]
    if not parts or len(tensors) != len(parts):
        raise ArgumentError(f"the result must be tensors whose sizes are stated, found {type_}")
    shapes, dtypes = [each.shape for each in tensors], [each.dtype for each in tensors]
    if isinstance(type_, TupleType):
        return op.call_dps_packed(inputs, func=name, shape=shapes, dtype=dtypes)
    return op.call_dps_packed(inputs, func=name, shape=shapes[0], dtype=dtypes[0])
