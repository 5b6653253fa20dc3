"""Runs one call on the interpreter and on other engines, and compares what comes of it."""

from collections.abc import Sequence

import attrs

from twinvm.base.progress import is_watched, report_progress
from twinvm.fuzz.compare.audits import printing_mismatch, type_mismatch
from twinvm.fuzz.compare.bits import Difference, Tolerance
from twinvm.fuzz.compare.coverage import Coverage
from twinvm.fuzz.compare.engines import Engine, interpreter_with
from twinvm.fuzz.compare.forecast import Forecast
from twinvm.fuzz.compare.locating import locate
from twinvm.fuzz.compare.report import Report
from twinvm.fuzz.compare.sampling import Sampler
from twinvm.interp.operators import CallSite
from twinvm.ir.module import Module
from twinvm.ir.ops.registry import registered_alternatives
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import bind_arguments, global_signature
from twinvm.vm.options import VmOptions


def compare_engines(
    module: Module,
    args: Sequence[object],
    engines: Sequence[Engine],
    function: str = "main",
    limits: Limits | None = None,
    sample_seed: int | None = None,
) -> Report:
    """With a `sample_seed`, the interpreter takes its large products from the first engine."""
    limits, signature = limits or Limits(), global_signature(module, function)
    # Arguments that do not fit are the caller's error, not a finding.
    symbols = bind_arguments(signature, args, {}).symbols
    function = signature.name[1:]
    engines, notes = _with_declared_tolerances(module, engines)
    sampler = None if sample_seed is None else Sampler(engines[0], limits, Coverage(sample_seed))

    # The interpreter goes last, as it takes longest and only its time can be foreseen.
    outcomes = {}
    for number, engine in enumerate(engines, 1):
        report_progress(f"{engine.name} (engine {number} of {len(engines) + 1})")
        outcomes[engine.name] = engine.run(module, args, function, limits)
    report_progress("printing and parsing")
    misprint = None if sampler else printing_mismatch(module)
    forecast = (
        Forecast(module.functions[function], symbols, bool(sampler)) if is_watched() else None
    )
    interpreter = interpreter_with(sampler.checking if sampler else CallSite.run, forecast)
    reference = interpreter.run(module, args, function, limits)

    differences: dict[str, Difference] = {}
    if culprit := sampler.culprit if sampler else None:
        differences[engines[0].name] = culprit.difference
    for engine in () if culprit else engines:
        if difference := outcomes[engine.name].differs_from(reference, engine.tolerance):
            if not differences:
                report_progress("finding the first operator that differs")
                perform = sampler.trusting if sampler else CallSite.run
                culprit = locate(module, args, function, engine, limits, perform)
            differences[engine.name] = difference
    audits = {
        "types": None if reference.error else type_mismatch(signature, args, reference.value),
        "printer": misprint,
    }
    differences |= {name: difference for name, difference in audits.items() if difference}
    inputs = dict(zip(signature.names, args, strict=True))
    outcomes = {interpreter.name: reference, **outcomes}
    is_cut_short = any(each.is_inconclusive for each in outcomes.values())
    doubt = "a limit was reached" if is_cut_short else None
    coverage = sampler.coverage if sampler else None
    return Report(inputs, outcomes, differences, culprit, notes, doubt, coverage)


def _with_declared_tolerances(
    module: Module, engines: Sequence[Engine]
) -> tuple[Sequence[Engine], tuple[str, ...]]:
    """Allow an engine what the implementations that it uses declare, and say so."""
    if not registered_alternatives():
        return engines, ()
    from twinvm.vm.compiler import Compilation

    allowed = []
    notes: dict[str, None] = {}
    for engine in engines:
        options = engine.prepare
        if isinstance(options, VmOptions):
            selections = Compilation(module, options.opt_level, options.target).selections
            inexact = [c for each in selections if (c := each.chosen) and (c.rtol or c.atol)]
            for each in inexact:
                declarer = f"implementation '{each.name}' of {each.operator.name}"
                notes[
                    f"used the tolerance of {declarer}: rtol={each.rtol:g}, atol={each.atol:g}"
                ] = None
            if inexact:
                widest = Tolerance(max(c.rtol for c in inexact), max(c.atol for c in inexact))
                engine = attrs.evolve(engine, tolerance=widest)
        allowed.append(engine)
    return allowed, tuple(notes)
