"""The LLVM text of any function: the native tier's own code and runtime, behind an entry for C."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import attrs

from twinvm.base.search import reachable
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array
from twinvm.ir.types import AdtType, TensorType, Type, erased
from twinvm.ir.values.limits import Limits
from twinvm.vm.boundary.settings import stack_settings
from twinvm.vm.bytecode.records import Record
from twinvm.vm.export.flatten import Flattened
from twinvm.vm.export.linking import ENTRY, constant_symbol, declare_constants
from twinvm.vm.export.ports import DataPort, TensorPort
from twinvm.vm.export.status import Status, status_of
from twinvm.vm.llvm.text import CONTEXT, NULL, FunctionText, Reg, integer, listed, pointer
from twinvm.vm.native.entries import entry_symbol
from twinvm.vm.native.translation import Translation
from twinvm.vm.runtime import layout
from twinvm.vm.runtime.run import bits_of
from twinvm.vm.runtime.source import HOSTED, expand, field, platform_parts, runtime_text

_LARGEST_STACK = 4 << 30

_SUPPORT = """
define i32 @{entry}({params}) nounwind {{
  %context = alloca [$Context x i8], align 16
  call void @llvm.memset.p0.i64(ptr %context, i8 0, i64 $Context, i1 false)
  %status = call i32 @export.run({args})
  call void @tw_end(ptr %context)
  call void @tw_drop_stack(ptr %context)
  ret i32 %status
}}

; Why a run ended early. An export has no limit on time or memory, and no host to raise anything.
define internal i32 @export.cause(ptr %context) cold nounwind {{
  %status = load i32, ptr %context->status
  switch i32 %status, label %memory [ i32 $FAILED, label %failed  i32 $TOO_DEEP, label %depth ]
failed:
  %site = load i64, ptr %context->site
  %place = getelementptr i32, ptr @export.statuses, i64 %site
  %cause = load i32, ptr %place
  ret i32 %cause
depth:
  ret i32 {too_deep}
memory:
  ret i32 {out_of_memory}
}}
"""


@attrs.frozen
class HostedWriter:
    function: Flattened
    translation: Translation

    def pieces(self, threads: int) -> list[str]:
        machine = self.translation.machine
        params = list(self._parameters())
        support = _SUPPORT.format(
            entry=ENTRY,
            params=listed(params),
            args=listed([CONTEXT, *params]),
            too_deep=Status.TOO_DEEP.value,
            out_of_memory=Status.OUT_OF_MEMORY.value,
        )
        heading = f"internal i32 @export.run({listed([CONTEXT, *params])}) nounwind"
        run = self._run().definition(heading)
        own = expand("\n".join([support, *self._tables(threads), *self._layouts(), run]), machine)
        runtime = runtime_text((*HOSTED, "kept", *platform_parts(machine)), machine)
        return [runtime + own + self.translation.whole_text()]

    def _parameters(self) -> Iterator[Reg]:
        for kind, ports in (("input", self.function.inputs), ("output", self.function.outputs)):
            for number, port in enumerate(ports):
                yield (data := pointer(f"%{kind}{number}"))
                if isinstance(port, TensorPort) and not port.is_static:
                    yield _shape_of(data)

    def _tables(self, threads: int) -> Iterator[str]:
        interface = self.translation.interface
        yield from declare_constants(interface.constants)
        for number, array in enumerate(interface.constants):
            if array.ndim:
                header = ["i32 $IMMORTAL", "i32 $BORROWS_ELEMENTS", "i32 0", "i32 0", "ptr null"]
                fields = [
                    *header,
                    f"ptr {constant_symbol(number)}",
                    *map(str, map(integer, array.shape)),
                ]
                yield _structure(f"export.tensor.{number}", fields)
        yield _structure(
            "export.constants", [_word(*each) for each in enumerate(interface.constants)]
        )
        entries = [f"ptr @{entry_symbol(tag)}" for tag in interface.entries]
        yield _structure("export.entries", ["ptr null", *entries])
        statuses = [f"i32 {status_of(site.error).value}" for site in self.translation.sites]
        yield _structure("export.statuses", statuses)
        tag = interface.tag(self.function.entry)
        yield _structure("export.closure", ["i32 $IMMORTAL", f"i32 {tag}", "i32 0", "i32 0"])
        depth = Limits().depth
        numbers = {
            "threads": threads,
            "memory_limit": 1 << 62,
            "depth_limit": depth,
            "poison": layout.NO_POISON,
            **stack_settings(self.translation.stack_needs, depth, _LARGEST_STACK),
        }
        settings = [
            f"ptr @export.{name}"
            if name in ("entries", "constants")
            else f"i64 {numbers.get(name, 0)}"
            for name, *_ in layout.Settings._fields_
        ]
        yield _structure("export.settings", settings)

    @cached_property
    def _layout_names(self) -> dict[Type, str]:
        """For every type inside the results that C is given pointers to."""

        def children(type_: Type) -> list[Type]:
            return [child for record in self._records(type_) for child in _children(record)]

        roots = [erased(port.type) for port in self.function.outputs if isinstance(port, DataPort)]
        return {each: f"export.layout.{n}" for n, each in enumerate(reachable(roots, children))}

    def _layouts(self) -> Iterator[str]:
        """As `kept.ll` reads them."""
        names = self._layout_names
        for type_, name in names.items():
            if isinstance(type_, TensorType):
                yield _structure(name, [f"i64 {dtypes.itemsize(type_.dtype)}", f"i64 {type_.rank}"])
                continue
            rows = {f"{name}.{tag}": record for tag, record in enumerate(self._records(type_))}
            yield _structure(name, ["i64 0", *(f"ptr @{row}" for row in rows)])
            for row, record in rows.items():
                children = (f"ptr @{names[child]}" for child in _children(record))
                yield _structure(row, [f"i64 {len(record.fields)}", *children])

    def _records(self, type_: Type) -> list[Record]:
        """One for each tag."""
        interface = self.translation.interface
        if isinstance(type_, AdtType):
            tags = range(len(interface.types[type_.name].constructors))
            return [interface.records.of(type_, tag) for tag in tags]
        return [] if isinstance(type_, TensorType) else [interface.records.of(type_)]

    def _run(self) -> FunctionText:
        text, function = FunctionText(), self.function
        outputs = {pointer(f"%output{n}"): port for n, port in enumerate(function.outputs)}
        allocated = {output: port for output, port in outputs.items() if not port.is_static}

        def call_runtime(name: str, *symbols: str) -> None:
            status = text.call(name, [CONTEXT, *(pointer(f"@{each}") for each in symbols)], "i32")
            text.leave_if(text.compare("icmp ne", status, layout.Status.OK.value), "ended")

        for output in allocated:
            text.store(NULL, output)
        call_runtime("tw_begin", "export.settings")
        arguments = text.load("ptr", field(CONTEXT, "arguments"))
        for number, port in enumerate(function.inputs):
            given, word = pointer(f"%input{number}"), text.at(arguments, number, "i64")
            if isinstance(port, TensorPort):
                _pass_in(text, port, given, word)
                continue
            with text.failing_if(text.compare("icmp eq", given, NULL)):
                text.ret(integer(Status.NULL_VALUE, "i32"))
            text.store(given, word)
        entry = entry_symbol(self.translation.interface.tag(function.entry))
        call_runtime("tw_run", entry, "export.closure")
        words = field(text.load("ptr", field(CONTEXT, "result")), "words")
        record = Record.of([port.type for port in function.outputs])
        for (output, port), position in zip(outputs.items(), record.positions, strict=True):
            word = text.at(words, position, "i64")
            if isinstance(port, TensorPort):
                _pass_out(text, port, word, output)
                continue
            text.store(text.load("ptr", word), output)
            its_layout = pointer(f"@{self._layout_names[erased(port.type)]}")
            is_kept = text.call("keep_result", [CONTEXT, output, its_layout], "i1")
            text.leave_if(text.compare("icmp eq", is_kept, 0), "refused")
        text.ret(integer(Status.OK, "i32"))

        text.start("ended")
        text.ret(text.call("export.cause", [CONTEXT], "i32"))
        text.start("misfit")
        text.ret(integer(Status.SHAPE_ERROR, "i32"))
        text.start("refused")
        for output, port in allocated.items():
            text.call(
                "tw_let_go" if isinstance(port, DataPort) else "free", [text.load("ptr", output)]
            )
            text.store(NULL, output)
        text.ret(integer(Status.OUT_OF_MEMORY, "i32"))
        return text


def _children(record: Record) -> list[Type]:
    return [erased(record.fields[index]) for index in record.order[: record.children]]


def _pass_in(text: FunctionText, port: TensorPort, data: Reg, word: Reg) -> None:
    type_ = port.type
    if not type_.shape:
        text.copy(word, data, integer(dtypes.itemsize(type_.dtype)))
        return
    shape = text.alloca(f"[{type_.rank} x i64]") if port.is_static else _shape_of(data)
    for axis, stated in enumerate(type_.shape):
        size = text.at(shape, axis, "i64")
        if not isinstance(stated, int):
            text.leave_if(text.compare("icmp slt", text.load("i64", size), 0), "misfit")
        elif port.is_static:
            text.store(integer(stated), size)
        else:
            text.leave_if(text.compare("icmp ne", text.load("i64", size), stated), "misfit")
    tensor = text.call("tw_borrow", [CONTEXT, integer(type_.rank), shape, data], "ptr")
    text.leave_if(text.compare("icmp eq", tensor, NULL), "ended")
    text.store(tensor, word)


def _pass_out(text: FunctionText, port: TensorPort, word: Reg, output: Reg) -> None:
    rank, item_size = port.type.rank, integer(dtypes.itemsize(port.type.dtype))
    if not rank:
        text.copy(output, word, item_size)
        return
    tensor = text.load("ptr", word)
    shape = field(tensor, "shape")
    size = text.call("bytes_of", [CONTEXT, integer(rank), shape, item_size], "i64")
    if port.is_static:
        text.call("copy_elements", [output, tensor, size])
        return
    copy = text.call("malloc", [text.overloaded("umax", size, integer(1))], "ptr")
    text.leave_if(text.compare("icmp eq", copy, NULL), "refused")
    text.store(copy, output)
    text.call("copy_elements", [copy, tensor, size])
    text.copy(_shape_of(output), shape, integer(layout.WORD * rank))


def _shape_of(parameter: Reg) -> Reg:
    """The parameter that follows one whose shape is not static."""
    return pointer(f"{parameter.name}.shape")


def _word(number: int, constant: Array) -> str:
    return f"ptr @export.tensor.{number}" if constant.ndim else f"i64 u0x{bits_of(constant):X}"


def _structure(name: str, fields: Sequence[str]) -> str:
    types = ", ".join(field.partition(" ")[0] for field in fields)
    return f"@{name} = internal constant {{{types}}} {{{', '.join(fields)}}}, align 8"
