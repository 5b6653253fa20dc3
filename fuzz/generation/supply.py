"""Makes up types, and supplies a value of any type: one at hand, an input, or one built for it."""

from collections.abc import Sequence

import numpy as np

from twinvm.fuzz.generation.draft import (
    BOOL,
    SMALL,
    Local,
    Scope,
    conformed,
    is_small_tensor,
    listed,
    tupled,
)
from twinvm.fuzz.generation.sizes import (
    annotation,
    elements,
    is_plain_data,
    is_sized,
    loosened,
    revealed,
)
from twinvm.fuzz.operators.values import random_values
from twinvm.ir import dims, dtypes
from twinvm.ir.dtypes import Array, DType, dtype_of
from twinvm.ir.nodes import Constructor, DataType
from twinvm.ir.types import (
    LIST,
    OPTION,
    PRELUDE,
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    leaves,
)
from twinvm.ir.values.data import Data, Value

_COMMON_DTYPES = ("float32",) * 7 + ("float64", "int32", "int32", "int32", "int8", "int8", "uint8")
_DEEPEST_VALUE = 3


# Types


def random_dtype(scope: Scope, among: Sequence[DType] = dtypes.ALL) -> DType:
    among = scope.draft.style.palette.among(among)
    return scope.rng.choice([*among, *(dtype for dtype in _COMMON_DTYPES if dtype in among)])


def random_tensor_type(scope: Scope) -> TensorType:
    rng = scope.rng
    if scope.flag() and (local := scope.pick(is_small_tensor)):
        assert isinstance(local.type, TensorType)
        return local.type
    shape = tuple(rng.choice((1, 2, 3, 5, 17)) for _ in range(rng.choice((0, 0, 1, 1, 2))))
    if shape and scope.flag(scope.draft.style.dynamism / 3):
        return TensorType((dims.ANY, *shape[1:]), random_dtype(scope))
    loose = loosened(TensorType(shape, random_dtype(scope)), rng, scope.draft.style.dynamism / 2)
    assert isinstance(loose, TensorType)
    return loose


def random_type(scope: Scope, levels: int = 1) -> Type:
    kind = scope.rng.random() if levels else 1
    if kind < 0.15:
        count = scope.rng.choice((0, 1, 2, 2, 2, 3))
        return TupleType(tuple(random_type(scope, levels - 1) for _ in range(count)))
    if kind < 0.35:
        return random_data_type(scope, levels)
    if kind < 0.42:
        return FunctionType((random_tensor_type(scope),), random_type(scope, levels - 1))
    opaque = scope.flag() and scope.pick(lambda type_: isinstance(type_, TypeParam))
    return opaque.type if opaque else random_tensor_type(scope)


def random_data_type(scope: Scope, levels: int = 1) -> AdtType:
    name = scope.rng.choice((LIST, LIST, OPTION, PRELUDE + "Tree", "", "", "")) or _define(scope)
    params = scope.draft.types[name].type_params
    return AdtType(name, tuple(random_type(scope, levels - 1) for _ in params))


def _define(scope: Scope) -> str:
    """A new data type. One constructor has no field of the type itself, so values can end."""
    draft, rng = scope.draft, scope.rng
    name, params = draft.name("D"), ("T",) * scope.flag()
    itself = AdtType(name, tuple(map(TypeParam, params)))
    choices = [random_tensor_type(scope), random_tensor_type(scope), *itself.args * 2]
    count = rng.randint(1, 4)
    ending = rng.randrange(count)
    constructors = []
    for tag in range(count):
        fields = rng.choices(choices + [itself] * (tag != ending), k=rng.choice((0, 1, 1, 2, 3)))
        constructors.append(Constructor(draft.name("C"), name, tag, tuple(fields)))
    draft.types[name] = DataType(name, params, tuple(constructors))
    spelled = [f"{c.name}({listed([*map(annotation, c.fields)])})" for c in constructors]
    draft.definitions.append(f"type {itself} {{ {listed(spelled)} }}")
    return name


def is_small(type_: Type) -> bool:
    return all(elements(leaf) <= SMALL for leaf in leaves(type_) if isinstance(leaf, TensorType))


def some_value(scope: Scope) -> Local:
    """Any value that is cheap to carry around."""
    return (scope.take(is_small) if scope.flag(0.7) else None) or obtain(scope, random_type(scope))


# Values


def obtain(scope: Scope, type_: Type, level: int = 0) -> Local:
    must_reuse = isinstance(type_, TypeParam)
    if (must_reuse or scope.flag(0.6)) and (local := scope.take_like(type_)):
        return local
    return make(scope, type_, level)


def make(scope: Scope, type_: Type, level: int = 0) -> Local:
    """A new value of `type_`."""
    if isinstance(type_, TensorType):
        return conformed(tensor(scope, _host_value(scope, type_, 0), type_), type_)
    if scope.in_main and is_plain_data(type_) and scope.flag(0.4):
        return parameter(scope, type_, level)
    if isinstance(type_, FunctionType):
        return scope.use(scope.bind(closure_text(scope, type_), type_))
    if isinstance(type_, TupleType):
        text = tupled([obtain(scope, field, level) for field in type_.fields])
    else:
        assert isinstance(type_, AdtType)
        if type_.name == LIST:
            items = [obtain(scope, type_.args[0], level + 1) for _ in range(_length(scope, level))]
            text = f"[{listed(items)}]"
        else:
            constructor, fields = _alternative(scope, type_, level)
            text = f"{constructor.name}({listed([obtain(scope, f, level + 1) for f in fields])})"
    return scope.use(scope.bind(text, type_, annotated=True))


def parameter(scope: Scope, type_: Type, level: int = 0) -> Local:
    """A new input of `@main`."""
    return _input(scope, _host_value(scope, type_, level), type_)


def tensor(scope: Scope, array: Array, type_: Type | None = None) -> Local:
    """`array` as a constant, or as an input of `type_`."""
    exact = TensorType(array.shape, dtype_of(array))
    if scope.in_main and not scope.flag(scope.draft.style.constants):
        return _input(scope, array, type_ or exact)
    # The printer spells a literal as we do, so only a constant in the metadata can test it.
    speller = scope.draft.speller
    return Local(speller.reference(array) if scope.flag() else speller.constant(array), exact)


def count(scope: Scope, most: int = 4) -> Local:
    return tensor(scope, np.array(scope.rng.randint(0, most), "int32"))


def condition(scope: Scope) -> str:
    local = scope.pick(lambda type_: isinstance(type_, TensorType)) if scope.flag(0.7) else None
    if local is None:
        return str(tensor(scope, np.array(scope.flag())))
    if local.type == BOOL:
        return str(local)
    return f"{_summary(local, 'int32')} {scope.rng.choice(('<', '>', '>=', '!='))} 1"


def closure_text(scope: Scope, type_: FunctionType) -> str:
    body = scope.nested()
    params = [body.parameter_text(body.declare(param)) for param in type_.params]
    body.steps(1)
    result = body.braced(conclude(body, type_.result))
    return f"fn ({listed(params)}) -> {annotation(type_.result)} {result}"


def conclude(scope: Scope, type_: Type) -> Local:
    """A value of `type_` that, where it can, depends on what the block has not yet used."""
    if isinstance(type_, TupleType) and type_.fields and scope.flag(0.7):
        return Local(tupled([conclude(scope, field) for field in type_.fields]), type_)
    if type_ == BOOL:
        return Local(f"({condition(scope)})", BOOL)
    result = scope.take_like(type_) or make(scope, type_)
    if not isinstance(type_, TensorType) or type_.dtype == "bool":
        return result
    others = [local for local in scope.unused if isinstance(local.type, TensorType)][-2:]
    if scope.flag(0.6) and (outer := scope.pick(is_small_tensor)) and outer != result:
        others.append(outer)
    if scope.flag(0.3):  # Two captures or arguments of one type, which a fault may confuse.
        others.append(make(scope, type_))
    for other in dict.fromkeys(others):
        fits = other.type == type_ and is_sized(type_)
        term = scope.use(other) if fits else _summary(scope.use(other), type_.dtype)
        result = Local(f"({result} {scope.rng.choice('+-+-*')} {term})", type_)
    return result


def _summary(local: Local, dtype: DType) -> str:
    assert isinstance(local.type, TensorType)
    text = str(local) if local.type.dtype == dtype else f'cast({local}, dtype="{dtype}")'
    return f"sum({text})" if local.type.shape else text


def _input(scope: Scope, value: Value, type_: Type) -> Local:
    draft = scope.draft
    local = scope.use(scope.declare(type_, "%x"))
    draft.params.append(scope.parameter_text(local, with_symbols=scope.flag(0.6)))
    draft.inputs[local.text[1:]] = value
    return local


def _host_value(scope: Scope, type_: Type, level: int) -> Value:
    if isinstance(type_, TensorType):
        sizes = map(revealed, type_.shape)
        shape = [size if isinstance(size, int) else scope.rng.randint(0, 4) for size in sizes]
        return random_values(scope.rng, shape, type_.dtype, scope.draft.style.edges)
    if isinstance(type_, TupleType):
        return tuple(_host_value(scope, field, level) for field in type_.fields)
    assert isinstance(type_, AdtType)
    if type_.name == LIST:
        return [_host_value(scope, type_.args[0], level + 1) for _ in range(_length(scope, level))]
    constructor, fields = _alternative(scope, type_, level)
    return Data(constructor.name, *(_host_value(scope, field, level + 1) for field in fields))


def _length(scope: Scope, level: int) -> int:
    return 0 if level >= _DEEPEST_VALUE else scope.rng.choice((0, 1, 2, 2, 3, 3))


def _alternative(scope: Scope, type_: AdtType, level: int) -> tuple[Constructor, tuple[Type, ...]]:
    options = scope.draft.alternatives(type_)
    return scope.rng.choice([o for o in options if level + 1 < _DEEPEST_VALUE or type_ not in o[1]])
