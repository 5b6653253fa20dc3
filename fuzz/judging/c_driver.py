"""A C program that calls exported functions, on the arguments that it reads from its input.

It keeps to what docs/exporting.md promises, so it does not build if a header breaks a promise.
"""

import io
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

import attrs
import numpy as np

from twinvm.base.errors import InternalError
from twinvm.fuzz.judging.c_values import (
    byte_count,
    decoded,
    element_type,
    encoded,
    read,
    readers_and_writers,
)
from twinvm.ir.values.data import Value
from twinvm.ir.values.descent import descend
from twinvm.vm.export.exporter import Export
from twinvm.vm.export.ports import DataPort, TensorPort
from twinvm.vm.export.status import Status

Call: TypeAlias = tuple[Export, Sequence[Value]]
Reply: TypeAlias = tuple[Status, tuple[Value, ...] | None]

_STATUSES = (
    *("OK", "SHAPE_ERROR", "BOUNDS_ERROR", "MATCH_ERROR"),
    *("RUN_ERROR", "TOO_DEEP", "OUT_OF_MEMORY", "NULL_VALUE"),
)
_COUNT = re.compile(r"#define (\w+_COUNT) ")
_UNSET = "(void *)1"
"""A call must set each pointer that it gives, even when it fails. Otherwise freeing it crashes."""
_SUPPORT = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILL = 0xA5, MARGIN = 64 };
void *fresh(size_t size) { return memset(malloc(size + MARGIN), FILL, size + MARGIN); }
void release(void *memory, size_t size) {
    for (int at = 0; at < MARGIN; at++)
        if (((unsigned char *)memory)[size + at] != FILL) {
            fputs("the call wrote outside a buffer", stderr);
            exit(1);
        }
    free(memory);
}
/* An input is a block of just the right size, for a sanitizer to watch. */
void *given(size_t size) {
    void *memory = memset(malloc(size + !size), FILL, size);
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
            Driver.built([], Path(folder)).run([])
        except (OSError, InternalError):
            return False
    return True


@attrs.frozen
class Driver:
    names: list[str]
    folder: Path
    seconds: float

    @staticmethod
    def built(
        exports: Sequence[Export],
        folder: Path,
        compiler: Sequence[str] = ("cc", "-Werror"),
        seconds: float = 60,
        more: str = "",
    ) -> "Driver":
        """`more` is further C, which may use the headers and this program's own functions."""
        by_name = {export.name: export for export in exports}
        for name, export in by_name.items():
            (folder / f"{name}.h").write_text(export.header)
            (folder / f"{name}.o").write_bytes(export.object_code)
        includes = "".join(f'#include "{name}.h"\n' for name in by_name)
        cases = "".join(
            f"case {number}: {{\n{_call_text(export)}\n}} break;\n"
            for number, export in enumerate(by_name.values())
        )
        loop = f"while (fread(&which, 8, 1, stdin)) switch (which) {{\n{cases}default: abort(); }}"
        support = _SUPPORT + "".join(map(readers_and_writers, by_name.values())) + more
        source = f"{includes}{support}\nint main(void) {{\nint64_t which;\n{loop}\n}}\n"
        (folder / "driver.c").write_text(source)
        driver, objects = Driver(list(by_name), folder, seconds), [f"{n}.o" for n in by_name]
        driver._output_of([*compiler, "driver.c", *objects, "-lm", "-lpthread", "-o", "driver"])
        return driver

    def run(self, calls: Sequence[Call], runner: Sequence[str] = ()) -> list[Reply]:
        given = []
        for export, inputs in calls:
            given.append(np.int64(self.names.index(export.name)).tobytes())
            for port, value in zip(export.inputs, inputs, strict=True):
                given += encoded(export, port, value)
        shown = io.BytesIO(self._output_of([*runner, "./driver"], b"".join(given)))
        return [_reply(export, shown) for export, _ in calls]

    def _output_of(self, command: Sequence[str], given: bytes | None = None) -> bytes:
        done = subprocess.run(
            command, cwd=self.folder, input=given, capture_output=True, timeout=self.seconds
        )
        if done.returncode or (done.stderr and given is not None):
            complaint = done.stderr.decode(errors="replace")
            raise InternalError(f"`{command[0]}` ended with {done.returncode}: {complaint}")
        return done.stdout


def _call_text(export: Export) -> str:
    before, args, shows, after = [], [], [], []
    prefix = export.name.upper()

    def fresh(declaration: str, name: str, size: object) -> str:
        before.append(f"{declaration} *{name} = fresh({size});")
        after.append(f"release({name}, {size});")
        return name

    for index, port in enumerate(export.inputs):
        name, shape = f"in{index}", f"shape_of_in{index}"
        if isinstance(port, DataPort):
            type_ = export.data_types[port.c_type].name
            before.append(f"{type_} *{name} = given_{type_}();")
            args.append(name)
            after.append(f"{export.name}_release({name});")
            continue
        args += [name] if port.is_static else [name, shape]
        if not port.is_static:
            before.append(f"const int64_t *{shape} = given({8 * port.type.rank});")
            after.append(f"free((void *){shape});")
        before.append(f"const {element_type(port)} *{name} = given({byte_count(port, shape)});")
        after.append(f"free((void *){name});")
    for index, port in enumerate(export.outputs):
        name, shape = f"out{index}", f"shape_of_out{index}"
        if isinstance(port, DataPort):
            type_ = export.data_types[port.c_type].name
            before.append(f"{type_} *{name} = {_UNSET};")
            args.append(f"&{name}")
            shows.append(f"show_{type_}({name});")
            after.append(f"{export.name}_release({name});")
            continue
        if port.is_static:
            args.append(fresh(element_type(port), name, byte_count(port, shape)))
        else:
            before.append(f"{element_type(port)} *{name} = {_UNSET};")
            after.append(f"free({name});")
            args += [f"&{name}", fresh("int64_t", shape, 8 * port.type.rank)]
            shows.append(f"show({shape}, {8 * port.type.rank});")
        shows.append(f"show({name}, {byte_count(port, shape)});")
    ports = (*export.inputs, *export.outputs)
    sizes = [each.type.size for each in ports if isinstance(each, TensorPort) and each.is_static]
    for macro, size in zip(_COUNT.findall(export.header), sizes, strict=True):
        before.append(f'_Static_assert({macro} == {size}, "a count is wrong");')
    if export.workspace_size is not None:
        args.append(fresh("char", "workspace", f"{prefix}_WORKSPACE_SIZE + 1") + " + 1")
    cases = (f"case {prefix}_{name}: status = {n}; break;" for n, name in enumerate(_STATUSES))
    call = [
        f"int32_t returned = {export.name}_run({', '.join(args)}), status;",
        f"switch (returned) {{ {' '.join(cases)} default: abort(); }}",
        f"show(&status, 4); if (!returned) {{ {' '.join(shows)} }}",
    ]
    return "\n".join([*before, *call, *after])


def _reply(export: Export, shown: io.BytesIO) -> Reply:
    status = Status[_STATUSES[read(shown, "int32", ()).item()]]
    if status is not Status.OK:
        return status, None
    return status, tuple(descend(decoded(export, port, shown)) for port in export.outputs)
