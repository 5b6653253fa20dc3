"""The order in which a campaign's kinds of program take turns."""

import enum

import attrs


class Kind(enum.Enum):
    LANGUAGE = enum.auto()
    NETWORK = enum.auto()
    MINIATURE = enum.auto()
    QUANTISED = enum.auto()
    FOR_AVX2 = enum.auto()
    THEME = enum.auto()
    FOR_C = enum.auto()
    GRADIENT = enum.auto()


@attrs.frozen
class Rota:
    """One lap. The `hasty` programs run on one cheap configuration of the VM alone."""

    thorough: tuple[Kind, ...]
    hasty: tuple[Kind, ...] = ()
    interpreted: tuple[Kind, ...] = ()

    @property
    def _lap(self) -> tuple[Kind, ...]:
        return self.thorough + self.hasty + self.interpreted

    def kind(self, index: int) -> Kind:
        return self._lap[index % len(self._lap)]

    def is_hasty(self, index: int) -> bool:
        return index % len(self._lap) >= len(self.thorough)

    def is_interpreted(self, index: int) -> bool:
        return index % len(self._lap) >= len(self.thorough + self.hasty)

    def number(self, index: int) -> int:
        """How many programs of its kind come before this one."""
        laps, place = divmod(index, len(self._lap))
        return laps * self._lap.count(self.kind(index)) + self._lap[:place].count(self.kind(index))


USUAL = Rota(
    (Kind.LANGUAGE, Kind.NETWORK, Kind.THEME, Kind.LANGUAGE),
    hasty=(
        Kind.LANGUAGE,
        *[Kind.THEME] * 6,
        *[Kind.FOR_C] * 3,
        *[Kind.NETWORK] * 7,
        *[Kind.MINIATURE] * 18,
        *[Kind.QUANTISED] * 2,
        *[Kind.FOR_AVX2] * 2,
        Kind.GRADIENT,
    ),
)
FOCUSED = Rota((Kind.LANGUAGE,))
GRADIENTS = Rota((Kind.GRADIENT,), (Kind.GRADIENT,) * 7, interpreted=(Kind.GRADIENT,) * 56)
"""It is the transform that is on trial, and compiling its output takes six times as long."""
FOR_OTHERS = Rota((Kind.LANGUAGE, Kind.NETWORK))
FOR_ONNX = Rota((Kind.LANGUAGE, Kind.NETWORK, *[Kind.LANGUAGE] * 6))
"""Networks take long to judge, and have few kinds of node."""
