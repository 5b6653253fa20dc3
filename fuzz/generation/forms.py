"""Steps that write the syntax which expands to other nodes: indexing, loops, records and so on."""

from typing import Any

import numpy as np

from twinvm.fuzz.generation.draft import BOOL, INT, Local, Scope, is_small_tensor, listed, tupled
from twinvm.fuzz.generation.sizes import annotation, hidden, is_static, sizes_of
from twinvm.fuzz.generation.supply import (
    conclude,
    condition,
    count,
    obtain,
    random_dtype,
    random_tensor_type,
    random_type,
    some_value,
    tensor,
)
from twinvm.ir import dims, dtypes
from twinvm.ir.types import LIST, AdtType, TensorType, TupleType, Type, leaves, map_dims


def _some_tensor(scope: Scope) -> tuple[Local, TensorType]:
    """One whose sizes the generator knows, so that it can choose indices that fit."""
    local = scope.take(is_small_tensor) or obtain(scope, _random_sized_type(scope))
    assert isinstance(local.type, TensorType)
    return local, local.type


def _random_sized_type(scope: Scope) -> Type:
    size = hidden(scope.rng.randint(0, 4))
    return map_dims(random_tensor_type(scope), lambda dim: size if dim == dims.ANY else dim)


def _integer(scope: Scope, low: int, high: int) -> tuple[int, str]:
    """A number, and its text: as it is, or as a value that only the run knows."""
    value = scope.rng.randint(low, high)
    if scope.draft.style.palette.static_shapes or scope.flag():
        return value, str(value)
    return value, f"({tensor(scope, np.array(value, 'int32'))} | 0)"


def _item(scope: Scope, size: int) -> tuple[Any, str]:
    """What NumPy would have between the brackets for an axis of `size`, and its text."""
    if size and scope.flag(0.3):
        return _integer(scope, -size, size - 1)
    if size and scope.flag(0.3):
        indices = np.array([scope.rng.randint(-size, size - 1) for _ in range(2)], "int64")
        return indices, str(tensor(scope, indices))
    ends = [_integer(scope, -size, size + 1) if scope.flag(0.4) else (None, "") for _ in range(2)]
    step = _integer(scope, *scope.rng.choice(((1, 2), (-2, -1)))) if scope.flag(0.3) else (None, "")
    values, texts = zip(*ends, step, strict=True)
    return slice(*values), " : ".join(texts)


def indexing(scope: Scope) -> None:
    """Read or change a part of a tensor."""
    x, type_ = _some_tensor(scope)
    sizes = sizes_of(type_)
    axes = scope.rng.randint(0, len(sizes))
    from_end = not axes or scope.flag(0.3)
    indexed = sizes[len(sizes) - axes :] if from_end else sizes[:axes]
    items = [(..., "...")] * from_end + [_item(scope, size) for size in indexed]
    if scope.flag(0.2):
        items.insert(scope.rng.randint(0, len(items)), (None, "None"))
    key, texts = zip(*items, strict=True)
    at, shape = listed(texts), np.shape(np.broadcast_to(0, sizes)[key])
    if scope.flag():
        is_known = is_static(type_) and "|" not in at
        shape = shape if is_known else tuple(map(hidden, shape))
        scope.bind(f"({x})[{at}]", TensorType(shape, type_.dtype))
        return
    part = TensorType(shape[scope.rng.randint(0, len(shape)) :], type_.dtype)
    value = f"({x})[{at}]" if scope.flag(0.3) else obtain(scope, part)
    method = "set" if type_.dtype == "bool" or scope.flag() else "add"
    scope.bind(f"({x}).at[{at}].{method}({value})", type_)


def shapes(scope: Scope) -> None:
    """Turn a tensor round, or use its sizes as values."""
    x, type_ = _some_tensor(scope)
    sizes = sizes_of(type_)
    if not sizes or scope.draft.style.palette.static_shapes or scope.flag(0.4):
        scope.bind(f"({x}).T", TensorType(type_.shape[::-1], type_.dtype))
        return
    rows, text = _integer(scope, 0, 3)
    filled = f'full({count(scope)}, [{text}, ({x}).shape[-1]], "{type_.dtype}")'
    scope.bind(filled, TensorType((hidden(rows), hidden(sizes[-1])), type_.dtype))


def symbols(scope: Scope) -> None:
    """A chain of infix and prefix operators with no parentheses."""
    rng = scope.rng
    if scope.flag(0.3):
        chain = f"{condition(scope)} && !({condition(scope)}) || {condition(scope)}"
        scope.bind(chain, BOOL)
        return
    type_ = TensorType(random_tensor_type(scope).shape, random_dtype(scope, dtypes.INTEGER))
    chain = str(obtain(scope, type_))
    for _ in range(rng.randint(1, 3)):
        operand = obtain(scope, type_) if scope.flag() else rng.randint(1, 5)
        symbol = rng.choice(("+", "*", "%", "&", "|", "^", "<<", ">>"))
        chain += f" {symbol} {rng.choice(('', '', '~'))}{operand}"
    scope.bind(chain, type_)


def loop(scope: Scope) -> None:
    """`loop`, over a range or a list, or while a count lasts."""
    rng, initial = scope.rng, [some_value(scope) for _ in range(scope.rng.randint(1, 2))]
    kind = rng.choice(("range", "range", "list", "while"))
    item_type = random_type(scope) if kind == "list" else INT
    if kind == "range":
        bounds = [count(scope), count(scope), rng.choice((1, 2, -1))][: rng.randint(1, 3)]
        over = f"range({listed(bounds)})"
    else:
        over = str(obtain(scope, AdtType(LIST, (item_type,))) if kind == "list" else count(scope))
    body = scope.nested()
    variables, item = [body.declare(each.type) for each in initial], body.declare(item_type)
    state = [
        f"{body.parameter_text(v)} = {first}" for v, first in zip(variables, initial, strict=True)
    ]
    body.steps(2)
    following = [str(conclude(body, each.type)) for each in variables]
    header = f"for {item} in {over}"
    if kind == "while":
        state.append(f"{item}: int32 = {over}")
        following.append(f"{item} - 1")
        variables, header = [*variables, item], f"while ({item} > 0)"
    is_lone = len(variables) == 1
    result = body.braced(following[0] if is_lone else tupled(following))
    text = f"loop ({listed(state)}) {header} {result}"
    scope.bind(text, variables[0].type if is_lone else TupleType(tuple(v.type for v in variables)))


def record(scope: Scope) -> None:
    """Put values into a record, and get them back by a pattern or by name."""
    values = [_plain_value(scope) for _ in range(scope.rng.randint(1, 3))]
    name, alias = scope.draft.name("Record"), scope.draft.name("Alias")
    first, *others = [annotation(each.type) for each in values]
    fields = listed([f"field{k}: {type_}" for k, type_ in enumerate([alias, *others])])
    scope.draft.definitions += [f"type {name} {{ {fields} }}", f"type {alias} = {first};"]
    made = f"{name}({listed(values)})"
    if scope.flag():
        index = scope.rng.randrange(len(values))
        scope.bind(f"{made}.field{index}", values[index].type)
    else:
        parts = [scope.declare(each.type) for each in values]
        scope.lines.append(f"let {name}({listed(parts)}) = {made};")


def list_item(scope: Scope) -> None:
    first = _plain_value(scope)
    items = [first, *(obtain(scope, first.type) for _ in range(scope.rng.randint(0, 2)))]
    whole = f"([{listed(items)}]: List[{annotation(first.type)}])"
    place, index = (_integer(scope, -len(items), len(items) - 1)[1] for _ in range(2))
    changed = f".at[{place}].set({obtain(scope, first.type)})" if scope.flag(0.4) else ""
    scope.bind(f"{whole}{changed}[{index}]", first.type)


def _plain_value(scope: Scope) -> Local:
    """One whose type mentions no type parameter, so that a definition can state it."""

    def is_plain(type_: Type) -> bool:
        return all(map(is_small_tensor, leaves(type_)))

    return scope.take(is_plain) or obtain(scope, random_tensor_type(scope))
