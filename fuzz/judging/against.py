"""Passes judgement on a program with any engines, those that are given it as ONNX included."""

from collections.abc import Sequence
from typing import TypeAlias

import attrs

from twinvm.base.errors import LimitError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.judging.oracles import LIMITS, Fault, Verdict, fault_from, judge
from twinvm.fuzz.judging.setups import Setup
from twinvm.fuzz.judging.survey import survey_of
from twinvm.fuzz.judging.tally import Tally
from twinvm.fuzz.others.parts import Part
from twinvm.fuzz.others.reproducer import Evidence
from twinvm.fuzz.others.trials import OnnxSetup, Trial, gist, reason_for
from twinvm.ir.values.limits import Limits

AnySetup: TypeAlias = Setup | OnnxSetup


def judge_any(
    sample: Sample, setups: Sequence[AnySetup], explain: bool = True, limits: Limits = LIMITS
) -> Verdict:
    """As `judge`, which sees to the engines that take the program as it is."""
    direct = [each for each in setups if not isinstance(each, OnnxSetup)]
    exporting = [each for each in setups if isinstance(each, OnnxSetup)]
    if exporting and not direct:
        return _judge_exported(sample, exporting, explain, limits)
    verdict = judge(sample, direct, explain, limits)
    if not exporting or verdict.fault or verdict.inconclusive:
        return verdict
    return _judge_exported(sample, exporting, explain, limits)


@room_to_nest()
@ieee_environment()
def _judge_exported(
    sample: Sample, setups: Sequence[OnnxSetup], explain: bool, limits: Limits
) -> Verdict:
    survey, tally = survey_of(sample, limits), Tally()
    try:
        with tally.timing("export"):
            if survey.run.fails or not survey.exported:
                return Verdict(None, tally, "the program fails, or has no ONNX form")
            part = Part(
                survey.exported.model().SerializeToString(), survey.exported.feeds(survey.args)
            )
        verdict = judge_model(part, setups, explain)
    except Exception as error:
        return Verdict(fault_from(error), tally)
    verdict.tally.add(tally)
    if not verdict.inconclusive:
        verdict.tally.calls.update(survey.run.calls)
    return attrs.evolve(verdict, features=survey.features)


@room_to_nest()
@ieee_environment()
def judge_model(part: Part, setups: Sequence[OnnxSetup], explain: bool = True) -> Verdict:
    verdict = Verdict(None, tally := Tally())
    for setup in setups:
        try:
            with tally.timing("judge"):
                trial = setup.tried(part)
        except NotImplementedError as error:
            reason = f"{setup.name}: {reason_for(error)}"
            verdict = attrs.evolve(verdict, inconclusive=reason, is_unsupported=True)
            continue
        except LimitError as error:
            return Verdict(None, tally, f"{setup.name}: {gist(error.message)}")
        tally.note_judgement(trial.judgement)
        if trial.symptom:
            with tally.timing("reduce"):
                return Verdict(_fault(setup, trial, explain), tally)
        if trial.says_nothing and not verdict.inconclusive:
            verdict = attrs.evolve(verdict, inconclusive="no element could be judged")
    return verdict


def _fault(setup: OnnxSetup, trial: Trial, explain: bool) -> Fault:
    assert trial.symptom
    if explain or trial.symptom.oracle not in ("exception", "hang"):  # Their kinds need no nodes.
        trial = setup.reduced(trial)
    assert trial.symptom
    operators = ", ".join(trial.part.operators)
    blame = setup.blame(trial) if explain and trial.symptom.oracle != "hang" else None
    summary = "\n".join(filter(None, [f"{setup.name}: {operators}: {trial.symptom.text}", blame]))
    evidence = Evidence.of(trial, setup.reader)
    return Fault(trial.symptom.oracle, setup.kind(trial), summary, setup.name, evidence=evidence)
