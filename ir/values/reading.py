"""Reads a value written out, such as an input on the command line, without running anything."""

import numpy as np

from twinvm.base.nesting import room_to_nest
from twinvm.ir.text.namespace import Namespace
from twinvm.ir.text.numbers import read_number, starts_number
from twinvm.ir.text.read_literals import LiteralReader
from twinvm.ir.text.read_types import TypeReader
from twinvm.ir.text.scanner import Scanner
from twinvm.ir.values.data import Data, Value


@room_to_nest()
def parse_value(text: str, name: str = "<value>") -> Value:
    """Numbers, `tensor(...)`, lists, tuples and constructors, as a Python caller would pass them.

    A number without a suffix stays a Python number, and `[1, 2]` a Python list, so both take on
    whichever type the parameter has.
    """
    scanner = Scanner(text, name)
    value = _value(scanner, LiteralReader(scanner, TypeReader(scanner, Namespace())))
    if scanner.kind != "end":
        scanner.unexpected("the end of the value")
    return value


def _value(scanner: Scanner, literals: LiteralReader) -> Value:
    if scanner.text == "-" or starts_number(scanner.text):
        number = read_number(scanner)
        if number.dtype is None:
            return number.as_python()
        return np.array(number.value(number.dtype), number.dtype)
    if scanner.text in ("true", "false"):
        return scanner.advance() == "true"
    if scanner.text == "tensor":
        return literals.tensor()
    if scanner.text == "[":
        return [_value(scanner, literals) for _ in scanner.items("[", "]")]
    constructor = None if scanner.text == "(" else scanner.take("name", "a value")
    has_fields = scanner.text == "("
    fields = [_value(scanner, literals) for _ in scanner.items("(", ")")] if has_fields else []
    return tuple(fields) if constructor is None else Data(constructor, *fields)
