"""Turns whatever goes wrong in a part of a model into an error that names that part."""

from collections.abc import Iterator
from contextlib import contextmanager

from twinvm.base.errors import ArgumentError, LoadError
from twinvm.base.source import Span
from twinvm.importers.bindings import Bindings, Question
from twinvm.importers.common import RUN_WHAT_PRECEDES
from twinvm.importers.onnx.protos import Unsupported
from twinvm.importers.options import RESTATE_SHAPE
from twinvm.ir.builder.location import here

# What a converter, NumPy or ONNX raises on a node or a tensor that breaks ONNX's own rules.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError)


class NeedsMore(LoadError):
    """The model could be imported if more were known of some inputs: their ranks, or values."""

    types: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()


class NotConstant(Unsupported):
    """A value that the import depends on is not known until run time."""

    def __init__(self, what: str, sources: set[str]) -> None:
        super().__init__(f"needs its `{what}` to be constant")
        self.sources = sources


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    advice = RUN_WHAT_PRECEDES if here().form else None
    try:
        yield
    except NotConstant as reason:
        raise _needing(f"{subject} {reason}", reason.sources) from None
    except Unsupported as reason:
        raise LoadError(f"{subject} {reason}", here(), advice) from None
    except ArgumentError as reason:
        raise LoadError(f"{subject} is malformed: {reason.message}", here()) from None
    except _MALFORMED as reason:
        raise LoadError(f"{subject} is malformed: {reason}", here()) from reason


def unsettled(question: Question, bindings: Bindings) -> NeedsMore:
    """Ranks are static, and neither answer to the question was ruled out."""
    message = (
        f"`{question.span.form}` depends on whether {question.subject} is {question.value}, "
        "and the nodes after it do not settle that"
    )
    if question.size is None:
        return _needing(message, bindings.sources(question.condition), question.span)
    advice = f"fix the inputs' sizes with {RESTATE_SHAPE}, or state the outputs' ranks in the model"
    return NeedsMore(message, question.span, advice)


def _needing(message: str, sources: set[str], span: Span | None = None) -> NeedsMore:
    listed = ", ".join(map(repr, sorted(sources)))
    advice = f"it follows from {listed}: keep that as a constant of the model" if sources else None
    error = NeedsMore(message, span or here(), advice)
    error.values = frozenset(sources)
    return error
