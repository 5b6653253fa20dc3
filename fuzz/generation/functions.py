"""Steps that define and call functions.

Every program ends: a function calls itself only with a smaller count or on a part of its argument,
and is otherwise not visible in its own body.
"""

from collections.abc import Sequence

from twinvm.fuzz.generation.draft import INT, Local, Scope, is_small_tensor, listed, tupled
from twinvm.fuzz.generation.sizes import annotation, is_plain_data, loosened
from twinvm.fuzz.generation.structures import data_value, natural_result, unpacked
from twinvm.fuzz.generation.supply import (
    conclude,
    condition,
    count,
    make,
    obtain,
    random_dtype,
    random_tensor_type,
    random_type,
    some_value,
)
from twinvm.ir import dims, dtypes
from twinvm.ir.text.prelude import prelude_function, prelude_names
from twinvm.ir.types import (
    LIST,
    AdtType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    TypeParam,
    display_name,
    instantiate,
)


def call(scope: Scope) -> None:
    """Call a function value. One chosen by a branch is one that the compiler cannot see through."""
    function = scope.take(lambda type_: isinstance(type_, FunctionType))
    if function is None:
        params = tuple(random_type(scope) for _ in range(scope.rng.randint(0, 2)))
        function = make(scope, FunctionType(params, random_type(scope)))
    if scope.flag():
        choice = f"if ({condition(scope)}) {{ {function} }} else {{ {make(scope, function.type)} }}"
        function = scope.use(scope.bind(choice, function.type))
    apply(scope, function)


def apply(scope: Scope, function: Local) -> Local:
    assert isinstance(function.type, FunctionType)
    args = [obtain(scope, param) for param in function.type.params]
    return scope.bind(f"{scope.use(function)}({listed(args)})", function.type.result)


def definition(scope: Scope) -> None:
    """A closure or a `def` that takes values at hand, perhaps at sizes that it does not know."""
    args = [some_value(scope) for _ in range(scope.rng.randint(1, 3))]
    name, body = _open(scope)
    params = [body.declare(_widened(scope, arg.type)) for arg in args]
    declared = [body.parameter_text(param, _is_global(name) and scope.flag()) for param in params]
    body.steps(3)
    result = natural_result(body)
    _close(scope, name, declared, result, body.braced(conclude(body, result)))
    scope.locals.append(Local(name, FunctionType(tuple(param.type for param in params), result)))
    scope.bind(f"{name}({listed(args)})", result)


def polymorphic_definition(scope: Scope) -> None:
    """A function over types that it cannot look into, used at one or two sets of types."""
    name, body = _open(scope)
    a, b = (TypeParam(scope.draft.name("T")) for _ in range(2))
    extras: list[Type] = [FunctionType((a,), b), FunctionType((b, a), a), AdtType(LIST, (a,)), a]
    params = [body.declare(type_) for type_ in (a, b, *scope.rng.sample(extras, 2))]
    declared = [body.parameter_text(param) for param in params]
    for param in params:
        if isinstance(param.type, FunctionType):
            apply(body, param)
    body.steps(2)
    result = scope.rng.choice((a, TupleType((b, a)), AdtType(LIST, (b,))))
    _close(scope, name, declared, result, body.braced(conclude(body, result)), f"[{a}, {b}]")
    generic = FunctionType(tuple(param.type for param in params), result)
    for _ in range(scope.rng.randint(1, 2)):
        special = instantiate(generic, {each.name: random_type(scope) for each in (a, b)})
        apply(scope, Local(name, special))


def loop(scope: Scope) -> None:
    """Recursion on a count: in tail position or not, in one function or between two."""
    state = [some_value(scope) for _ in range(scope.rng.randint(1, 2))]
    types = [each.type for each in state]
    result = types[0] if len(types) == 1 else TupleType(tuple(types))
    name, body = _open(scope)
    members = [(name, body)]
    if _is_global(name) and scope.flag():
        members.append((scope.draft.name("@f"), scope.new_definition()))
    for (name, body), (callee, _) in zip(members, reversed(members), strict=True):
        left, *params = [body.declare(type_) for type_ in (INT, *types)]
        declared = [body.parameter_text(param) for param in (left, *params)]
        body.unused.remove(left)
        body.steps(1)
        again = f"{callee}({left} - 1, {listed([conclude(body, type_) for type_ in types])})"
        if scope.flag(0.3):
            body.bind(again, result)
            again = str(conclude(body, result))
        done = params[0] if len(params) == 1 else tupled(params)
        text = f"{{ if ({left} <= 0) {{ {done} }} else {body.braced(again)} }}"
        _close(scope, name, declared, result, text)
    start = f"{name}({count(scope)}, {listed(state)})"
    if scope.flag(0.7):
        scope.bind(start, result)
        return
    # A closure that is not inlined, and that captures what the loop's own closure does.
    delayed = FunctionType((), result)
    other = make(scope, delayed)
    closure = f"fn () -> {annotation(result)} {{ {start} }}"
    choice = f"if ({condition(scope)}) {{ {closure} }} else {{ {other} }}"
    apply(scope, scope.bind(choice, delayed))


def structural_recursion(scope: Scope) -> None:
    subject, result = data_value(scope), random_tensor_type(scope)
    assert isinstance(subject.type, AdtType)
    name, body = _open(scope)
    param = body.declare(subject.type)
    clauses = []
    for constructor, fields in scope.draft.alternatives(subject.type):
        arm = body.nested()
        pattern, parts = unpacked(arm, constructor, fields)
        for part in parts:
            if part.type == subject.type:
                arm.bind(f"{name}({arm.use(part)})", result)
        clauses.append(f"{pattern} => {arm.braced(conclude(arm, result))}")
    text = f"{{ match ({param}) {{ {listed(clauses)} }} }}"
    _close(scope, name, [body.parameter_text(param)], result, text)
    scope.bind(f"{name}({subject})", result)


def growth(scope: Scope) -> None:
    """A tensor that gains rows in a loop."""
    dtype, width = random_dtype(scope, dtypes.NUMERIC), scope.rng.choice((1, 3, 9))
    rows = TensorType((dims.ANY, width), dtype)
    name, stated = scope.draft.name("@f"), annotation(rows)
    row = scope.rng.choice(("sum(%rows, axis=[0], keepdims=True)", "%rows * %rows"))
    scope.draft.definitions.append(
        f"def {name}(%rows: {stated}, %left: int32) -> {stated} {{\n"
        f"if (%left <= 0) {{ %rows }} else {{ {name}(concatenate((%rows, {row})), %left - 1) }} }}"
    )
    scope.bind(f"{name}({obtain(scope, rows)}, {count(scope)})", rows)


def prelude_call(scope: Scope) -> None:
    name = scope.rng.choice(prelude_names())
    function = prelude_function(name)
    if "fails" in function.attributes and not scope.draft.style.may_fail and scope.flag(0.6):
        return
    type_args = {param: random_type(scope) for param in function.type_params}
    shown = display_name(name)
    if shown.startswith("unfold"):
        _unfold(scope, shown, type_args["B"])
        return
    if shown == "sort_by":
        _sort(scope, type_args["A"])
        return
    if shown == "unstack":
        _unstack(scope)
        return
    if shown in ("sgd", "adam", "adam_state"):
        _optimise(scope, shown)
        return
    special = instantiate(function.type, type_args)
    assert isinstance(special, FunctionType)
    args = [
        count(scope, 2) if declared.type == INT else obtain(scope, type_)
        for declared, type_ in zip(function.params, special.params, strict=True)
    ]
    scope.bind(f"@{shown}({listed(args)})", special.result)


def _sort(scope: Scope, item: Type) -> None:
    key = obtain(scope, FunctionType((item,), TensorType((), random_dtype(scope, dtypes.NUMERIC))))
    items = AdtType(LIST, (item,))
    scope.bind(f"@sort_by({key}, {obtain(scope, items)})", items)


def _unstack(scope: Scope) -> None:
    """Rows as a list, and joined again."""
    dtype, width = random_dtype(scope, dtypes.NUMERIC), scope.rng.choice((1, 3, 9))
    whole = obtain(scope, TensorType((scope.rng.randint(1, 5), width), dtype))
    rows = scope.bind(f"@unstack({whole})", AdtType(LIST, (TensorType((width,), dtype),)))
    scope.bind(f"stack({rows})", TensorType((dims.ANY, width), dtype))


def _optimise(scope: Scope, name: str) -> None:
    params = obtain(scope, random_type(scope, 2))
    if not is_plain_data(params.type):
        return
    grads = f"map_floats({scope.rng.choice(('negative', 'fn (%p) { %p * %p - 1 }'))}, {params})"
    step = f"@adam({params}, {grads}, @adam_state({params}), 0.5).0"
    scope.bind(f"@sgd({params}, {grads}, 0.5)" if name == "sgd" else step, params.type, True)


def _unfold(scope: Scope, name: str, item: Type) -> None:
    body = scope.nested()
    left = body.declare(INT)
    more = body.braced(f"Some(({left} - 1, {conclude(body, item)}))")
    step = f"fn ({left}: int32) {{ if ({left} <= 0) {{ None }} else {more} }}"
    scope.bind(f"@{name}({step}, {count(scope)})", AdtType(LIST, (item,)))


def _open(scope: Scope) -> tuple[str, Scope]:
    """The name and the body of a new function, which is a `def` or a closure."""
    is_generic = any(isinstance(local.type, TypeParam) for local in scope.locals)
    if is_generic or scope.flag():
        return scope.draft.name("%f"), scope.nested()
    return scope.draft.name("@f"), scope.new_definition()


def _close(
    scope: Scope, name: str, params: Sequence[str], result: Type, body: str, generics: str = ""
) -> None:
    function = f"{generics}({listed(params)}) -> {annotation(result)} {body}"
    if _is_global(name):
        scope.draft.definitions.append(f"def {name}{function}")
    else:
        scope.lines.append(f"let {name} = fn {function};")


def _is_global(name: str) -> bool:
    return name.startswith("@")


def _widened(scope: Scope, type_: Type) -> Type:
    return loosened(type_, scope.rng, 0.4) if is_small_tensor(type_) else type_
