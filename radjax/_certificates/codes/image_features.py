"""Fixed features of images. No feature depends on any row but its own.

Stored codes depend on the order and the scale of the features, so neither set may change.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core.tables import Table, convert_to_dense
from ..._models.representation import iterate_row_slices
from .bases import MIN_IMAGE_SIDE

MAX_EDGE_IMAGE_SIDE = 256
COLOR_CHANNEL_COUNT, MAX_CHANNEL_COUNT = 3, 4
GRID_SIDES = FINE_SIDE, COARSE_SIDE = 7, 3  # each map is pooled on these two grids
CELL_COUNT = FINE_SIDE**2 + COARSE_SIDE**2
EDGE_MAP_COUNT, RIDGE_MAP_COUNT = 10, 12
CHUNK_PIXELS = 2**16
# `RidgeFeatures` pool integers of at most 2 MAX_LEVEL, with integer weights whose sum along an axis
# is about WINDOW_SUM, and at most 165. All sums are below 2^24, so they are exact in float32.
MAX_LEVEL, WINDOW_SUM = 255, 128
BUFFER_COUNT = 6  # of `_generate_maps`


class ImageLayout(NamedTuple):
    """How the entries of a row are arranged as an image."""

    height: int
    width: int
    channel_count: int = 1
    is_channels_last: bool = False

    @property
    def is_standard(self) -> bool:
        """Whether the image is square, and gray or in three colors."""
        return self.height == self.width and self.channel_count in (1, COLOR_CHANNEL_COUNT)

    @property
    def shape(self) -> tuple[int, int, int]:
        if self.is_channels_last:
            return self.height, self.width, self.channel_count
        return self.channel_count, self.height, self.width

    @property
    def chunk_size(self) -> int:
        """The number of rows whose maps stay in the CPU cache; a power of 2."""
        return max(CHUNK_PIXELS >> (self.height * self.width - 1).bit_length(), 1)

    def reshape_rows(self, x: Table) -> np.ndarray:
        """Return images of shape (rows, channels, height, width), which may share memory with x."""
        images = convert_to_dense(x).reshape(len(x), *self.shape)
        return np.moveaxis(images, -1, 1) if self.is_channels_last else images


def list_image_layouts(feature_count: int) -> list[ImageLayout]:
    """The ways to read a row of `feature_count` entries as an image."""
    sides = range(MIN_IMAGE_SIDE, MAX_EDGE_IMAGE_SIDE + 1)
    return [
        ImageLayout(height, width, channel_count, is_channels_last)
        for channel_count in range(1, MAX_CHANNEL_COUNT + 1)
        for height in sides
        if (width := feature_count // (channel_count * height)) in sides
        and channel_count * height * width == feature_count
        for is_channels_last in ((False, True) if channel_count > 1 else (False,))
    ]


def _build_pooling(side: int, grid_side: int) -> np.ndarray:
    """The (pixels, cells) matrix of averages along one axis, with triangular windows."""
    distances = (np.arange(side)[:, None] + 0.5) * grid_side / side - (np.arange(grid_side) + 0.5)
    weights = np.maximum(1 - np.abs(distances), 0)
    return weights / weights.sum(0)


@dataclasses.dataclass(frozen=True)
class EdgeFeatures:
    """The signed square roots of the local means of each channel and of ten edge maps.

    They are only for standard layouts, and only for decoding: the search uses `RidgeFeatures`.
    """

    layout: ImageLayout

    @property
    def feature_count(self) -> int:
        return (EDGE_MAP_COUNT + self.layout.channel_count) * CELL_COUNT

    def generate_chunks(self, x: Table) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield consecutive slices of the rows, with their (features, rows) values."""
        poolings = [_build_pooling(self.layout.width, grid_side) for grid_side in GRID_SIDES]
        for rows in iterate_row_slices(len(x), self.layout.chunk_size):
            images = np.asarray(self.layout.reshape_rows(x[rows]), np.float64)
            maps = np.concatenate([images, _compute_edge_maps(images.mean(1))], 1)
            grids = [pooling.T @ (maps @ pooling) for pooling in poolings]
            means = np.hstack([grid.reshape(len(images), -1) for grid in grids]).T
            yield rows, np.sign(means) * np.sqrt(np.abs(means))


def _compute_edge_maps(images: np.ndarray) -> np.ndarray:
    """Return the gradient's components along eight directions, and two absolute second differences.

    Each gradient is a non-negative combination of the nearest axis and the nearest diagonal.
    """
    vertical, horizontal = np.gradient(images, axis=(1, 2))
    maps = []
    for sign in (1, -1):
        maps += [sign * horizontal - np.abs(vertical), sign * vertical - np.abs(horizontal)]
        maps += [np.minimum(sign * horizontal, other * vertical) for other in (1, -1)]
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1)), mode="edge")
    maps += [np.abs(np.diff(padded[:, :, 1:-1], 2, 1)), np.abs(np.diff(padded[:, 1:-1], 2, 2))]
    return np.maximum(np.stack(maps, 1), 0)


@dataclasses.dataclass(frozen=True)
class RidgeFeatures:
    """Local means of the channels, edges and ridges of an image's square root.

    An image with negative pixels is first shifted so that its least pixel is 0. The square roots
    are rounded to multiples of the largest one over `MAX_LEVEL`. The maps are the channels, and of
    their mean, the gradient's components along the axes (right, left, down, up) and the diagonals,
    and the positive and negative parts of the two second differences. Their fixed factors give all
    features similar variances, so that the weights can share one exponent.

    A feature is the square root of a mean, so it scales with the fourth root of the pixels. Those
    of the ranges 0 to 255 and 0 to 1 differ by a factor of 3.996, which that exponent absorbs.
    """

    layout: ImageLayout

    @property
    def feature_count(self) -> int:
        return (RIDGE_MAP_COUNT + self.layout.channel_count) * CELL_COUNT

    def generate_chunks(
        self, x: Table, indices: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield consecutive slices of `x` or `x[indices]`, with their (features, rows) values.

        The features are in the order of map, then cell. Each chunk overwrites the previous one,
        since allocating the arrays anew takes as long as the arithmetic.
        """
        height, width, channel_count, _ = layout = self.layout
        vertical, horizontal = (
            np.rint(WINDOW_SUM * _build_pooling(side, FINE_SIDE).T).astype(np.float32, order="C")
            for side in (height, width)
        )
        coarse = np.kron(*[_build_pooling(FINE_SIDE, COARSE_SIDE).T] * 2)
        factors = [0.5] * channel_count + [1] * 4 + [math.sqrt(2)] * 4 + [math.sqrt(0.5)] * 4
        factors = np.array(factors)[:, None, None] / WINDOW_SUM**2

        # With the rows on the last axis, each operation has long contiguous loops.
        row_count = len(x if indices is None else indices)
        chunk_size = min(layout.chunk_size, row_count)
        levels = np.zeros((channel_count, height + 2, width + 2, chunk_size), np.float32)
        buffers = np.zeros((BUFFER_COUNT, height, width, chunk_size), np.float32)
        strips = np.empty((len(factors), FINE_SIDE, width * chunk_size), np.float32)
        sums = np.empty((len(factors), FINE_SIDE, FINE_SIDE, chunk_size), np.float32)
        values = np.empty((len(factors), CELL_COUNT, chunk_size))
        fine_values, coarse_values = np.hsplit(values, [FINE_SIDE**2])
        for rows in iterate_row_slices(row_count, chunk_size):
            images = layout.reshape_rows(x[rows if indices is None else indices[rows]])
            steps = _write_levels(images, levels)
            for index, feature_map in enumerate(_generate_maps(levels, buffers)):
                np.matmul(vertical, feature_map.reshape(height, -1), strips[index])
            np.matmul(horizontal, strips.reshape(-1, FINE_SIDE, width, chunk_size), sums)
            # Subtracting the two adjacent diagonal components leaves the one along the axis.
            axes, diagonals = sums[channel_count:][:4], sums[channel_count:][4:8]
            axes[:2] -= diagonals[::2] + diagonals[1::2]
            axes[2:] -= diagonals[:2] + diagonals[2:]
            fine_values[...] = sums.reshape(fine_values.shape)
            np.matmul(coarse, fine_values, coarse_values)
            values *= factors * steps
            yield rows, np.sqrt(values, values).reshape(-1, chunk_size)[:, : len(images)]


def _write_levels(images: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Round the square roots of `images` to integers, and return the step size of each image.

    `levels` has the shape (channels, height + 2, width + 2, rows), and repeats the border pixels.
    """
    levels[:, 1:-1, 1:-1, : len(images)] = np.moveaxis(images, 0, -1)
    levels[..., len(images) :] = 0
    levels[:, 0], levels[:, -1] = levels[:, 1], levels[:, -2]
    levels[:, :, 0], levels[:, :, -1] = levels[:, :, 1], levels[:, :, -2]
    if not levels.min() >= 0:
        levels -= levels.min((0, 1, 2), initial=0)
    np.sqrt(levels, levels)
    steps = levels.max((0, 1)).max(0) / MAX_LEVEL
    levels *= np.tile(1 / np.where(steps > 0, steps, 1), (levels.shape[2], 1))
    np.rint(levels, levels)
    return steps


def _generate_maps(levels: np.ndarray, buffers: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the channels of the images, then 12 maps of their mean.

    Those are the positive and negative parts of the horizontal and of the vertical central
    difference, the minimum of each horizontal and each vertical part, and the parts of the second
    differences. The first of `buffers` must be zero, and the others are overwritten.
    """
    yield from levels[:, 1:-1, 1:-1]
    zeros, scratch, *parts = buffers
    gray = np.rint(levels.mean(0)) if len(levels) > 1 else levels[0]
    lines = gray[1:-1]
    neighbors = (lines[:, 2:], lines[:, :-2]), (gray[2:, 1:-1], gray[:-2, 1:-1])
    for pair, positive, negative in zip(neighbors, parts[::2], parts[1::2], strict=True):
        difference = np.subtract(*pair, scratch)
        yield np.maximum(difference, zeros, out=positive)
        yield np.subtract(positive, difference, negative)
    for horizontal, vertical in itertools.product(parts[:2], parts[2:]):
        yield np.minimum(horizontal, vertical, out=scratch)
    doubled = np.multiply(lines[:, 1:-1], 2, parts[0])
    for pair in neighbors:
        difference = np.subtract(np.add(*pair, scratch), doubled, scratch)
        yield (positive := np.maximum(difference, zeros, out=parts[1]))
        yield np.subtract(positive, difference, scratch)
