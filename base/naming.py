"""Makes up names."""

from collections.abc import Container


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
