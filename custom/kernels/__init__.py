"""Translates kernels in Python syntax to the loop IR."""
