"""Pytrees whose leaves are not all arrays, such as users' functions and models."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .array_api import get_namespace
from .types import PyTree

ARRAY_TYPES = (jax.Array, np.ndarray, np.generic)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PartitionedPytree:
    """A pytree with every leaf but its arrays made static, so that `jax.jit` accepts it."""

    arrays: list[Any]
    static_leaves: tuple[Any, ...] = dataclasses.field(metadata={"static": True})
    structure: Any = dataclasses.field(metadata={"static": True})

    @property
    def value(self) -> Any:
        pairs = zip(self.arrays, self.static_leaves, strict=True)
        leaves = [array if static is None else static[1] for array, static in pairs]
        return self.structure.unflatten(leaves)


def partition_pytree(tree: PyTree) -> PartitionedPytree:
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf if isinstance(leaf, ARRAY_TYPES) else None for leaf in leaves]
    # The type is part of jit's cache key, since 1, 1.0 and True compare equal.
    static_leaves = [
        None if isinstance(leaf, ARRAY_TYPES) else (type(leaf), leaf) for leaf in leaves
    ]
    return PartitionedPytree(arrays, tuple(static_leaves), structure)


def index_leaves[Tree](tree: Tree, index: object) -> Tree:
    """Return `tree` with each leaf replaced by `leaf[index]`."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack_leaves[Tree](trees: Sequence[Tree]) -> Tree:
    """Stack the corresponding leaves of `trees` along a new first axis, in NumPy or in JAX."""
    xp = get_namespace(trees)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *trees)


def concatenate_leaves[Tree](trees: Sequence[Tree]) -> Tree:
    """Concatenate the corresponding leaves of `trees` along their first axis, in NumPy."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)
