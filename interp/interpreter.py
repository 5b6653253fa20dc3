"""The reference engine as Python calls it. Values are copied on the way in and on the way out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs
import numpy as np

from twinvm.base.errors import out_of_memory
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.interp.deadline import deadline
from twinvm.interp.machine import Observer, Perform, TreeWalker
from twinvm.interp.meter import Meter
from twinvm.interp.objects import Cell, Closure, Object
from twinvm.interp.operators import CallSite
from twinvm.interp.plans import BlockPlans
from twinvm.ir.module import Module
from twinvm.ir.nodes import Constructor, field_types
from twinvm.ir.types import LIST, AdtType, TensorType, TupleType, Type, display_name
from twinvm.ir.values.carrier import Carrier, State
from twinvm.ir.values.conversion import Callback, concrete_type
from twinvm.ir.values.data import Data, Value
from twinvm.ir.values.descent import Descent, descend
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Callee, Program
from twinvm.ir.values.routes import Route
from twinvm.ir.values.signature import Arguments, Signature, closure_signature


class Interpreter(Program):
    """Runs a checked module by walking it."""

    def __init__(
        self,
        module: Module,
        limits: Limits | None = None,
        observer: Observer | None = None,
        perform: Perform = CallSite.run,
    ) -> None:
        super().__init__(module)
        self.limits = limits or Limits()
        self._observer = observer
        self._perform = perform
        self._plans = BlockPlans()

    def _running(self, module: Module) -> Program:
        return Interpreter(module, self.limits, self._observer, self._perform)

    def _callee(self, name: str, signature: Signature) -> Callee:
        return _Exported(self, Closure(self.module.functions[name], {}, {}), signature)

    def _carrier(self, route: Route) -> Carrier:
        return _ObjectCarrier(route, self)

    @room_to_nest()
    def _call(self, closure: Closure, signature: Signature, arguments: Arguments) -> Value:
        values, symbols = arguments
        result = self._run(closure, _Inward(self).convert(values, signature.type.params), symbols)
        return _Outward(self).convert([result], [concrete_type(signature.result, symbols)])[0]

    @room_to_nest()
    @ieee_environment()
    def _run(self, closure: Closure, args: list[Object], symbols: Mapping[str, int]) -> Object:
        closure = attrs.evolve(closure, symbols=symbols) if symbols else closure
        meter = Meter(self.limits.memory)
        walker = TreeWalker(
            self.module, self._plans, self.limits.depth, meter, self._observer, self._perform
        )
        try:
            with deadline(self.limits.timeout):
                return walker.run(closure, args)
        except MemoryError as error:
            if _is_a_callbacks(error):  # That must come out intact.
                raise
            raise out_of_memory(error, "go on with the run") from None

    def __reduce__(self) -> tuple[type[Interpreter], tuple[Module, Limits]]:
        return Interpreter, (self.module, self.limits)


class _Exported(Callee):
    def __init__(self, interpreter: Interpreter, closure: Closure, signature: Signature) -> None:
        super().__init__(signature, lambda given: interpreter._call(closure, signature, given))
        self.interpreter, self.closure = interpreter, closure


class _ObjectCarrier(Carrier):
    """Nothing changes an object, so a step that fails leaves the state as it was."""

    def __init__(self, route: Route, interpreter: Interpreter) -> None:
        super().__init__(route)
        self._interpreter = interpreter

    def hold(self, values: Sequence[Value], types: Sequence[Type]) -> State:
        return State(_Inward(self._interpreter).convert(values, types), types)

    def read(self, state: State) -> list[Value]:
        return _Outward(self._interpreter).convert(state.handles, state.types)

    def copy(self, state: State) -> State:
        return attrs.evolve(state)

    def step(
        self, state: State, inputs: Sequence[Value], symbols: Mapping[str, int]
    ) -> tuple[list[Value], State]:
        interpreter, route = self._interpreter, self.route
        args = _Inward(interpreter).convert(inputs, route.step.type.params)
        closure = Closure(interpreter.module.functions[route.name], {}, {})
        result = interpreter._run(closure, route.arguments(args, state.handles), symbols)
        results = result if isinstance(result, tuple) else (result,)
        types = [concrete_type(each, symbols) for each in route.outputs_among(route.results)]
        outputs = _Outward(interpreter).convert(route.outputs_among(results), types)
        return outputs, State(route.state_among(results), route.state_among(route.results))

    def _shape(self, tensor: Object, rank: int) -> tuple[int, ...]:
        return tuple(tensor.shape)

    def _opened(self, value: Object, type_: Type) -> tuple[int, int, Sequence[Object]]:
        if isinstance(value, Cell):
            return id(value), value.constructor.tag, value.fields
        return id(value), 0, value


@attrs.frozen
class _Imported:
    """A Python callable, as a function on the interpreter's values."""

    interpreter: Interpreter
    callback: Callback

    def __call__(self, *args: Object) -> Object:
        type_ = self.callback.type
        result = self.callback(*_Outward(self.interpreter).convert(args, type_.params))
        return _Inward(self.interpreter).convert([result], [type_.result])[0]


def _is_a_callbacks(error: BaseException) -> bool:
    place = error.__traceback__
    while place and place.tb_frame.f_code is not _Imported.__call__.__code__:
        place = place.tb_next
    return place is not None


@attrs.frozen
class _Crossing:
    """Rebuilds values on the other side of the boundary. Parts that were shared stay shared."""

    interpreter: Interpreter
    _done: dict[tuple[int, Type], Object] = attrs.field(init=False, factory=dict)

    def convert(self, values: Sequence[Object], types: Iterable[Type]) -> list[Object]:
        try:
            return descend(self._each(values, types))
        except MemoryError as error:
            raise out_of_memory(error, "copy a value") from None

    def _each(self, values: Sequence[Object], types: Iterable[Type]) -> Descent[list[Object]]:
        results = []
        for value, type_ in zip(values, types, strict=False):
            if isinstance(type_, TensorType):
                results.append(np.array(value, order="C"))
                continue
            if (key := (id(value), type_)) not in self._done:
                if isinstance(type_, TupleType):
                    self._done[key] = tuple((yield self._each(value, type_.fields)))
                elif isinstance(type_, AdtType):
                    self._done[key] = yield self._data(value, type_)
                else:
                    self._done[key] = self._function(value, type_)
            results.append(self._done[key])
        return results

    def _data(self, value: Object, type_: AdtType) -> Descent[Object]:
        raise NotImplementedError

    def _function(self, value: Object, type_: Type) -> Object:
        raise NotImplementedError


class _Inward(_Crossing):
    def _data(self, value: Value, type_: AdtType) -> Descent[Cell]:
        if type_.name != LIST:
            constructor = self._constructor(value.constructor, type_)
            types = field_types(self.interpreter.module.types, constructor, type_)
            return Cell(constructor, tuple((yield from self._each(value.fields, types))))
        cons, chain = self._constructor("Cons", type_), Cell(self._constructor("Nil", type_), ())
        for item in reversed((yield from self._each(value, itertools.repeat(type_.args[0])))):
            chain = Cell(cons, (item, chain))
        return chain

    def _constructor(self, name: str, type_: AdtType) -> Constructor:
        declared = self.interpreter.module.types[type_.name].constructors
        return next(each for each in declared if display_name(each.name) == name)

    def _function(self, value: Callback, type_: Type) -> Closure | _Imported:
        given = value.function
        own = isinstance(given, _Exported) and given.interpreter is self.interpreter
        if isinstance(given, _Exported) and own and given.signature.type == value.type:
            return given.closure
        return _Imported(self.interpreter, value)


class _Outward(_Crossing):
    def _data(self, value: Cell, type_: AdtType) -> Descent[Value]:
        if type_.name != LIST:
            types = field_types(self.interpreter.module.types, value.constructor, type_)
            fields = yield from self._each(value.fields, types)
            name = display_name(value.constructor.name)
            return Data(name, *fields, type_name=display_name(type_.name))
        items = []
        while value.fields:
            item, value = value.fields
            items.append(item)
        return (yield from self._each(items, itertools.repeat(type_.args[0])))

    def _function(self, value: Closure | _Imported, type_: Type) -> Callable[..., object]:
        signature = closure_signature(self.interpreter.module, type_)
        if isinstance(value, Closure):
            return _Exported(self.interpreter, value, signature)
        return Callee(signature, lambda given: value.callback(*given.values))
