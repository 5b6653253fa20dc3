"""Names a program's results by the keys that `forward` gave them, as in `{"logits": y}`."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

Names: TypeAlias = Sequence[str | None]
"""One for each of the flattened results, or `None` where no key leads to it."""
_Opener: TypeAlias = Callable[[Any], tuple[Any, Sequence[Any]] | None]
"""Gives PyTorch's context for a container, and its children. A leaf has neither."""


def names_in_program(spec: Any) -> Names:
    def opened(part: Any) -> tuple[Any, Sequence[Any]] | None:
        context = getattr(part.context, "_fields", part.context)
        return None if part.is_leaf() else (context, part.children())

    return list(_names(spec, opened))


def names_in_file(module: Mapping[str, Any]) -> Names:
    """PyTorch's own reader of this nesting imports the modules that it mentions."""
    named_tuples = module.get("treespec_namedtuple_fields", {})

    def opened(part: Any) -> tuple[Any, Sequence[Any]] | None:
        context = part["context"]
        with suppress(TypeError, ValueError):
            is_named = context in named_tuples
            context = named_tuples[context]["field_names"] if is_named else json.loads(context)
        return (context, part["children_spec"]) if part["type"] else None

    _, spec = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])
    return list(_names(spec, opened))


def _names(spec: Any, opened: _Opener, path: tuple[str | int, ...] = ()) -> Iterator[str | None]:
    if (container := opened(spec)) is None:
        yield ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else None
        return
    context, children = container
    for key, child in zip(_keys(context, len(children)), children, strict=True):
        yield from _names(child, opened, (*path, key))


def _keys(context: Any, count: int) -> Sequence[str | int]:
    match context:
        case [list(present), list()]:  # A dataclass also lists its fields that are `None`.
            return _keys(present, count)
        case [*keys] if len(keys) == count and all(isinstance(key, str | int) for key in keys):
            return keys
    return range(count)
