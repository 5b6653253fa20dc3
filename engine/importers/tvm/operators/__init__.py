"""Converters of Relax's operators, by family."""
