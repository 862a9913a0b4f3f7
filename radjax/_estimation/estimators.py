"""The three estimators, and the driver that runs the stages of an estimate."""

import math
import re

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
lazy from optax import GradientTransformation

from .._classes.base import FunctionClass, get_observations, validate_sample
from .._classes.centered import remove_common_offset
from .._classes.dependency_tree import (
    build_dependency_tree,
    compute_closed_form_profile,
    should_sample,
)
from .._classes.evaluation import SupremumEvaluator
from .._classes.grouped import restrict_to_groups
from .._classes.local.detection import depends_on_sample
from .._classes.profile import BoundQuery
from .._classes.suprema import SupremumOptions
from .._classes.validation import validate_class
from .._core import checks
from .._core.arrays import Rows, SparseMatrix, hash_arrays, is_sparse
from .._core.conventions import get_convention
from .._dependence.groups import TimeBlocks, resolve_groups
from .._dependence.independence import Independence
from .._ops.devices import DeviceGroup, use_committed_device
from .._ops.program import allow_nested_programs, isolate_settings
from .._ops.random import (
    MAX_ENUMERATED_ROWS,
    Key,
    count_effective_rows,
    get_key_words,
)
from .._solvers.ascent import Ascent, convert_to_solver
from .derivation import Derivation, derive_upper_bound
from .details import EstimateDetails
from .estimate import Estimate
from .interval import ConfidenceLimit, compute_interval
from .sampling import (
    TOLERANCE,
    Draws,
    DrawSuprema,
    SamplingPlan,
    draw_suprema,
    sample_dependencies,
    sample_node,
    validate_draws,
)
lazy from .._core.sparse import hash_sparse_rows

type Solver = Ascent | GradientTransformation | None
Groups = ArrayLike | TimeBlocks | None


def rademacher(
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
    *,
    key: Key,
    draws: Draws = None,
    delta: float = 0.05,
    rtol: float = 0.01,
    convention: str = "bartlett",
    solver: Solver = None,
    groups: Groups = None,
) -> Estimate:
    """Estimate the empirical Rademacher complexity of a class on a sample.

    By default it is `E sup_f |(2/n) sum_i s_i f(x_i)|` over independent random signs `s`, as in
    Bartlett and Mendelson (2002).

    Args:
        cls: the function class. It must be chosen before seeing the rows.
        x: the `(n, d)` sample. Some classes take other shapes, sparse rows or a dict of arrays.
        key: an int or a JAX key.
        draws: a count; `"all"`, for every sign vector on at most 20 rows; or None, to sample until
            the standard error is below `rtol` times the value, up to `2 / rtol^2` draws.
        delta: the probability that the complexity lies outside `[lower, upper]`.
        rtol: the relative standard error at which `draws=None` stops.
        convention: `"bartlett"` (2/n, absolute value), `"koltchinskii"` (1/n, absolute value) or
            `"mohri"` (1/n, no absolute value).
        solver: an `Ascent` or an Optax optimizer, for classes with no closed form.
        groups: an identifier for each row, or `TimeBlocks`. Each group then gets one sign, on the
            mean of `f` over the group, and `n` is the number of groups. `"rows"` declares the rows
            independent; with None, `Estimate.expected` and the risk theorems test that.

    Returns:
        The value, with a confidence interval. Only `upper` may enter a risk bound.

    Examples:
        >>> import radjax as rj
        >>> x, _ = rj.datasets.penguins()
        >>> estimate = rj.rademacher(rj.Stumps(), x, key=0)
        >>> estimate.lower <= estimate.value <= estimate.upper < 0.3
        True
    """
    return estimate_complexity(
        "rademacher", cls, x, key, draws, delta, rtol, convention, solver, groups
    )


def gaussian(
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
    *,
    key: Key,
    draws: int | None = None,
    delta: float = 0.05,
    rtol: float = 0.01,
    convention: str = "bartlett",
    solver: Solver = None,
    groups: Groups = None,
) -> Estimate:
    """Estimate the empirical Gaussian complexity: `rademacher` with standard normal multipliers.

    Args:
        cls: the function class. It must be chosen before seeing the rows.
        x: the `(n, d)` sample.
        key: an int or a JAX key.
        draws: a count, or None to sample until the relative standard error is below `rtol`.
        delta: the probability that the complexity lies outside `[lower, upper]`.
        rtol: the relative standard error at which `draws=None` stops.
        convention: `"bartlett"`, `"koltchinskii"` or `"mohri"`, as for `rademacher`.
        solver: an `Ascent` or an Optax optimizer, for classes with no closed form.
        groups: the independent units, as for `rademacher`.

    Returns:
        The value, with a confidence interval.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> round(rj.gaussian(rj.Linear(), np.eye(100), key=0).value, 2)
        0.2
    """
    return estimate_complexity(
        "gaussian", cls, x, key, draws, delta, rtol, convention, solver, groups
    )


def discrepancy(
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
    *,
    key: Key,
    draws: Draws = None,
    delta: float = 0.05,
    rtol: float = 0.01,
    convention: str = "bartlett",
    solver: Solver = None,
    groups: Groups = None,
) -> Estimate:
    """Estimate the maximum discrepancy, averaged over random splits of the rows into two halves.

    For one split it is the supremum over `f` of the mean of `f` on one half minus its mean on the
    other. For odd `n`, each split leaves out one random row. For one given split, use
    `compute_split_discrepancy`.

    Args:
        cls: the function class. It must be chosen before seeing the rows.
        x: the `(n, d)` sample.
        key: an int or a JAX key.
        draws: a count of splits, `"all"` or None, as for `rademacher`.
        delta: the probability that the mean discrepancy lies outside `[lower, upper]`.
        rtol: the relative standard error at which `draws=None` stops.
        convention: none takes an absolute value here, so `"koltchinskii"` and `"mohri"` only halve
            the result of `"bartlett"`.
        solver: an `Ascent` or an Optax optimizer, for classes with no closed form.
        groups: the independent units, as for `rademacher`.

    Returns:
        The value, with a confidence interval.

    Examples:
        >>> import radjax as rj
        >>> round(rj.discrepancy(rj.Stumps(), [0, 1, 2, 3], key=0, draws="all").value, 3)
        1.333
    """
    return estimate_complexity(
        "discrepancy", cls, x, key, draws, delta, rtol, convention, solver, groups
    )


@isolate_settings()
def estimate_complexity(
    kind: str,
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
    key: Key,
    draws: Draws = None,
    delta: float = 0.05,
    rtol: float = 0.01,
    convention: str = "bartlett",
    solver: Solver = None,
    groups: Groups = None,
    draw_root: DrawSuprema = draw_suprema,
) -> Estimate:
    """Validate the arguments and run the four stages. A sweep passes `draw_root` to reuse draws."""
    cls = validate_class(cls)
    normalization = get_convention(convention)
    delta = checks.validate_fraction("delta", delta)
    draws = validate_draws(draws)
    plan = SamplingPlan(get_key_words(key), kind, draws, checks.validate_fraction("rtol", rtol))
    sample = validate_sample(cls, x)
    cls = cls._infer_outputs(sample)
    if checks.is_tracing():
        raise TypeError(
            f"rj.{kind} cannot run under jit, vmap or grad; use rj.suprema or rj.upper_bound there"
        )
    grouping = resolve_groups("groups", groups, x, len(sample))
    if grouping and draws == "all" and grouping.group_count > MAX_ENUMERATED_ROWS:
        raise ValueError(
            f'draws="all" is limited to {MAX_ENUMERATED_ROWS} groups, but there are '
            f"{grouping.group_count:,}"
        )
    row_count = grouping.group_count if grouping else len(sample)
    unit = normalization.factor / count_effective_rows(kind, row_count)
    is_absolute = normalization.absolute and kind != "discrepancy"
    options = SupremumOptions(
        absolute=is_absolute,
        solver=convert_to_solver(solver),
        key=get_key_words(0),  # fixed, so that each supremum is a function of its multipliers alone
        tolerance=TOLERANCE,
        coarse_tolerance=plan.coarse_tolerance,
    )

    def describe_problem() -> str:
        groups_hash = hash_arrays(grouping.rows, grouping.group_indices) if grouping else ""
        return f"{plan[1:]} {cls.describe()} {_lower_program(cls, sample, options)}{groups_hash}"

    devices = DeviceGroup.from_available_devices((cls, sample, plan.key), describe_problem)
    with use_committed_device((cls, sample)):
        restriction = restrict_to_groups(cls, sample, grouping)
        if not is_absolute:
            restriction = remove_common_offset(restriction)
        evaluator = SupremumEvaluator(restriction, options, devices)
        tree = build_dependency_tree(
            restriction, _build_root_query(evaluator, plan), plan.has_many_draws
        )
        closed_form = derive_upper_bound(tree.root)
        dependencies = sample_dependencies(tree, evaluator, plan)
        root = sample_node(tree.root, evaluator, plan, draw_root)

    mean = root.drawn.averaged_values.mean()
    lower, derivation = compute_interval(root, dependencies, delta)
    half_delta_interval = compute_interval(root, dependencies, delta / 2)
    observed_range = tree.root.profile.seen
    if kind == "discrepancy":  # a balanced profile is of the centered members
        observed_range = compute_closed_form_profile(restriction, BoundQuery()).seen
    observations = get_observations(cls, sample)
    details = EstimateDetails(
        description=cls.describe(),
        method=restriction.info.method,
        interval=_scale_interval(lower, derivation, mean, unit),
        half_delta_interval=_scale_interval(*half_delta_interval, mean, unit),
        half_delta_slope=half_delta_interval[1].relative_slope,
        derivation=derivation,
        closed_form=closed_form,
        is_closed_form_for_signs=tree.root.query.sampled_kind != "gaussian",
        key=plan.key,
        rounding_error=unit * root.tolerance * float(np.mean(root.drawn.result.rounding_scale)),
        stopping_rule=root.drawn.stopping_rule,
        value_range=cls.value_range(),
        sign_valued=cls.sign_valued,
        output_count=cls.output_count,
        multipliers_per_row=cls.multipliers_per_row,
        observed_range=observed_range and (float(observed_range[0]), float(observed_range[1])),
        independence=Independence.from_arguments(x, observations, groups, grouping),
        is_sample_dependent=depends_on_sample(cls),
    )
    feature_count = math.prod(sample.shape[1:])
    return Estimate._from_sampled_node(
        root, details, unit, normalization.name, delta, feature_count
    )


def _build_root_query(evaluator: SupremumEvaluator, plan: SamplingPlan) -> BoundQuery:
    """Dependencies are sampled only if the root's own draws will not bound it from above."""
    restriction, is_signed = evaluator.restriction, not evaluator.is_non_negative
    if plan.draws == "all":
        bounds_itself = restriction.info.bounds_each_draw
    else:
        bounds_itself = should_sample(restriction, is_signed)
    sampled_kind = None if bounds_itself else plan.dependency_kind
    return BoundQuery(is_signed, plan.kind == "discrepancy", sampled_kind)


def _scale_interval(
    lower: ConfidenceLimit, derivation: Derivation, mean: float, unit: float
) -> tuple[ConfidenceLimit, ConfidenceLimit]:
    """The limits times `unit`, widened to contain `mean` where chance put it outside."""
    upper = ConfidenceLimit(derivation.value, derivation.source)
    if mean > upper.value:
        source = f"the estimate, which by chance exceeds {upper.source} ({unit * upper.value:.4g})"
        upper = ConfidenceLimit(mean, source)
    if mean < lower.value:
        source = f"the estimate, which is below the proved {unit * lower.value:.4g}"
        lower = ConfidenceLimit(mean, source)
    return (
        lower._replace(value=float(unit * lower.value)),
        upper._replace(value=float(unit * upper.value)),
    )


def _lower_program(cls: FunctionClass, x: Rows, options: SupremumOptions) -> str:
    """The text of the traced computation, which holds whatever the class's functions close over."""

    def compute_values(rows: Array, multipliers: Array) -> Rows:
        evaluator = SupremumEvaluator(cls.restrict_to_sample(x if is_sparse(x) else rows), options)
        return evaluator.evaluate_array(multipliers).value

    def describe_array(array: Rows) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))

    rows = None if is_sparse(x) else jax.tree.map(describe_array, x)
    multipliers = jax.ShapeDtypeStruct((1, len(x), cls.multipliers_per_row), "float32")
    with allow_nested_programs():
        text = jax.jit(compute_values).lower(rows, multipliers).as_text()
    # Sparse matrices stay on the host. The class's structure has a digest of each that it holds.
    digests = re.findall(r"FrozenRows\(.*?\)", str(jax.tree.structure(cls)))
    return f"{text}{digests}{hash_sparse_rows(x) if is_sparse(x) else ''}"
