"""Imports PyTorch's programs. `graphs` walks one, and `operators` translates each kind of node."""

from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Origin
from twinvm.importers.torch.archives import read_program
from twinvm.importers.torch.programs import translate
from twinvm.importers.torch.results import names_in_program
from twinvm.ir.module import Module


def load(origin: Origin, options: LoadOptions) -> Module:
    if origin.is_object:
        program, guards = origin.content, getattr(origin.content, "_guards_code", ())
        names = names_in_program(program.call_spec.out_spec)
    else:
        program, guards, names = read_program(origin.read(), origin.name)
    return translate(program, guards, names, origin.name, options)
