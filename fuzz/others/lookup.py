"""Finds an engine by the name of a built-in one, or by `MODULE:NAME`."""

import pkgutil
import sys
from functools import partial

import attrs

from twinvm.base.errors import ArgumentError, suggest
from twinvm.fuzz.others import adapters
from twinvm.fuzz.others.engines import OnnxEngine, OtherEngine


def _switchable(engine: OnnxEngine) -> list[OnnxEngine]:
    """An engine whose adapter takes `optimize`, with it and without."""
    run = partial(engine.run, optimize=False)  # type: ignore[call-arg]
    plain = attrs.evolve(engine, name=f"{engine.name}-unoptimized", run=run)
    return [attrs.evolve(engine, unoptimized=plain), plain]


BUILT_IN = {
    engine.name: engine
    for engine in (
        *_switchable(OnnxEngine("onnxruntime", adapters.onnxruntime, packages=("onnxruntime",))),
        OnnxEngine("openvino", adapters.openvino, packages=("openvino",)),
        OnnxEngine("tvm", adapters.tvm, packages=("apache-tvm",)),
        OnnxEngine("onnx-reference", adapters.onnx_reference, packages=("onnx",)),
        *_switchable(
            OnnxEngine("litert", adapters.litert, packages=("ai-edge-litert",), format="tflite")
        ),
    )
}


def find_engine(engine: str | OtherEngine) -> OtherEngine:
    """The engine of that name, or the one given, if what it needs is installed."""
    found = (BUILT_IN.get(engine) or _imported(engine)) if isinstance(engine, str) else engine
    if not isinstance(found, OtherEngine):
        message = f"`{engine}` is not a `tw.OnnxEngine` or a `tw.ExternalEngine`"
        raise ArgumentError(message, help='make one of a function: `tw.OnnxEngine("name", run)`')
    if isinstance(found, OnnxEngine):
        found.versions()
    return found


def _imported(name: str) -> object:
    if not {":", "."} & set(name):
        known = f"give MODULE:NAME, or one of: {', '.join(BUILT_IN)}"
        raise ArgumentError(f"there is no engine `{name}`", help=suggest(name, BUILT_IN) or known)
    if "." not in sys.path:
        sys.path.append(".")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        advice = "for `ENGINE` in `mine.py`, in this folder or on Python's path, write mine:ENGINE"
        raise ArgumentError(f"cannot import the engine `{name}`: {error!r}", help=advice) from None
