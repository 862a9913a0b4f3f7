"""The star hull of a class whose members already meet the norm limit: tables and classifiers."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..._core import checks
from ..._core.array_api import get_namespace
from ..._core.arrays import Rows, is_sparse, split_row_chunks
from ..._core.memory import check_fits
from ..._core.numerics import compute_norm, compute_safe_root, guard_divisor, multiply_bounds
from ..._core.types import AnyArray, Numeric
from ..._ops.multipliers import BatchShape, MultiplierBatch
from ..._solvers.ascent import Ascent
from ...bounds._inequalities import bound_finite_maximum
from ..profile import BoundQuery, BoundRule, Profile
from ..restriction import ClassInfo, Dependency, Restriction, evaluate_batch
from ..suprema import Suprema, SupremumOptions
lazy from ..._core.sparse import SparseRows, limit_column_count

MAX_WIDENED_ENTRIES = 2**24  # a larger table is scaled in float32, unless it is float64


def compute_norm_limit(radius: Numeric, row_count: int) -> Any:
    """The Euclidean norm of the values of a function whose mean square is `radius`."""
    return math.sqrt(row_count) * compute_safe_root(radius)


def compute_scales(norms: Numeric, max_norm: Numeric) -> Any:
    """The largest factors in [0, 1] that bring `norms` down to `max_norm`."""
    xp = get_namespace(norms, max_norm)
    is_too_large = norms > max_norm
    return xp.where(is_too_large, max_norm / guard_divisor(xp.where(is_too_large, norms, 1)), 1)


def prepare_table_scaling(table: Any) -> Callable[[AnyArray], Rows]:
    """Return the function from a radius to a copy of `table` whose columns are scaled into it."""
    row_count = table.shape[0]
    if is_sparse(table):
        rows: Any = limit_column_count(table)
        data = rows.data.astype(np.float64)
        column_norms = np.sqrt(np.bincount(rows.indices, np.square(data), rows.shape[1]))

        def scale_entries(radius: AnyArray) -> Any:
            if checks.is_traced(radius):
                raise TypeError("radius is traced, but for a sparse table it must be concrete")
            scales = compute_scales(column_norms, compute_norm_limit(np.asarray(radius), row_count))
            return SparseRows((data * scales[rows.indices], rows.indices, rows.indptr), rows.shape)

        return scale_entries
    if checks.is_traced(table):
        table = table.astype(np.promote_types(table.dtype, np.float32))
        norms, dtype = compute_norm(table, axis=0), table.dtype
    else:
        table = np.asarray(table)
        is_wide = table.size <= MAX_WIDENED_ENTRIES or table.dtype == np.float64
        dtype = np.dtype(np.float64 if is_wide else np.float32)
        description = "a scaled copy of the table for rj.localize"
        check_fits(dtype.itemsize * table.size, description, "use fewer columns", on_host=True)
        chunks = (np.asarray(chunk, np.float64) for chunk in split_row_chunks(table))
        norms = np.sqrt(sum(np.einsum("ij,ij->j", chunk, chunk) for chunk in chunks))

    def scale_columns(radius: AnyArray) -> Rows:
        radius = radius if checks.is_traced(radius) else np.asarray(radius)
        scales = compute_scales(norms, compute_norm_limit(radius, row_count))
        if checks.is_traced(scales):
            return scales * table
        return np.multiply(table, scales, out=np.empty(table.shape, dtype), casting="same_kind")

    return scale_columns


def convert_to_absolute(query: BoundQuery) -> BoundQuery:
    """The query for a class whose star hull is bounded.

    The star hull contains 0, so its signed supremum may exceed the class's, but not the absolute.
    """
    return BoundQuery(sampled_kind=query.sampled_kind)


def bound_star_hull(
    restriction: Restriction, max_norm: Numeric, query: BoundQuery, children: tuple[Profile, ...]
) -> Profile:
    """The profile of the multiples in [0, 1] of the first child's members, within `max_norm`.

    Shrinking a member raises no absolute sum and no norm. The Cauchy-Schwarz inequality bounds a
    supremum by the width times |s|. A supremum is attained at 0 or at the largest allowed multiple
    of a member, so Massart's lemma applies to one vector more than the class has members.
    """
    child = children[0]
    xp = get_namespace(children, max_norm)
    width = xp.minimum(max_norm, xp.minimum(child.width, child.envelope))
    norm_bound = multiply_bounds(width, math.sqrt(restriction.multiplier_count))
    is_signed = query.signed or restriction.function_class.symmetric
    log_count = xp.logaddexp(child.log_count, 0) if is_signed else child.log_count + math.log(2)
    bounds = {
        "the Cauchy-Schwarz inequality": norm_bound,
        "Massart's lemma": bound_finite_maximum(width, log_count),
    }
    profile = Profile(bounds, xp.minimum(child.envelope, norm_bound), width)
    return profile.add_rules({"the star hull rule": BoundRule(1.0)}, children)


def include_zero(result: Suprema) -> Suprema:
    """The suprema of a class together with the zero function, which becomes the baseline."""
    xp = get_namespace(result)
    upper_value = None if result.upper_value is None else xp.maximum(result.upper_value, 0)
    return result._replace(
        value=xp.maximum(result.value, 0),
        upper_value=upper_value,
        baseline=xp.zeros_like(result.value),
    )


class StarHullRestriction(Restriction):
    """The multiples in [0, 1] of the members of `scaled`, which are within the norm limit."""

    scaled: Restriction
    radius: AnyArray

    supports_absolute: ClassVar[bool] = True

    @property
    def info(self) -> ClassInfo:
        info = self.scaled.info
        return info._replace(method=f"{info.method}, scaled into the radius", has_offset=False)

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return self.scaled.choose_batch_shape(solver)

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        return include_zero(evaluate_batch(self.scaled, batch, options))

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        return (Dependency(self.scaled, convert_to_absolute(query)),)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        max_norm = compute_norm_limit(self.radius, self.row_count)
        profile = bound_star_hull(self, max_norm, query, children)
        return profile._replace(floor=children[0].floor)
