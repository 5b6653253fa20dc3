"""Measures the fuzzer by the lines of `vm/` that it reaches and the mutants that it kills."""
