"""A vector as a line chart and a matrix as an image, in a terminal or in a PNG file."""

import struct
import zlib
from pathlib import Path

import click
import numpy as np

from twinvm.base.errors import ArgumentError
from twinvm.base.files import writing
from twinvm.ir.dtypes import Array, is_float
from twinvm.ir.tensor_display import statistics_text
from twinvm.ir.values.data import Value

_CHART_LINES = 12
_CHART_PIXELS = (400, 800)
_BRAILLE_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
_BRAILLE_BLANK = 0x2800
_SHADES = " .:-=+*#%@"


def plotted(value: Value) -> Array:
    """`value` as a vector, a matrix, or an image with 3 channels last."""
    is_list = isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)
    if is_list and len({item.shape for item in value}) == 1:
        value = np.stack(value)
    if isinstance(value, np.ndarray) and value.size:
        array = value.squeeze() if value.ndim > 2 and value.shape[2:] != (3,) else value
        if array.ndim in (1, 2) or array.shape[2:] == (3,):
            return array
    advice = "index or `transpose` a larger tensor, and take a tuple apart"
    raise ArgumentError(
        "only a vector, a matrix or an image of shape (height, width, 3) can be plotted, "
        "and not an empty one",
        help=advice,
    )


@np.errstate(all="ignore")
def drawing(array: Array, columns: int, lines: int, colour: bool) -> str:
    """Text of at most about that size, with escapes for the terminal if it has `colour`."""
    if array.ndim == 1:
        rows = _chart_rows(array, columns)
    else:
        rows = _image_rows(array, columns, lines, colour)
    return "\n".join([*rows, f"// {statistics_text(array)}"])


@np.errstate(all="ignore")
def write_png(array: Array, path: Path) -> None:
    """An image gets a pixel for each element."""
    pixels = np.uint8(255) * ~_line(array, *_CHART_PIXELS) if array.ndim == 1 else _pixels(array)
    height, width = pixels.shape[:2]
    header = struct.pack(">IIBBxxx", width, height, 8, 2 if pixels.ndim == 3 else 0)
    unfiltered = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0))).tobytes()
    with writing(path) as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(unfiltered), b"IEND"):
            file.write((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))


def _range(array: Array) -> tuple[float, float]:
    finite = array[np.isfinite(array)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def _fractions(array: Array) -> Array:
    """Where each element lies from the least finite one, at 0, to the greatest, at 1."""
    low, high = _range(array)
    # Halved, so that no difference overflows.
    above = array.astype("float64") / 2 - low / 2
    return np.asarray(above / (high / 2 - low / 2) if high > low else above + 0.5)


def _line(vector: Array, height: int, width: int) -> Array:
    """The pixels that a line through the values covers. A spike shows however narrow it is."""
    levels = np.where(np.isfinite(vector), (1 - _fractions(vector)) * (height - 1), np.nan)
    places = np.linspace(0, width - 1, len(levels))
    borders = np.interp(np.arange(width + 1) - 0.5, places, levels)
    top, bottom = np.fmin(borders[:-1], borders[1:]), np.fmax(borders[:-1], borders[1:])
    columns = np.rint(places).astype(int)
    np.fmin.at(top, columns, levels)
    np.fmax.at(bottom, columns, levels)
    rows = np.arange(height)[:, None]
    return np.asarray((rows >= np.rint(top)) & (rows <= np.rint(bottom)))


def _chart_rows(vector: Array, columns: int) -> list[str]:
    low, high = _range(vector)
    labels = [f"{high:.4g}", *[""] * (_CHART_LINES - 2), f"{low:.4g}"]
    margin = max(map(len, labels))
    width = max(columns - margin - 2, 8)
    dots = _line(vector, 4 * _CHART_LINES, 2 * width).reshape(_CHART_LINES, 4, width, 2)
    cells = _BRAILLE_BLANK + np.einsum("lrcd,rd->lc", dots, _BRAILLE_DOTS)
    rows = [f"{labels[k]:>{margin}} |{''.join(map(chr, row))}" for k, row in enumerate(cells)]
    return [*rows, f"{'0':>{margin + 3}}{len(vector) - 1:>{width - 1}}"]


def _pixels(image: Array) -> Array:
    """Colours in uint8, or in floats from 0 to 1, are kept. All else is stretched to fit."""
    low, high = _range(image)
    if image.ndim == 3 and image.dtype == np.uint8:
        return image
    is_unit = image.ndim == 3 and is_float(image) and low >= 0 and high <= 1
    fractions = image.astype("float64") if is_unit else _fractions(image)
    return np.asarray(np.rint(255 * np.nan_to_num(fractions).clip(0, 1)), np.uint8)


def _resized(pixels: Array, size: int, axis: int) -> Array:
    """The mean of the pixels that each new one covers."""
    starts = np.arange(size) * pixels.shape[axis] // size
    counts = np.diff(starts, append=pixels.shape[axis]).clip(1)
    sums = np.add.reduceat(pixels, starts, axis, int)
    return np.asarray(sums // np.expand_dims(counts, (1 - axis, 2)))


def _image_rows(image: Array, columns: int, lines: int, colour: bool) -> list[str]:
    """A character is two pixels high."""
    height, width = image.shape[:2]
    scale = min(columns / width, 2 * lines / height)
    scale = min(int(scale), 4) or scale
    pixels = np.atleast_3d(_pixels(image))
    pixels = _resized(pixels, max(round(width * scale), 1), 1)
    pixels = _resized(pixels, 2 * max(round(height * scale / 2), 1), 0)
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    upper, lower = pixels[::2], pixels[1::2]
    if not colour:
        shades = (upper + lower).sum(-1) * len(_SHADES) // (6 * 256)
        return ["".join(_SHADES[shade] for shade in row) for row in shades]
    return [
        "".join(click.style("▀", tuple(a), tuple(b)) for a, b in zip(*row, strict=True))
        for row in zip(upper.tolist(), lower.tolist(), strict=True)
    ]
