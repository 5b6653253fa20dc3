"""Random models around each TFLite operator, and their comparison with LiteRT."""

from tflite_cases import elementwise, layers, movement, sequential
from tflite_cases.case import RECIPES, Case, fixed

__all__ = ["RECIPES", "Case", "elementwise", "fixed", "layers", "movement", "sequential"]
