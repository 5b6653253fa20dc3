"""Times each kernel call of a program. The step tier makes the calls, to the same machine code."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence

import attrs

from twinvm.base.diagnostics import printable
from twinvm.base.source import Span
from twinvm.interp.sizes import size_of
from twinvm.ir import dtypes
from twinvm.ir.module import Module
from twinvm.ir.ops.printing import silenced
from twinvm.ir.values.limits import Limits
from twinvm.tools.copies import CopyFinder
from twinvm.tools.display import byte_count, duration
from twinvm.tools.stages import compilation_of
from twinvm.vm.boundary.settings import RunOptions
from twinvm.vm.bytecode.instructions import Append, CallExternal, CallKernel, Instruction
from twinvm.vm.bytecode.operands import Register
from twinvm.vm.bytecode.program import Bytecode
from twinvm.vm.executable import Executable
from twinvm.vm.options import VmOptions
from twinvm.vm.runtime.run import Run
from twinvm.vm.step.kernels import LoadedKernels
from twinvm.vm.step.stepper import Step
from twinvm.vm.step.tier import StepTier

_SECONDS = 0.5  # How long to go on repeating the program, unless told how often.
_MOST_EVENTS = 200_000


@attrs.define
class Row:
    """One place where a kernel is called. The figures are totals for one run."""

    kernel: str
    operators: tuple[str, ...]
    span: Span
    calls: int = 0
    seconds: float = 0
    flops: int = 0
    bytes: int = 0
    """The size of the buffers read and written."""

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0


@attrs.define
class Copies:
    """Those that one place made of a whole tensor for one reason, in one run."""

    reason: str
    span: Span
    count: int = 0
    bytes: int = 0


@attrs.define
class Profile:
    """The kernel calls of one run."""

    rows: dict[Instruction, Row] = attrs.field(factory=dict)
    events: list[tuple[Row, float, float]] = attrs.field(factory=list)
    copies: dict[tuple[Instruction, str], Copies] = attrs.field(factory=dict)
    peak_bytes: int = 0

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows.values())

    @property
    def slowest_first(self) -> list[Row]:
        return sorted(self.rows.values(), key=lambda row: -row.seconds)

    @property
    def largest_copies_first(self) -> list[Copies]:
        return sorted(self.copies.values(), key=lambda copies: -copies.bytes)

    def as_json(self) -> dict[str, object]:
        def entry(row: Row | Copies) -> dict[str, object]:
            span = row.span
            place = {
                "file": span.source.name,
                "line": span.line or None,
                "node": span.label or None,
            }
            return attrs.asdict(row, filter=attrs.filters.exclude("span")) | place

        return {
            "seconds": self.seconds,
            "peak_bytes": self.peak_bytes,
            "kernels": [entry(r) | {"gflops_per_second": r.gflops} for r in self.slowest_first],
            "copies": list(map(entry, self.largest_copies_first)),
        }

    def as_chrome_trace(self) -> dict[str, object]:
        """Complete events of the Trace Event Format, in microseconds from the first."""
        events = [
            {
                "name": row.kernel,
                "ph": "X",
                "ts": (start - self.events[0][1]) * 1e6,
                "dur": (end - start) * 1e6,
                "pid": 1,
                "tid": 1,
                "args": {"operators": ", ".join(row.operators), "source": str(row.span)},
            }
            for row, start, end in self.events
        ]
        return {"traceEvents": events}

    def table(self, most_rows: int) -> Iterator[str]:
        rows, total = self.slowest_first, self.seconds
        cells = [("time", "share", "calls", "GFLOP/s", "memory", "kernel", "source")]
        for row in rows[:most_rows]:
            speed = f"{row.gflops:.1f}" if row.flops else "-"
            figures = (duration(row.seconds), f"{row.seconds / total:.1%}", f"{row.calls:,}", speed)
            cells.append(
                (*figures, byte_count(row.bytes), printable(row.kernel), _source(row.span))
            )
        yield from _aligned(cells)
        if rest := rows[most_rows:]:
            yield f"... and {duration(sum(row.seconds for row in rest))} in {len(rest):,} more"
        calls = sum(row.calls for row in rows)
        peak = byte_count(self.peak_bytes)
        yield f"{duration(total)} in {calls:,} kernel calls; {peak} of memory at the peak"
        if self.copies:
            yield ""
            yield from self._table_of_copies(most_rows)

    def _table_of_copies(self, most_rows: int) -> Iterator[str]:
        rows, cells = self.largest_copies_first, [("copied", "times", "source", "because")]
        for row in rows[:most_rows]:
            cells.append((byte_count(row.bytes), f"{row.count:,}", _source(row.span), row.reason))
        yield from _aligned(cells)
        if rest := rows[most_rows:]:
            yield f"... and {byte_count(sum(row.bytes for row in rest))} in {len(rest):,} more"


def _source(span: Span) -> str:
    return printable(span.label or str(span))


def _aligned(cells: Sequence[Sequence[str]]) -> Iterator[str]:
    """Rows of figures that end in two columns of words."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for *numbers, words, last in cells:
        yield "  ".join([*map(str.rjust, numbers, widths), words.ljust(widths[-2]), last])


@silenced()
def profile(
    module: Module,
    function: str,
    args: Sequence[object],
    options: VmOptions,
    limits: Limits,
    repeats: int | None = None,
) -> Profile:
    """The quickest of several runs."""
    compilation = compilation_of(module, options)
    tier = StepTier.load(compilation.bytecode, compilation.machine)
    recorder = _Recorder(tier.program, tier.kernels)
    watched = attrs.evolve(tier, kernels=recorder, observer=recorder.observe)
    call = Executable(module, watched, RunOptions(threads=options.threads, limits=limits))[function]
    best, runs, start = None, 0, time.perf_counter()
    while best is None or (runs < repeats if repeats else time.perf_counter() - start < _SECONDS):
        latest = recorder.restart()
        call(*args)
        best, runs = latest if best is None or latest.seconds < best.seconds else best, runs + 1
    return best


class _Recorder(LoadedKernels):
    """Stands between the step tier and its kernels, so as to time them without the dispatch."""

    def __init__(self, program: Bytecode, kernels: LoadedKernels) -> None:
        self._program, self._kernels = program, kernels
        self._copies = CopyFinder(program)
        self.restart()

    def restart(self) -> Profile:
        self._profile = Profile()
        self._start = self._end = time.perf_counter()
        return self._profile

    def call(self, run: Run, number: int, words: Sequence[int]) -> int:
        self._start = time.perf_counter()
        status = self._kernels.call(run, number, words)
        self._end = time.perf_counter()
        return status

    def observe(self, step: Step) -> None:
        call = step.instruction
        if isinstance(call, CallKernel):
            kernel = self._program.kernels[call.kernel]
            sizes = dict(zip(kernel.dims, map(step.evaluate, call.dims), strict=True))
            row = self._record(call, Row(kernel.name, call.origins, call.span))
            row.flops += size_of(kernel.flops, sizes)
            for type_ in kernel.inputs + kernel.outputs:
                row.bytes += size_of(type_.size, sizes) * dtypes.itemsize(type_.dtype)
        elif isinstance(call, CallExternal):
            self._end = time.perf_counter()
            row = self._record(
                call, Row(self._program.externals[call.external].name, (), call.span)
            )
            row.bytes += sum(_bytes_of(step, each) for each in call.inputs + call.outputs)
        elif isinstance(call, Append):
            self._end = time.perf_counter()
            row = self._record(call, Row("append", ("concatenate",), call.span))
            row.bytes += 2 * min(_bytes_of(step, call.front), _bytes_of(step, call.back))
        if found := self._copies.find(step):
            copy, reason = found
            copies = self._profile.copies.setdefault((call, reason), Copies(reason, call.span))
            copies.count += 1
            copies.bytes += _bytes_of(step, copy)
        self._profile.peak_bytes = max(self._profile.peak_bytes, step.bytes_in_use)
        self._start = time.perf_counter()

    def _record(self, call: Instruction, first: Row) -> Row:
        row = self._profile.rows.setdefault(call, first)
        row.calls += 1
        row.seconds += self._end - self._start
        if len(self._profile.events) < _MOST_EVENTS:
            self._profile.events.append((row, self._start, self._end))
        return row


def _bytes_of(step: Step, buffer: Register) -> int:
    return math.prod(step.shape(buffer)) * dtypes.itemsize(buffer.tensor.dtype)
