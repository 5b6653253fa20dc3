"""twinvm timed against its peers, in turns, in one run. See `python -m benchmarks --help`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or ONNX Runtime would report to its makers.
