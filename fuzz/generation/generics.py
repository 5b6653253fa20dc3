"""A step that leaves dtypes and ranks to inference: generic functions, bare literals and sizes."""

from twinvm.fuzz.generation.draft import Scope
from twinvm.fuzz.generation.supply import obtain, random_tensor_type
from twinvm.ir import dtypes
from twinvm.ir.types import TensorType

_HEADS = ("(%x, %k)", "[S, E](%x: Tensor[S, E], %k: E) -> Tensor[S, E]")


def generic_definition(scope: Scope) -> None:
    """One function for tensors of several types. Each result states the type that it must have."""
    rng = scope.rng
    types = [random_tensor_type(scope) for _ in range(rng.randint(1, 3))]
    if not (types := [each for each in types if each.dtype != "bool"]):
        return
    numbers = ["%k", "2", "7", "(7 / 2)", "(if (True) { 1 } else { 3 })"]
    if all(each.dtype in dtypes.FLOAT for each in types):
        numbers += ["0.1", "-2.5e-3", "sqrt(2)"]
    name, head = scope.draft.name(rng.choice(("@f", "%f"))), rng.choice(_HEADS)
    step = f"%x {rng.choice('+-*/')} {rng.choice(numbers)} {rng.choice('+-*')} %k"
    body = f"{{ {step} }}"
    if scope.flag(0.3):
        again = f"if (%left <= 0) {{ %x }} else {{ %go({step}, %left - 1) }}"
        body = f"{{ let %go = fn (%x, %left) {{ {again} }}; %go(%x, 2) }}"
    if name.startswith("@"):
        scope.draft.definitions.append(f"def {name}{head} {body}")
    else:
        scope.lines.append(f"let {name} = fn {head} {body};")
    sizes = [f"n{size}" for size in sorted(scope.symbols) if size < 100]
    for type_ in types:
        scalar = rng.choice([*numbers[1:], *sizes, obtain(scope, TensorType((), type_.dtype))])
        scope.bind(f"{name}({obtain(scope, type_)}, {scalar})", type_, annotated=True)
