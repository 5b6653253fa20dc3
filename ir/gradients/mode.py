"""What forward and reverse mode share: each version of a function gets one derivative."""

from abc import ABC, abstractmethod
from typing import ClassVar

from twinvm.ir.gradients.activity import Version
from twinvm.ir.gradients.deltas import Deltas
from twinvm.ir.types import Type


class Mode(ABC):
    SUFFIX: ClassVar[str]

    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas
        self._additions = deltas.additions
        self._names: dict[Version, str] = {}
        self._unwritten: list[Version] = []
        self._version: Version
        """The one being written."""

    def write(self, root: Version, result: Type) -> None:
        self._version = root
        self._write_root(root, result)
        while self._unwritten:
            self._version = self._unwritten.pop()
            self._write(self._version)

    def _name(self, version: Version) -> str:
        """Of its derivative, which is written in its turn."""
        if version not in self._names:
            stem = version.name.partition("<")[0]
            self._names[version] = self._additions.name(f"{stem} {self.SUFFIX}")
            self._unwritten.append(version)
        return self._names[version]

    @abstractmethod
    def _write_root(self, root: Version, result: Type) -> None:
        """Make its function give the `result` that programs see."""

    @abstractmethod
    def _write(self, version: Version) -> None:
        """Define the derivative of a function that another calls."""
