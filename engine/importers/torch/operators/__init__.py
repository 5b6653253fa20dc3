"""Converters of ATen's core operators. PyTorch decomposes the others into these."""
