"""Passes judgement on one program and its inputs."""

import re
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

import attrs

from twinvm.base.collector import collector_paused
from twinvm.base.errors import (
    ArgumentError,
    Error,
    InternalError,
    LimitError,
    MemoryLimitError,
    RunError,
    ShapeError,
    TypeCheckError,
)
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.compare.audits import POISONS, as_result, printing_mismatch, type_mismatch
from twinvm.fuzz.compare.engines import INTERPRETER, Engine, Outcome
from twinvm.fuzz.compare.locating import locate
from twinvm.fuzz.generation.extensions import extensions_registered
from twinvm.fuzz.generation.programs import FUEL, Sample
from twinvm.fuzz.judging.bad_options import bad_option_accepted
from twinvm.fuzz.judging.calls import Call, made_up_calls
from twinvm.fuzz.judging.derivatives import assess_derivatives, derivatives_sample, derivatives_text
from twinvm.fuzz.judging.expected import departure_from_statement, statement_of
from twinvm.fuzz.judging.exported import as_c_tells_it
from twinvm.fuzz.judging.forks import complaint_about_fork
from twinvm.fuzz.judging.limits import complaint_about_limits, far_within
from twinvm.fuzz.judging.machines import Machines
from twinvm.fuzz.judging.setups import Setup, VmSetup, as_engine
from twinvm.fuzz.judging.streams import drawn_route, stream_mismatch
from twinvm.fuzz.judging.tally import Tally
from twinvm.fuzz.operators.cases import Case
from twinvm.fuzz.operators.catalogue import formula_for
from twinvm.fuzz.others.engines import EngineFailure, ExternalEngine
from twinvm.fuzz.others.reproducer import Evidence
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.operators import Tensors
from twinvm.ir import walk
from twinvm.ir.dtypes import dtype_of, is_float
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, parse_module
from twinvm.ir.nodes import OpCall, holds_function
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.text.scanner import METADATA
from twinvm.ir.types import TupleType
from twinvm.ir.values.data import Value, tensors
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.ir.values.signature import arrange_arguments, bind_arguments, global_signature
from twinvm.vm.decisions import recording
from twinvm.vm.executable import Executable, poisoned

PROGRAM_FILE = "program.relay"
LIMITS = Limits(timeout=20, memory=512 << 20, depth=10_000)
_FORMULA_CHECKS_PER_CALL = 2
_MOST_HASTILY_PRINTED = 4000
"""Characters of weights. More take long to print, and show nothing new."""
_HASTY_STREAMS = 0.25
"""The share that are streamed of the hasty programs which give back just one thing."""
_INTERPRETED_STREAMS = 0.1


@attrs.frozen
class Fault:
    """What an oracle objected to. Two faults are of one kind if `oracle` and `site` match."""

    oracle: str
    site: str
    summary: str
    engine: str | None = None
    """The name of the engine at fault, unless that is the front end or the interpreter."""
    operator: str | None = None
    """The first operator that goes wrong, if that is known. For a derivative, all that may."""
    evidence: Evidence | None = None
    """What shows it without twinvm, if it is an ONNX engine's."""

    def is_like(self, other: "Fault") -> bool:
        return (self.oracle, self.site) == (other.oracle, other.site)


@attrs.frozen
class Verdict:
    fault: Fault | None
    tally: Tally = attrs.field(factory=Tally)
    inconclusive: str | None = None
    """Why some engine's result was not compared, if there is no fault either."""
    sample: Sample | None = None
    """Where the fault showed, which may not be the program that was asked about."""
    expected: str | None = None
    """The interpreter's outcome as a program would state it, if no engine was to be tried."""
    is_unsupported: bool = False
    """Whether it is inconclusive because an ONNX engine does not support the model."""
    features: frozenset[str] = frozenset()
    """What that model asks of an engine."""


@room_to_nest()
@collector_paused()
@ieee_environment()
def judge(
    sample: Sample,
    setups: Sequence[Setup],
    explain: bool = True,
    limits: Limits = LIMITS,
    *,
    differentiated: bool = False,
) -> Verdict:
    """The first fault, if any. To `explain` one is to find the operator and the pass to blame.

    Derivatives are judged if `setups` are to run it `differentiated`, or if there are none and it
    takes a float64.
    """
    trial = _Trial(sample, explain, limits)
    decisions: set[str] = set()
    try:
        with extensions_registered(sample.text), recording(decisions):
            fault = trial.run(setups, differentiated=differentiated)
    except Exception as error:
        fault = fault_from(error, trial.engine)
    if trial.inconclusive and not fault:
        # What only some of the engines ran has not been reached.
        return Verdict(None, Tally(nanoseconds=trial.tally.nanoseconds), trial.inconclusive)
    trial.tally.decisions.update(decisions)
    return Verdict(
        fault, trial.tally, sample=trial.sample if fault else None, expected=trial.expected
    )


@room_to_nest()
@ieee_environment()
def with_derivatives(sample: Sample) -> Sample:
    """What `judge` gives the engines, if they are to run `sample` differentiated."""
    trial = _Trial(sample, explain=False, limits=LIMITS)
    trial.run((), differentiated=True)
    return trial.derived[0] if trial.derived else sample


def fault_from(error: Exception, engine: str | None = None) -> Fault:
    if isinstance(error, Error):
        return Fault("error", _without_particulars(error.message), str(error), engine)
    if isinstance(error, EngineFailure):
        return Fault(error.kind, _without_particulars(error.reason), f"{engine}: {error}", engine)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    site = f"{type(error).__name__} in {Path(frame.filename).name}:{frame.name}"
    return Fault("exception", site, "".join(traceback.format_exception(error, limit=-6)), engine)


@attrs.define
class _Trial:
    sample: Sample
    explain: bool
    limits: Limits
    tally: Tally = attrs.field(factory=Tally)
    engine: str | None = None
    inconclusive: str | None = None
    expected: str | None = None
    derived: tuple[Sample, Module] | None = None
    _seen: Counter[OpCall] = attrs.field(factory=Counter)
    _departure: Fault | None = None

    def run(self, setups: Sequence[Setup], *, differentiated: bool) -> Fault | None:
        with self.tally.timing("parse and check"):
            module = _checked(self.sample.text)
        if differentiated:
            with self.tally.timing("derivatives"):
                if (fault := self._derivatives(module)) or not setups:
                    return fault
            self.sample, module = self.derived or (self.sample, module)
        with self.tally.timing("print and parse"):
            weights = self.sample.text.partition(METADATA)[2]
            is_spared = _is_hasty(setups) and len(weights) > _MOST_HASTILY_PRINTED
            if not is_spared and (difference := printing_mismatch(module)):
                return Fault("printer", "", str(difference))
        with closing(Machines(module, self.limits, self.tally)) as vms:
            return next((f for f in self._faults(vms, setups) if f or self.inconclusive), None)

    def _faults(self, vms: Machines, setups: Sequence[Setup]) -> Iterator[Fault | None]:
        yield self._main(vms, self.sample.inputs, setups)
        if not setups and any(
            x.dtype == "float64" for x in tensors([*self.sample.inputs.values()])
        ):
            with self.tally.timing("derivatives"):
                fault = self._derivatives(vms.module)
            yield fault
        if not (own := [each for each in setups if isinstance(each, VmSetup)]):
            return
        for inputs in self.sample.further_inputs:
            yield self._main(vms, inputs, own)
        for call in made_up_calls(vms.module, few=bool(self.sample.further_inputs)):
            yield self._made_up(vms, call, own)
        loaded = [each for each in own if not each.exported and vms.runs(each)]
        for setup in loaded:
            self.engine = setup.name
            with self.tally.timing("limits"):
                if complaint := complaint_about_limits(vms, setup, self.sample):
                    yield Fault("limit", "", f"{setup.name}: {complaint}", setup.name)
            if setup.saved and (complaint := self._complaint_about_host(vms.executable(setup))):
                yield Fault("error", "", complaint, setup.name)
        if loaded and FUEL not in self.sample.inputs and not self.derived:
            yield self._stream(vms, loaded)

    def _complaint_about_host(self, executable: Executable) -> str | None:
        module, complaint = executable.module, bad_option_accepted(executable)
        if complaint or holds_function(module.types, global_signature(module, "main").result):
            return complaint
        return complaint_about_fork(executable, self.sample.inputs)

    def _derivatives(self, module: Module) -> Fault | None:
        signature, text = global_signature(module, "main"), self.sample.text
        if holds_function(module.types, TupleType((*signature.type.params, signature.result))):
            return None
        x = bind_arguments(signature, (), self.sample.inputs).values
        primal = INTERPRETER.run(module, x, "main", self.limits)
        if primal.error or not any(map(is_float, tensors(list(x)))):
            return None
        derived = derivatives_sample(derivatives_text(text, module), x, primal.value)
        try:
            both = _checked(derived.text)
        except Exception as error:
            if isinstance(error, TypeCheckError) and error.message.endswith("has no derivative"):
                return None
            self.sample = derived
            raise
        self.derived = derived, both
        found = assess_derivatives(both, x, self.limits, stops_gradient="stop_gradient" in text)
        self.tally.events["differentiated programs"] += 1
        self.tally.events["confirmed derivatives"] += found.is_confirmed
        if not found.mismatch:
            return None
        steps = (b.value for f in module.functions.values() for b in walk.all_bindings(f.body))
        names = sorted({step.operator.name for step in steps if isinstance(step, OpCall)})
        return Fault("derivative", "", found.mismatch, operator=", ".join(names))

    def _stream(self, vms: Machines, setups: Sequence[VmSetup]) -> Fault | None:
        rng, signature = Random(self.sample.text), global_signature(vms.module, "main")
        with self.tally.timing("streams"):
            if not (route := drawn_route(signature, rng)):
                return None
            if setups[0].hasty and len(route.carried) == 1 and rng.random() > _HASTY_STREAMS:
                return None
            programs: dict[str, Program] = {each.name: vms.executable(each) for each in setups}
            if rng.random() < _INTERPRETED_STREAMS:
                programs["interp"] = Interpreter(vms.module)
            for name, program in programs.items():
                self.engine = None if name == "interp" else name
                if wrong := stream_mismatch(program, route, self.sample.inputs, rng, self.tally):
                    return Fault("stream", "", f"{name}: {wrong}", self.engine)
        return None

    def _main(
        self, vms: Machines, inputs: Mapping[str, Value], setups: Sequence[Setup]
    ) -> Fault | None:
        signature = global_signature(vms.module, "main")
        call = Call(vms.module, "main", arrange_arguments(signature, (), inputs))
        with self.tally.timing("interpret"):
            # Formulas would take a fifth of the time of a program that is only tried hastily.
            observer = partial(self._observe, with_formulas=not _is_hasty(setups))
            interpreter = Engine("interp", partial(Interpreter, observer=observer))
            reference = call.on(interpreter, self.limits)
        if not isinstance(reference.error, RunError | LimitError | None):
            return fault_from(reference.error)
        self._note_limit(interpreter, reference)
        if self._departure or self.inconclusive:
            return self._departure
        # No literal states a closure, and here what it gave stands in its place.
        is_data = not holds_function(vms.module.types, signature.result)
        typed = partial(as_result, signature, call.args)
        if difference := departure_from_statement(self.sample.text, reference, typed):
            return Fault("expected", "", f"interp: {difference}")
        if reference.error:
            self.tally.events["failing programs"] += 1
        elif is_data and (difference := type_mismatch(signature, call.args, reference.value)):
            return Fault("type", "", str(difference))
        else:
            self.tally.note_result(reference.value)
        if self.explain and is_data and not setups:
            self.expected = statement_of(reference)
        faults = (self._compare(vms, call, reference, setup) for setup in setups)
        return next(filter(None, faults), None)

    def _made_up(self, vms: Machines, call: Call, setups: Sequence[Setup]) -> Fault | None:
        self.engine = None
        with self.tally.timing("interpret"):
            reference = call.on(INTERPRETER, far_within(self.limits))
        if reference.is_inconclusive:
            return None
        faults = (self._compare(vms, call, reference, setup) for setup in setups)
        fault = next(filter(None, faults), None)
        return fault and attrs.evolve(fault, summary=f"{fault.summary}\nin the made-up call {call}")

    def _note_limit(self, engine: Engine, outcome: Outcome) -> None:
        if isinstance(outcome.error, LimitError):
            self.inconclusive = f"{engine.name}: {_without_particulars(outcome.error.message)}"

    def _observe(
        self, call: OpCall, args: Sequence[Tensors], result: Tensors, *, with_formulas: bool
    ) -> None:
        self._seen[call] += 1
        if self._seen[call] > _FORMULA_CHECKS_PER_CALL or self._departure or call.operator is PRINT:
            return
        name, inputs = call.operator.name, tensors(list(args))
        self.tally.calls[name, dtype_of((inputs or tensors(result))[0])] = 1
        formula = formula_for(call.operator) if with_formulas else None
        with self.tally.timing("formulas"):
            if not formula or walk.symbols_read(call) or not formula.applies_to(inputs):
                return
            case = Case.of(call, args)
            self.tally.events["formula checks"] += 1
            if departure := formula.mismatch(case, inputs, result):
                summary = str(Error(f"`{name}` {departure}", call.span))
                self._departure = Fault("formula", name, summary, operator=name)

    def _compare(self, vms: Machines, call: Call, reference: Outcome, setup: Setup) -> Fault | None:
        if isinstance(setup, ExternalEngine) and reference.error:
            # Nobody else need fail in our way.
            self.inconclusive = "the program fails, so no other engine is given it"
            return None
        self.engine = setup.name
        is_exported = isinstance(setup, VmSetup) and setup.exported
        if isinstance(setup, VmSetup) and not vms.runs(setup, call.function):
            return None
        engine = as_engine(setup) if isinstance(setup, ExternalEngine) else vms.engine(setup)
        with self.tally.timing("export" if is_exported else "run"):
            outcome = self._spoils_heap(vms, call, setup) or call.on(engine, self.limits)
        if _both_overflow(reference, outcome):
            return None
        if outcome.is_inconclusive and engine.poisons and self._is_needless(call, engine):
            summary = f"{setup.name}: {outcome.error}\nthe interpreter stays far within that limit"
            return Fault("limit", "", summary, setup.name)
        self._note_limit(engine, outcome)
        if is_exported:
            outcome, reference = as_c_tells_it(outcome), as_c_tells_it(reference)
        difference = outcome.differs_from(reference, engine.tolerance)
        if not difference:
            error = outcome.error
            return self._misworded(vms, call, setup, error) if isinstance(error, RunError) else None
        if isinstance(outcome.error, RunError | None):
            oracle = "failure" if outcome.error or reference.error else "result"
            fault = Fault(oracle, "", f"{setup.name}: {difference}", setup.name)
        else:
            fault = fault_from(outcome.error, setup.name)
        if isinstance(setup, VmSetup):
            engine = attrs.evolve(engine, prepare=setup.options)
        locates = (
            self.explain and not is_exported and not isinstance(reference.error, ArgumentError)
        )
        culprit = locates and locate(call.module, call.args, call.function, engine, self.limits)
        if not culprit:
            return fault
        return attrs.evolve(fault, summary=f"{fault.summary}\n{culprit}", operator=culprit.operator)

    def _spoils_heap(self, vms: Machines, call: Call, setup: Setup) -> Outcome | None:
        """Machine code runs with poison first. Without, a heap that it spoils may make it spin."""
        if not isinstance(setup, VmSetup) or setup.exported or not setup.native:
            return None
        engine = Engine(setup.name, lambda *_: poisoned(vms.executable(setup), POISONS[0]))
        outcome = call.on(engine, self.limits)
        return outcome if isinstance(outcome.error, InternalError) else None

    def _misworded(self, vms: Machines, call: Call, setup: Setup, error: Error) -> Fault | None:
        """Both tiers word a failure alike. The interpreter may name its sizes in another order."""
        twin = vms.native_twin(setup) if isinstance(setup, VmSetup) else None
        other = twin and call.on(vms.engine(twin), self.limits).error
        if not isinstance(other, RunError) or other.message == error.message:
            return None
        summary = f"{setup.name}: says {error.message!r}, and machine code {other.message!r}"
        return Fault("failure", "", summary, setup.name)

    def _is_needless(self, call: Call, engine: Engine) -> bool:
        """Of a limit that `engine` reached. It tries again, as the process may have been paused."""
        is_easy = not call.on(INTERPRETER, far_within(self.limits)).is_inconclusive
        return is_easy and call.on(engine, self.limits).is_inconclusive


def _both_overflow(reference: Outcome, outcome: Outcome) -> bool:
    """The language lets a size that int64 cannot hold end a run with either of two errors."""
    theirs, ours = reference.error, outcome.error
    if not (isinstance(theirs, ShapeError) and isinstance(ours, MemoryLimitError)):
        return False
    are_too_large = "int64 cannot hold" in theirs.message and "64 bits" in ours.message
    return are_too_large and theirs.span == ours.span


def _is_hasty(setups: Sequence[Setup]) -> bool:
    return bool(setups) and isinstance(setups[0], VmSetup) and setups[0].hasty


def _checked(text: str) -> Module:
    return check_module(parse_module(text, PROGRAM_FILE))


def _without_particulars(message: str) -> str:
    return re.sub(r"[%@]?\w*[0-9]\w*", "#", message.partition(": ")[0])[:80]
