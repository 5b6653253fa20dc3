"""`tw.run_campaign` and `tw.replay_finding`"""

import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from twinvm.base.errors import ArgumentError, LimitError, ParseError, suggest
from twinvm.fuzz.campaign import findings
from twinvm.fuzz.campaign.collector import replayed
from twinvm.fuzz.campaign.driver import conduct
from twinvm.fuzz.campaign.findings import Finding
from twinvm.fuzz.campaign.summary import Campaign
from twinvm.fuzz.campaign.workers import CampaignPlan
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.programs import generate
from twinvm.fuzz.others.engines import ExternalEngine, OtherEngine
from twinvm.fuzz.others.lookup import BUILT_IN, find_engine
from twinvm.fuzz.others.trials import OnnxReader, OnnxSetup
from twinvm.ir.dtypes import ALL, IN_NUMPY
from twinvm.ir.module import Module
from twinvm.ir.ops.catalogue import built_in_operators, find_operator
from twinvm.ir.ops.registry import has_registrations

DEFAULT_SECONDS = 60
_TRIES_FOR_A_CALL = 100


def run_campaign(
    seed: int = 0,
    *,
    count: int | None = None,
    seconds: float | None = None,
    jobs: int = 1,
    operators: Sequence[str] = (),
    graphs_only: bool = False,
    gradients: bool = False,
    dtypes: Sequence[str] = (),
    finite: bool = False,
    static_shapes: bool = False,
    engines: Sequence[OtherEngine | str] = (),
    out: str | os.PathLike[str] | None = None,
    known: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    max_findings: int | None = None,
    progress: Callable[[Campaign], None] | None = None,
) -> Campaign:
    """Fuzz the VM, or else `engines`, against the interpreter.

    It stops at `count` programs, `seconds` or `max_findings`, whichever comes first, and after a
    minute if given neither of the first two. Ctrl-C stops it too, and keeps what it has found.
    Findings are saved under `out`, and faults like those under `known` are passed over. `progress`
    is called after each program.
    """
    for name, value in {"count": count, "seconds": seconds, "jobs": jobs}.items():
        if value is not None and not value >= (name == "jobs"):
            raise ArgumentError(f"`{name}` cannot be {value}")
    if gradients and engines:
        raise ArgumentError("gradients are fuzzed on the VM alone", help="leave out the engines")
    setups = _setups(engines)
    if not dtypes and setups:  # Few engines can be handed the others.
        dtypes = IN_NUMPY
    palette = Palette(_checked_dtypes(dtypes), finite=finite, static_shapes=static_shapes)
    focus = _checked_operators(operators, palette)
    if seconds is None:
        seconds = DEFAULT_SECONDS if count is None else math.inf
    return conduct(
        CampaignPlan(seed, focus, graphs_only, setups, palette, gradients),
        count=count,
        seconds=seconds,
        jobs=jobs,
        out=None if out is None else Path(out),
        known=None if known is None else Path(known),
        scheduler=scheduler,
        max_findings=max_findings,
        progress=progress,
    )


def replay_finding(
    folder: str | os.PathLike[str], engines: Sequence[OtherEngine | str] = ()
) -> Finding | None:
    """The finding saved in `folder` as it shows today, or None if it no longer does.

    A replay that cannot tell raises an error.
    """
    finding = findings.load(Path(folder))
    if finding.engine and not engines:
        if not (finding.model and finding.engine in BUILT_IN):
            message = f"this finding is about the engine `{finding.engine}`"
            raise ArgumentError(message, help="pass that engine too")
        engines = [finding.engine]
    if finding.has_plugins and not has_registrations():
        message = "this finding was made with custom operators or implementations registered"
        raise ArgumentError(message, help="register them again, or use `--plugin FILE.py`")
    verdict = replayed(finding, _setups(engines))
    if verdict.inconclusive:
        raise LimitError(f"the replay is inconclusive ({verdict.inconclusive})")
    fault = verdict.fault
    return attrs.evolve(finding, oracle=fault.oracle, summary=fault.summary) if fault else None


def _checked_dtypes(names: Sequence[str]) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else list(map(str, names))
    for name in names:
        if name not in ALL:
            advice = suggest(name, ALL) or f"the dtypes are: {', '.join(ALL)}"
            raise ArgumentError(f"there is no dtype `{name}`", help=advice)
    return tuple(each for each in ALL if each in names or not names)


def _checked_operators(names: Sequence[str], palette: Palette) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else tuple(names)
    for name in names:
        try:
            operator = find_operator(name)
        except ParseError as error:
            raise ArgumentError(error.message, help=error.help) from None
        if not palette.suits(operator):
            advice = f"it takes {', '.join(operator.accepts)}"
            raise ArgumentError(f"`{name}` takes none of the dtypes given", help=advice)
        if name not in built_in_operators():
            _require_a_call(name)
    return names


def _require_a_call(name: str) -> None:
    samples = (generate(0, index, [name], graphs_only=True) for index in range(_TRIES_FOR_A_CALL))
    if not any(f"{name}(" in sample.text for sample in samples):
        advice = "`tw.fuzz_op` takes the types of its inputs, and its attributes"
        raise ArgumentError(f"no call of `{name}` that was drawn is well-typed", help=advice)


def _setups(engines: Sequence[OtherEngine | str]) -> tuple[ExternalEngine | OnnxSetup, ...]:
    listed = [engines] if isinstance(engines, str | OtherEngine) else engines
    found = list(map(find_engine, listed))
    if len({each.name for each in found}) < len(found):
        raise ArgumentError("two of the engines have one name")
    return tuple(map(_setup, found))


def _setup(engine: OtherEngine) -> ExternalEngine | OnnxSetup:
    if isinstance(engine, ExternalEngine):
        return engine
    if engine.format != "onnx":
        advice = f"check a file with: twinvm check FILE.{engine.format} --against {engine.name}"
        raise ArgumentError(f"`{engine.name}` does not run ONNX, so cannot be fuzzed", help=advice)
    if not importlib.util.find_spec("onnx"):
        advice = "install it with: pip install 'twinvm[onnx]'"
        raise ArgumentError(f"fuzzing `{engine.name}` needs the package `onnx`", help=advice)
    from twinvm.tools.against.checking import expected_outputs

    return OnnxSetup(engine, OnnxReader(_imported, expected_outputs))


def _imported(model: bytes) -> Module:
    import onnx

    from twinvm.importers.onnx.graphs import translate
    from twinvm.importers.options import LoadOptions

    return translate(onnx.load_from_string(model), None, LoadOptions(float16="strict"))
