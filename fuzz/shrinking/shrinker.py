"""Tries edits greedily, and keeps each one that leaves a smaller sample with the same fault."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

import attrs
import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.generation.extensions import extensions_registered
from twinvm.fuzz.generation.loops import kernel_in, smaller_kernels, with_kernel
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.shrinking import code_edits, data_edits, type_edits
from twinvm.fuzz.shrinking.subject import Subject
from twinvm.ir.inference import infer
from twinvm.ir.module import parse_module
from twinvm.ir.nodes import Constant, Match
from twinvm.ir.text.printer import print_module
from twinvm.ir.types import dims_in
from twinvm.ir.values.data import preorder, tensors

Edits: TypeAlias = Callable[[Subject], Iterator[Subject]]

_EDITS: tuple[Edits, ...] = (
    code_edits.lone_operators,
    code_edits.earlier_results,
    code_edits.no_unused_bindings,
    code_edits.bodies_in_place,
    code_edits.first_turns,
    code_edits.fewer_parts,
    code_edits.matches_as_ifs,
    code_edits.values_as_inputs,
    code_edits.operands_in_place,
    code_edits.fewer_parameters,
    type_edits.fewer_types,
    data_edits.fewer_inputs,
    data_edits.static_sizes,
    data_edits.constants_as_inputs,
    data_edits.smaller_sizes,
    data_edits.halved_axes,
)


@room_to_nest()
@ieee_environment()
def shrink(sample: Sample, still_fails: Callable[[Sample], bool], seconds: float) -> Sample:
    """The smallest sample that `still_fails` of those found in the time. It may be `sample`."""
    if sample.further_inputs:
        calls = (Sample(sample.text, each) for each in (sample.inputs, *sample.further_inputs))
        sample = next(filter(still_fails, calls), sample)
    search = _Search(sample, still_fails, time.monotonic() + seconds)
    search.shorten_kernel()
    # A fault in the use of registers may need a parameter that nothing reads.
    for search.keeps_parameters in (False, True):
        while sum(map(search.exhaust, _EDITS)):
            pass
    search.exhaust(code_edits.fewer_names)
    while search.exhaust(data_edits.plainer_inputs):
        pass
    return search.best


@attrs.define
class _Search:
    best: Sample
    still_fails: Callable[[Sample], bool]
    deadline: float
    keeps_parameters: bool = False
    _tried: set[int] = attrs.field(factory=set)

    def exhaust(self, edits: Edits) -> bool:
        """Whether any of `edits` helped. After one does, the search goes on from the same place."""
        before, position = self.best, 0
        # Making candidates runs the parser and the interpreter, which may be what is at fault.
        with contextlib.suppress(Exception):
            while (found := self._first_that_helps(edits, position)) is not None:
                position = found
        return self.best is not before

    def shorten_kernel(self) -> None:
        while time.monotonic() < self.deadline:
            texts = smaller_kernels(self.best.text)
            candidates = (Sample(text, self.best.inputs) for text in texts)
            shorter = next(filter(self.still_fails, candidates), None)
            if shorter is None:
                return
            self.best = shorter

    def _first_that_helps(self, edits: Edits, start: int) -> int | None:
        subject = _read(self.best)
        uses, size = subject.uses(), _size(subject, self.best)
        # An unused binding may be there to fail.
        kept = {binding.var for binding in subject.bindings() if not uses[binding.var]}
        kept.update(subject.main.params if self.keeps_parameters else ())
        for position, edited in itertools.islice(enumerate(edits(subject)), start, None):
            if time.monotonic() > self.deadline:
                break
            tidied = edited.tidied(keep=kept)
            text = (
                print_module(tidied.module, inferred=False).partition("\n")[2].replace("\n\n", "\n")
            )
            candidate = Sample(with_kernel(text, kernel_in(self.best.text)), tidied.inputs)
            is_smaller = _size(tidied, candidate) < size
            if is_smaller and self._is_new(candidate) and self.still_fails(candidate):
                self.best = candidate
                return position
        return None

    def _is_new(self, sample: Sample) -> bool:
        count = len(self._tried)
        arrays = tensors(list(sample.inputs.values()))
        self._tried.add(hash((sample.text, *((each.shape, each.tobytes()) for each in arrays))))
        return len(self._tried) > count


def _read(sample: Sample) -> Subject:
    """Typed if it can be: the fault may be that it cannot."""
    with extensions_registered(sample.text):
        module = parse_module(sample.text)
    with contextlib.suppress(Exception):
        module = infer(module)
    return Subject(module, sample.inputs)


def _size(subject: Subject, sample: Sample) -> tuple[int, ...]:
    inputs = list(subject.inputs.values())
    arrays = tensors(inputs)
    return (
        len(list(subject.bindings())) + len(subject.functions),
        sum(isinstance(binding.value, Match) for binding in subject.bindings()),
        sum(not isinstance(dim, int) for p in subject.main.params for dim in dims_in(p.type)),
        sum(isinstance(atom, Constant) and atom.value.ndim > 0 for atom in subject.uses()),
        len(inputs),
        sum(array.size for array in arrays) + len(list(preorder(inputs))),
        len(sample.text),
        sum(int(np.count_nonzero(array != 1)) for array in arrays),
        sum(int(np.count_nonzero(array != np.rint(array))) for array in arrays),
    )
