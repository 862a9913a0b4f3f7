"""The bound from held-out rows, for every evaluation of a monitor at once.

The models that a monitor evaluates must not depend on the held-out rows. Each then has a
confidence limit that fails with probability delta / max_evaluations, and the union bound covers
them all. So the held-out rows may choose among the models, and may stop the run.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import special

from .._core.module import Module
from .._core.numerics import ceil_divide
from .._dependence.units import Units
from .._losses.base import AbstractLoss
from .._losses.evaluation import normalize_losses
from ..bounds._betting import compute_betting_upper_limit
from ..bounds._tails import compute_kl_upper_limit

# The fraction of delta for this bound. The monitor's other theorems have less than the remainder.
HOLDOUT_DELTA_WEIGHT = 0.7
MAX_TABLE_SIZE = 2**16
ROUNDING_ALLOWANCE = 2.0**-20  # relative; for the table, and for its conversion to float32
MEAN_ALLOWANCE = 2.0**-16  # for the float32 mean of losses in [0, 1]


class HoldoutAlternative(Module):
    """One assumption about which held-out rows are independent.

    Attributes:
        units: the independent units.
        is_forced: for each held-out row, whether it counts as the largest loss; or None.
        limits: for single rows, the Clopper-Pearson limit at each multiple of `stride` errors.
    """

    units: Units
    is_forced: Any
    limits: Any
    stride: int = eqx.field(static=True)

    @classmethod
    def from_units(
        cls, units: Units, is_forced: np.ndarray | None, log_inverse_delta: float
    ) -> HoldoutAlternative:
        n = units.count
        stride = max(ceil_divide(n, MAX_TABLE_SIZE), 1)
        counts = np.arange(0, n, stride)
        limits = special.betainccinv(counts + 1, n - counts, math.exp(-log_inverse_delta))
        limits = np.append(np.fmin(limits * (1 + ROUNDING_ALLOWANCE), 1), 1)
        return jax.tree.map(jnp.asarray, cls(units, is_forced, limits, stride))

    def _select_losses(self, losses: Array) -> Array:
        if self.is_forced is not None:
            losses = jnp.where(self.is_forced, jnp.ones_like(losses), losses)
        return self.units.select_rows(losses)

    def bound_error(self, is_error: Array, log_inverse_delta: Array) -> Array:
        """Apply the binomial limit to single rows, or Hoeffding's kl bound to groups' means."""
        is_error = self._select_losses(is_error)
        if self.units.weights is None:
            return self.limits[(is_error.sum() + self.stride - 1) // self.stride]
        mean = self.units.compute_mean(is_error.astype(self.limits.dtype)) + MEAN_ALLOWANCE
        return compute_kl_upper_limit(jnp.minimum(mean, 1), log_inverse_delta / self.units.count)

    def bound_loss(self, losses: Array, log_inverse_delta: Array) -> Array:
        """Apply the betting limit to the rows' or the groups' mean `losses`, in [0, 1]."""
        losses, units = self._select_losses(losses), self.units
        if units.weights is not None:
            weighted = losses * units.weights.astype(losses.dtype) * units.count
            means = jax.ops.segment_sum(weighted, units.group_indices, units.count)
            # The rounding error of this sequential sum grows with the size of a group.
            sizes = jnp.bincount(units.group_indices, length=units.count).astype(losses.dtype)
            losses = jnp.minimum(
                means * (1 + sizes * jnp.finfo(losses.dtype).eps) + MEAN_ALLOWANCE, 1
            )
        return compute_betting_upper_limit(losses, log_inverse_delta.astype(losses.dtype))


class HoldoutBound(Module):
    """The largest limit over the alternatives. `log_inverse_delta` is that of one evaluation."""

    alternatives: tuple[HoldoutAlternative, ...]
    log_inverse_delta: Array

    @classmethod
    def from_alternatives(
        cls, alternatives: list[tuple[Units, np.ndarray | None]], delta: float, max_evaluations: int
    ) -> HoldoutBound:
        log_inverse_delta = math.log(max_evaluations) - math.log(delta)
        return cls(
            tuple(HoldoutAlternative.from_units(*pair, log_inverse_delta) for pair in alternatives),
            jnp.asarray(np.float64(log_inverse_delta)),
        )

    def bound_error(self, is_error: Array) -> Array:
        limits = [case.bound_error(is_error, self.log_inverse_delta) for case in self.alternatives]
        return jnp.stack(limits).max()

    def bound_loss(self, losses: Array, loss: AbstractLoss) -> Array:
        """Return the limit in the loss's own units, or NaN if one of `losses` is."""
        normalized = normalize_losses(loss, losses)
        limits = [case.bound_loss(normalized, self.log_inverse_delta) for case in self.alternatives]
        low, high = loss.value_range
        rounding = ROUNDING_ALLOWANCE * max(-low, high)
        limit = low + (high - low) * jnp.stack(limits).max() + rounding
        return jnp.where(jnp.isnan(losses).any(), jnp.nan, limit)


def limit_evaluations(
    metrics: dict[str, Array], evaluation_count: Any, max_evaluations: int
) -> dict[str, Array]:
    """Past `max_evaluations`, make `bound_holdout` infinite, and `bound` the least other one."""
    if "bound_holdout" not in metrics:
        return metrics
    is_exceeded = evaluation_count > max_evaluations
    metrics = metrics | {"bound_holdout": jnp.where(is_exceeded, jnp.inf, metrics["bound_holdout"])}
    bounds = [value for name, value in metrics.items() if name.startswith("bound_")]
    return metrics | {"bound": jnp.where(is_exceeded, jnp.stack(bounds).min(0), metrics["bound"])}
