"""Programs that give back a state for their next call, changed in the ways that streams rely on."""

from random import Random

import attrs
import numpy as np

from twinvm.fuzz.generation.draft import listed, tupled
from twinvm.fuzz.operators.values import Edges, random_values
from twinvm.ir.dtypes import Array
from twinvm.ir.values.data import Data, Value

_DTYPES = ("float32", "float64", "float16", "int8", "int32", "uint64")
_WIDTHS = (1, 3, 8, 17, 600)
"""The last makes even one row an object with a block to itself."""


@attrs.frozen
class _Part:
    """A piece of state. In its texts, `$` stands for its variable."""

    type: str
    first: Value
    updates: tuple[str, ...]
    readings: tuple[str, ...]


def stateful_program(rng: Random) -> tuple[str, dict[str, Value]]:
    """Its text and inputs. It may count its calls, and fail late in one of them."""
    dtype, width, rows = rng.choice(_DTYPES), rng.choice(_WIDTHS), rng.randint(1, 5)

    def values(*shape: int) -> Array:
        return random_values(rng, shape, dtype, Edges.MILD)

    def tensor(*sizes: object) -> str:
        return f"Tensor[({listed(sizes)}), {dtype}]"

    size = rng.choice((width, "w"))
    row, heads = tensor(size), rng.randint(1, 2)
    new = f"broadcast_to(%row, [{heads}, 1, {size}])"
    kinds = [
        _Part(
            tensor(rng.choice((rows, "n")), size),
            values(rows, width),
            ("$.at[%i].set(%row)", "$.at[%i].add($[0])", "$ + %row", "reverse($, 0)", "$"),
            ("$[%i]", "sum($, 0)", "reshape($, [-1])"),
        ),
        _Part(
            tensor(heads, rng.choice(("p", "?")), size),
            values(heads, rng.randint(0, 2), width),
            (
                f"concatenate(($, {new}), 1)",
                f"concatenate(({new}, $), 1)",
                f"concatenate(($, {new}), 1)[:, -3:]",
            ),
            ("sum($, 1)", "transpose($)", "shape_of($)"),
        ),
        _Part(
            f"List[{row}]",
            [values(width) for _ in range(rng.randint(0, 2))],
            (
                "Cons(%row, $)",
                "Cons(reshape(%row[None], [-1]), @take($, 2))",
                "@drop($, 1)",
                "@map(fn (%x) { %x.at[0].add(%row[0]) }, $)",
            ),
            ("@length($)", "@foldl(fn (%a, %b) { %a + %b }, %row, $)", "@take($, 1)"),
        ),
        _Part(row, values(width), ("%row", "$ * %row", f'ones([{size}], "{dtype}")'), ("-$",)),
        _Part(
            f"Tree[{row}]",
            Data("Leaf"),
            (
                "Node($, %row, $)",
                "Node(Leaf, %row + %row, $)",
                "match ($) { Node(%l, %x, _) => Node(%l, %x.at[0].add(%row[0]), %l), Leaf => "
                "Node(Leaf, %row, Leaf) }",
            ),
            ("match ($) { Leaf => %row, Node(_, %x, _) => %x }",),
        ),
    ]
    parts = rng.sample(kinds, rng.randint(1, 3))
    for _ in range(rng.choice((0, 0, 1, 2, 2))):
        parts.append(_paired(rng, *rng.sample([parts.pop(), rng.choice((kinds[0], *kinds))], 2)))
    inputs: dict[str, Value] = {"i": np.array(rng.randrange(rows), "int32"), "row": values(width)}
    params, lines, results = ["%i: int32", f"%row: {row}"], [], []
    for number, part in enumerate(parts):
        before, after = f"%s{number}", f"%t{number}"
        inputs[before[1:]] = part.first
        params.append(f"{before}: {part.type}")
        lines.append(f"let {after} = {rng.choice(part.updates).replace('$', before)};")
        results.append(after)
        if rng.random() < 0.6:
            results.append(
                rng.choice((*part.readings, "$")).replace("$", rng.choice((before, after, after)))
            )
    if rng.random() < 0.4:
        inputs["calls"] = np.array(0, "int64")
        params.append("%calls: int64")
        results += ["%calls + 1", f'zeros([{rng.randint(1, 3)}], "bool")[%calls]']
    rng.shuffle(results)
    body = "".join(f"  {line}\n" for line in (*lines, tupled(results)))
    types = "type Tree[T] { Leaf, Node(Tree[T], T, Tree[T]) }\ntype Pair[A, B] { a: A, b: B }\n"
    return f"{types}def @main({listed(params)}) {{\n{body}}}\n", inputs


def _paired(rng: Random, left: _Part, right: _Part) -> _Part:
    """Both, in a tuple or in a record."""
    is_record = rng.random() < 0.5
    a, b = ("$.a", "$.b") if is_record else ("$.0", "$.1")
    updated = rng.choice(left.updates).replace("$", a), rng.choice(right.updates).replace("$", b)
    return _Part(
        f"Pair[{left.type}, {right.type}]" if is_record else tupled([left.type, right.type]),
        Data("Pair", left.first, right.first) if is_record else (left.first, right.first),
        ("Pair" * is_record + tupled(updated),),
        tuple(each.replace("$", a) for each in left.readings),
    )
