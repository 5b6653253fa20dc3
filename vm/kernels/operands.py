"""What the numbers and symbols in formulas stand for."""

import math

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.nodes import Atom, Constant, tensor_type
from twinvm.ir.symbol_names import made_name
from twinvm.ir.types import TensorType
from twinvm.vm.decisions import Decision
from twinvm.vm.kernels.formula import Formula, Read, Step

_MOST_TERMS = 8

_OPEN_START = Decision("fusion: a product of a slice that may start anywhere")


@attrs.define
class Operands:
    atoms: list[Atom] = attrs.field(factory=list)
    """By slot."""
    _slots: dict[Atom, int] = attrs.field(factory=dict)
    _names: dict[Dim, str] = attrs.field(factory=dict)
    _sizes: dict[str, Dim] = attrs.field(factory=dict)

    def slot(self, atom: Atom) -> int:
        if atom not in self._slots:
            self._slots[atom] = len(self.atoms)
            self.atoms.append(atom)
        return self._slots[atom]

    def type(self, atom: Atom) -> TensorType:
        """Its type, with a symbol for each sum if the strides would multiply out to very many."""
        type_ = tensor_type(atom)
        if math.prod([len(dims.terms(size)) for size in type_.shape]) <= _MOST_TERMS:
            return type_
        return TensorType(tuple(map(self._named, type_.shape)), type_.dtype)

    def size(self, symbol: str) -> Dim:
        return self._sizes.get(symbol, dims.symbol(symbol))

    def with_open_starts(self, formula: Formula) -> Formula:
        """With a symbol for where each slice starts, so that all steps of an RNN are one kernel."""

        def opened(step: Step) -> Step:
            if not isinstance(step, Read) or isinstance(self.atoms[step.slot], Constant):
                return step
            start = dims.split_constant(step.offset)[1]
            if not _OPEN_START.made_if(start > 0):
                return step
            return attrs.evolve(step, offset=step.offset - start + self._symbol_for(start))

        return attrs.evolve(formula, steps=tuple(map(opened, formula.steps)))

    def _named(self, size: Dim) -> Dim:
        return size if len(dims.terms(size)) == 1 else self._symbol_for(size)

    def _symbol_for(self, size: Dim) -> Dim:
        name = self._names.setdefault(size, made_name(f"size{len(self._names)}"))
        self._sizes[name] = size
        return dims.symbol(name)
