"""Binds a model's values to variables of their own names, block by block.

Every size of a bound tensor is a number or a symbol, never `?`, so a `Shape` node always has an
answer. Bindings that nothing uses, as is true of most shape arithmetic, are left out.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import attrs
import numpy as np

from twinvm.base.search import reachable
from twinvm.base.source import Span
from twinvm.importers.common import needs_name
from twinvm.importers.formulas import with_sizes
from twinvm.importers.knowledge import Knowledge, Symbolic, elements
from twinvm.ir import dims, nodes
from twinvm.ir.builder.control import Scope, free_vars
from twinvm.ir.builder.expressions import Expr, ExprLike, as_expr, const, previews, terms
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.syntax.graph import Term
from twinvm.ir.types import TensorType, Type, forget_symbols

T = TypeVar("T")

_MOST_FOLDED = 64


def type_of(value: Expr) -> Type:
    """The type so far, which has a hole if the value is an empty list."""
    return previews([value])[0]


def term_of(value: Expr) -> Term:
    return terms([value])[0]


def tensor_of(sizes: Dim | Sequence[Dim], dtype: DType = "int64") -> Expr:
    """Dimensions as a scalar or a vector."""
    if not dims.symbols_of(*np.ravel(np.array(sizes, object))):
        return const(np.array(sizes, "int64").astype(dtype))
    return op.dimensions(values=sizes, dtype=dtype)


@attrs.frozen(eq=False)
class Question:
    """Whether `subject` is `value`, which only a run can tell. `cases` tries both answers."""

    key: Hashable
    condition: Expr
    subject: str
    value: str
    span: Span
    size: Dim | None = None
    """The size that it is about, if it depends on nothing else."""


class Undecided(Exception):
    def __init__(self, question: Question) -> None:
        self.question = question


@attrs.frozen(eq=False)
class _Binding:
    variable: Expr
    value: Expr
    symbols: tuple[str, ...]
    """Those that it measures, which anything after it may mention."""
    is_kept: bool = False


@attrs.frozen(eq=False)
class Block:
    """The bindings of one graph, branch or loop body."""

    answers: dict[Hashable, bool] = attrs.field(factory=dict)
    """Those that hold in it, by the key of their question."""
    _bindings: list[_Binding] = attrs.field(factory=list)

    def outside(self, type_: Type) -> Type:
        """`type_` as seen from beyond the block."""
        own = {name for binding in self._bindings for name in binding.symbols}
        return forget_symbols(type_, own.__contains__)

    def close(self, result: ExprLike) -> Expr:
        live = set(terms(free_vars(result)))
        kept = []
        for binding in reversed(self._bindings):
            if binding.symbols or binding.is_kept or term_of(binding.variable) in live:
                kept.append(binding)
                live.update(terms(free_vars(binding.value)))
        scope = Scope()
        for binding in reversed(kept):
            scope.let(binding.variable, binding.value)
        return scope.ret(result)


@attrs.define
class Bindings:
    taken: set[str]
    """The names of symbols so far."""
    seed: Expr
    """The input from which random nodes get their keys. `@main` takes it if there are `draws`."""
    draws: Counter[str] = attrs.field(factory=Counter)
    turns: list[Expr] = attrs.field(factory=list)
    """The index of each loop around the node that is being translated."""
    knowledge: Knowledge = attrs.field(factory=Knowledge)
    baseless: set[str] = attrs.field(factory=set)
    """The symbols for sizes of a loop's items, which are 0 only because it made none."""
    _open: list[Block] = attrs.field(factory=list)
    _variables: dict[Term, Expr] = attrs.field(factory=dict)
    _counts: Counter[str] = attrs.field(factory=Counter)
    _ages: dict[str, int] = attrs.field(factory=dict)

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        self._open.append(block)
        try:
            yield
        finally:
            self._open.pop()

    def in_block(self, build: Callable[[], T]) -> tuple[Block, T]:
        with self.within(block := Block()):
            return block, build()

    def closed(self, build: Callable[[], ExprLike]) -> Expr:
        """What `build` gives, after the bindings that it makes."""
        block, result = self.in_block(build)
        return block.close(result)

    def adopt(self, block: Block) -> None:
        """Go on with the bindings of `block` in the innermost open one."""
        self._open[-1]._bindings.extend(block._bindings)
        self._open[-1].answers.update(block.answers)

    def answer(self, question: Question) -> bool | None:
        known = (each.answers[question.key] for each in self._open if question.key in each.answers)
        return next(known, None)

    def decide(self, question: Question) -> bool:
        if (answer := self.answer(question)) is None:
            raise Undecided(question)
        return answer

    def require(self, condition: Expr, message: str) -> None:
        """Fail here at run time unless a bool scalar holds."""
        self.keep(op.require(condition, message=message))

    def keep(self, value: Expr) -> Expr:
        """A variable for `value`, which may fail or print, and so is computed even if unused."""
        variable = Scope().let("", value)
        self._open[-1]._bindings.append(_Binding(variable, value, (), is_kept=True))
        return variable

    def age(self, size: Dim | None = None) -> int:
        """How many symbols had been made once all those in `size` were, or have been by now."""
        if size is None:
            return len(self._ages)
        return max((self._ages.get(name, 0) for name in dims.symbols_of(size)), default=0)

    def fresh(self, hint: str = "size") -> str:
        while (name := f"{hint}{self._counts[hint]}") in self.taken:
            self._counts[hint] += 1
        self.taken.add(name)
        self._ages[name] = len(self._ages) + 1
        return name

    def bind(self, value: ExprLike, name: str = "", folds: bool = True) -> Expr:
        """An expression for `value` that is computed here, and once."""
        value = self._folded(as_expr(value)) if folds else as_expr(value)
        type_, symbols = type_of(value), []
        if isinstance(type_, TensorType) and any(map(needs_name, type_.shape)):
            symbols = [self.fresh() for size in type_.shape if needs_name(size)]
            fresh = map(dims.symbol, symbols)
            shape = tuple(next(fresh) if needs_name(size) else size for size in type_.shape)
            value = with_sizes(value, shape)
        elif isinstance(term_of(value), nodes.Var | nodes.Constant):
            return value
        variable = Scope().let(name, value)
        self._open[-1]._bindings.append(_Binding(variable, value, tuple(symbols)))
        self.knowledge.definitions[term_of(variable)] = term_of(value)
        self._variables[term_of(variable)] = variable
        return variable

    def _folded(self, value: Expr) -> Expr:
        known = self.knowledge.value(term_of(value))
        if isinstance(known, np.ndarray) and known.size <= _MOST_FOLDED:
            return const(known)
        if isinstance(known, Symbolic) and known.elements.ndim <= 1:
            sizes = known.elements
            return value if None in sizes.flat else tensor_of(sizes.tolist(), known.dtype)
        return value

    def atom(self, term: Term) -> Expr | None:
        """The expression for a constant or a variable met inside another term."""
        if isinstance(term, nodes.Var | nodes.Constant):
            return self._variables[term] if term in self._variables else Expr(term, term.type)
        return None

    def known(self, value: Expr) -> Array | None:
        """The elements of a tensor, as Python numbers and dimensions, if they are known."""
        found = self.partly_known(value)
        return None if found is None or None in found.flat else found

    def sizes(self, value: Expr) -> list[Dim]:
        """The elements of a scalar or short vector as dimensions, measured if not known."""
        value = op.reshape(value.astype("int64"), [-1])
        if (known := self.known(value)) is not None:
            return list(known.flat)
        empty = op.dyn.zeros(op.concatenate([const([0], "int64"), value]), dtype="bool")
        measured = self.bind(empty, "measured").shape[1:]
        some = self.partly_known(value)
        return [
            size if some is None or some[k] is None else some[k] for k, size in enumerate(measured)
        ]

    def partly_known(self, value: Expr) -> Array | None:
        """`known`, with None for each element that is not."""
        if 0 in value.shape:
            return np.empty(0, object)
        known = self.knowledge.value(term_of(value))
        return None if known is None or isinstance(known, tuple) else elements(known)

    def sources(self, value: Expr) -> set[str]:
        """The names of the inputs and loop variables that `value` is computed from."""
        defined = self.knowledge.definitions

        def reads(term: Term) -> Sequence[Term]:
            return terms(free_vars(Expr(defined[term]))) if term in defined else ()

        seen = reachable(terms(free_vars(value)), reads)
        return {each.name for each in seen if isinstance(each, nodes.Var) and each not in defined}
