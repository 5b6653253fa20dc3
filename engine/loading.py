"""Opens a program in any format."""

import importlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

from twinvm.base.collector import collector_paused
from twinvm.base.errors import LoadError, memory_to
from twinvm.base.files import TEXT_SUFFIXES, as_text, read_text, reporting
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.importers.options import LoadOptions, Shapes
from twinvm.importers.sources import FORMATS, MODEL_FORMATS, PACKAGES, Loadable, Origin, format_of
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, importable, parse_module
from twinvm.ir.text.imports import Imports
from twinvm.ir.values.program import Program

if TYPE_CHECKING:
    from twinvm.vm.executable import Executable

    class Loaded(Module, Executable):
        """One or the other, as the file's name decides. A type checker allows the uses of both."""


@collector_paused()
def _load_text(origin: Origin) -> Module:
    imports = Imports(open_import, origin.path) if origin.path else None
    return check_module(parse_module(as_text(origin.read(), origin.name), origin.name, imports))


def open_import(path: Path) -> str | Module:
    """What `import` finds in a file."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        return read_text(path)
    if format_of(path) not in MODEL_FORMATS:
        known = ", ".join([*TEXT_SUFFIXES, *(f".{kind}" for kind in MODEL_FORMATS)])
        raise LoadError(f"cannot import {path}", help=f"its name must end in one of: {known}")
    model = load(path)
    assert isinstance(model, Module)
    return importable(model)


def _load_executable(origin: Origin) -> Program:
    from twinvm.vm.executable import executable_in, load_executable

    if origin.path and origin.content is None:
        return load_executable(origin.path)
    return executable_in(origin.content, origin.name)


def _import_model(origin: Origin, options: LoadOptions) -> Module:
    package = PACKAGES[origin.format]
    if importlib.util.find_spec(package) is None:
        advice = f"install it with: pip install 'twinvm[{package}]'"
        raise LoadError(f"reading {origin.name} needs the package `{package}`", help=advice)
    module: Module = importlib.import_module(f"twinvm.importers.{package}").load(origin, options)
    return module


@room_to_nest()
@ieee_environment()
def load(
    path: Loadable,
    *,
    outputs: str | Sequence[str] | None = None,
    shapes: Shapes | None = None,
    weights: str | Sequence[str] | None = None,
    float16: Literal["strict"] | None = None,
    state: Literal["reset", "carry"] | None = None,
) -> "Loaded":
    """The checked module in a program or model file, or the executable saved in a `.twx` file.

    `path` may also be bytes, an open file, an `onnx.ModelProto`, a `torch.export` program or a
    Relax `IRModule`.

    For a model, `outputs` chooses what `@main` returns: a tensor by its name, a tuple by a list of
    names, or with "*" every tensor that the model computes. `Module.output_names` lists them.

    `shapes` replaces the stated shapes of inputs, as in `{"x": ("batch", 3)}`. `weights` names
    stored tensors, or with "*" all of them, that become further parameters of `@main`.
    `Module.weights` then has their values.

    An ONNX model's float16 values stay float32 between nodes, unless `float16` is "strict".

    A TFLite or PyTorch model that keeps state needs `state`. With "reset" every call starts afresh.
    With "carry", `@main(inputs..., state)` returns `(result, state)`, and `@initial_state()` the
    first.
    """
    options = LoadOptions(
        outputs=outputs, shapes=shapes, weights=weights, float16=float16, state=state
    )
    origin = Origin.of(path)
    if origin.path and origin.format not in FORMATS:
        with reporting("read", origin.path):  # That it is missing is the better message.
            origin.path.open("rb").close()
        advice = f"its name must end in one of: {', '.join(f'.{each}' for each in FORMATS)}"
        raise LoadError(f"cannot tell the format of {origin.name}", help=advice)
    options.require_to_apply(origin)
    with memory_to(f"read {origin.name}"):
        if origin.format in PACKAGES:
            return cast("Loaded", _import_model(origin, options))
        return cast("Loaded", (_load_executable if origin.format == "twx" else _load_text)(origin))
