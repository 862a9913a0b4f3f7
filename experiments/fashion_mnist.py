"""The Fashion-MNIST images (Xiao, Rasul and Vollgraf, Zalando Research; MIT license).

They are read from Debian's `dataset-fashion-mnist`, or from the directory in FASHION_MNIST.
To save them for the command line: python -m experiments.fashion_mnist fashion.npy
"""

import sys

import numpy as np

import radjax as rj

type Dataset = tuple[np.ndarray, np.ndarray]  # rows and labels

SNEAKER, ANKLE_BOOT = 7, 9
TOPS = (0, 2, 4, 6)  # T-shirts, pullovers, coats and shirts


def load_images(row_count: int = 60_000) -> np.ndarray:
    """Return the first training images, as (row_count, 784) float32 in [0, 1]."""
    return rj.datasets.fashion_mnist()[0][:row_count].copy()


def load_splits(*classes: int) -> tuple[Dataset, Dataset]:
    """Return the training set and the test set of `classes`; by default, of all classes."""

    def load_split(part: str) -> Dataset:
        x, y = rj.datasets.fashion_mnist(part)
        is_selected = np.isin(y, classes or y)
        return x[is_selected], y[is_selected]

    return load_split("train"), load_split("t10k")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m experiments.fashion_mnist OUTPUT.npy")
    np.save(sys.argv[1], load_images())
