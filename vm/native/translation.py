"""A whole program as LLVM text: in units to compile apart, or in one piece."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import attrs

from twinvm.vm.boundary.failures import Site
from twinvm.vm.boundary.interface import Interface, interface_of
from twinvm.vm.boundary.tier import StackNeeds
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.kernels.emit.code import (
    RUNTIME_FOR_KERNELS,
    KernelCode,
    kernel_code,
    kernel_units,
    subroutine_definitions,
)
from twinvm.vm.llvm.batch import compile_units
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.llvm.objects import Effort, Unit
from twinvm.vm.native.entries import entry_symbol, translate_entry
from twinvm.vm.native.functions import Surroundings, translate_function
from twinvm.vm.native.heat import repeating_functions
from twinvm.vm.native.image import Image
from twinvm.vm.native.writer import Definition, Shared
from twinvm.vm.runtime.source import INLINED, runtime_text

_MOST_OPTIMIZED = 3000
"""Instructions in a function. Beyond this, LLVM's optimiser would take more than linear time."""

_EXPORTED = re.compile(r"^define (\w+ @tw_.*) \{$", re.MULTILINE)
_RUNTIME = (
    *RUNTIME_FOR_KERNELS,
    "declare noalias ptr @tw_allocate_fresh(ptr, i64, i64) cold nounwind",
    "declare void @tw_free_large(ptr, ptr) cold nounwind",
    "declare i64 @tw_bytes_of(ptr, i64, ptr, i64) nounwind",
    "declare void @tw_free(ptr, ptr) nounwind",
    "declare void @tw_share_children(ptr, ptr) nounwind",
    "declare ptr @tw_new_alias(ptr, i64, ptr, i64, ptr) nounwind",
    "declare ptr @tw_recall(ptr, ptr, ptr) nounwind",
    "declare ptr @tw_begin_once(ptr, ptr) nounwind",
    "declare ptr @tw_end_once(ptr, ptr, ptr, ptr) nounwind",
    "declare ptr @tw_append(ptr, i64, ptr, i64, i64, ptr, ptr) nounwind",
    "declare ptr @tw_compact(ptr, i64, i64, ptr) nounwind",
    "declare i64 @tw_extent(ptr, i64) nounwind",
    "declare void @tw_fail(ptr, i32, i64) cold nounwind",
    "declare i32 @tw_check_entry(ptr, i64, ptr) cold nounwind",
    "declare i32 @tw_host_external(ptr, i64) nounwind",
    "declare void @tw_reset_float_mode() nounwind",
    "declare void @tw_normalize_bools(ptr, i64) nounwind",
)


@attrs.frozen(eq=False, repr=False)
class Translation:
    machine: Machine
    interface: Interface
    sites: tuple[Site, ...]
    stack_needs: StackNeeds
    kernels: list[KernelCode]
    _definitions: Mapping[Effort, Sequence[Definition]]
    _entries: Collection[str]
    _data: Mapping[str, str]

    def units(self) -> list[Unit]:
        """Linked with each other and the runtime, they export `entry_symbol(tag)` for each tag."""
        called = (code for code in self.kernels if not code.kernel.is_small)
        groups = [effort for effort, group in self._definitions.items() if group]
        return [*map(self._unit, groups), *kernel_units(called)]

    def compile(self, adapt: Callable[[Unit], Unit] = lambda unit: unit) -> Image:
        objects = tuple(compile_units(list(map(adapt, self.units())), self.machine))
        entries = {tag: entry_symbol(tag) for tag in self.interface.entries}
        return Image(objects, entries, self.interface, self.sites, self.stack_needs)

    def whole_text(self) -> str:
        """Every function and kernel, all internal, to follow the runtime's text in one module."""
        lines = [
            *self._data.values(),
            *(each.text("internal") for group in self._definitions.values() for each in group),
            *(code.definitions("internal") for code in self.kernels),
            *subroutine_definitions(self.kernels, "internal"),
        ]
        return "\n".join(lines)

    def _unit(self, effort: Effort) -> Unit:
        own = self._definitions[effort]
        others = [d for key, group in self._definitions.items() if key != effort for d in group]
        exported = set(self._entries).union(*(each.uses for each in others))
        used = set[str]().union(*(each.uses for each in own))
        lines = [
            *_RUNTIME,
            runtime_text(INLINED, self.machine),
            _making(self.machine, effort),
            *(each.declaration for each in others if each.symbol in used),
            *(text for symbol, text in self._data.items() if symbol in used),
            *(each.text("" if each.symbol in exported else "internal") for each in own),
            *(_inlined_if_small(code) for code in self.kernels if code.symbol in used),
        ]
        return Unit("\n".join(lines), effort)


@cache
def _making(machine: Machine, effort: Effort) -> str:
    """The functions that make values: to inline if LLVM optimises, or else to call."""
    text = runtime_text(("making",), machine)
    if effort is Effort.LEAST:
        return "\n".join(f"declare {heading}" for heading in _EXPORTED.findall(text))
    return _EXPORTED.sub(r"define available_externally \1 alwaysinline {", text)


def _inlined_if_small(code: KernelCode) -> str:
    return code.definitions("internal") if code.kernel.is_small else code.declaration


def translate(program: Bytecode, machine: Machine) -> Translation:
    interface, shared = interface_of(program), Shared()
    codes = list(map(kernel_code, program.kernels))
    symbols = {name: f"function.{index}" for index, name in enumerate(program.functions)}
    around = Surroundings(program, machine, interface, codes, symbols, shared)
    repeating = repeating_functions(program)

    def effort(name: str) -> Effort:
        is_worth_it = name in repeating and len(program.functions[name].code) <= _MOST_OPTIMIZED
        return Effort.NORMAL if is_worth_it else Effort.LEAST

    definitions: dict[Effort, list[Definition]] = {Effort.LEAST: [], Effort.NORMAL: []}
    for name, function in program.functions.items():
        definitions[effort(name)] += translate_function(function, around)
    entries = {tag: translate_entry(tag, around) for tag in interface.entries}
    for tag, definition in entries.items():
        definitions[effort(interface.entries[tag].function)].append(definition)

    # No line of text makes more than one value, and so more than one slot to keep it in.
    lines = sum(each.body.count("\n") for group in definitions.values() for each in group)
    per_call = max((_frame_bytes(program, name, effort(name)) for name in repeating), default=0)
    return Translation(
        machine,
        interface,
        tuple(shared.sites),
        StackNeeds(shared.argument_words, 16 * lines, per_call),
        list(dict.fromkeys(codes)),
        definitions,
        {each.symbol for each in entries.values()},
        shared.data,
    )


def _frame_bytes(program: Bytecode, name: str, effort: Effort) -> int:
    """A generous estimate of the stack that a function holds while it waits for a call."""
    function = program.functions[name]
    if not any(isinstance(each, op.Call | op.CallClosure) for each in function.code):
        return 0
    per_instruction = 64 if effort is Effort.LEAST else 8
    return 128 + per_instruction * len(function.code) + 16 * len(function.params)
