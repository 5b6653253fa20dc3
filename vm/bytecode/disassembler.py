"""Bytecode as text, for people to read. Its form follows from each instruction's declaration."""

import json
from collections.abc import Iterator

from twinvm.base.source import NOWHERE
from twinvm.ir.dtypes import Array
from twinvm.ir.symbol_names import shown
from twinvm.ir.types import display_name
from twinvm.vm.bytecode.instructions import Instruction, Label, mnemonic
from twinvm.vm.bytecode.operands import Register, Role, is_counted
from twinvm.vm.bytecode.program import Bytecode, Function

_COMMENT_COLUMN = 72
_MOST_ELEMENTS_SHOWN = 4


def disassemble(program: Bytecode) -> str:
    functions = ("\n".join(_lines(each, program)) for each in program.functions.values())
    return "\n\n".join(functions) + "\n"


def instruction_text(instruction: Instruction, program: Bytecode) -> str:
    """Such as `r3: int32 = get_field r1 index=0 tag=0`. What it gives values to comes first."""
    if isinstance(instruction, Label):
        return f"L{instruction.number}:"
    results = [*map(_declared, defined_by(instruction)), *instruction.operands(Role.BIND)]
    operands = [
        _operand_text(name, role, getattr(instruction, name), program)
        for name, role in instruction.roles.items()
        if role not in (Role.DEFINE, Role.BIND)
    ]
    text = " ".join([mnemonic(type(instruction)), *filter(None, operands)])
    return f"{', '.join(results)} = {text}" if results else text


def defined_by(instruction: Instruction) -> list[Register]:
    written = instruction.operands(Role.WRITE_BUFFER)
    return [*instruction.operands(Role.DEFINE), *(r for r in written if not is_counted(r.type))]


def _lines(function: Function, program: Bytecode) -> Iterator[str]:
    symbols = f"[{', '.join(map(shown, function.dim_params))}]" if function.dim_params else ""
    params = ", ".join(map(_declared, function.params))
    yield f"function {_function_name(function.name)}{symbols}({params}) -> {function.result_type}"
    for pc, instruction in enumerate(function.code):
        indent = "" if isinstance(instruction, Label) else "  "
        line, span = f"{pc:4} {indent}{instruction_text(instruction, program)}", instruction.span
        yield line if span == NOWHERE else f"{line:{_COMMENT_COLUMN}}  // {_printable(str(span))}"


def _operand_text(name: str, role: Role | None, value: object, program: Bytecode) -> str:
    if isinstance(value, tuple):
        listed = ", ".join(_item_text(item, role) for item in value)
        return f"{name}=({listed})" if value else ""
    match name, value:
        case "constant", int(index) if index < len(program.constants):
            return _constant_text(index, program.constants[index])
        case "kernel", int(index) if index < len(program.kernels):
            return program.kernels[index].name
        case "external", int(index) if index < len(program.externals):
            return json.dumps(program.externals[index].name)
        case "function", str(function):
            return _function_name(function)
        case _, type():
            return value.__name__
    is_plain = isinstance(value, Register) or role is Role.TARGET
    return _item_text(value, role) if is_plain else f"{name}={value}"


def _item_text(item: object, role: Role | None) -> str:
    if isinstance(item, str):
        return json.dumps(item)
    return f"L{item}" if role is Role.TARGET else str(item)


def _constant_text(index: int, value: Array) -> str:
    if value.size > _MOST_ELEMENTS_SHOWN:
        return f"#{index}"
    return f"#{index} [{', '.join(map(str, value.flat))}]"


def _declared(register: Register) -> str:
    hint = f" %{_printable(register.name)}" if register.name else ""
    return f"{register}{hint}: {register.type}"


def _function_name(name: str) -> str:
    return "@" + _printable(display_name(name))


def _printable(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)
