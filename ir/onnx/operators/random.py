"""Random numbers are exported as they are defined, since ONNX leaves its own generators open."""

from functools import partial
from typing import Any

from twinvm.ir.onnx.rules import Form, exports
from twinvm.ir.onnx.toolkit import node
from twinvm.ir.ops.expansion import Traced
from twinvm.ir.ops.library import dynamic, random
from twinvm.ir.ops.library.elementary.logarithm import log
from twinvm.ir.ops.library.elementary.trigonometric import cos
from twinvm.ir.ops.stand_ins import standing_in


def _with_whole_functions(definition: Form, *args: Traced, **attributes: Any) -> Traced | None:
    """Our own `log` and `cos` read the bits of floats, which ONNX cannot."""
    with standing_in({log: partial(node, "Log"), cos: partial(node, "Cos")}):
        return definition(*args, **attributes)


exports("random.normal")(partial(_with_whole_functions, random.normal))
exports("random.categorical")(partial(_with_whole_functions, random.categorical))
exports("dyn.random.normal")(partial(_with_whole_functions, dynamic.normal))
