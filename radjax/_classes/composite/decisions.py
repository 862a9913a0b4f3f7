"""The loss class of a loss that depends only on which of several scores is the largest."""

import math
from typing import ClassVar

import jax.numpy as jnp

from ..._core.arrays import Rows
from ..._core.types import AnyArray
from ..._losses.classification import DecisionLoss
from ..._solvers.parameterizations.pointwise import PointwiseParameterization
from ..._solvers.parameterizations.reductions import DecisionMap, DecisionParameterization
from ..profile import BoundQuery, Profile
from ..restriction import ValueRange
from .affine import check_row_count
from .boolean import count_sign_patterns
from .pointwise import PointwiseComposite


class DecisionCosts(PointwiseComposite):
    """loss(argmax f(x), y), for one operand with several outputs."""

    loss: DecisionLoss
    labels: AnyArray
    limits: tuple[AnyArray, AnyArray]  # the range of `loss`, which may be traced

    row_fields: ClassVar[tuple[str, ...]] = ("labels",)

    @property
    def output_count(self) -> int:
        return 1

    @property
    def loss_range(self) -> tuple[AnyArray, AnyArray]:
        return self.limits

    def build_parameterization(self, x: Rows) -> PointwiseParameterization:
        check_row_count("y", self.labels, len(x))
        class_count = self.operands[0].output_count
        predicted = jnp.arange(class_count, dtype=jnp.int32)[:, None]
        costs = self.loss.compute_costs(predicted, jnp.asarray(self.labels)[None])
        return DecisionParameterization(
            self.parameterize_operands(x), DecisionMap(class_count, costs)
        )

    def list_input_queries(self, query: BoundQuery) -> list[BoundQuery]:
        """The complexity of the scores does not bound that of the decisions; their count does."""
        return [query._replace(sampled_kind=None)]

    def apply_rules(
        self,
        parameterization: PointwiseParameterization,
        query: BoundQuery,
        children: tuple[Profile, ...],
        profile: Profile,
    ) -> Profile:
        """The decisions follow from the signs of `f_j - f_k` for j < k, on every row.

        Those differences lie in an affine space of at most the scores' dimension, so Sauer's lemma
        counts their signs.
        """
        pair_count = math.comb(self.operands[0].output_count, 2)
        dimension = parameterization.parts[0].compute_dimension()
        log_count = count_sign_patterns(pair_count * parameterization.row_count, dimension)
        return profile._replace(log_count=jnp.minimum(log_count, children[0].log_count))

    def value_range(self) -> ValueRange:
        return self.loss.value_range

    def describe(self) -> str:
        return f"loss_class({self.loss!r}, {self.describe_operands()}, y)"
