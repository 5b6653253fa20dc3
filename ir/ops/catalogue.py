"""The operators that programs can name."""

from collections import ChainMap
from collections.abc import Mapping
from functools import cache

from twinvm.base.discovery import import_all
from twinvm.base.errors import ParseError, suggest
from twinvm.base.source import NOWHERE, Span
from twinvm.ir.operator import Operator
from twinvm.ir.ops import library
from twinvm.ir.ops.call_by_name import CALL_DPS_PACKED
from twinvm.ir.ops.printing import PRINT
from twinvm.ir.ops.registry import DECLARED, registered_operators


@cache
def built_in_operators() -> Mapping[str, Operator]:
    import_all(library)
    return DECLARED


@cache
def reserved_operators() -> dict[str, Operator]:
    return {**built_in_operators(), CALL_DPS_PACKED.name: CALL_DPS_PACKED, PRINT.name: PRINT}


def known_operators() -> Mapping[str, Operator]:
    registered = registered_operators()
    return ChainMap(registered, reserved_operators()) if registered else reserved_operators()


def find_operator(name: str, span: Span = NOWHERE) -> Operator:
    known = known_operators()
    if name not in known:
        raise ParseError(f"there is no operator named `{name}`", span, advice_for_unknown(name))
    return known[name]


def advice_for_unknown(name: str) -> str:
    custom = "a custom one needs `tw.register_op`, or `--plugin FILE.py`"
    near = suggest(name, known_operators())
    return f"{near} If not, {custom}" if near else custom
