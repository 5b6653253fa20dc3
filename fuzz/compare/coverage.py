"""How much a sampled check compared, operator by operator."""

import math

import attrs

from twinvm.base.errors import counted


@attrs.define
class Coverage:
    """Results are counted in elements."""

    seed: int
    calls: int = 0
    results: int = 0
    compared: int = 0
    large_products: int = 0
    product_results: int = 0
    passed_over: int = 0
    """The results of large products that were not compared."""

    @property
    def share(self) -> float:
        return self.compared / max(self.results, 1)

    def __str__(self) -> str:
        calls = counted(self.calls, "operator call")
        text = f"compared {_percentage(self.share)} of the {self.results:,} results of {calls}"
        if not self.large_products:
            return text
        share = _percentage(1 - self.passed_over / self.product_results)
        products = counted(self.large_products, "large product")
        return f"{text}, and {share} of those of {products} (seed {self.seed})"


def _percentage(share: float) -> str:
    """Rounded down, so that 100% is all."""
    return f"{math.floor(share * 10_000) / 100:g}%"
