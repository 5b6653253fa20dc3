"""Turns derivatives into ordinary code, before either engine sees a module.

A function that takes one is first made first-order (`specialiser`). `activity` then finds what
needs a derivative, and `reverse` or `forward` writes it. The result is checked like any program.
Where derivatives nest, each of the `rounds` takes the innermost.
"""

from twinvm.ir.inference import infer
from twinvm.ir.module import Module
from twinvm.ir.syntax.derivatives import JVP, VJP


def check_module(module: Module, within: Module | None = None, entry: str = "main") -> Module:
    """What `infer` gives, with its derivatives taken."""
    return differentiated(infer(module, within), entry)


def differentiated(module: Module, entry: str = "main") -> Module:
    """A checked `module` with its derivatives taken.

    A function other than `entry` stays as it is if its derivative depends on a function or a type
    that it is passed. Its callers get copies.
    """
    if VJP not in module.functions and JVP not in module.functions:
        return module
    from twinvm.ir.gradients.rounds import take_derivatives

    return take_derivatives(module, entry)
