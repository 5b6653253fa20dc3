"""What a program should give, stated in a comment at the end of its code.

Engines that agree may both be wrong, so a program that is kept says what is right.
"""

import re
import sys
from collections.abc import Callable

from twinvm.fuzz.compare.bits import Difference, first_difference
from twinvm.fuzz.compare.engines import Outcome
from twinvm.ir.text.scanner import METADATA
from twinvm.ir.text.spelling import tensor_text
from twinvm.ir.values.data import Value, tensors, value_text
from twinvm.ir.values.digests import digest
from twinvm.ir.values.reading import parse_value

MARK = "// expected:"

_STATEMENT = re.compile(rf"^{MARK}\s*(.*?)\s*$", re.MULTILINE)
_MOST_ELEMENTS = 1000
_DIGEST = "digest "


def statement_of(outcome: Outcome) -> str:
    """The class of an error, a literal, or the digest of a result that is too long to read."""
    if outcome.error:
        return type(outcome.error).__name__
    if sum(array.size for array in tensors(outcome.value)) > _MOST_ELEMENTS:
        return _DIGEST + digest(outcome.value)
    return value_text(outcome.value, tensor_text, sys.maxsize)


def with_statement(text: str, statement: str) -> str:
    """No line of the code moves, so what was said of it stays true."""
    code, mark, metadata = text.partition(METADATA)
    return f"{code.rstrip()}\n{MARK} {statement}\n{mark}{metadata}"


def departure_from_statement(
    text: str, outcome: Outcome, typed: Callable[[Value], Value]
) -> Difference | None:
    """How `outcome` is not what the program `text` states, if it states anything.

    `typed` gives a literal the type of the result.
    """
    if not (found := _STATEMENT.search(text)):
        return None
    stated = found[1]
    if outcome.error or stated.endswith("Error"):
        actual = statement_of(outcome)
    elif stated.startswith(_DIGEST):
        actual = _DIGEST + digest(outcome.value)
    else:
        return first_difference(typed(parse_value(stated, "<expected>")), outcome.value)
    return None if actual == stated else Difference("the outcome", stated, actual)
