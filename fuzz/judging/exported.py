"""Runs exported functions as their users do: linked into a C program."""

import io
import math
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from twinvm.base.errors import InternalError, LimitError, RunError
from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.module import Module
from twinvm.ir.ops.custom_calls import ExternalCall
from twinvm.ir.types import TensorType, TupleType, Type
from twinvm.ir.values.data import Value, tensors
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.signature import Arguments, Signature
from twinvm.ir.walk import all_bindings
from twinvm.vm.export.exporter import Export, export_function
from twinvm.vm.export.flatten import Port
from twinvm.vm.export.status import FAILURES, Status
from twinvm.vm.options import VmOptions

Call: TypeAlias = tuple[Export, Sequence[Array]]
Reply: TypeAlias = tuple[Status, tuple[Array, ...] | None]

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
    return not calls_out and all(map(is_flat, (*main.params, main.result)))


def is_flat(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return all(map(is_flat, type_.fields))
    return isinstance(type_, TensorType)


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
                call = export, tensors(list(arguments.values))
                ((status, outputs),) = run_in_c([call], Path(folder))
            if outputs is None:
                raise as_c_tells_it(status)
            return _assembled(signature.result, iter(outputs))

        return Callee(signature, invoke)


def _assembled(type_: Type, arrays: Iterator[Array]) -> Value:
    if isinstance(type_, TupleType):
        return tuple(_assembled(field, arrays) for field in type_.fields)
    return next(arrays)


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
    source = f"#include <stdint.h>\n{includes}{_SUPPORT}\nint main(void) {{\n{body}}}\n"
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
    given = b"".join(array.tobytes() for _, inputs in calls for array in inputs)
    shown = io.BytesIO(run([*runner, "./driver"], given))
    return [_reply(export, shown) for export, _ in calls]


def _call_text(export: Export, inputs: Sequence[Array]) -> str:
    """Untyped pointers fit any prototype, so the header's types have tests of their own."""
    before, args, shows, buffers = [], [], [], []

    def buffer(name: str, value: str) -> str:
        before.append(f"void *{name} = {value};")
        buffers.append(name)
        return name

    for index, (port, array) in enumerate(zip(export.inputs, inputs, strict=True)):
        args.append(buffer(f"in{index}", f"given({array.nbytes})"))
        if not port.is_static:
            args.append(f"(int64_t[]){{{', '.join(map(str, array.shape))}}}")
    for index, port in enumerate(export.outputs):
        name, rank, item = f"out{index}", port.type.rank, dtypes.itemsize(port.type.dtype)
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
    after = [f"if (!status) {{ {' '.join(shows)} }}", *(f"free({name});" for name in buffers)]
    return "\n".join([*before, call, *after])


def _reply(export: Export, shown: io.BytesIO) -> Reply:
    def read(dtype: DType, shape: Sequence[int]) -> Array:
        size = math.prod(shape) * dtypes.itemsize(dtype)
        return np.frombuffer(shown.read(size), dtype).reshape(shape)

    def output(port: Port) -> Array:
        shape = port.type.shape if port.is_static else read("int64", [port.type.rank]).tolist()
        return read(port.type.dtype, [size for size in shape if isinstance(size, int)])

    status = Status(read("int32", ()).item())
    return status, None if status else tuple(map(output, export.outputs))
