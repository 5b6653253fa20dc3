"""A U-Net of the kind that diffusion models use, with random weights."""

import itertools

import torch
from torch import nn

WIDTHS = (32, 64, 128)
GROUPS = 8


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.layers = nn.Sequential(*_activated(inputs, outputs), *_activated(outputs, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.shortcut(x) + self.layers(x)


def _activated(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.GroupNorm(GROUPS, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)]


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        steps = list(itertools.pairwise(WIDTHS))
        self.enter = nn.Sequential(nn.Conv2d(3, WIDTHS[0], 3, padding=1), Block(*[WIDTHS[0]] * 2))
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(narrow, narrow, 3, stride=2, padding=1), Block(narrow, wide))
            for narrow, wide in steps
        )
        self.up = nn.ModuleList(Block(wide + narrow, narrow) for narrow, wide in reversed(steps))
        self.leave = nn.Sequential(*_activated(WIDTHS[0], 3))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x, skipped = self.enter(image), []
        for level in self.down:
            skipped.append(x)
            x = level(x)
        for level, mode in zip(self.up, ("nearest", "bilinear"), strict=True):
            larger = nn.functional.interpolate(x, scale_factor=2, mode=mode)
            x = level(torch.cat([larger, skipped.pop()], dim=1))
        return self.leave(x)
