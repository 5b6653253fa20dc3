"""A closure's code: it unpacks itself and the run's arguments, and becomes its function."""

from twinvm.vm.llvm.text import pointer
from twinvm.vm.native.calls import Calls
from twinvm.vm.native.closures import take_apart
from twinvm.vm.native.functions import Surroundings
from twinvm.vm.native.writer import Definition, Writer, value_type


def entry_symbol(tag: int) -> str:
    return f"entry.{tag}"


def translate_entry(tag: int, around: Surroundings) -> Definition:
    entry, writer = around.interface.entries[tag], Writer(around.shared)
    calls, closure = Calls(writer, around.machine), pointer("%closure")
    passed = around.program.functions[entry.function].params[len(entry.captures) :]
    args = calls.get_arguments([value_type(param.type) for param in passed])
    params, sizes = take_apart(closure, tag, entry, args, writer)
    calls.tail_call(writer.use(around.symbols[entry.function]), params + sizes)
    return writer.finish(entry_symbol(tag), [closure])
