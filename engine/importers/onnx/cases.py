"""Translates nodes whose ranks or axes depend on something that only a run can tell.

A converter asks a `Question`, such as whether a size is 1. That node, and those that read its
results, are then translated once for each answer, side by side, until one of these happens:

- A node cannot run on one answer, or the model states another rank. The other answer is then kept,
  with a check.
- Every value that is still needed has the same rank on both. They then meet in an `if`.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeGuard

import attrs
import onnx

from twinvm.base.errors import LoadError, TypeCheckError
from twinvm.importers.bindings import Bindings, Block, Question, Undecided, tensor_of, type_of
from twinvm.importers.onnx.loops import RanksDiffer, either
from twinvm.importers.onnx.precision import Value, held, unrounded
from twinvm.importers.onnx.refusals import NeedsMore, unsettled
from twinvm.importers.onnx.survey import names_read
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.location import at
from twinvm.ir.types import TensorType, leaves

Values: TypeAlias = ChainMap[str, Any]

_FEW_CASES = 4
"""Up to this many stay open although the model states a rank, in case they meet again."""
_MOST_CASES = 64
_MOST_ATTEMPTS = 4 * _MOST_CASES
"""At one node."""


@attrs.define(eq=False)
class _Case:
    """What is translated under some answers. With a `question`, it goes on in two `sides`."""

    values: Values
    block: Block = attrs.Factory(Block)
    question: Question | None = None
    sides: dict[bool, _Case] = attrs.Factory(dict)
    apart: set[str] = attrs.Factory(set)
    """The values that each side has for itself."""
    failure: str = ""
    """Why the model cannot run in this case."""
    doubt: str = ""
    """How it contradicts a rank that the model states."""

    def count(self) -> int:
        return sum(side.count() for side in self.sides.values()) or 1

    def doubted(self) -> str:
        doubts = [side.doubted() for side in self.sides.values()]
        return self.doubt or (doubts[0] if doubts and all(doubts) else "")


@attrs.define(slots=False)
class Cases:
    """One pass over the nodes of a graph or a function."""

    bindings: Bindings
    nodes: Sequence[onnx.NodeProto]
    outputs: Sequence[str]
    translate: Callable[[onnx.NodeProto, Values], None]
    """Adds a node's results to the values."""
    stated_ranks: Callable[[], Mapping[str, int]]
    _position: int = attrs.field(init=False, default=0)
    _attempts: int = attrs.field(init=False, default=0)

    def run(self, values: Values) -> None:
        root = _Case(values)
        for position, node in enumerate(self.nodes):
            self._position, self._attempts = position, 0
            self._advance(root, node)
            if root.sides and (root.count() > _FEW_CASES or self._gives_an_output(node)):
                self._trust_the_model(root)
            if root.question and root.count() > _MOST_CASES:
                raise unsettled(root.question, self.bindings)
        if root.question and root.question.size is not None:
            raise Undecided(root.question)  # What follows this graph may settle it.
        if root.question:
            raise unsettled(root.question, self.bindings)
        self.bindings.adopt(root.block)

    def _gives_an_output(self, node: onnx.NodeProto) -> bool:
        return any(self._last_reads.get(name) == len(self.nodes) for name in node.output)

    def _advance(self, case: _Case, node: onnx.NodeProto) -> None:
        with self.bindings.within(case.block):
            if not case.sides or case.apart.isdisjoint(names_read(node)):
                if not (question := self._attempt(case, node)):
                    return
                if not case.sides:
                    case.question = question
                    for answer in (True, False):
                        block = Block(answers={question.key: answer})
                        case.sides[answer] = _Case(case.values.new_child(), block)
            case.apart.update(filter(None, node.output))
            errors = []
            for side in case.sides.values():
                try:
                    self._advance(side, node)
                except NeedsMore:
                    raise
                except (TypeCheckError, LoadError) as error:
                    side.failure = f"node {error.span.label!r} cannot run: {error.message}"
                    errors.append(error)
            if len(errors) == len(case.sides):
                raise errors[0]
        self._settle(case)

    def _attempt(self, case: _Case, node: onnx.NodeProto) -> Question | None:
        """Translate a node, or else leave nothing of it and give the question that it asks."""
        self._attempts += 1
        age = self.bindings.age()
        try:
            block, _ = self.bindings.in_block(lambda: self.translate(node, case.values))
        except Undecided as stop:
            question = stop.question
            if self._attempts > _MOST_ATTEMPTS or self.bindings.age(question.size or 0) > age:
                raise unsettled(question, self.bindings) from None
            return question
        self.bindings.adopt(block)
        if case.block.answers:
            case.doubt = case.doubt or self._contradiction(node, case.values)
        return None

    def _contradiction(self, node: onnx.NodeProto, values: Values) -> str:
        for name in node.output:
            if name in self._ranks and name in values:
                found = next(iter(leaves(type_of(held(values[name])))))
                if isinstance(found, TensorType) and found.rank != self._ranks[name]:
                    stated = f"the model states {self._ranks[name]}"
                    return f"{name!r} would have rank {found.rank}, and {stated}"
        return ""

    def _trust_the_model(self, case: _Case) -> None:
        """Give up the cases that contradict a stated rank, for those that do not."""
        doubts = [side.doubted() for side in case.sides.values()]
        with self.bindings.within(case.block):
            for side, doubt in zip(case.sides.values(), doubts, strict=True):
                if doubt and not all(doubts):
                    side.failure = doubt
                elif side.sides:
                    self._trust_the_model(side)
        self._settle(case)

    def _settle(self, case: _Case) -> None:
        assert case.question is not None
        yes, no = case.sides[True], case.sides[False]
        case.apart = {name for name in case.apart if self._last_reads.get(name, 0) > self._position}
        with self.bindings.within(case.block), at(case.question.span):
            if yes.failure or no.failure:
                self._keep(case, case.question, answer=bool(no.failure))
            elif not yes.sides and not no.sides:
                self._join(case, case.question)

    def _keep(self, case: _Case, question: Question, answer: bool) -> None:
        kept, other = case.sides[answer], case.sides[not answer]
        needs = f"needs {question.subject} {'to' if answer else 'not to'} be {question.value}"
        condition = question.condition if answer else ~question.condition
        self.bindings.require(condition, f"{needs}, or else {other.failure}")
        self.bindings.adopt(kept.block)
        case.values.update(kept.values.maps[0])
        case.question, case.sides, case.apart = kept.question, kept.sides, kept.apart
        case.doubt = case.doubt or kept.doubt

    def _join(self, case: _Case, question: Question) -> None:
        yes, no = case.sides[True], case.sides[False]
        pairs, same = {}, {}
        for name in sorted(case.apart):
            a, b = yes.values[name], no.values[name]
            if (sizes := self._same_sizes(a, b)) is not None:
                same[name] = sizes
            elif (self._is_known(a) or self._is_known(b)) and self._position < len(self.nodes) - 1:
                return  # An `if` would hide it from the nodes that go on to use it as a shape.
            else:
                pairs[name] = (a, b) if type(a) is type(b) else (unrounded(a), unrounded(b))
        sides = [
            (x.block, [held(pair[k]) for pair in pairs.values()]) for k, x in enumerate((yes, no))
        ]
        try:
            results = either(self.bindings, question.condition, sides)
        except RanksDiffer:
            return
        for name, result in [*zip(pairs, results, strict=True), *same.items()]:
            bound = self.bindings.bind(result, name)
            like = pairs[name][0] if name in pairs else bound
            case.values[name] = bound if isinstance(like, Expr) else attrs.evolve(like, wide=bound)
        case.doubt = case.doubted()
        case.question, case.sides, case.apart = None, {}, set()

    def _is_known(self, value: Value) -> TypeGuard[Expr]:
        if not isinstance(value, Expr) or not isinstance(type_of(value), TensorType):
            return False
        return self.bindings.partly_known(value) is not None

    def _same_sizes(self, a: Value, b: Value) -> Expr | None:
        """Sizes that are the same on both sides, as an expression that needs neither."""
        if not (self._is_known(a) and self._is_known(b) and a.type == b.type):
            return None
        one, other = (self.bindings.known(each) for each in (a, b))
        if one is None or other is None or a.dtype != "int64" or one.ndim > 1:
            return None
        return tensor_of(one.tolist()) if one.tolist() == other.tolist() else None

    @cached_property
    def _ranks(self) -> Mapping[str, int]:
        return self.stated_ranks()

    @cached_property
    def _last_reads(self) -> Mapping[str, int]:
        reads = {name: k for k, node in enumerate(self.nodes) for name in names_read(node)}
        return reads | dict.fromkeys(self.outputs, len(self.nodes))
