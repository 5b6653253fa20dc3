"""Checks another engine on a model file, which it runs as it is, or on a module, exported."""

from pathlib import Path

import attrs

from twinvm.base.errors import ArgumentError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.bounds.bounded import Known
from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.compare.inputs import InputRecipe
from twinvm.fuzz.compare.report import Report
from twinvm.fuzz.compare.searching import compare_on, working_recipe
from twinvm.fuzz.judging.setups import as_engine
from twinvm.fuzz.nodewise.examining import examine
from twinvm.fuzz.nodewise.graph import Given, Graph
from twinvm.fuzz.nodewise.report import EngineReport
from twinvm.fuzz.nodewise.segments import bounds_of_outputs
from twinvm.fuzz.others.engines import EngineFailure, ExternalEngine, OnnxEngine, OtherEngine
from twinvm.fuzz.others.isolation import isolated
from twinvm.fuzz.others.lookup import BUILT_IN, find_engine
from twinvm.importers.options import MODEL_FORMATS, format_of
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import bind_arguments
from twinvm.vm.options import VmOptions

_PATIENCE = 600  # Seconds for one run, which may compile a large model, unless there is a limit.


def check_against(
    recipe: InputRecipe, path: Path | None, against: str | OtherEngine, limits: Limits
) -> EngineReport | Report:
    """The recipe's module was loaded from `path`, if from a file."""
    with isolated(find_engine(against), limits.timeout or _PATIENCE) as engine:
        if isinstance(engine, ExternalEngine):
            return _compare_modules(recipe, engine, limits)
        kind = format_of(path) if path and format_of(path) in MODEL_FORMATS else None
        if (kind or "onnx") != engine.format:
            able = [name for name, each in BUILT_IN.items() if each.format == (kind or "onnx")]
            message = f"the engine `{engine.name}` runs only .{engine.format} models"
            raise ArgumentError(message, help=f"for this one, use one of: {', '.join(able)}")
        if kind and recipe.signature.name != "@main":
            message = f"another engine runs only a model's @main, and not {recipe.signature.name}"
            raise ArgumentError(message, help="leave the choice of a function out")
        model = path if kind else None
        report = _check(recipe, model, engine)
        if not (report.inconclusive and recipe.missing):
            return report
        if not (found := working_recipe(recipe, Engine("vm", VmOptions()))):
            advice = "the inputs were made up: give your own, or choose sizes with `--dim`"
            return attrs.evolve(report, notes=[*report.notes, advice])
        recipe, changes = found
        report = _check(recipe, model, engine)
        return attrs.evolve(report, notes=[*report.notes, changes])


def _compare_modules(
    recipe: InputRecipe, engine: ExternalEngine, limits: Limits
) -> EngineReport | Report:
    try:
        return compare_on(recipe, [as_engine(engine)], limits)
    except EngineFailure as failure:
        return EngineReport(engine.name, failure=f"{failure.kind}: {failure.reason}")


def _check(recipe: InputRecipe, model: Path | None, engine: OnnxEngine) -> EngineReport:
    signature = recipe.signature
    values = bind_arguments(signature, recipe.arguments(), {}).values
    if model:
        return check_model(model, dict(zip(signature.names, values, strict=True)), engine)
    from twinvm.ir.onnx.exporter import export_onnx

    exported = export_onnx(signature.module, signature.name[1:])
    return check_model(exported.model().SerializeToString(), exported.feeds(values), engine)


def check_model(model: Path | bytes, inputs: Given, engine: OnnxEngine) -> EngineReport:
    with isolated(engine) as safe:
        return attrs.evolve(examine(_graph(model), inputs, safe), inputs=inputs)


@room_to_nest()
@ieee_environment()
def expected_outputs(model: Path | bytes, inputs: Given) -> list[Known]:
    """What each output may be, with no engine run. It suits small models."""
    return bounds_of_outputs(_graph(model), inputs)


def _graph(model: Path | bytes) -> Graph:
    if isinstance(model, Path) and format_of(model) == "tflite":
        from twinvm.tools.against.tflite_graphs import tflite_graph

        return tflite_graph(model)
    from twinvm.tools.against.onnx_graphs import onnx_graph

    return onnx_graph(model)
