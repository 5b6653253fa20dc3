"""Finds made-up inputs on which a program gives a result, since failing on them shows nothing.

The search changes one thing at a time: a size, all sizes, the lists' length or the values. It
takes sizes from the numbers in the error, and follows a change that gets the run to a new place.
"""

import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import attrs
import numpy as np

from twinvm.base.errors import LimitError
from twinvm.base.progress import report_progress
from twinvm.fuzz.compare.audits import distinct_arrays
from twinvm.fuzz.compare.checking import compare_engines
from twinvm.fuzz.compare.engines import Engine, Outcome
from twinvm.fuzz.compare.inputs import OPEN_SIZE, InputRecipe, Ranges
from twinvm.fuzz.compare.report import Report
from twinvm.ir.values.data import holds_function
from twinvm.ir.values.limits import Limits

_USUAL_SIZES = (4, 1, 2, 8, 16, 32, 64, 128, 224, 512, 1024, 16_000)
_LIST_LENGTHS = (1, 2, 4, 8, 16)
_RANGES = (Ranges(), Ranges((0, 1), (0, 0)), Ranges((0, 1), (1, 1)), Ranges((1, 2), (2, 9)))
_MOST_TRIES = 1000
_MOST_SECONDS = 30
_MOST_ELEMENTS = 1 << 24
_LIMITS_OF_A_TRY = Limits(timeout=5, memory=1 << 30)


def compare_on(
    recipe: InputRecipe, engines: Sequence[Engine], limits: Limits, sample: bool = False
) -> Report:
    """Compare on the recipe's arguments, or on others like them if its made-up ones do not work."""
    compare = partial(
        _compare, engines=engines, limits=limits, seed=recipe.seed if sample else None
    )
    report = _on_working_inputs(recipe, compare, engines[0])
    if report.ok and report.coverage and not report.coverage.compared:
        advice = "check it without `--sample`, which compares failures and whole results"
        doubt = "no operator gave a result to compare"
        return attrs.evolve(report, doubt=doubt, notes=(*report.notes, advice))
    return report


def _on_working_inputs(
    recipe: InputRecipe, compare: Callable[[InputRecipe], Report], engine: Engine
) -> Report:
    report = compare(recipe)
    first = Outcome(report.result, report.error)
    if not report.ok or not recipe.missing or _has_numbers(first):
        return report
    report_progress("looking for inputs that work")
    if found := _search(recipe, first, engine):
        report = compare(found)
        return attrs.evolve(report, notes=(*report.notes, _changes(recipe, found)))
    if not report.error:
        return report
    advice = "give inputs of your own, with `--input` or as the `inputs` of `tw.check`"
    if symbols := recipe.open_symbols or recipe.sizes:
        flags = " ".join(f"--dim {name}=SIZE" for name in symbols)
        advice += f", or choose sizes with `{flags}`"
    doubt = "every engine fails on the inputs that were made up, and none that work were found"
    return attrs.evolve(report, doubt=doubt, notes=(*report.notes, advice))


def working_recipe(recipe: InputRecipe, engine: Engine) -> tuple[InputRecipe, str] | None:
    """One like `recipe`, on which the program fails, that gives a result; and what was changed."""
    signature = recipe.signature
    first = engine.run(signature.module, recipe.arguments(), signature.name[1:], Limits())
    found = None if _has_numbers(first) else _search(recipe, first, engine)
    return (found, _changes(recipe, found)) if found else None


def _compare(
    recipe: InputRecipe, engines: Sequence[Engine], limits: Limits, seed: int | None
) -> Report:
    signature, args = recipe.signature, recipe.arguments()
    report = compare_engines(signature.module, args, engines, signature.name, limits, seed)
    if not list(distinct_arrays([report.result])) and holds_function(report.result):
        return attrs.evolve(report, doubt="the result holds only closures, which are not compared")
    return report


def _has_numbers(outcome: Outcome) -> bool:
    """Not if it is a failure, or if its tensors are all empty or all NaN."""
    arrays = list(distinct_arrays([outcome.value]))
    return not outcome.error and not (arrays and all(np.all(each != each) for each in arrays))


def _search(start: InputRecipe, outcome: Outcome, engine: Engine) -> InputRecipe | None:
    """A recipe whose result has numbers; failing that, the first to give a result at all."""
    function = engine.prepare(start.signature.module, _LIMITS_OF_A_TRY)[start.signature.name[1:]]
    symbols, deadline = start.open_symbols, time.monotonic() + _MOST_SECONDS
    results = [] if outcome.error else [start]
    places = {outcome.error and outcome.error.span}
    pending: Iterator[InputRecipe] = _variations(start, symbols, outcome)
    for _ in range(_MOST_TRIES):
        recipe = next(pending, None)
        if recipe is None or time.monotonic() > deadline:
            break
        outcome = Outcome.of(lambda: function(*recipe.arguments(_MOST_ELEMENTS)))  # noqa: B023
        if _has_numbers(outcome):
            return recipe
        place = outcome.error and outcome.error.span
        if place not in places and not isinstance(outcome.error, LimitError):
            places.add(place)
            results += [] if outcome.error else [recipe]
            pending = itertools.chain(_variations(recipe, symbols, outcome), pending)
    return results[0] if results and results[0] is not start else None


def _variations(
    recipe: InputRecipe, symbols: Sequence[str], outcome: Outcome
) -> Iterator[InputRecipe]:
    message = outcome.error.message if outcome.error else ""
    named = [int(each) for each in re.findall(r"(?<![\w.-])[1-9][0-9]{0,6}\b", message)]
    sizes = {name: recipe.sizes.get(name, OPEN_SIZE) for name in symbols}
    others = [each for each in named if each not in sizes.values()]
    hints = [*named, math.prod(others), *(each + 1 for each in named)]
    multiples = [math.lcm(size, each) for size in sizes.values() for each in named]
    groups = [symbols, *([name] for name in symbols)] if len(symbols) > 1 else [symbols]
    # A size of 1 often works by broadcasting, and tests least.
    wanted = [each for each in (*hints, *multiples) if each > 1]
    for size in dict.fromkeys([*wanted, *_USUAL_SIZES]) if symbols else ():
        for group in groups:
            yield attrs.evolve(recipe, sizes={**recipe.sizes, **dict.fromkeys(group, size)})
    if recipe.fill == "random":
        for step, ranges in enumerate(_RANGES * 4, 1):
            yield attrs.evolve(recipe, seed=recipe.seed + step, ranges=ranges)
    for length in _LIST_LENGTHS:
        yield attrs.evolve(recipe, list_length=length)


def _changes(start: InputRecipe, found: InputRecipe) -> str:
    changes = [f"--dim {name}={n}" for name, n in found.sizes.items() if name not in start.sizes]
    if found.list_length != start.list_length:
        changes.append(f"lists of length {found.list_length}")
    if found.seed != start.seed:
        changes.append("other values")
    return f"the first made-up inputs gave nothing to compare, so it used {', '.join(changes)}"
