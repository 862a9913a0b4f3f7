"""Loaders for the bundled penguin data and for a local copy of Fashion-MNIST."""

import gzip
import os
from pathlib import Path

import numpy as np

__all__ = ["fashion_mnist", "penguins"]

PENGUINS_CSV = Path(__file__).parent / "data" / "penguins.csv"


def penguins() -> tuple[np.ndarray, np.ndarray]:
    """Load the 342 Palmer penguins that have no missing measurement.

    The data is CC0, from Kristen Gorman and Palmer Station LTER. `data/README.md` in this package
    gives the full credit.

    Returns:
        The measurements, as float64 of shape `(342, 4)`, and the species name of each row. The
        columns are bill length, bill depth and flipper length in mm, and body mass in g.

    Examples:
        >>> import radjax as rj
        >>> x, species = rj.datasets.penguins()
        >>> x.shape, sorted(set(species.tolist()))
        ((342, 4), ['Adelie', 'Chinstrap', 'Gentoo'])
    """
    table = np.loadtxt(PENGUINS_CSV, str, delimiter=",", skiprows=1)
    return table[:, 1:].astype(np.float64), table[:, 0]


def fashion_mnist(part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Load Fashion-MNIST from local files. Nothing is downloaded.

    The four `.gz` files are read from the directory in the environment variable `FASHION_MNIST`,
    or else from Debian's `dataset-fashion-mnist` package. The data is by Xiao, Rasul and Vollgraf
    of Zalando Research, under the MIT license.

    Args:
        part: `"train"` for the 60,000 training images, or `"t10k"` for the 10,000 test images.

    Returns:
        The images, as float32 of shape `(row_count, 784)` divided by 255, and their class labels,
        which are integers from 0 to 9.

    Raises:
        ValueError: if a file is missing.

    Examples:
        >>> import radjax as rj
        >>> try:
        ...     x, y = rj.datasets.fashion_mnist("t10k")
        ... except ValueError:
        ...     pass  # the files are not installed
        ... else:
        ...     assert x.shape == (10000, 784) and y.shape == (10000,)
    """
    directory = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    pixels = _read_idx_file(directory / f"{part}-images-idx3-ubyte.gz", header_size=16)
    labels = _read_idx_file(directory / f"{part}-labels-idx1-ubyte.gz", header_size=8)
    return pixels.reshape(-1, 784) / np.float32(255), labels.astype(int)


def _read_idx_file(path: Path, header_size: int) -> np.ndarray:
    if not path.exists():
        raise ValueError(
            f"{path} is missing: install dataset-fashion-mnist, or set FASHION_MNIST to the "
            "directory that contains its files"
        )
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)
