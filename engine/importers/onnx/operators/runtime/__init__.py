"""What the optimisers and quantisers of ONNX Runtime write, in terms of the operators of ONNX."""
