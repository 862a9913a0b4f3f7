"""A sample whose rows are dicts of arrays, such as token ids and a mask."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .arrays import convert_to_array
from .types import AnyArray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DictRows:
    """Arrays with a common first axis. It has the shape of the table that `concatenate` gives."""

    arrays: dict[str, Any]

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, index: object) -> DictRows:
        return DictRows({name: array[index] for name, array in self.arrays.items()})

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), sum(math.prod(array.shape[1:]) for array in self.arrays.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def concatenate(self) -> AnyArray:
        """Flatten each row into one vector, in NumPy."""
        arrays = self.arrays.values()
        return np.hstack([np.asarray(array).reshape(len(self), -1) for array in arrays])


def convert_to_dict_rows(name: str, values: Mapping[str, Any] | DictRows) -> DictRows:
    """Validate each array as `convert_to_array` does. `name` is the parameter that errors cite."""
    if isinstance(values, DictRows):
        return values
    if not values:
        raise ValueError(f"{name} is an empty dict")
    if not all(isinstance(key, str) for key in values):
        raise TypeError(f"the keys of {name} must be strings, but are {list(values)}")
    arrays = {key: convert_to_array(f"{name}[{key!r}]", values[key]) for key in sorted(values)}
    row_counts = {key: len(array) for key, array in arrays.items()}
    if len(set(row_counts.values())) > 1:
        raise ValueError(f"the arrays of {name} must have equal numbers of rows, not {row_counts}")
    return DictRows(arrays)
