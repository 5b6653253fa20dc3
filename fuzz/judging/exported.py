"""Runs exported functions as their users do: linked into a C program."""

import io
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from twinvm.base.errors import InternalError, LimitError, RunError
from twinvm.fuzz.judging.c_values import (
    assembled,
    decoded,
    encoded,
    read,
    readers_and_writers,
    spread_out,
)
from twinvm.ir import dtypes
from twinvm.ir.module import Module
from twinvm.ir.nodes import holds_function
from twinvm.ir.ops.custom_calls import ExternalCall
from twinvm.ir.types import TupleType, components
from twinvm.ir.values.data import Value
from twinvm.ir.values.descent import descend
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.signature import Arguments, Signature
from twinvm.ir.walk import all_bindings
from twinvm.vm.export.exporter import Export, export_function
from twinvm.vm.export.flatten import SIZE
from twinvm.vm.export.ports import DataPort
from twinvm.vm.export.status import FAILURES, Status
from twinvm.vm.options import VmOptions

Call: TypeAlias = tuple[Export, Sequence[Value]]
Reply: TypeAlias = tuple[Status, tuple[Value, ...] | None]

_SUPPORT = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each buffer is a block of its own, of just the right size, for a sanitizer to watch. */
void *fresh(size_t size) { return memset(malloc(size + !size), 0xA5, size); }
void *given(size_t size) {
    void *memory = fresh(size);
    if (fread(memory, 1, size, stdin) != size) abort();
    return memory;
}
void show(const void *memory, size_t size) { fwrite(memory, 1, size, stdout); }
size_t count(const int64_t *shape, int rank) {
    return rank ? *shape * count(shape + 1, rank - 1) : 1;
}
"""


@cache
def has_c_compiler() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            run_in_c([], Path(folder))
        except (OSError, InternalError):
            return False
    return True


def can_export(expanded: Module) -> bool:
    """Whether C can call its `@main`. It is given with its operators expanded."""
    main = expanded.functions["main"].type
    bindings = (each for f in expanded.functions.values() for each in all_bindings(f.body))
    calls_out = any(isinstance(each.value, ExternalCall) for each in bindings)
    return not calls_out and not holds_function(expanded.types, TupleType(components(main)))


def as_c_tells_it(status: Status) -> RunError:
    """C learns the class of a failure, and not its place."""
    error = next((each for each, code in FAILURES.items() if code is status), RunError)
    return error(status.name)


class ExportedProgram(Program):
    def __init__(self, module: Module, options: VmOptions) -> None:
        super().__init__(module)
        if not has_c_compiler():
            raise LimitError("there is no C compiler")
        self._options = options

    def _callee(self, name: str, signature: Signature) -> Callee:
        options = self._options
        export = export_function(
            self.module,
            "fuzzed",
            function=name,
            target=options.target,
            opt_level=options.opt_level,
            threads=options.threads or 1,
        )

        def invoke(arguments: Arguments) -> Value:
            with tempfile.TemporaryDirectory(prefix="twinvm-fuzz-") as folder:
                call = export, port_values(export, signature, arguments)
                ((status, outputs),) = run_in_c([call], Path(folder))
            if outputs is None:
                raise as_c_tells_it(status)
            return assembled(export.spreader, signature.result, iter(outputs))

        return Callee(signature, invoke)


def port_values(export: Export, signature: Signature, arguments: Arguments) -> list[Value]:
    """What goes through each of an export's inputs."""
    values = spread_out(export.spreader, arguments.values, signature.type.params)
    symbols = (port.path.removeprefix(SIZE) for port in export.inputs[len(values) :])
    return [*values, *(np.array(arguments.symbols[name], np.int64) for name in symbols)]


def run_in_c(
    calls: Sequence[Call],
    folder: Path,
    compiler: Sequence[str] = ("cc",),
    runner: Sequence[str] = (),
    seconds: float = 60,
) -> list[Reply]:
    """The status and the outputs of each call, made by one program that is built in `folder`."""
    exports = {export.name: export for export, _ in calls}
    for name, export in exports.items():
        (folder / f"{name}.h").write_text(export.header)
        (folder / f"{name}.o").write_bytes(export.object_code)
    includes = "".join(f'#include "{name}.h"\n' for name in exports)
    body = "".join(f"{{\n{_call_text(*call)}\n}}\n" for call in calls)
    support = _SUPPORT + "".join(map(readers_and_writers, exports.values()))
    source = f"#include <stdint.h>\n{includes}{support}\nint main(void) {{\n{body}}}\n"
    (folder / "driver.c").write_text(source)

    def run(command: Sequence[str], given: bytes | None = None) -> bytes:
        done = subprocess.run(
            command, cwd=folder, input=given, capture_output=True, timeout=seconds
        )
        if done.returncode or (done.stderr and given is not None):
            complaint = done.stderr.decode(errors="replace")
            raise InternalError(f"`{command[0]}` ended with {done.returncode}: {complaint}")
        return done.stdout

    objects = [f"{name}.o" for name in exports]
    run([*compiler, "driver.c", *objects, "-lm", "-lpthread", "-o", "driver"])
    given = b"".join(piece for call in calls for piece in _given(*call))
    shown = io.BytesIO(run([*runner, "./driver"], given))
    return [_reply(export, shown) for export, _ in calls]


def _call_text(export: Export, inputs: Sequence[Value]) -> str:
    """Untyped pointers fit any prototype, so the header's types have tests of their own."""
    before, args, shows, releases = [], [], [], []

    def buffer(name: str, value: str, release: str = "free") -> str:
        before.append(f"void *{name} = {value};")
        releases.append(f"{release}({name});")
        return name

    for index, (port, array) in enumerate(zip(export.inputs, inputs, strict=True)):
        if isinstance(port, DataPort):
            given = f"given_{export.data_types[port.c_type].name}()"
            args.append(buffer(f"in{index}", given, f"{export.name}_release"))
            continue
        args.append(buffer(f"in{index}", f"given({array.nbytes})"))
        if not port.is_static:
            args.append(f"(int64_t[]){{{', '.join(map(str, array.shape))}}}")
    for index, port in enumerate(export.outputs):
        name = f"out{index}"
        if isinstance(port, DataPort):
            args.append(f"(void *)&{buffer(name, 'NULL', f'{export.name}_release')}")
            shows.append(f"show_{export.data_types[port.c_type].name}({name});")
            continue
        rank, item = port.type.rank, dtypes.itemsize(port.type.dtype)
        if port.is_static:
            args.append(buffer(name, f"fresh({port.type.size * item})"))
            shows.append(f"show({name}, {port.type.size * item});")
        else:
            shape = buffer(f"shape{index}", f"fresh({8 * rank})")
            args += [f"(void *)&{buffer(name, 'NULL')}", shape]
            shows.append(f"show({shape}, {8 * rank});")
            shows.append(f"show({name}, count({shape}, {rank}) * {item});")
    if export.workspace_size is not None:
        workspace = buffer("workspace", f"fresh({export.name.upper()}_WORKSPACE_SIZE + 1)")
        args.append(f"(char *){workspace} + 1")
    call = f"int32_t status = {export.name}_run({', '.join(args)}); show(&status, 4);"
    after = [f"if (!status) {{ {' '.join(shows)} }}", *releases]
    return "\n".join([*before, call, *after])


def _given(export: Export, inputs: Sequence[Value]) -> Iterator[bytes]:
    for port, value in zip(export.inputs, inputs, strict=True):
        yield from encoded(export, port, value) if isinstance(port, DataPort) else [value.tobytes()]


def _reply(export: Export, shown: io.BytesIO) -> Reply:
    status = Status(read(shown, "int32", ()).item())
    if status:
        return status, None
    return status, tuple(descend(decoded(export, port, shown)) for port in export.outputs)
