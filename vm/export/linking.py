"""Joins pieces of LLVM text into one module that defines only the symbols that C is to see."""

from collections.abc import Container, Iterable, Mapping, Sequence

import llvmlite.binding as llvm

from twinvm.base.errors import InternalError
from twinvm.ir.dtypes import Array
from twinvm.vm.llvm.text import byte_array

ENTRY = "export.entry"
"""What the pieces call the function that C will see."""


def constant_symbol(number: int) -> str:
    return f"@export.constant.{number}"


def declare_constants(constants: Sequence[Array]) -> list[str]:
    return [f"{constant_symbol(number)} = external constant i8" for number in range(len(constants))]


def link(
    pieces: Iterable[str],
    constants: Sequence[Array],
    alignment: int,
    symbols: Mapping[str, str],
    kept_apart: Container[str],
) -> str:
    """All but `symbols`, which are renamed, becomes internal, so exports can share a program.

    LLVM would then inline whatever has one caller, so the functions `kept_apart` are marked.
    """
    with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
        try:
            for piece in pieces:
                module.link_in(llvm.parse_assembly(piece, context))
        except RuntimeError as error:
            raise InternalError(f"the exported LLVM text is malformed: {error}") from None
        for function in module.functions:
            if function.name in kept_apart:
                function.add_function_attribute("noinline")
        public = {symbol: module.get_function(name) for name, symbol in symbols.items()}
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name not in symbols:
                value.linkage = "internal"
                value.name = f"twinvm.{value.name}"
        for symbol, function in public.items():
            function.name = symbol
        lines = str(module).splitlines()
    # The constants join last: LLVM would only be printing and parsing them once more.
    declared = set(declare_constants(constants))
    lines = [line for line in lines if line not in declared]
    for number, array in enumerate(constants):
        definition = f"{byte_array(array.tobytes())}, align {alignment}"
        lines.append(f"{constant_symbol(number)} = private constant {definition}")
    return "\n".join(lines)
