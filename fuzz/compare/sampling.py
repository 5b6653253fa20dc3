"""A reference for programs whose products are too large to interpret.

The interpreter walks the program, and compares each operator with the VM's code for that operator
alone. It takes a large product from the VM, and computes only a sample of the results itself. The
run's result is then the one that the whole compiled program must give.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from twinvm.base.errors import Error, InternalError, LimitError
from twinvm.fuzz.compare.bits import Difference, first_difference
from twinvm.fuzz.compare.coverage import Coverage
from twinvm.fuzz.compare.engines import Engine, Outcome
from twinvm.fuzz.compare.locating import Culprit, culprit_alone
from twinvm.fuzz.compare.probes import Probe, arguments_alone
from twinvm.fuzz.compare.slabs import Product
from twinvm.interp.operators import CallSite, OperatorRun, Tensors, evaluate_primitive, type_of
from twinvm.interp.sizes import Symbols, size_of
from twinvm.ir.dtypes import Array
from twinvm.ir.nodes import OpCall, PrimCall, Var
from twinvm.ir.ops.printing import silenced
from twinvm.ir.primitives.contraction import CONTRACTIONS
from twinvm.ir.types import TensorType
from twinvm.ir.values.data import Value, tensors
from twinvm.ir.values.limits import Limits

_SHAPES_PER_CALL = 8
"""Each shape needs compiling, and a loop may meet any number of them."""


class DisagreementError(InternalError):
    def __init__(self, difference: Difference) -> None:
        super().__init__("stopped at the first operator that differs")
        self.difference = difference


@attrs.define
class Sampler:
    """Two ways for the interpreter to perform an operator, with the help of `engine`."""

    engine: Engine
    limits: Limits
    coverage: Coverage
    culprit: Culprit | None = None
    _shapes: defaultdict[CallSite, set[Hashable]] = attrs.field(factory=lambda: defaultdict(set))
    _compiled: dict[Hashable, Callable[..., Value]] = attrs.field(factory=dict)

    def checking(
        self, site: CallSite, args: Sequence[Tensors], symbols: Symbols, room: float
    ) -> Tensors:
        """Ends the run at the first difference, and names the `culprit`."""
        self.coverage.calls += 1
        start = attrs.evolve(self.coverage)  # From which a second try draws the same sample.

        def differs(engine: Engine) -> bool:
            other = Sampler(engine, self.limits, attrs.evolve(start))
            return bool(Outcome.of(lambda: other._compared(site, args, symbols, room)).error)

        try:
            return self._compared(site, args, symbols, room)
        except DisagreementError as error:
            call = attrs.evolve(site.template.call, span=site.span)
            self.culprit = culprit_alone(call, error.difference, differs, self.engine)
            raise

    def trusting(
        self, site: CallSite, args: Sequence[Tensors], symbols: Symbols, room: float
    ) -> Tensors:
        """For going over a run again, once it has been checked."""
        run = _AssistedRun(symbols, site.span, room, self._product)
        return site.run_as(run, args)

    def _compared(
        self, site: CallSite, args: Sequence[Tensors], symbols: Symbols, room: float
    ) -> Tensors:
        coverage, met, shapes = self.coverage, self._shapes[site], tuple(map(type_of, args))
        passed_over = coverage.passed_over
        expected = site.run_as(_AssistedRun(symbols, site.span, room, self._sampled), args)
        size = sum(each.size for each in tensors(expected))
        coverage.results += size
        if shapes in met or len(met) < _SHAPES_PER_CALL:
            met.add(shapes)
            found = self._alone(site.template.call, site.template, args, symbols)
            if difference := first_difference(expected, found, self.engine.tolerance):
                raise DisagreementError(difference)
            coverage.compared += max(size - (coverage.passed_over - passed_over), 0)
        return expected

    def _sampled(self, product: Product) -> Array:
        found = self._product(product)
        expected, is_compared = found.copy(), np.zeros(found.shape, bool)
        for slab in product.slabs(np.random.default_rng([self.coverage.seed, self.coverage.calls])):
            expected[slab.place] = evaluate_primitive(slab.call, slab.args)
            is_compared[slab.place] = True
        if difference := first_difference(expected, found, name=product.call.primitive.name):
            extent = f"at least {difference.extent}"
            raise DisagreementError(attrs.evolve(difference, extent=extent))
        self.coverage.large_products += 1
        self.coverage.product_results += found.size
        self.coverage.passed_over += found.size - int(np.count_nonzero(is_compared))
        return found

    def _product(self, product: Product) -> Array:
        call = attrs.evolve(product.call, args=(Var(""), Var("")))
        key = call.primitive, repr(call.attributes)
        return np.asarray(self._alone(call, key, (product.a, product.b), {}))

    def _alone(
        self, call: OpCall | PrimCall, key: Hashable, args: Sequence[Tensors], symbols: Symbols
    ) -> Value:
        """What the engine makes of one call. Calls with the same `key` differ only in arguments."""
        key = key, *map(type_of, args)
        try:
            if key not in self._compiled:
                probe = Probe.alone(call, args, symbols, self.limits)
                self._compiled[key] = probe.prepared(self.engine)
            with silenced():
                return self._compiled[key](*arguments_alone(call, args, symbols))
        except LimitError:
            raise
        except Error as error:
            failure = f"{type(error).__name__} ({error.message})"
            raise DisagreementError(Difference("the outcome", "a result", failure)) from None


@attrs.define(eq=False)
class _AssistedRun(OperatorRun):
    large_product: Callable[[Product], Array]

    def primitive(self, call: PrimCall, type_: TensorType) -> Any:
        if call.primitive in CONTRACTIONS:
            a, b = map(self.read, call.args)
            shape = tuple(size_of(dim, self.symbols) for dim in type_.shape)
            if (product := Product(call, a, b, shape)).is_large:
                return self.large_product(product)
        return super().primitive(call, type_)
