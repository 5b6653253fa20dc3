"""Passes judgement on one program and its inputs."""

import pickle
import re
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random

import attrs

from twinvm.base.errors import Error, LimitError, RunError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.compare.audits import as_result, printing_mismatch, type_mismatch
from twinvm.fuzz.compare.engines import Engine, Outcome
from twinvm.fuzz.compare.locating import locate
from twinvm.fuzz.generation.extensions import extensions_registered
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.judging.expected import departure_from_statement, statement_of
from twinvm.fuzz.judging.exported import ExportedProgram, as_c_tells_it, can_export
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
from twinvm.ir.dtypes import dtype_of
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, parse_module
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.target import Target
from twinvm.ir.values.data import Value, tensors
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Program
from twinvm.ir.values.signature import arrange_arguments, global_signature
from twinvm.vm.boundary.settings import RunOptions
from twinvm.vm.compiler import Compilation
from twinvm.vm.decisions import recording
from twinvm.vm.executable import executable_of
from twinvm.vm.export.status import status_of
from twinvm.vm.options import VmOptions
from twinvm.vm.passes.check import check_after_pass

PROGRAM_FILE = "program.relay"
LIMITS = Limits(timeout=20, memory=512 << 20, depth=10_000)
_FORMULA_CHECKS_PER_CALL = 2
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
    """The first operator that goes wrong, if that is known."""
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
    """Where the fault showed, if not in the program that was asked about."""
    expected: str | None = None
    """The interpreter's outcome as a program would state it, if no engine was to be tried."""
    is_unsupported: bool = False
    """Whether it is inconclusive because an ONNX engine does not support the model."""
    features: frozenset[str] = frozenset()
    """What that model asks of an engine."""


@room_to_nest()
@ieee_environment()
def judge(
    sample: Sample, setups: Sequence[Setup], explain: bool = True, limits: Limits = LIMITS
) -> Verdict:
    """The first fault, if any. To `explain` one is to find the operator and the pass to blame."""
    trial = _Trial(sample, explain, limits)
    decisions: set[str] = set()
    try:
        with extensions_registered(sample.text), recording(decisions):
            fault = trial.run(setups)
    except Exception as error:
        fault = fault_from(error, trial.engine)
    if trial.inconclusive and not fault:
        # What only some of the engines ran has not been reached.
        return Verdict(None, Tally(nanoseconds=trial.tally.nanoseconds), trial.inconclusive)
    trial.tally.decisions.update(decisions)
    return Verdict(fault, trial.tally, expected=trial.expected)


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
    _seen: Counter[OpCall] = attrs.field(factory=Counter)
    _departure: Fault | None = None
    _loaded: dict[VmSetup, Program] = attrs.field(factory=dict)
    _compiled: dict[tuple[int, Target], Compilation] = attrs.field(factory=dict)

    def run(self, setups: Sequence[Setup]) -> Fault | None:
        with self.tally.timing("parse and check"):
            module = check_module(parse_module(self.sample.text, PROGRAM_FILE))
        with self.tally.timing("print and parse"):
            if difference := printing_mismatch(module):
                return Fault("printer", "", str(difference))
        fault = self._call(module, self.sample.inputs, setups)
        loaded = [setup for setup in setups if isinstance(setup, VmSetup) and not setup.exported]
        for inputs in self.sample.further_inputs if loaded else ():
            if not (fault or self.inconclusive):
                fault = self._call(module, inputs, loaded)
        return fault if fault or self.inconclusive else self._stream(module)

    def _stream(self, module: Module) -> Fault | None:
        rng = Random(self.sample.text)
        with self.tally.timing("streams"):
            route = drawn_route(global_signature(module, "main"), rng)
            if not route or not self._loaded:
                return None
            programs = {setup.name: program for setup, program in self._loaded.items()}
            if rng.random() < _INTERPRETED_STREAMS:
                programs["interp"] = Interpreter(module)
            for name, program in programs.items():
                self.engine = None if name == "interp" else name
                if wrong := stream_mismatch(program, route, self.sample.inputs, rng, self.tally):
                    return Fault("stream", "", f"{name}: {wrong}", self.engine)
        return None

    def _call(
        self, module: Module, inputs: Mapping[str, Value], setups: Sequence[Setup]
    ) -> Fault | None:
        signature = global_signature(module, "main")
        args = arrange_arguments(signature, (), inputs)
        with self.tally.timing("interpret"):
            interpreter = Engine("interp", partial(Interpreter, observer=self._observe))
            reference = interpreter.run(module, args, "main", self.limits)
        if not isinstance(reference.error, RunError | LimitError | None):
            return fault_from(reference.error)
        self._note_limit(interpreter, reference)
        if self._departure or self.inconclusive:
            return self._departure
        typed = partial(as_result, signature, args)
        if difference := departure_from_statement(self.sample.text, reference, typed):
            return Fault("expected", "", f"interp: {difference}")
        if reference.error:
            self.tally.events["failing programs"] += 1
        elif difference := type_mismatch(signature, args, reference.value):
            return Fault("type", "", str(difference))
        else:
            self.tally.note_result(reference.value)
        if self.explain and not setups:
            self.expected = statement_of(reference)
        faults = (self._compare(module, args, reference, setup) for setup in setups)
        return next(filter(None, faults), None)

    def _note_limit(self, engine: Engine, outcome: Outcome) -> None:
        if isinstance(outcome.error, LimitError):
            self.inconclusive = f"{engine.name}: {_without_particulars(outcome.error.message)}"

    def _observe(self, call: OpCall, args: Sequence[Tensors], result: Tensors) -> None:
        self._seen[call] += 1
        if self._seen[call] > _FORMULA_CHECKS_PER_CALL or self._departure or call.operator is PRINT:
            return
        name, inputs = call.operator.name, tensors(list(args))
        self.tally.calls[name, dtype_of((inputs or tensors(result))[0])] = 1
        formula = formula_for(call.operator)
        with self.tally.timing("formulas"):
            if not formula or walk.symbols_read(call) or not formula.applies_to(inputs):
                return
            case = Case.of(call, args)
            self.tally.events["formula checks"] += 1
            if departure := formula.mismatch(case, inputs, result):
                summary = str(Error(f"`{name}` {departure}", call.span))
                self._departure = Fault("formula", name, summary, operator=name)

    def _compare(
        self, module: Module, args: Sequence[object], reference: Outcome, setup: Setup
    ) -> Fault | None:
        if isinstance(setup, ExternalEngine) and reference.error:
            # Nobody else need fail in our way.
            self.inconclusive = "the program fails, so no other engine is given it"
            return None
        self.engine = setup.name
        is_exported = isinstance(setup, VmSetup) and setup.exported
        if is_exported and not can_export(self._compilation(module, VmOptions()).optimized):
            return None
        if is_exported and isinstance(reference.error, RunError):
            reference = Outcome(error=as_c_tells_it(status_of(type(reference.error))))
        engine = as_engine(setup) if isinstance(setup, ExternalEngine) else self._vm(setup)
        with self.tally.timing("export" if is_exported else "run"):
            outcome = engine.run(module, args, "main", self.limits)
        self._note_limit(engine, outcome)
        difference = outcome.differs_from(reference, engine.tolerance)
        if not difference:
            return None
        if isinstance(outcome.error, RunError | None):
            oracle = "failure" if outcome.error or reference.error else "result"
            fault = Fault(oracle, "", f"{setup.name}: {difference}", setup.name)
        else:
            fault = fault_from(outcome.error, setup.name)
        if isinstance(setup, VmSetup):
            engine = attrs.evolve(engine, prepare=setup.options)
        locates = self.explain and not is_exported
        culprit = locate(module, args, "main", engine, self.limits) if locates else None
        if not culprit:
            return fault
        return attrs.evolve(fault, summary=f"{fault.summary}\n{culprit}", operator=culprit.operator)

    def _compilation(self, module: Module, options: VmOptions) -> Compilation:
        fresh = Compilation(module, options.opt_level, options.target, check_after_pass)
        return self._compiled.setdefault((fresh.opt_level, fresh.target), fresh)

    def _vm(self, setup: VmSetup) -> Engine:
        options = setup.options
        if setup.exported:
            return Engine(setup.name, lambda module, _: ExportedProgram(module, options))

        def prepare(module: Module, limits: Limits) -> Program:
            if setup not in self._loaded:
                self._loaded[setup] = load(module, limits)
            return self._loaded[setup]

        def load(module: Module, limits: Limits) -> Program:
            compilation = self._compilation(module, options)
            with self.tally.timing("passes and bytecode"):
                self.tally.note_bytecode(compilation.bytecode, setup == VmSetup())
            with self.tally.timing("machine code"):
                run_options = RunOptions(threads=options.threads, limits=limits)
                executable = executable_of(compilation, options.native, run_options)
                # An executable pickles as the bytes of its `.twx` file.
                return pickle.loads(pickle.dumps(executable)) if setup.saved else executable

        return Engine(setup.name, prepare, poisons=True)


def _without_particulars(message: str) -> str:
    return re.sub(r"[%@]?\w*[0-9]\w*", "#", message.partition(": ")[0])[:80]
