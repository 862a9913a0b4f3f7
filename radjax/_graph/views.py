"""Index maps through reshapes and broadcasts, with which patterns are matched in any layout."""

import math
from typing import NamedTuple

import numpy as np

from .nodes import Node
from .reader import REARRANGEMENTS

ELEMENTWISE = {"add", "sub", "mul", "div", "square", "integer_pow", "exp", "select_n"}


def skip_rearrangements(node: Node) -> Node:
    while node.name in REARRANGEMENTS:
        node = node.inputs[0]
    return node


def rearrange(node: Node, array: np.ndarray) -> np.ndarray:
    """Apply a node in `REARRANGEMENTS` to a NumPy array that has the shape of its input."""
    if node.name == "broadcast_in_dim":
        axes = node.params["broadcast_dimensions"]
        sizes = dict(zip(axes, array.shape, strict=True))
        shape = [sizes.get(axis, 1) for axis in range(len(node.shape))]
        return np.broadcast_to(array.transpose(np.argsort(axes)).reshape(shape), node.shape)
    if node.name == "transpose":
        return array.transpose(node.params["permutation"])
    if node.name == "reshape" and node.params["dimensions"] is not None:
        array = array.transpose(node.params["dimensions"])
    return array.reshape(node.shape)


def enumerate_entries(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def enumerate_slices(shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    """Label each entry with the index of its slice along `axes`."""
    reduced_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return np.broadcast_to(enumerate_entries(reduced_shape), shape)


class View(NamedTuple):
    """The vector `node.ravel()[indices]`, where `node` is not a rearrangement."""

    node: Node
    indices: np.ndarray

    @classmethod
    def from_node(cls, node: Node, indices: np.ndarray | None = None) -> View:
        indices = np.arange(node.size) if indices is None else indices
        while node.name in REARRANGEMENTS:
            indices = rearrange(node, enumerate_entries(node.inputs[0].shape)).ravel()[indices]
            node = node.inputs[0]
        return cls(node, indices)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def is_permutation(self) -> bool:
        return len(self.indices) == self.node.size and bool(np.bincount(self.indices).max() == 1)

    def get_input(self, position: int) -> View:
        """Return the matching entries of an input of an elementwise node."""
        source = self.node.inputs[position]
        indices = np.broadcast_to(enumerate_entries(source.shape), self.node.shape)
        return View.from_node(source, indices.ravel()[self.indices])

    def is_same(self, other: View) -> bool:
        return self.node is other.node and np.array_equal(self.indices, other.indices)


class GroupSum(NamedTuple):
    """A vector whose entry j is `factor` times the sum of `terms` over the group of entry j.

    Attributes:
        groups: for each entry, the index of the first entry of its group.
    """

    terms: View
    factor: float
    groups: np.ndarray
    group_size: int

    @property
    def is_mean(self) -> bool:
        return math.isclose(self.factor * self.group_size, 1, rel_tol=2e-7)


def match_group_sum(view: View, base: View) -> GroupSum | None:
    """Match `view` as a `GroupSum` whose terms are computed from `base`, entry by entry.

    This verifies the groups. The caller must verify which function of `base` the terms are.
    """
    factor = 1.0
    while view.name in ("mul", "div"):
        left, right = (source.scalar for source in view.node.inputs)
        if right:
            factor, view = factor * right ** (1 if view.name == "mul" else -1), view.get_input(0)
        elif left and view.name == "mul":
            factor, view = factor * left, view.get_input(1)
        else:
            return None
    if view.name != "reduce_sum" or not base.is_permutation:
        return None
    operand = view.node.inputs[0]
    ancestor = View.from_node(operand)
    while ancestor.node is not base.node and ancestor.name in ELEMENTWISE:
        ancestor = ancestor.get_input(2 if ancestor.name == "select_n" else 0)
    if ancestor.node is not base.node or not ancestor.is_permutation:
        return None
    indices = np.argsort(ancestor.indices)[base.indices]
    labels = enumerate_slices(operand.shape, view.node.params["axes"]).ravel()[indices]
    if not np.array_equal(labels, view.indices):
        return None
    groups = np.unique(labels, return_index=True)[1][labels]
    return GroupSum(
        View.from_node(operand, indices), factor, groups, operand.size // view.node.size
    )
