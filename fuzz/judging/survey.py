"""What a program uses, found out before any engine is given it."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache, partial

import attrs
import numpy as np

from twinvm.base.errors import CompileError
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.compare.engines import Engine
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.generation.sizes import is_static
from twinvm.fuzz.judging.oracles import LIMITS, PROGRAM_FILE
from twinvm.interp.interpreter import Interpreter
from twinvm.interp.operators import Tensors
from twinvm.ir import walk
from twinvm.ir.dtypes import DType, dtype_of, is_float
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, parse_module
from twinvm.ir.nodes import OpCall, Var
from twinvm.ir.onnx.exporter import Exported, export_onnx
from twinvm.ir.types import TensorType, leaves
from twinvm.ir.values.data import Value, tensors
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.signature import arrange_arguments, global_signature

_LONGEST_SCAN = 2000
"""The judge takes a millisecond for each step of a `Scan`."""


@attrs.frozen
class ModelWanted:
    avoided: Collection[str] = ()
    """The features that it is not to have."""
    most_nodes: float = math.inf


@attrs.define
class Run:
    """What the interpreter met."""

    fails: bool = False
    is_finite: bool = True
    most_elements: int = 0
    calls: set[tuple[str, DType]] = attrs.field(factory=set)

    def observe(self, call: OpCall, args: Sequence[Tensors], result: Tensors) -> None:
        arrays = tensors([*args, result])
        self.calls.add((call.operator.name, dtype_of(arrays[0])))
        self.most_elements = max(self.most_elements, *(each.size for each in arrays))
        self.note(arrays)

    def note(self, value: Value) -> None:
        self.is_finite &= all(np.isfinite(x).all() for x in tensors(value) if is_float(x))


@attrs.frozen(eq=False, slots=False)
class Survey:
    """Each question is worked out once, and only if it is asked."""

    sample: Sample
    limits: Limits

    @cached_property
    def module(self) -> Module:
        return check_module(parse_module(self.sample.text, PROGRAM_FILE))

    @cached_property
    def args(self) -> Sequence[Value]:
        return arrange_arguments(global_signature(self.module, "main"), (), self.sample.inputs)

    @cached_property
    def run(self) -> Run:
        run = Run()
        interpreter = Engine("interp", partial(Interpreter, observer=run.observe))
        outcome = interpreter.run(self.module, self.args, "main", self.limits)
        run.note([*self.args, outcome.value])
        run.fails = outcome.error is not None
        return run

    @cached_property
    def exported(self) -> Exported | None:
        try:
            return export_onnx(self.module)
        except CompileError:
            return None

    @cached_property
    def features(self) -> frozenset[str]:
        """What an engine may lack for its model: each operator, dtype, and the two together."""
        found = set()
        for node in self.exported.graph.all_nodes() if self.exported else ():
            types = [edge.type for edge in (*node.inputs, *node.outputs) if edge]
            dtypes = [each.dtype for each in types if isinstance(each, TensorType)]
            found |= {node.op_type, *dtypes, *(f"{node.op_type} of {each}" for each in dtypes)}
            if not all(map(is_static, types)):
                found.add(f"{node.op_type} of unknown sizes")
        return frozenset(found)

    def has_types_of(self, palette: Palette) -> bool:
        types = [each.type for each in self._variables()]
        tensor_types = (x for each in types for x in leaves(each) if isinstance(x, TensorType))
        return all(palette.allows(each.dtype) for each in tensor_types) and (
            not palette.static_shapes or all(map(is_static, types))
        )

    def exports_as(self, wanted: ModelWanted) -> bool:
        if not self.exported or len([*self.exported.graph.all_nodes()]) > wanted.most_nodes:
            return False
        if "Scan" in self.features and self.run.most_elements > _LONGEST_SCAN:
            return False
        return self.features.isdisjoint(wanted.avoided)

    def _variables(self) -> Iterator[Var]:
        for function in self.module.functions.values():
            yield from function.params
            yield from (binding.var for binding in walk.all_bindings(function.body))


@lru_cache(maxsize=1)
def survey_of(sample: Sample, limits: Limits) -> Survey:
    return Survey(sample, limits)


@room_to_nest()
@ieee_environment()
def is_fit(sample: Sample, palette: Palette, must_run: bool, wanted: ModelWanted | None) -> bool:
    """Whether a program is worth an engine's time."""
    survey = survey_of(sample, LIMITS)
    try:
        return (
            survey.has_types_of(palette)
            and (wanted is None or survey.exports_as(wanted))
            and (not palette.finite or survey.run.is_finite)
            and not (must_run and survey.run.fails)
        )
    except Exception:
        return True  # The fault is twinvm's own, and the judge will report it.
