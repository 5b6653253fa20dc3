"""What a program is compiled for."""

import re

import attrs

from twinvm.base.errors import ArgumentError, suggest
from twinvm.ir.ops.registry import registered_alternatives

_TRIPLE = re.compile(r"(x86_64|aarch64|arm|thumb).*-(linux|apple|none|windows)\b")


@attrs.frozen
class Target:
    """`name` chooses among an operator's implementations, and falls back on those of "host".

    `triple` and `cpu` are LLVM's, and default to this machine's. They never change a result.
    """

    name: str = "host"
    triple: str | None = None
    cpu: str | None = None

    def __attrs_post_init__(self) -> None:
        if not all(
            isinstance(each, str) for each in (self.name, self.triple or "", self.cpu or "")
        ):
            raise ArgumentError(f"a target is described by strings, found {self!r}")
        if _TRIPLE.match(self.name):
            raise ArgumentError(
                f"`{self.name}` is a triple, but here a target names a set of implementations",
                help="to cross-compile, use `tw.Target(triple=...)` or `twinvm export --target`",
            )


def as_target(target: str | Target) -> Target:
    """The target that a user asks for. Something must be registered for it by now.

    A saved executable's does not come this way, since it opens wherever its module does.
    """
    target = target if isinstance(target, Target) else Target(target)
    known = sorted({"host", *(each.target for each in registered_alternatives())})
    if target.name not in known:
        advice = suggest(target.name, known) or (
            f"the targets are: {', '.join(known)}. "
            "Another needs `tw.register_implementation`, or `--plugin FILE.py`"
        )
        raise ArgumentError(f"nothing is registered for the target `{target.name}`", help=advice)
    return target
