"""Holds each kernel to the types that inference found, since machine code would not notice."""

from collections.abc import Sequence

from twinvm.base.errors import CompileError, counted
from twinvm.ir.types import TensorType, TupleType, Type
from twinvm.vm.kernels.kernel import KernelCall


def buffer_types(call: KernelCall, declared: Sequence[TensorType]) -> list[TensorType]:
    """Types that a kernel declares, in terms of its caller's symbols."""
    if not call.kernel.dims:
        return list(declared)
    values = dict(zip(call.kernel.dims, call.dim_args, strict=True))
    return [type_.with_sizes(values) for type_ in declared]


def check_signature(call: KernelCall, result: Type) -> None:
    kernel = call.kernel
    results = result.fields if isinstance(result, TupleType) else (result,)
    if len(kernel.dims) != len(call.dim_args):
        raise _refusal(call, f"takes {len(kernel.dims)} sizes, but is given {len(call.dim_args)}")
    for role, declared, inferred in (
        ("input", kernel.inputs, [arg.type for arg in call.args]),
        ("output", kernel.outputs, results),
    ):
        if len(declared) != len(inferred):
            counts = counted(len(declared), role)
            raise _refusal(call, f"has {counts} where the program has {len(inferred)}")
        for index, (own, type_) in enumerate(
            zip(buffer_types(call, declared), inferred, strict=True)
        ):
            if own != type_:
                raise _refusal(call, f"has {own} as {role} {index} where the program has {type_}")


def _refusal(call: KernelCall, fault: str) -> CompileError:
    operators = ", ".join(f"`{origin}`" for origin in call.origins)
    return CompileError(f"the kernel `{call.kernel.name}` for {operators} {fault}", call.span)
