"""An ONNX model with its inputs. The package `onnx` is imported only when one is looked into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from twinvm.ir.values.data import Value

if TYPE_CHECKING:
    import onnx


@attrs.frozen(eq=False)
class Part:
    content: bytes
    inputs: Mapping[str, Value]

    def model(self) -> onnx.ModelProto:
        import onnx

        return onnx.load_from_string(self.content)

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(node.op_type for node in self.model().graph.node))

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.model().graph.output]

    def showing_all(self) -> Part:
        """With every result of a node for an output."""
        model = self.model()
        del model.graph.output[:]
        for name in (name for node in model.graph.node for name in node.output if name):
            model.graph.output.add(name=name)
        return Part(model.SerializeToString(), self.inputs)
