"""Advice for habits from other languages. The tests follow each piece, to see that it works."""

from twinvm.base.errors import suggest
from twinvm.ir import dtypes
from twinvm.ir.ops.catalogue import built_in_operators, known_operators
from twinvm.ir.syntax.derivatives import DERIVATIVES, FOR_MORE_THAN_A_LOSS
from twinvm.ir.syntax.float_maps import MAP_FLOATS
from twinvm.ir.text.namespace import Namespace
from twinvm.ir.types import PRELUDE

_RETURNS_STATE = "values never change, so a loop names its state and each round gives the next"
_CAST = 'write `cast(%x, "{}")`'

FOR_WORDS = {
    "for": f"{_RETURNS_STATE}: `let %s = loop (%s = 0) for %i in range(10) {{ %s + %i }};`",
    "while": f"{_RETURNS_STATE}: `let %s = loop (%s = 1) while (%s < 100) {{ %s * 2 }};`",
    "break": "put the reason to stop in the condition of `loop (...) while (...)`",
    "range": "`range` follows `in`; `@range(n)` is a list, and `arange(n)` a tensor",
    "import": 'write `import "util.relay"` outside all functions',
    "return": "a function's result is the last expression of its body",
    "lambda": "write `fn (%x) { %x + 1 }`",
    "len": "write `%x.shape[0]` for a tensor, or `@length(%xs)` for a list",
    "enumerate": "write `@zip(@range(@length(%xs)), %xs)`",
    "assert": 'write `require(%i > 0, message="...");`',
    "vmap": "write `stack(@map(%f, @unstack(%x)))`",
    "jacobian": "for one row write `vjp(%f, %x).1(%dy)`, and for one column `jvp(%f, %x, %dx).1`",
    "hessian": "for its product with a vector, write `jvp(grad(%f), %x, %dx).1`",
    "diag": "write `eye(n) * %x` to make a matrix, or `%m[arange(n), arange(n)]` to read one",
    "not": "write `!a`",
    "true": "write `True`",
    "false": "write `False`",
    "dot": "write `a @ b`",
    "pow": "write `a ** b`",
    "array": "write `tensor([1, 2])`, or `stack((a, b))` for computed values",
    "var": "write `variance(%x)`",
    "std": "write `sqrt(variance(%x))`",
    "norm": "write `sqrt(sum(%x * %x))`",
    "outer": "write `a[:, None] * b`",
    "tril": "write `trilu(%x, upper=False)`",
    "triu": "write `trilu(%x)`",
    "flip": "write `%x[::-1]`",
    "flatten": "write `reshape(%x, [-1])`",
    "nonzero": "write `argwhere(%x)`",
    "pi": "write `3.141592653589793`",
    "int": _CAST.format("int32"),
    "float": _CAST.format("float32"),
}
"""For words that are no operators."""


FOR_FUNCTIONS = {
    "reverse": "write `@rev(%xs)` for a list, or `%x[::-1]` for a tensor",
    "append": "write `@concat(%xs, [%i])`, or `Cons(%i, %xs)` to add at the front",
    "reduce": "write `@foldl(add, 0, %xs)`",
}
"""For names that the prelude has under others."""

FOR_KEYWORDS = {
    "argnums": "a gradient is by the first argument: for several, make that a tuple",
    "has_aux": FOR_MORE_THAN_A_LOSS,
}
"""For keywords that other libraries' functions take."""


def for_unknown_function(name: str, namespace: Namespace) -> str | None:
    """What may have been meant by `@name`, which is not defined."""
    if name in FOR_FUNCTIONS:
        return FOR_FUNCTIONS[name]
    if name in built_in_operators():
        return f"operators have no `@`: write `{name}`. To give it a list, pass `stack(%xs)`"
    if name in (*DERIVATIVES, MAP_FLOATS):
        return f"write `{name}`, with no `@`"
    return suggest(f"@{name}", (f"@{each}" for each in namespace.functions))


def for_unknown_name(name: str, namespace: Namespace) -> str | None:
    """What may have been meant by `name`, which is no operator."""
    known, last = known_operators(), name.rpartition(".")[2]
    function = namespace.functions.get(name)
    if function and not (function.startswith(PRELUDE) and name in FOR_WORDS):
        return f"functions start with `@`: write `@{name}`"
    if name in dtypes.ALL:
        return _CAST.format(name)
    if name in FOR_WORDS:
        return FOR_WORDS[name]
    for meant in (name.partition(".")[2], last, f"nn.{last}"):
        if meant in known:  # As for `np.sum` and `relu`.
            return f"write `{meant}`"
    return FOR_WORDS.get(last)


def for_method(name: str, namespace: Namespace) -> str | None:
    """What may have been meant by `%x.name(...)`, unless that may call a record's field."""
    if namespace.has_field(name):
        return None
    if name == "astype":
        return f"{_CAST.format('float32')}, with the dtype that you need"
    if name in known_operators():
        return f"write `{name}(%x)`, with any other arguments after `%x`"
    return FOR_WORDS.get(name) or FOR_FUNCTIONS.get(name)
