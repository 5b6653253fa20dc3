"""Opens a program in any format, chosen by the file's extension."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

from twinvm.base.collector import collector_paused
from twinvm.base.errors import LoadError
from twinvm.base.files import TEXT_SUFFIXES, as_path, read_text, reporting
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.importers.options import MODEL_FORMATS, LoadOptions, Shapes, format_of
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, importable, parse_module
from twinvm.ir.text.imports import Imports
from twinvm.ir.values.program import Program

if TYPE_CHECKING:
    from twinvm.vm.executable import Executable

    class Loaded(Module, Executable):
        """One or the other, as the file's name decides. A type checker allows the uses of both."""


@collector_paused()
def _load_text(path: Path) -> Module:
    return check_module(parse_module(read_text(path), str(path), Imports(open_import, path)))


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


def _load_executable(path: Path) -> Program:
    from twinvm.vm.executable import load_executable

    return load_executable(path)


_LOADERS: dict[str, Callable[[Path], Module | Program]] = {
    **dict.fromkeys(TEXT_SUFFIXES, _load_text),
    ".twx": _load_executable,
}


def _import_model(path: Path, kind: str, options: LoadOptions) -> Module:
    if importlib.util.find_spec(kind) is None:
        advice = f"install it with: pip install 'twinvm[{kind}]'"
        raise LoadError(f"reading {path} needs the package `{kind}`", help=advice)
    module: Module = importlib.import_module(f"twinvm.importers.{kind}").load(path, options)
    return module


@room_to_nest()
@ieee_environment()
def load(
    path: str | os.PathLike[str],
    *,
    outputs: str | Sequence[str] | None = None,
    shapes: Shapes | None = None,
    weights: str | Sequence[str] | None = None,
    float16: Literal["strict"] | None = None,
    state: Literal["reset", "carry"] | None = None,
) -> "Loaded":
    """The checked module in a program or model file, or the executable saved in a `.twx` file.

    For a model, `outputs` chooses what `@main` returns: a tensor by its name, a tuple by a list of
    names, or with "*" every tensor that the model computes. `Module.output_names` lists them.

    `shapes` replaces the stated shapes of inputs, as in `{"x": ("batch", 3)}`. `weights` names
    stored tensors, or with "*" all of them, that become further parameters of `@main`.
    `Module.weights` then has their values.

    An ONNX model's float16 values stay float32 between nodes, unless `float16` is "strict".

    A TFLite model that keeps state needs `state`. With "reset" every call starts afresh. With
    "carry", `@main(inputs..., state)` returns `(result, state)`, and `@initial_state()` the first.
    """
    path = as_path(path)
    options = LoadOptions(
        outputs=outputs, shapes=shapes, weights=weights, float16=float16, state=state
    )
    suffix = path.suffix.lower()
    with reporting("read", path):
        if suffix not in _LOADERS and format_of(path) not in MODEL_FORMATS:
            path.open("rb").close()  # That it is missing, or a folder, is the better message.
            known = [*_LOADERS, *(f".{kind}" for kind in MODEL_FORMATS)]
            advice = f"its name must end in one of: {', '.join(known)}"
            raise LoadError(f"cannot tell the format of {path}", help=advice)
        options.require_to_apply(path)
        if suffix in _LOADERS:
            return cast("Loaded", _LOADERS[suffix](path))
        return cast("Loaded", _import_model(path, format_of(path), options))
