"""A stream's state on the VM: a heap that passes from each run to the next.

A step is handed the only references to the carried values, so it may update them in place. One
that fails takes the heap with it, as any run does.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from twinvm.base.errors import MemoryLimitError
from twinvm.ir.dtypes import Array
from twinvm.ir.types import TupleType, Type
from twinvm.ir.values.carrier import Carrier, State, needs_no_search
from twinvm.ir.values.conversion import concrete_type
from twinvm.ir.values.data import Value
from twinvm.ir.values.routes import Route
from twinvm.vm.boundary.audit import audit
from twinvm.vm.boundary.runner import Runner
from twinvm.vm.boundary.shortcut import step_shortcut
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.bytecode.operands import is_counted
from twinvm.vm.runtime.run import Run, count_of, shape_of, tag_of, words_of


class HeapCarrier(Carrier):
    def __init__(self, route: Route, runner: Runner) -> None:
        super().__init__(route)
        self._runner = runner
        self._types = route.state_among(route.results)
        self._output_types = route.outputs_among(route.results)
        self._kept: set[int] = set()
        """The inputs that a step has been seen to put in its state, which are copied ever after.
        Copying them all would make each step pay for a table that it only looks into."""
        is_plain = all(map(needs_no_search, route.state.values(), self._types))
        self._shortcut = step_shortcut(route, runner) if is_plain else None

    def hold(self, values: Sequence[Value], types: Sequence[Type]) -> State:
        def copied_in(crossing: Crossing) -> State:
            words = crossing.inward(values, types, crossing.run.copy_array)
            return State(words, types, crossing.run.park_heap())

        return self._runner.in_a_run(copied_in)

    def read(self, state: State) -> list[Value]:
        return self._runner.in_a_run(lambda it: it.outward(state.handles, state.types, last=False))

    def quick_step(self, state: State, args: Sequence[object]) -> tuple[list[Value], State] | None:
        if self._shortcut is None:
            return None
        route = self.route
        state.is_spent = True
        try:
            result = self._shortcut(*route.arguments(args, state.handles), state.memory)
        except MemoryError:
            raise MemoryLimitError("there is no memory to take the step") from None
        if result is NotImplemented:
            state.is_spent = False
            return None
        results = result if type(result) is tuple else (result,)
        after = State(route.state_among(results), self._types, state.memory)
        return route.outputs_among(results), after

    def step(
        self, state: State, inputs: Sequence[Value], symbols: Mapping[str, int]
    ) -> tuple[list[Value], State]:
        if taken := self.quick_step(state, inputs):
            return taken
        outputs, after, kept = self._runner.in_a_run(partial(self._step, state, inputs, symbols))
        if kept:
            self._kept |= kept
            after = self.copy(after)  # It points into the caller's arrays.
        return outputs, after

    def _step(
        self, state: State, inputs: Sequence[Value], symbols: Mapping[str, int], crossing: Crossing
    ) -> tuple[list[Value], State, set[int]]:
        route, runner, run = self.route, self._runner, crossing.run
        state.is_spent = True
        run.resume_heap(state.memory)

        lent: list[tuple[int, int]] = []
        args = []
        for position, (value, type_) in enumerate(zip(inputs, route.step.type.params, strict=True)):
            lend = partial(_lend, run, position, lent)
            tensor = run.copy_array if position in self._kept else lend
            args += crossing.inward([value], [type_], tensor)
        closure = runner.closure_of(route.name, symbols)
        word = runner.enter(crossing, closure, route.arguments(args, state.handles), inputs)

        result_type = route.function.result
        results = self._opened(word, result_type)[2] if type(result_type) is TupleType else [word]
        types = [concrete_type(each, symbols) for each in self._output_types]
        outputs = crossing.results(route.outputs_among(results), types, last=False)
        carried = route.state_among(results)
        roots = [
            each for each, type_ in zip(carried, self._types, strict=True) if is_counted(type_)
        ]
        for each in roots:
            run.retain(each)
        if is_counted(result_type):
            run.release(word)

        kept = {position for position, tensor in lent if count_of(tensor) > 1}
        for _, borrowed in lent:
            run.release(borrowed)
        if runner.options.poison is not None:
            audit(run, roots)
        return outputs, State(carried, self._types, run.park_heap()), kept

    def _shape(self, tensor: int, rank: int) -> tuple[int, ...]:
        return tuple(shape_of(tensor, rank))

    def _opened(self, value: int, type_: Type) -> tuple[int, int, list[int]]:
        tag = tag_of(value)
        record = self._runner.tier.interface.records.of(type_, tag)
        words = words_of(value, len(record.fields))
        return value, tag, [words[position] for position in record.positions]


def _lend(run: Run, position: int, lent: list[tuple[int, int]], array: Array) -> int:
    """Borrow an array, and keep a reference by which to see if the state still has one."""
    word = run.borrow_array(array)
    if array.ndim:
        run.retain(word)
        lent.append((position, word))
    return word
