"""The two public functions that use no random draws, and so work under `jit`."""

from jax import Array
from numpy.typing import ArrayLike
lazy from optax import GradientTransformation

from .._classes.base import FunctionClass, propagate_invalid_rows, validate_sample
from .._classes.centered import remove_common_offset
from .._classes.dependency_tree import compute_closed_form_profile
from .._classes.evaluation import DIRECT_TOLERANCE, evaluate_multipliers, validate_multipliers
from .._classes.profile import BoundQuery
from .._classes.suprema import SupremumOptions
from .._classes.validation import validate_class
from .._core.arrays import SparseMatrix
from .._core.conventions import get_convention
from .._core.numerics import multiply_bounds
from .._ops.devices import use_committed_device
from .._ops.program import isolate_settings, protect_from_race
from .._ops.random import Key, get_key_words
from .._solvers.ascent import Ascent, convert_to_solver


@isolate_settings()
@protect_from_race
def suprema(
    cls: FunctionClass,
    x: ArrayLike | SparseMatrix,
    multipliers: ArrayLike,
    *,
    convention: str = "bartlett",
    key: Key = 0,
    solver: Ascent | GradientTransformation | None = None,
) -> Array:
    """Compute the supremum over a class for each of the given draws.

    It works under `jit` and `vmap`. There, values that would raise an error give NaN.

    Args:
        cls: the function class.
        x: the `(n, d)` sample.
        multipliers: a `(draws, n)` array, such as one from `rj.multipliers`; for a class with
            `K` outputs, a `(draws, n, K)` array.
        convention: `"bartlett"`, `"koltchinskii"` or `"mohri"`, as for `rademacher`.
        key: an int or a JAX key, for the restarts of a search.
        solver: an `Ascent` or an Optax optimizer, for classes with no closed form.

    Returns:
        One value per draw, in the convention's units. For an exact class it is the supremum, to
        1e-5 of the mean. Otherwise it is the value of the best member found, a lower bound.

    Examples:
        >>> import radjax as rj
        >>> rj.suprema(rj.Linear(), [[3.0], [1.0]], [[1, 1], [1, -1]]).round(3).tolist()
        [4.0, 2.0]
    """
    cls = validate_class(cls)
    normalization = get_convention(convention)
    options = SupremumOptions(
        normalization.absolute, convert_to_solver(solver), get_key_words(key), DIRECT_TOLERANCE
    )
    sample = validate_sample(cls, x)
    cls = cls._infer_outputs(sample)
    draws = validate_multipliers(multipliers, len(sample), cls)
    with use_committed_device((cls, sample)):
        unit = normalization.factor / len(sample)
        values = evaluate_multipliers(cls.restrict_to_sample(sample), draws, options, unit)
        return propagate_invalid_rows(values, sample)


@isolate_settings()
@protect_from_race
def upper_bound(
    cls: FunctionClass, x: ArrayLike | SparseMatrix, *, convention: str = "bartlett"
) -> Array:
    """Bound the empirical Rademacher and Gaussian complexities from above, with no sampling.

    It works under `jit` and `grad`.

    Args:
        cls: the function class.
        x: the `(n, d)` sample.
        convention: `"bartlett"`, `"koltchinskii"` or `"mohri"`, as for `rademacher`.

    Returns:
        The least of the class's closed-form bounds, as a scalar array; infinity if it has none.

    Examples:
        >>> import numpy as np
        >>> import radjax as rj
        >>> round(float(rj.upper_bound(rj.Linear(), np.eye(100))), 3)
        0.2
    """
    cls = validate_class(cls)
    normalization = get_convention(convention)
    sample = validate_sample(cls, x)
    cls = cls._infer_outputs(sample)
    with use_committed_device((cls, sample)):
        restriction = cls.restrict_to_sample(sample)
        if not normalization.absolute:
            restriction = remove_common_offset(restriction)
        profile = compute_closed_form_profile(restriction, BoundQuery(not normalization.absolute))
        bound = multiply_bounds(profile.bound, normalization.factor / len(sample))
        return propagate_invalid_rows(bound, sample)
