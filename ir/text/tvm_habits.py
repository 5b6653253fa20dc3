"""What TVM's passes and its older versions print, read as the operators that it stands for."""

from collections.abc import Callable

from twinvm.base.errors import counted
from twinvm.base.source import Span
from twinvm.ir.operator import Operator
from twinvm.ir.syntax.calls import constant, operation
from twinvm.ir.syntax.graph import Term
from twinvm.ir.text.scanner import Scanner

SYNONYMS = {
    **{f"fast_{name}": name for name in ("erf", "exp", "tanh")},
    "nn.fast_softmax": "nn.softmax",
    "nn.contrib_conv2d_NCHWc": "nn.conv2d",
    "nn.contrib_depthwise_conv2d_NCHWc": "nn.conv2d",
    "contrib.adaptive_avg_pool2d": "nn.adaptive_avg_pool2d",
    "contrib.adaptive_max_pool2d": "nn.adaptive_max_pool2d",
    "scatter": "scatter_elements",
}
_ANNOTATIONS = (
    *("bitpack_end", "bitpack_start", "cast_hint", "checkpoint", "compiler_begin", "compiler_end"),
    *("stop_fusion", "with_funcid"),
)
_UNCHANGING = ("debug", "device_copy", "on_device", *(f"annotation.{x}" for x in _ANNOTATIONS))
_SIMULATION = "relay.op.annotation.simulated_quantize"
ANNOTATIONS = (*_UNCHANGING, _SIMULATION)


def read_annotation(scanner: Scanner, name: str, argument: Callable[[], Term], span: Span) -> Term:
    """Read the call of one of `ANNOTATIONS`. Its attributes are passed over, whatever they hold."""
    args = []
    for _ in scanner.items("(", ")"):
        if scanner.peek() == "=" or scanner.code.startswith("meta[relay.attrs.", scanner.start):
            pass_over(scanner)
        else:
            args.append(argument())
    if len(args) != (wanted := 4 if name == _SIMULATION else 1):
        scanner.fail(f"`{name}` takes {counted(wanted, 'argument')}, found {len(args)}", span=span)
    if name != _SIMULATION:
        return args[0]
    x, scale, low, high = args
    steps = operation("minimum", span, operation("divide", span, x, scale), high)
    whole = operation("round", span, operation("maximum", span, steps, low))
    return operation("multiply", span, whole, scale)


def pass_over(scanner: Scanner) -> None:
    """Step to the end of this item of a list, such as `virtual_device=VirtualDevice(...)`."""
    depth = 0
    while scanner.kind != "end" and (depth or scanner.text not in (",", ")", "]", "}")):
        token = scanner.advance()
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))


def modernise(
    operator: Operator, args: list[Term], attributes: dict[str, object], is_old: bool, span: Span
) -> None:
    """Rewrite a call from before TVM 0.8. `is_old` says that the text is of version 0.0.4."""
    value = attributes.get("pad_value")
    if operator.name == "nn.pad" and len(args) == 1 and isinstance(value, int | float):
        args.append(constant(value, "float64", span))
        del attributes["pad_value"]
    if operator.name == "nn.batch_matmul" and is_old:
        attributes.setdefault("transpose_b", True)
