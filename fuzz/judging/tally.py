"""Counts of what programs exercised, which add up the same in any order."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import attrs
import numpy as np

from twinvm.fuzz.bounds.judgement import Judgement
from twinvm.ir.dtypes import dtype_of
from twinvm.ir.values.data import Value, tensors
from twinvm.vm.bytecode.instructions import CallKernel, mnemonic
from twinvm.vm.bytecode.program import Bytecode


@attrs.define
class Tally:
    calls: Counter[tuple[str, str]] = attrs.field(factory=Counter)
    """For an operator and the dtype of its first operand, how many programs ran such a call."""
    instructions: Counter[str] = attrs.field(factory=Counter)
    decisions: Counter[str] = attrs.field(factory=Counter)
    """For each of the compiler's, how many programs it was made for."""
    events: Counter[str] = attrs.field(factory=Counter)
    nanoseconds: Counter[str] = attrs.field(factory=Counter)
    """Processor time, by stage."""
    fingerprint: int = 0
    """A sum of the hashes of the programs' texts."""
    peak_memory: int = 0
    """The most bytes that a process held."""

    def add(self, other: "Tally") -> None:
        self.calls += other.calls
        self.instructions += other.instructions
        self.decisions += other.decisions
        self.events += other.events
        self.nanoseconds += other.nanoseconds
        self.fingerprint = (self.fingerprint + other.fingerprint) % 2**64
        self.peak_memory = max(self.peak_memory, other.peak_memory)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Charge the work inside to `stage`, but for what it charges to other stages."""
        start = time.process_time_ns() - self.nanoseconds.total()
        try:
            yield
        finally:
            self.nanoseconds[stage] += time.process_time_ns() - self.nanoseconds.total() - start

    def note_text(self, text: str) -> None:
        self.fingerprint = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])

    def note_result(self, result: Value) -> None:
        for array in tensors(result):
            if array.size and dtype_of(array) != "bool":
                self.events["result tensors"] += 1
                self.events["collapsed tensors"] += bool(np.all((array != array) | (array == 0)))

    def note_judgement(self, judgement: Judgement) -> None:
        self.events["elements"] += judgement.elements
        self.events["open elements"] += judgement.open

    def note_bytecode(self, program: Bytecode, is_default: bool) -> None:
        code = program.instructions()
        self.instructions.update({mnemonic(type(each)) for each in code})
        if is_default:
            ran = {operator for operator, _ in self.calls}
            fused = {name for each in code if isinstance(each, CallKernel) for name in each.origins}
            self.events["operators run"] += len(ran)
            self.events["operators without a kernel"] += len(ran - fused)
