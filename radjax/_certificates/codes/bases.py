"""Fixed linear maps from a square image to fewer, smoother features.

They do not depend on the data, so a code only contains the index of one.
"""

import functools
import math

import numpy as np

MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 8, 64
MAX_FREQUENCY_COUNT = 24  # along each axis
# Index 0 is the identity.
BASIS_DESCRIPTIONS = ("", "sums of 2 x 2 pixels", "low cosine frequencies")


def count_bases(feature_count: int) -> int:
    """The number of available bases. Only the identity is available unless rows can be images."""
    side = math.isqrt(feature_count)
    is_image = side * side == feature_count and MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE
    return len(BASIS_DESCRIPTIONS) if is_image else 1


@functools.lru_cache(2)
def build_basis(index: int, feature_count: int) -> np.ndarray:
    """The (features, new features) matrix of 2 x 2 sum pooling (1) or a truncated DCT-II (2)."""
    side = math.isqrt(feature_count)
    pixels = np.arange(side)[:, None]
    if index == 1:
        axis_basis = 1.0 * (pixels // 2 == np.arange(math.ceil(side / 2)))
    else:
        frequencies = np.arange(min(side * 3 // 4, MAX_FREQUENCY_COUNT))
        axis_basis = np.cos(np.pi * (pixels + 0.5) * frequencies / side)
    return np.kron(axis_basis, axis_basis)
