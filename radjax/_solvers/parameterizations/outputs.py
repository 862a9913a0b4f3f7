"""Classes with K outputs, as parts of a composite.

Such a parameterization lists the values of its first output on all n rows, then those of its
second, and so on. Its `row_count` is K n, so sums, unions and hulls need no special case.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.types import Numeric
from ..constraints import Ball, Constraint, Params
from ..product_constraints import Product, Repeated
from .base import InitConfig, Outputs, Parameterization, RoundingErrors, RowIntervals
from .pointwise import CompositeParameterization

type IntervalsAndErrors = tuple[RowIntervals, RoundingErrors]


class StackParameterization(CompositeParameterization):
    """One member of each part, side by side."""

    @property
    def row_count(self) -> int:
        return sum(part.row_count for part in self.parts)

    def compute_intervals_and_errors(self) -> IntervalsAndErrors:
        return _concatenate_parts([part.compute_intervals_and_errors() for part in self.parts])

    def compute_dimension(self) -> Any:
        return sum(part.compute_dimension() for part in self.parts)

    def materialize(self, scale_free: bool = False) -> Parameterization:
        """The parts keep their scales, since an argmax compares them."""
        return StackParameterization(tuple(part.materialize() for part in self.parts))

    @property
    def constraint(self) -> Constraint:
        return Product(tuple(part.constraint for part in self.parts))

    def create_zero_params(self) -> Params:
        return tuple(part.create_zero_params() for part in self.parts)

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        offsets = np.cumsum([part.row_count for part in self.parts[:-1]])
        arguments = zip(self.parts, jnp.split(weights, offsets), noise, strict=True)
        return tuple(
            part.create_start(part_weights, part_noise, init_config)
            for part, part_weights, part_noise in arguments
        )

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        pairs = zip(self.parts, params, strict=True)
        outputs = [part.compute_outputs(point, temperature) for part, point in pairs]
        return _concatenate_parts([part.fill_defaults() for part in outputs])


def _concatenate_parts[Tree](trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *trees)


class RepeatedOutputs(CompositeParameterization):
    """`output_count` members of one affine class, whose points are pairs of a slope and a bias."""

    output_count: int
    is_euclidean: bool  # all slopes share one unit ball, and all biases another

    @property
    def row_count(self) -> int:
        return self.output_count * self.parts[0].row_count

    @property
    def product_width(self) -> int:
        return self.output_count

    @property
    def is_convex(self) -> bool:
        return True

    def compute_intervals_and_errors(self) -> IntervalsAndErrors:
        result = self.parts[0].compute_intervals_and_errors()
        return jax.tree.map(lambda array: jnp.tile(array, self.output_count), result)

    def compute_dimension(self) -> Any:
        return self.output_count * self.parts[0].compute_dimension()

    def materialize(self, scale_free: bool = False) -> Parameterization:
        part = self.parts[0].materialize(scale_free)
        return RepeatedOutputs((part,), self.output_count, self.is_euclidean)

    @property
    def constraint(self) -> Constraint:
        if self.is_euclidean:
            return Product((Ball(1.0), Ball(1.0)))
        return Repeated(self.parts[0].constraint)

    def create_zero_params(self) -> Params:
        point = self.parts[0].create_zero_params()
        return jax.tree.map(
            lambda leaf: jnp.zeros((self.output_count, *leaf.shape), leaf.dtype), point
        )

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        create_starts = jax.vmap(self.parts[0].create_start, (0, 0, None))
        points = create_starts(weights.reshape(self.output_count, -1), noise, init_config)
        divisor = math.sqrt(self.output_count) if self.is_euclidean else 1
        return jax.tree.map(lambda leaf: leaf / divisor, points)

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        outputs = jax.vmap(self.parts[0].compute_outputs, (0, None))(params, temperature)
        return jax.tree.map(jnp.ravel, outputs)


class FlattenedOutputs(CompositeParameterization):
    """One part whose weights, values and intervals have the shape (n, output_count)."""

    output_count: int

    @property
    def row_count(self) -> int:
        return self.output_count * self.parts[0].row_count

    @property
    def cost_per_row(self) -> int:
        return math.ceil(self.parts[0].cost_per_row / self.output_count)

    @property
    def activation_count(self) -> int:
        return math.ceil(self.parts[0].activation_count / self.output_count)

    def compute_intervals_and_errors(self) -> IntervalsAndErrors:
        return jax.tree.map(flatten_outputs, self.parts[0].compute_intervals_and_errors())

    @property
    def constraint(self) -> Constraint:
        return self.parts[0].constraint

    def create_zero_params(self) -> Params:
        return self.parts[0].create_zero_params()

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        columns = weights.reshape(self.output_count, -1).T
        return self.parts[0].create_start(columns, noise, init_config)

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        return jax.tree.map(flatten_outputs, self.parts[0].compute_outputs(params, temperature))


def flatten_outputs(array: Array) -> Array:
    """Convert (n, K) values to the order of this module."""
    return array.T.ravel()
