"""What every importer does alike: finding converters, applying options and refusing operators."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Generic, TypeVar

import attrs

from twinvm.base.errors import ArgumentError, LoadError, TypeCheckError, counted, suggest
from twinvm.base.source import Source, Span
from twinvm.importers.options import LoadOptions, Outputs, Shapes, Weights
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.control import Function
from twinvm.ir.builder.expressions import Expr, ExprLike
from twinvm.ir.builder.location import at, here
from twinvm.ir.builder.modules import module_using
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array
from twinvm.ir.module import OUTPUT_NAMES, Module

Converter = TypeVar("Converter")

RUN_WHAT_PRECEDES = "to run the model up to there, choose tensors with `outputs=` or `--tensor`"
"""The way forward when a node is refused."""
_MOST_LISTED = 10
WEIGHT_DTYPES = (*dtypes.FLOAT, "int8", "uint8")
"""Those that `weights="*"` takes. Models keep their sizes, axes and indices in wider integers."""


class ConverterTable(Generic[Converter]):
    """The converter of each operator, once the modules that declare them are imported."""

    def __init__(self) -> None:
        self.by_name: dict[str, Converter] = {}

    def converts(self, *names: str) -> Callable[[Converter], Converter]:
        def declare(converter: Converter) -> Converter:
            assert not self.by_name.keys() & names, names
            self.by_name.update(dict.fromkeys(names, converter))
            return converter

        return declare


@attrs.frozen
class Selection:
    """The tensors that `@main` returns."""

    names: tuple[str, ...]
    is_tuple: bool

    @classmethod
    def of(cls, asked: Outputs, declared: Sequence[str], computed: Sequence[str]) -> "Selection":
        """`computed` names the results of the model's operators, in the order that they run."""
        if asked is None:
            return cls(tuple(declared), len(declared) != 1)
        if asked == "*":
            return cls(tuple(computed), True)
        names = [asked] if isinstance(asked, str) else asked
        _require_among(names, dict.fromkeys([*declared, *computed]), "computes no tensor")
        return cls(tuple(names), not isinstance(asked, str))

    def result(self, values: Sequence[Expr]) -> Expr | tuple[Expr, ...]:
        """What to return, given a value for each of `names`."""
        return tuple(values) if self.is_tuple else values[0]

    def module(
        self,
        inputs: Sequence[Expr],
        body: ExprLike,
        library: Module | None = None,
        weights: Mapping[str, Array] | None = None,
        others: Mapping[str, Expr] | None = None,
    ) -> Module:
        """The checked module whose `@main` computes `body` and remembers its outputs' names."""
        written = {"main": Function(inputs, body), **(others or {})}
        built = module_using(library or Module({}), written)
        main = attrs.evolve(built.functions["main"], attributes={OUTPUT_NAMES: self.names})
        functions = {**built.functions, "main": main}
        return attrs.evolve(built, functions=functions, weights=dict(weights or {}))


def restated(shapes: Shapes | None, inputs: Collection[str]) -> dict[str, list[Dim | None]]:
    """The option `shapes`, with None for each size that the importer is to name."""
    _require_among(shapes or (), inputs, "has no input")
    return {
        name: [dims.symbol(size) if isinstance(size, str) else size for size in shape]
        for name, shape in (shapes or {}).items()
    }


def chosen_weights(asked: Weights, stored: Collection[str], every: Iterable[str]) -> list[str]:
    """The names that the option `weights` picks from those `stored`. "*" stands for `every`."""
    listed = [asked] if isinstance(asked, str) else asked or ()
    names = list(dict.fromkeys(n for each in listed for n in (every if each == "*" else [each])))
    _require_among(names, stored, "stores no tensor")
    return names


def _require_among(names: Iterable[str], known: Collection[str], lack: str) -> None:
    for name in names:
        if name not in known:
            advice = suggest(name, known) or f"it has {some_of(map(repr, known)) or 'none'}"
            raise ArgumentError(f"the model {lack} named {name!r}", help=advice)


def some_of(names: Iterable[str]) -> str:
    """A list for a message, cut short if it is long."""
    rest = iter(names)
    return ", ".join([*islice(rest, _MOST_LISTED), *("..." for _ in islice(rest, 1))])


def refuse_unsupported(source: str, uses: Iterable[str], advice: str = RUN_WHAT_PRECEDES) -> None:
    """Raise one error that lists all of `uses`, which names an operator once for each use."""
    if counts := Counter(uses):
        listed = "".join(
            f"\n  {name} ({counted(count, 'use')})" for name, count in counts.most_common()
        )
        noun = "an operator that is" if len(counts) == 1 else f"{len(counts)} operators that are"
        raise LoadError(f"{source} uses {noun} not supported:{listed}", help=advice)


def require_state_option(source: str, keeps_state: bool, options: LoadOptions) -> None:
    if keeps_state and options.state is None:
        raise LoadError(
            f"{source} keeps state, and does not say whether it lasts between calls",
            help='load it with state="reset" (--state reset) to start every call afresh, or '
            'with state="carry" (--state carry) to pass the state in and get it back',
        )


@contextmanager
def blaming(subject: str, name: str, source: str, operator: str = "") -> Iterator[None]:
    """Label what is built inside with `name`. If it cannot be built, that is about `subject`.

    If it fails in a run, the error names the model's `operator` and not the one that it became.
    """
    with at(Span(Source(source), label=name, form=operator)):
        try:
            yield
        except (ArgumentError, TypeCheckError) as error:
            raise LoadError(
                f"{subject} cannot be imported: {error.message}", here(), error.help
            ) from None
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise LoadError(f"{subject} cannot be imported: {error}", here()) from error


def needs_name(size: Dim) -> bool:
    """Whether a node's result gets a new symbol for this size, for later nodes to build on."""
    return size == dims.ANY or dims.is_large(size)
