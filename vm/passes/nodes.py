"""The nodes that only the compiler makes."""

import attrs

from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Atom, Expr


@attrs.frozen(eq=False)
class Close(Expr):
    """A closure: a global applied to its leading parameters and to all of its dimensions."""

    function: str
    captures: tuple[Atom, ...]
    dim_args: tuple[Dim, ...]


@attrs.frozen(eq=False)
class Append(Expr):
    """A concatenation that leaves the larger part where it is if it can, and so may have gaps."""

    front: Atom
    back: Atom
    axis: int


@attrs.frozen(eq=False)
class Compact(Expr):
    """A tensor without its gaps."""

    value: Atom


@attrs.frozen(eq=False)
class Extent(Expr):
    """A tensor's size along `axis` with its gaps counted, as an int64 scalar."""

    value: Atom
    axis: int


@attrs.frozen(eq=False)
class WithGaps(Expr):
    """The dense tensor of `value`'s extents, whose corner it is. Only kernels may read it."""

    value: Atom
