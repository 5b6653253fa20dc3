"""Literals that would fit at their default dtype, but there would silently come to nothing.

`jvp(@square, 3, 1)` would be 0, as integers have no derivative, and so would a rate of `1 / 10`.
So what no earlier use has decided leans to a float.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from twinvm.base.errors import TypeCheckError
from twinvm.base.source import Span
from twinvm.ir.dtypes import FLOAT, DType
from twinvm.ir.inference.open_dtypes import OpenDType, default_of, dtypes_in, open_dtypes_in
from twinvm.ir.inference.rules import hides_its_form
from twinvm.ir.inference.solver import Solver
from twinvm.ir.nodes import Call, DataType, Global, Instance, types_inside
from twinvm.ir.syntax.derivatives import JVP, VJP
from twinvm.ir.types import PRELUDE, TensorType, Type

_OPTIMISERS = (PRELUDE + "sgd", PRELUDE + "adam")


class Leanings:
    def __init__(self, solver: Solver, data_types: Mapping[str, DataType], *, adapts: bool) -> None:
        self._solver = solver
        self._data_types = data_types
        self._adapts = adapts

    def note(self, call: Call) -> None:
        match call.callee, call.args:
            case Instance(Global(name), (x, y)), _ if name in (VJP, JVP):
                self._once_known((x, y), self._for_a_derivative, call.span)
            case Global(name), (params, grads, *_, rate) if name in _OPTIMISERS:
                self._once_known((params.type, grads.type, rate.type), self._for_a_step, call.span)

    def _once_known(self, types: Sequence[Type], lean: Callable[..., None], span: Span) -> None:
        def known() -> list[Type]:
            return [self._solver.snapshot(each, span) for each in types]

        def watch() -> None:
            if not any(map(hides_its_form, known())):
                self._solver.postpone(lambda: lean(*known(), span))

        self._solver.defer(watch)

    def _for_a_derivative(self, x: Type, y: Type, span: Span) -> None:
        if self._floats_in(x) or set(dtypes_in(x)).isdisjoint(dtypes_in(y)):
            return
        if not self._adapts:
            raise TypeCheckError("its argument may be a literal that must adapt", span)
        self._make_floats(dtype for dtype in open_dtypes_in(x) if dtype in dtypes_in(y))

    def _for_a_step(self, params: Type, grads: Type, rate: Type, span: Span) -> None:
        for param, gradient in zip(dtypes_in(params), dtypes_in(grads), strict=False):
            if default_of(gradient) in FLOAT:
                self._solver.unify(param, gradient)
        if not self._floats_in(params):
            self._make_floats((*open_dtypes_in(params), *open_dtypes_in(grads)))
        self._make_floats(open_dtypes_in(rate))
        if "float64" in self._floats_in(params):
            for dtype in open_dtypes_in(rate):
                self._solver.unify(dtype, "float64")
        if not self._floats_in(rate):
            advice = "`cast` an integer before you divide by it"
            raise TypeCheckError(f"an optimiser's rate must be a float, found {rate}", span, advice)

    def _floats_in(self, type_: Type) -> set[DType]:
        parts = types_inside(self._data_types, type_)
        found = {default_of(part.dtype) for part in parts if isinstance(part, TensorType)}
        return found.intersection(FLOAT)

    def _make_floats(self, dtypes: Iterable[OpenDType]) -> None:
        """They stay open, as a later use may say which float."""
        for dtype in dtypes:
            self._solver.unify(dtype, OpenDType("float32"))
