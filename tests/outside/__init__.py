"""Long checks against outside data and peers. Each file says how to run it."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or ONNX Runtime would report to its makers.
