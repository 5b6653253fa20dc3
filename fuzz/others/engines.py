"""The two kinds of engine that users can bring, and how one fails."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from typing import Any, Literal, TypeAlias

import attrs

from twinvm.base.errors import ArgumentError
from twinvm.ir.module import Module
from twinvm.ir.values.data import Value


def _require_function(_: object, field: attrs.Attribute[Any], value: object) -> None:
    if not callable(value):
        raise ArgumentError(f"an engine's `{field.name}` must be a function, found {value!r}")


@attrs.frozen
class OnnxEngine:
    """Someone else's engine for ONNX models. Its results are judged with no tolerance to set.

    `run` takes the bytes of a model and its inputs by name, and gives the list of its outputs. It
    raises `NotImplementedError`, with the reason, for a model that it does not support.
    """

    name: str
    run: Callable[[bytes, Mapping[str, Value]], Sequence[Value]] = attrs.field(
        validator=_require_function
    )
    unoptimized: OnnxEngine | None = attrs.field(default=None, kw_only=True)
    """The same engine with its optimisations off, which tells whether they are to blame."""
    packages: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """What it needs installed, by the names that pip knows. Findings record their versions."""
    timeout: float = attrs.field(default=30, kw_only=True)
    """The seconds after which a run in a campaign counts as hung."""
    format: Literal["onnx", "tflite"] = attrs.field(default="onnx", kw_only=True)

    def versions(self) -> dict[str, str]:
        try:
            return {name: metadata.version(name) for name in self.packages}
        except metadata.PackageNotFoundError as error:
            message = f"the engine `{self.name}` needs the package `{error.name}`"
            raise ArgumentError(
                message, help=f"install it with: pip install {error.name}"
            ) from None


@attrs.frozen
class ExternalEngine:
    """Someone else's engine for twinvm's own modules, to compare with the interpreter.

    `run` takes a module and the arguments of its `@main` by name, and gives the result. It may
    raise `NotImplementedError` to pass a program over. Floats may differ as `numpy.isclose` allows
    with `rtol` and `atol`; with both at 0, their bits must match.
    """

    name: str
    run: Callable[[Module, Mapping[str, Value]], Value] = attrs.field(validator=_require_function)
    rtol: float = 0.0
    atol: float = 0.0


OtherEngine: TypeAlias = OnnxEngine | ExternalEngine


class EngineFailure(Exception):
    """An engine raised an exception, crashed or hung. `reason` is one line, and `detail` more."""

    def __init__(self, kind: Literal["exception", "crash", "hang"], reason: str, detail: str):
        super().__init__(kind, reason, detail)
        self.kind = kind
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}\n{self.detail}".rstrip()
