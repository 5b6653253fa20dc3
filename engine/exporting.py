"""Writes a program out as an object file and a header for C, or as an ONNX model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from twinvm.api import interpret, module_of
from twinvm.base.errors import memory_to
from twinvm.base.files import as_path, reporting, writing
from twinvm.ir.dtypes import Array
from twinvm.ir.module import INITIAL_STATE, Module
from twinvm.ir.target import Target, as_target
from twinvm.ir.values.data import tensors
from twinvm.ir.values.program import Program
from twinvm.ir.values.routes import keeps_state
from twinvm.ir.values.signature import global_signature

if TYPE_CHECKING:
    import onnx


@memory_to("export the program")
def export(
    module: Module | Program,
    folder: str | os.PathLike[str],
    name: str = "model",
    *,
    function: str = "main",
    dims: Mapping[str, int] | None = None,
    opt_level: int = 2,
    threads: int = 1,
    target: str | Target = "host",
) -> tuple[Path, Path]:
    """Write `NAME.h` and `NAME.o` into `folder`, and give their paths.

    `name` is made into a C identifier first. `dims` fixes symbolic sizes of the parameters, or with
    "?" their unknown ones. A `tw.Target` with a triple or a CPU cross-compiles.
    """
    from twinvm.vm.export.exporter import export_function

    folder, module = as_path(folder), module_of(module)
    exported = export_function(
        module,
        str(name),
        function=function,
        target=as_target(target),
        opt_level=opt_level,
        threads=threads,
        sizes=dims,
        initial_state=_initial_state(module, function),
    )
    with reporting("make the folder", folder):
        folder.mkdir(parents=True, exist_ok=True)
    header, code = (folder / f"{exported.name}.{suffix}" for suffix in "ho")
    with writing(header) as header_file, writing(code) as code_file:
        header_file.write(exported.header.encode())
        header_file.flush()  # On a full disk, neither of the pair is replaced.
        code_file.write(exported.object_code)
    return header, code


def _initial_state(module: Module, function: str) -> list[Array]:
    """Its tensors, if the function keeps one."""
    if not keeps_state(global_signature(module, function)):
        return []
    return tensors(interpret(module)[INITIAL_STATE]())


@memory_to("export the program")
def to_onnx(
    module: Module | Program, function: str = "main", *, dims: Mapping[str, int] | None = None
) -> onnx.ModelProto:
    """`function` as an ONNX model. What has no ONNX form is refused with a `CompileError`.

    Tuples and records are spread out into several inputs or outputs, and lists are sequences.
    `dims` fixes symbolic sizes of the parameters, or with "?" their unknown ones.
    """
    from twinvm.ir.onnx.exporter import export_onnx

    return export_onnx(module_of(module), function, dims).model()
