"""Checks another engine on a model file, which it runs as it is, or on a module, exported."""

from collections.abc import Callable
from functools import partial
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
from twinvm.importers.sources import Origin
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import bind_arguments
from twinvm.vm.options import VmOptions

_PATIENCE = 600  # Seconds for one run, which may compile a large model, unless there is a limit.


def check_against(
    recipe: InputRecipe, origin: Origin | None, against: str | OtherEngine, limits: Limits
) -> EngineReport | Report:
    """The recipe's module was loaded from `origin`, if it was."""
    chosen = find_engine(against)
    as_they_are = ("onnx", "tflite", *["Relax"] * (chosen is BUILT_IN["tvm"]))
    model = origin if origin and origin.format in as_they_are else None
    if model and isinstance(chosen, OnnxEngine) and recipe.signature.name != "@main":
        message = f"another engine runs only a model's @main, and not {recipe.signature.name}"
        raise ArgumentError(message, help="leave the choice of a function out")
    if model and model.format == "Relax":
        return _check_relax(recipe, model, limits)
    kind = model.format if model else "onnx"
    with isolated(chosen, limits.timeout or _PATIENCE) as engine:
        if isinstance(engine, ExternalEngine):
            return _compare_modules(recipe, engine, limits)
        if kind != engine.format:
            able = [name for name, each in BUILT_IN.items() if each.format == kind]
            message = f"the engine `{engine.name}` runs only .{engine.format} models"
            raise ArgumentError(message, help=f"for this one, use one of: {', '.join(able)}")
        if model:
            return _on_some_inputs(recipe, partial(_check_graph, partial(_graph, model), engine))
        return _on_some_inputs(recipe, partial(_check_exported, engine))


def _check_relax(recipe: InputRecipe, origin: Origin, limits: Limits) -> EngineReport:
    from twinvm.tools.against.relax_graphs import relax_graph

    graph, machine = relax_graph(origin.content, origin.name)
    with isolated(machine, limits.timeout or _PATIENCE) as engine:
        return _on_some_inputs(recipe, partial(_check_graph, lambda: graph, engine))


def _on_some_inputs(
    recipe: InputRecipe, check: Callable[[InputRecipe], EngineReport]
) -> EngineReport:
    """If the inputs that were made up are inconclusive, try others."""
    report = check(recipe)
    if not (report.inconclusive and recipe.missing):
        return report
    if not (found := working_recipe(recipe, Engine("vm", VmOptions()))):
        advice = "the inputs were made up: give your own, or choose sizes with `--dim`"
        return attrs.evolve(report, notes=[*report.notes, advice])
    recipe, changes = found
    report = check(recipe)
    return attrs.evolve(report, notes=[*report.notes, changes])


def _compare_modules(
    recipe: InputRecipe, engine: ExternalEngine, limits: Limits
) -> EngineReport | Report:
    try:
        return compare_on(recipe, [as_engine(engine)], limits)
    except EngineFailure as failure:
        return EngineReport(engine.name, failure=f"{failure.kind}: {failure.reason}")


def _check_graph(
    graph: Callable[[], Graph], engine: OnnxEngine, recipe: InputRecipe
) -> EngineReport:
    values = bind_arguments(recipe.signature, recipe.arguments(), {}).values
    inputs = dict(zip(recipe.signature.names, values, strict=True))
    return attrs.evolve(examine(graph(), inputs, engine), inputs=inputs)


def _check_exported(engine: OnnxEngine, recipe: InputRecipe) -> EngineReport:
    from twinvm.ir.onnx.exporter import export_onnx

    signature = recipe.signature
    values = bind_arguments(signature, recipe.arguments(), {}).values
    exported = export_onnx(signature.module, signature.name[1:])
    model, inputs = Origin.of(exported.model().SerializeToString()), exported.feeds(values)
    return attrs.evolve(examine(_graph(model), inputs, engine), inputs=inputs)


@room_to_nest()
@ieee_environment()
def expected_outputs(model: Path | bytes, inputs: Given) -> list[Known]:
    """What each output may be, with no engine run. It suits small models."""
    return bounds_of_outputs(_graph(Origin.of(model)), inputs)


def _graph(model: Origin) -> Graph:
    stored = model.path or (model.content.SerializeToString() if model.is_object else model.content)
    if model.format == "tflite":
        from twinvm.tools.against.tflite_graphs import tflite_graph

        return tflite_graph(stored)
    from twinvm.tools.against.onnx_graphs import onnx_graph

    return onnx_graph(stored)
