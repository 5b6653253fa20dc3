"""How far another engine may be from the exact result, for any program of primitives."""
