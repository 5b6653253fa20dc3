"""Runs one call on the interpreter and on other engines, and compares what comes of it."""

from collections.abc import Sequence

import attrs

from twinvm.fuzz.compare.audits import printing_mismatch, type_mismatch
from twinvm.fuzz.compare.bits import Difference, Tolerance
from twinvm.fuzz.compare.engines import INTERPRETER, Engine
from twinvm.fuzz.compare.locating import locate
from twinvm.fuzz.compare.report import Report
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
) -> Report:
    limits, signature = limits or Limits(), global_signature(module, function)
    # Arguments that do not fit are the caller's error, not a finding.
    bind_arguments(signature, args, {})
    function = signature.name[1:]
    engines, notes = _with_declared_tolerances(module, engines)
    outcomes = {
        each.name: each.run(module, args, function, limits) for each in (INTERPRETER, *engines)
    }
    differences: dict[str, Difference] = {}
    culprit = None
    for engine in engines:
        outcome = outcomes[engine.name]
        if difference := outcome.differs_from(outcomes[INTERPRETER.name], engine.tolerance):
            if not differences:
                culprit = locate(module, args, function, engine, limits)
            differences[engine.name] = difference
    reference = outcomes[INTERPRETER.name]
    audits = {
        "types": None if reference.error else type_mismatch(signature, args, reference.value),
        "printer": printing_mismatch(module),
    }
    differences |= {name: difference for name, difference in audits.items() if difference}
    inputs = dict(zip(signature.names, args, strict=True))
    is_cut_short = any(each.is_inconclusive for each in outcomes.values())
    doubt = "a limit was reached" if is_cut_short else None
    return Report(inputs, outcomes, differences, culprit, notes, doubt)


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
