"""The `ai.onnx.ml` domain, which converters of scikit-learn and of boosted trees write."""
