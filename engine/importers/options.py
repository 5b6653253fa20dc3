"""The options of `tw.load`, which say how a model is imported."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import attrs

from twinvm.base.errors import ArgumentError

MODEL_FORMATS = ("onnx", "tflite")
"""Each names an extension, an extra, the package that it installs, and an importer."""

Outputs: TypeAlias = str | Sequence[str] | None
"""None for the model's own outputs, a tensor's name, a list of names, or "*" for every tensor."""


def format_of(path: Path) -> str:
    return path.suffix[1:].lower()


def _one_of(*choices: str) -> Callable[[object, Any, object], None]:
    def check(options: object, option: Any, value: object) -> None:
        if value is not None and not (isinstance(value, str) and value in choices):
            listed = " or ".join(map(repr, choices))
            raise ArgumentError(f"`{option.name}` can be {listed}, found {value!r}")

    return check


@attrs.frozen(kw_only=True)
class LoadOptions:
    """Each is None unless given, names the formats that it applies to, and has a flag in `cli`."""

    outputs: Outputs = attrs.field(default=None, metadata={"formats": MODEL_FORMATS})
    float16: Literal["strict"] | None = attrs.field(
        default=None, validator=_one_of("strict"), metadata={"formats": ("onnx",)}
    )
    state: Literal["reset", "carry"] | None = attrs.field(
        default=None, validator=_one_of("reset", "carry"), metadata={"formats": ("tflite",)}
    )

    def applying_to(self, path: Path) -> dict[str, Any]:
        """The options that mean something for this file, by name."""
        return attrs.asdict(
            self, recurse=False, filter=lambda each, _: format_of(path) in each.metadata["formats"]
        )

    def require_to_apply(self, path: Path) -> None:
        for option in attrs.fields(LoadOptions):
            formats = option.metadata["formats"]
            if getattr(self, option.name) is not None and format_of(path) not in formats:
                kinds = " and ".join(f".{each}" for each in formats)
                message = f"`{option.name}` applies only to {kinds} models, and {path} is not one"
                raise ArgumentError(message, help="leave the option out")
