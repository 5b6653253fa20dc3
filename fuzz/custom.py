"""Fuzzes one operator: a user's own, or the implementations that a target gives it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, CompileError, Error, TypeCheckError
from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.compare.audits import POISONS
from twinvm.fuzz.compare.bits import Tolerance, first_difference
from twinvm.fuzz.compare.checking import compare_engines
from twinvm.fuzz.compare.engines import Outcome, every_vm
from twinvm.fuzz.operators.cases import Size
from twinvm.fuzz.operators.catalogue import draw_case
from twinvm.fuzz.operators.values import Edges, random_values
from twinvm.ir import dims
from twinvm.ir.builder.control import Function
from twinvm.ir.builder.expressions import var
from twinvm.ir.builder.location import label
from twinvm.ir.builder.modules import module
from twinvm.ir.builder.operators import call_operator
from twinvm.ir.dtypes import Array, dtype_of, is_float
from twinvm.ir.module import Module
from twinvm.ir.operator import Operator
from twinvm.ir.ops.custom_calls import External
from twinvm.ir.target import Target
from twinvm.ir.types import TensorType, TupleType, Type, leaves, map_dims
from twinvm.ir.values.limits import Limits
from twinvm.vm.boundary.settings import RunOptions
from twinvm.vm.compiler import Compilation
from twinvm.vm.executable import Executable
from twinvm.vm.saved.recipe import Recipe
from twinvm.vm.step.tier import StepTier

_LIMITS = Limits(timeout=20)
_SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 17, 33)
_DRAWS_PER_CASE = 20
_REPEATS = 3


@attrs.frozen
class Flaw:
    kind: str
    """One of "compile", "unwritten", "varies", "engines" and "reference"."""
    summary: str
    inputs: Sequence[Any] = attrs.field(repr=False)
    attributes: Mapping[str, Any]


@attrs.frozen(repr=False)
class OperatorReport:
    """The verdict of `tw.fuzz_op`. It is true when `ok`, and prints as an explanation."""

    operator: str
    cases: int
    """How many calls gave a result to compare. Those that fail or reach a limit do not."""
    flaws: tuple[Flaw, ...]
    """Of each kind, the one with the smallest inputs."""

    @property
    def ok(self) -> bool:
        return self.cases > 0 and not self.flaws

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if not self.flaws:
            return (
                f"ok: `{self.operator}` passed {self.cases} cases"
                if self.ok
                else "no case gave a result"
            )
        return "\n".join(
            f"{flaw.kind}: `{self.operator}` on {', '.join(map(str, map(_type_of, flaw.inputs)))}: "
            f"{flaw.summary}"
            for flaw in self.flaws
        )


@attrs.frozen
class _Call:
    types: Sequence[Type]
    """As the program states them."""
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]


@attrs.frozen
class OperatorFuzzer:
    operator: Operator
    types: Sequence[Type] | None
    attributes: Mapping[str, Any]
    target: Target
    reference: Callable[..., Any] | None
    tolerance: Tolerance | None
    rng: Random

    @ieee_environment()
    def run(self, count: int) -> OperatorReport:
        smallest: dict[str, Flaw] = {}
        cases = 0
        for call, program in self._programs(count):
            try:
                flaws, gave_result = self._judge(call, program)
            except CompileError as error:
                flaws, gave_result = [("compile", error.message)], False
            cases += gave_result
            for kind, summary in flaws:
                flaw = Flaw(kind, summary, call.inputs, call.attributes)
                smallest[kind] = min(smallest.get(kind, flaw), flaw, key=_size)
        return OperatorReport(self.operator.name, cases, tuple(smallest.values()))

    def _programs(self, count: int) -> Iterator[tuple[_Call, Module]]:
        """Well-typed calls, for which the target uses a registered implementation if any does."""
        refusal, found = "", 0
        for _ in range(count * _DRAWS_PER_CASE):
            if found == count:
                return
            if call := self._draw():
                try:
                    program = self._program(call)
                except TypeCheckError as error:
                    refusal = f": {error.message}"
                    continue
                if self._is_worth_running(program):
                    found += 1
                    yield call, program
        if not found:
            message = f"no call of `{self.operator.name}` was found to try on {self.target.name}"
            raise ArgumentError(message + refusal, help="give the types of its `inputs`")

    def _is_worth_running(self, program: Module) -> bool:
        try:
            selections = Compilation(program, target=self.target).selections
        except CompileError:
            return True
        used = {each.chosen.target for each in selections if each.chosen}
        return self.target.name in {"host", *used}

    def _draw(self) -> _Call | None:
        rng = self.rng
        edges = rng.choice((Edges.NONE, Edges.NONE, Edges.MILD, Edges.ALL))
        if self.types is None:
            size = rng.choice((Size.EMPTY, Size.SCALAR, *[Size.SMALL, Size.ODD] * 3))
            if not (case := draw_case(self.operator, rng, rng.choice(self.operator.accepts), size)):
                return None
            inputs: list[Any] = case.grouped([each.values(rng, edges) for each in case.operands])
            return _Call([*map(_type_of, inputs)], inputs, {**case.attributes, **self.attributes})
        sizes: dict[str, int] = {}

        def drawn(size: dims.Dim) -> dims.Dim:
            sizes.pop("?", None)
            values = {
                name: sizes.setdefault(name, rng.choice(_SIZES)) for name in dims.symbols_of(size)
            }
            return dims.maximum(dims.substitute(size, values), 0)

        static = [map_dims(type_, drawn) for type_ in self.types]
        inputs = [_value(rng, type_, edges) for type_ in static]
        return _Call(rng.choice((static, self.types)), inputs, self.attributes)

    def _program(self, call: _Call) -> Module:
        with label("", source="<fuzz>"):
            params = [var(f"x{index}", type_) for index, type_ in enumerate(call.types)]
            return module(
                Function(params, call_operator(self.operator, params, {**call.attributes}))
            )

    def _judge(self, call: _Call, program: Module) -> tuple[list[tuple[str, str]], bool]:
        flaws = self._probe_externals(program, call.inputs)
        report = compare_engines(program, call.inputs, every_vm(self.target), limits=_LIMITS)
        if report.differences and not any(kind == "varies" for kind, _ in flaws):
            flaws.append(("engines", str(report)))
        if self.reference and not report.error:
            expected = _as_arrays(self.reference(*call.inputs, **call.attributes))
            expected = _rounded_like(expected, report.result) if self.tolerance else expected
            if difference := first_difference(expected, report.result, self.tolerance):
                flaws.append(("reference", str(difference)))
        return flaws, report.error is None and not report.inconclusive

    def _probe_externals(self, program: Module, inputs: Sequence[Any]) -> list[tuple[str, str]]:
        flaws: list[tuple[str, str]] = []

        def probed(external: External) -> External:
            def call(given: Sequence[Array], outputs: Sequence[Array]) -> None:
                external.call(given, outputs)
                flaws.extend(_misbehaviour(external, given, outputs))

            return External(external.name, call)

        compilation = Compilation(program, target=self.target)
        if externals := tuple(map(probed, compilation.bytecode.externals)):
            bytecode = attrs.evolve(compilation.bytecode, externals=externals)
            tier, recipe = StepTier.load(bytecode, compilation.machine), Recipe(2, self.target)
            executable = Executable(program, tier, RunOptions(limits=_LIMITS), recipe)
            Outcome.of(lambda: executable(*inputs))
        return flaws


def _misbehaviour(
    external: External, inputs: Sequence[Array], outputs: Sequence[Array]
) -> Iterator[tuple[str, str]]:
    """Call it again, on zeros and on poison. An element that it wrote differs from some filling."""
    untouched = [np.ones(each.shape, bool) for each in outputs]
    for byte in (*[0] * _REPEATS, *POISONS):
        filled = [
            np.full(each.nbytes, byte, np.uint8).view(each.dtype).reshape(each.shape)
            for each in outputs
        ]
        try:
            external.call(inputs, filled)
        except Error as error:
            yield "varies", f"'{external.name}' passed once, and then: {error.message}"
            return
        if not byte and (
            difference := first_difference(tuple(outputs), tuple(filled), name="outputs")
        ):
            yield "varies", f"'{external.name}' gives different results for one input: {difference}"
        for mask, each in zip(untouched, filled, strict=True):
            mask &= (each.reshape(-1, 1).view(np.uint8) == byte).all(axis=1).reshape(each.shape)
    for index, mask in enumerate(untouched):
        if mask.any():
            first = [int(i) for i in np.argwhere(mask)[0]]
            extent = f"{mask.sum()} of the {mask.size} elements of output {index + 1}"
            yield "unwritten", f"'{external.name}' does not write {extent}, first {first}"


def _type_of(value: Any) -> Type:
    if isinstance(value, tuple):
        return TupleType(tuple(map(_type_of, value)))
    return TensorType(value.shape, dtype_of(value))


def _value(rng: Random, type_: Type, edges: Edges) -> Any:
    if isinstance(type_, TupleType):
        return tuple(_value(rng, field, edges) for field in type_.fields)
    assert isinstance(type_, TensorType)
    return random_values(
        rng, [size for size in type_.shape if isinstance(size, int)], type_.dtype, edges
    )


def _as_arrays(value: Any) -> Any:
    return tuple(map(np.asarray, value)) if isinstance(value, tuple | list) else np.asarray(value)


def _rounded_like(expected: Any, result: Any) -> Any:
    """A reference with a tolerance may compute its floats more precisely."""
    if isinstance(expected, tuple) and isinstance(result, tuple) and len(expected) == len(result):
        return tuple(map(_rounded_like, expected, result))
    if all(isinstance(each, np.ndarray) and is_float(each) for each in (expected, result)):
        return np.asarray(expected, result.dtype)
    return expected


def _size(flaw: Flaw) -> int:
    tensors = leaves(_type_of(tuple(flaw.inputs)))
    return sum(
        size
        for each in tensors
        if isinstance(each, TensorType) and isinstance(size := each.size, int)
    )
