"""The ONNX form of every primitive, and of the operators that have a node of their own."""
