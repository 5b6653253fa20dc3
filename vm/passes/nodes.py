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
