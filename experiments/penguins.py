"""The Palmer penguins, scaled and split for training."""

import numpy as np

import radjax as rj
from experiments.fashion_mnist import Dataset

# Offsets and scales in mm and g. They are round numbers for the genus, not fitted to a split.
FEATURE_OFFSETS = np.array([45, 17, 200, 4200])
FEATURE_SCALES = np.array([5, 2, 15, 800])


def split_penguins(seed: int) -> tuple[Dataset, Dataset]:
    """Return 240 random training rows, and the other 102 as test rows."""
    x, y = rj.datasets.penguins()
    x = (x - FEATURE_OFFSETS) / FEATURE_SCALES
    training, test = np.split(np.random.default_rng(seed).permutation(len(y)), [240])
    return (x[training], y[training]), (x[test], y[test])
