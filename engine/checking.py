"""`tw.check`: compares our engines with one another, or someone else's with the exact result."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, overload

from twinvm.api import module_of
from twinvm.base.errors import ArgumentError, memory_to
from twinvm.fuzz.compare.inputs import InputRecipe
from twinvm.importers.options import LoadOptions
from twinvm.importers.sources import Loadable, Origin
from twinvm.ir.module import Module
from twinvm.ir.target import Target
from twinvm.ir.values.arrays import describe
from twinvm.ir.values.limits import Limits, as_limits
from twinvm.ir.values.program import Program
from twinvm.ir.values.signature import Signature, arrange_arguments, global_signature
from twinvm.loading import load

if TYPE_CHECKING:
    from twinvm.fuzz.compare.report import Report
    from twinvm.fuzz.nodewise.report import EngineReport
    from twinvm.fuzz.others.engines import OtherEngine

Subject: TypeAlias = Module | Program | Loadable
Inputs: TypeAlias = Mapping[str, object] | Sequence[object] | None


@overload
def check(
    module: Subject,
    inputs: Inputs = None,
    *,
    against: None = None,
    sample: bool = False,
    function: str = "main",
    seed: int = 0,
    target: str | Target = "host",
    limits: Limits | None = None,
) -> Report: ...
@overload
def check(
    module: Subject,
    inputs: Inputs = None,
    *,
    against: str | OtherEngine,
    function: str = "main",
    seed: int = 0,
    target: str | Target = "host",
    limits: Limits | None = None,
) -> EngineReport: ...
@memory_to("check the program")
def check(
    module: Subject,
    inputs: Inputs = None,
    *,
    against: str | OtherEngine | None = None,
    sample: bool = False,
    function: str = "main",
    seed: int = 0,
    target: str | Target = "host",
    limits: Limits | None = None,
) -> Report | EngineReport:
    """Run a function of a module, or of what `tw.load` takes, on every engine and compare bits.

    Without inputs, `seed` makes some, of sizes and values that the function accepts. It also stands
    for a last input `seed` that is left out. An executable is run as it is, as one more engine.

    `sample` is for large models: it checks each operator alone and the optimised VM as a whole, and
    computes only a sample of each large product's results, which `seed` picks.

    `against` names someone else's engine to check instead, node by node and with no tolerance to
    set. It runs an ONNX or TFLite model as it is, as TVM does a Relax module, and anything else
    exported to ONNX.
    """
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ArgumentError(f"`seed` must be an integer of at least 0, found {seed!r}")
    require_one_method(against, sample)
    origin = None
    if not isinstance(module, Module | Program):
        origin = Origin.of(module)
        module = load(
            origin, state="reset" if "state" in LoadOptions().applying_to(origin) else None
        )
    signature = global_signature(module_of(module), function)
    recipe = InputRecipe(signature, _by_name(inputs, signature, seed), seed=seed)
    if against is not None:
        from twinvm.tools.against.checking import check_against

        return check_against(recipe, origin, against, as_limits(limits))
    from twinvm.fuzz.compare.engines import engines_to_check
    from twinvm.fuzz.compare.searching import compare_on

    return compare_on(recipe, engines_to_check(module, target, sample), as_limits(limits), sample)


def require_one_method(against: object, sample: object) -> None:
    if not isinstance(sample, bool):
        raise ArgumentError(
            f"`sample` must be True or False, found {sample!r}", help="`seed` picks the sample"
        )
    if sample and against is not None:
        advice = "leave out `sample`: another engine is always judged on every result"
        raise ArgumentError("`sample` and `against` cannot be combined", help=advice)


def _by_name(inputs: Inputs, signature: Signature, seed: int) -> dict[str, object]:
    stored = signature.stored()
    if inputs is None:
        return stored
    if "seed" in signature.names[-1:]:
        stored["seed"] = seed
    if isinstance(inputs, Mapping):
        args = arrange_arguments(signature, (), {**stored, **inputs})
    elif isinstance(inputs, list | tuple):
        rest = {name: stored[name] for name in signature.names[len(inputs) :] if name in stored}
        args = arrange_arguments(signature, inputs, rest)
    else:
        message = f"`inputs` must be a mapping, a list or a tuple, found {describe(inputs)}"
        raise ArgumentError(message, help="put a lone input in a list")
    return dict(zip(signature.names, args, strict=True))
