"""Users' own operators: composites, external functions, and kernels in Python syntax."""
