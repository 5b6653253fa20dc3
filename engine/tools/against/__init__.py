"""Checks other engines on the models that they run: `twinvm check --against`."""
