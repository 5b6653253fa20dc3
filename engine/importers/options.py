"""The options of `tw.load`, which say how a model is imported."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from twinvm.base.errors import ArgumentError
from twinvm.importers.sources import MODEL_FORMATS, PACKAGES, Origin

Outputs: TypeAlias = str | Sequence[str] | None
"""None for the model's own outputs, a tensor's name, a list of names, or "*" for every tensor."""
Shapes: TypeAlias = Mapping[str, Sequence[int | str | None]]
"""By the input's name. A size is a number, a name, or None, -1 or "?" for any."""
Weights: TypeAlias = str | Sequence[str] | None
"""A stored tensor's name, a list of names, or "*" for all but settings, such as an epsilon."""

RESTATE_SHAPE = "`shapes=` in `tw.load`, or `--shape`"
"""How advice names that option."""


def _one_of(*choices: str) -> Callable[[object, Any, object], None]:
    def check(options: object, option: Any, value: object) -> None:
        if value is not None and not (isinstance(value, str) and value in choices):
            listed = " or ".join(map(repr, choices))
            raise ArgumentError(f"`{option.name}` can be {listed}, found {value!r}")

    return check


def _check_names(options: object, option: Any, value: object) -> None:
    is_list = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    if not (value is None or isinstance(value, str) or is_list):
        raise ArgumentError(f"`{option.name}` is a name or a list of names, found {value!r}")


def _checked_shapes(shapes: Shapes | None) -> Shapes | None:
    """With None for every size that may be any."""
    if shapes is None:
        return None
    example = 'write it as in shapes={"x": ("batch", 3)}'
    if not isinstance(shapes, Mapping) or not all(isinstance(name, str) for name in shapes):
        raise ArgumentError(
            f"`shapes` maps inputs' names to shapes, found {shapes!r}", help=example
        )
    for name, shape in shapes.items():
        if not isinstance(shape, list | tuple):
            message = f"the shape of {name!r} is a tuple of sizes, found {shape!r}"
            raise ArgumentError(message, help=example)
    return {name: tuple(_size(each, name) for each in shape) for name, shape in shapes.items()}


def _size(size: object, name: str) -> int | str | None:
    if isinstance(size, numbers.Integral) and not isinstance(size, bool):
        if -1 <= int(size) < 2**63:
            return None if size == -1 else int(size)
    elif size is None or (isinstance(size, str) and (size == "?" or size.isidentifier())):
        return None if size == "?" else size
    message = f"the shape of {name!r} cannot have the size {size!r}"
    raise ArgumentError(message, help="a size is a whole number, a name, or None for any")


@attrs.frozen(kw_only=True)
class LoadOptions:
    """Each is None unless given, names the formats that it applies to, and has a flag in `cli`."""

    outputs: Outputs = attrs.field(
        default=None, validator=_check_names, metadata={"formats": PACKAGES}
    )
    shapes: Shapes | None = attrs.field(
        default=None, converter=_checked_shapes, metadata={"formats": ("onnx", "tflite", "Relax")}
    )
    weights: Weights = attrs.field(
        default=None, validator=_check_names, metadata={"formats": MODEL_FORMATS}
    )
    float16: Literal["strict"] | None = attrs.field(
        default=None, validator=_one_of("strict"), metadata={"formats": ("onnx",)}
    )
    state: Literal["reset", "carry"] | None = attrs.field(
        default=None, validator=_one_of("reset", "carry"), metadata={"formats": ("tflite", "pt2")}
    )

    def applying_to(self, origin: Origin) -> dict[str, Any]:
        """The options that mean something for this file, by name."""
        return attrs.asdict(
            self, recurse=False, filter=lambda each, _: origin.format in each.metadata["formats"]
        )

    def require_to_apply(self, origin: Origin) -> None:
        for option in attrs.fields(LoadOptions):
            formats = option.metadata["formats"]
            if getattr(self, option.name) is not None and origin.format not in formats:
                *others, last = (f".{each}" if each in MODEL_FORMATS else each for each in formats)
                kinds = f"{', '.join(others)} and {last}" if others else last
                message = (
                    f"`{option.name}` applies only to {kinds} models, and {origin.name} is not one"
                )
                raise ArgumentError(message, help="leave the option out")
