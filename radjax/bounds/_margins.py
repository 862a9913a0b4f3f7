"""Margin bounds: error <= mean ramp + complexity / margin + eps. `margin` has the assumptions."""

import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._core.conventions import get_convention
from .._core.types import AnyArray, Numeric
from . import _rates as rates
from ._activations import ACTIVATIONS
from ._arguments import (
    convert_to_vector,
    validate_class_count,
    validate_non_negative,
    validate_positive,
)
from ._bound import Bound
from ._complexity import (
    Complexity,
    ComplexityLike,
    get_kind,
    parse_complexity,
    parse_scalar_complexity,
)
from ._networks import UnitBound, bound_relu_biases, multiply_norms
from ._uniform import ConfidenceOptions, build_risk_bound, parse_classifier_complexity

MAX_DEPTH = 10**4
# The grid of sign fractions adds a union bound, so it must lower the complexity by this factor.
MIN_SIGN_FRACTION_GAIN = 1.05


def compute_ramp_loss(margins: AnyArray, margin: Numeric) -> Any:
    return (1 - margins / margin).clip(0, 1)


def _build_margin_bound(
    margins: ArrayLike,
    margin: float,
    complexity: float,
    options: ConfidenceOptions,
    source: Complexity | None = None,
    structure_bits: float = 0.0,
) -> Bound:
    """Return the bound for margins with this `complexity`, which is derived from any `source`."""
    margins = convert_to_vector("margins", margins)
    margin = validate_positive("margin", margin)
    source = source or Complexity(complexity, get_convention("bartlett"))
    if source.row_count not in (None, len(margins)):
        raise ValueError(
            f"there are {len(margins):,} margins, but the complexity is for {source.n:,} rows"
        )
    source.check_single_rows()
    error = float(np.mean(margins <= 0))
    with np.errstate(over="ignore"):
        cost = float(compute_ramp_loss(margins, margin).mean())
    terms = {"training error": error, "margin loss": cost - error}
    source = source._replace(row_count=len(margins))
    return build_risk_bound(terms, complexity / margin, source, structure_bits, **options)


def _count_rows(margins: ArrayLike) -> int:
    return len(convert_to_vector("margins", margins))


def _choose_last_relu_rate(
    bound_class: Callable[[int], float], hidden_count: int
) -> tuple[float, float]:
    """Return the rate of networks with `hidden_count` layers of ReLUs, and the bits of its union.

    The last ReLU takes either a step of `bound_class` or the grid of sign fractions. The choice
    must not depend on the rows, so `bound_class` is for rows of scale 1.
    """
    rate = bound_class(hidden_count)
    grid_rate = rates.SIGN_FRACTION_FACTOR * bound_class(max(hidden_count - 1, 0))
    if rate > MIN_SIGN_FRACTION_GAIN * grid_rate:
        return grid_rate, rates.SIGN_FRACTION_BITS
    return rate, 0.0


def _validate_norms(name: str, norms: ArrayLike) -> list[float]:
    return [
        validate_non_negative(f"each of {name}", norm) for norm in convert_to_vector(name, norms)
    ]


def margin(
    margins: ArrayLike,
    complexity: ComplexityLike,
    *,
    margin: float,
    convention: str | None = None,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Bound a binary classifier's error by `mean ramp + R(F) / margin + eps`.

    The ramp loss `clip(1 - t / margin, 0, 1)` dominates the error and is `1 / margin`-Lipschitz, so
    this is `dominating_cost` and contraction. In every margin bound, `margin` and the radii are
    fixed before the rows are seen. To take them from a trained model, pass the `bits` of their
    prior, or call `rj.certify`.

    Args:
        margins: `y f(x)` for each training row, with labels -1 and +1.
        complexity: The Rademacher complexity of the class `F` of real-valued scores.
        margin: The positive width of the ramp.
        convention: The normalization. Required if `complexity` is a number.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> margins = [2.0] * 990 + [-1.0] * 10
        >>> round(bounds.margin(margins, 0.1, margin=2, convention="bartlett"), 3)
        0.137
    """
    source = parse_scalar_complexity("rademacher", complexity, convention)
    return _build_margin_bound(margins, margin, source.upper_bartlett, options, source)


def multiclass_margin(
    margins: ArrayLike,
    complexity: ComplexityLike,
    *,
    margin: float,
    kind: str | None = None,
    convention: str | None = None,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Apply the `margin` bound to vectors of scores, with `R <= 2 V` or `R <= sqrt(pi) V_G`.

    `V` and `V_G` are the Rademacher and Gaussian complexity with one multiplier for each row and
    class. The margin is 2-Lipschitz in the l-inf norm of the scores, which gives `2 V` by vector
    contraction. It is `sqrt(2)`-Lipschitz in the Euclidean norm, which gives the other form by the
    Sudakov-Fernique inequality and `R <= sqrt(pi/2) G`.

    Args:
        margins: For each training row, its label's score minus the largest other score.
        complexity: `V` or `V_G`, as from an estimate of `rj.stack`.
        margin: The positive width of the ramp.
        kind: `"rademacher"` or `"gaussian"`. By default, the estimate's, or `"rademacher"`.
        convention: The normalization. Required if `complexity` is a number.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.multiclass_margin([2.0] * 1000, 0.1, margin=2, convention="bartlett"), 3)
        0.177
    """
    factors = {
        "rademacher": rates.RADEMACHER_MARGIN_FACTOR,
        "gaussian": rates.GAUSSIAN_MARGIN_FACTOR,
    }
    kind = checks.validate_choice("kind", kind or get_kind(complexity, "rademacher"), factors)
    source = parse_complexity(kind, complexity, convention)
    if source.output_count == 1:
        raise ValueError(
            "multiclass_margin needs the complexity of all the classes' scores, but it has "
            "output_count=1; estimate rj.stack(...)"
        )
    rate = factors[kind] * source.upper_bartlett
    return _build_margin_bound(margins, margin, rate, options, source)


def kernel_margin(
    margins: ArrayLike,
    *,
    margin: float,
    radius: float,
    trace: float,
    bias: float = 0.0,
    classes: int = 2,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Apply the `margin` bound to a kernel or linear model.

    It has `R <= (2/n) (radius sqrt(trace) + bias E|sum of signs|)`, by Jensen's inequality. With
    `K > 2` classes, `radius` and `bias` bound the Euclidean norm over all the scores after their
    mean is subtracted. A margin is the least of `K - 1` differences of two scores, so vector
    contraction in the l-inf norm multiplies `R` by `sqrt(2 (K - 1))`.

    Args:
        margins: The margin of each training row.
        margin: The positive width of the ramp.
        radius: An upper bound on the model's norm in the kernel's Hilbert space.
        trace: The trace of the Gram matrix; for a linear model, the sum of the squares of `x`.
        bias: An upper bound on the absolute value of the intercept.
        classes: The number of classes, `K`.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.kernel_margin([1.0] * 1000, margin=1, radius=3, trace=1000), 3)
        0.267
    """
    rate, bias_rate = rates.bound_hilbert_margins(
        validate_non_negative("trace", trace), _count_rows(margins), validate_class_count(classes)
    )
    complexity = validate_non_negative("radius", radius) * rate
    complexity += validate_non_negative("bias", bias) * bias_rate
    return _build_margin_bound(margins, margin, complexity, options)


def voting_margin(
    margins: ArrayLike,
    complexity: ComplexityLike,
    *,
    margin: float,
    convention: str | None = None,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Apply the `margin` bound to a weighted vote of classifiers from a class `H`, with `R = R(H)`.

    A linear function is largest at a vertex, so the convex hull has the complexity of `H`, for any
    number of voters.

    Args:
        margins: The margin of each training row, in [-1, 1]: the voters' weights add up to 1.
        complexity: The Rademacher complexity of `H`, whose members take the values -1 and +1.
        margin: The positive width of the ramp.
        convention: The normalization. Required if `complexity` is a number.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> round(bounds.voting_margin([0.5] * 1000, 0.1, margin=0.5, convention="bartlett"), 3)
        0.277
    """
    source = parse_classifier_complexity(complexity, convention)
    max_magnitude = np.abs(convert_to_vector("margins", margins)).max()
    if max_magnitude > 1 + 1e-6:
        raise ValueError(
            f"a vote's margins must lie between -1 and 1, but reach {max_magnitude:g} in absolute "
            "value; divide them by the sum of the voters' weights"
        )
    return _build_margin_bound(margins, margin, source.upper_bartlett, options, source)


def network_margin(
    margins: ArrayLike,
    linear_complexity: ComplexityLike,
    *,
    margin: float,
    radii: ArrayLike,
    activation: str,
    biases: ArrayLike = 0.0,
    convention: str | None = None,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Apply the `margin` bound to a network with one output, from the norms of its units.

    A unit's input lies in its radius times the absolute convex hull of the previous layer's units,
    and contraction removes the activation. For tanh, `R <- radii[j] R + 2 biases[j] / sqrt(n)`. For
    ReLU, the linear class and each bias also get a factor for the ReLUs that follow, from the upper
    tail of their suprema: at most 1.5, 1.83 and 2.15 for one, two and three. The last ReLU is not
    counted. It has the factor `1 + 1/64`, and adds 6 bits to a union bound over the fraction of the
    output weights that is positive.

    Args:
        margins: `y f(x)` for each training row.
        linear_complexity: The Rademacher complexity of a unit ball of linear functions, in any
            norm.
        margin: The positive width of the ramp.
        radii: One per layer. First-layer units lie in `radii[0]` times that ball, and the units of
            a later layer `j` have l1 norms of at most `radii[j]`.
        activation: `"tanh"` or `"relu"`.
        biases: An upper bound on the absolute value of each bias: one number, or one per layer.
        convention: The normalization. Required if `linear_complexity` is a number.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> options = {"radii": [1, 2, 2], "activation": "tanh", "convention": "bartlett"}
        >>> round(bounds.network_margin([1.0] * 1000, 0.05, margin=1, **options), 3)
        0.277
    """
    source = parse_scalar_complexity("rademacher", linear_complexity, convention)
    n = _count_rows(margins)
    *hidden_radii, output_radius = _validate_norms("radii", radii)
    *hidden_biases, output_bias = checks.broadcast_radii(
        "biases", checks.validate_radii("biases", biases), len(hidden_radii) + 1, "layers"
    )
    function = ACTIVATIONS[checks.validate_choice("activation", activation, ("tanh", "relu"))]
    linear = UnitBound(source.upper_bartlett, math.sqrt(2) * source.upper_bartlett)
    structure_bits = 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        if function.is_homogeneous and hidden_radii:
            unit = multiply_norms(
                [rates.bound_relu_chain(linear, len(hidden_radii) - 1), *hidden_radii]
            )
            unit += rates.bound_l2_ball(n, n) * bound_relu_biases(
                hidden_radii[1:], hidden_biases[:-1]
            )
            unit = rates.SIGN_FRACTION_FACTOR * (unit + hidden_biases[-1] * rates.bound_bias(n))
            structure_bits = rates.SIGN_FRACTION_BITS
        else:
            layers = zip(hidden_radii, hidden_biases, [function] * len(hidden_radii), strict=True)
            unit = rates.bound_hidden_unit(linear, layers, n)
        complexity = output_radius * unit + output_bias * rates.bound_bias(n)
    return _build_margin_bound(margins, margin, float(complexity), options, source, structure_bits)


def two_layer_margin(
    margins: ArrayLike,
    linear_complexity: ComplexityLike,
    *,
    margin: float,
    output_radius: float,
    activation: str,
    bias: float = 0.0,
    convention: str | None = None,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Apply `network_margin` to one hidden layer of any width.

    It has `R <= c output_radius R(linear) + 2 bias / sqrt(n)`, with `c = 1` for tanh. For ReLU,
    `c = 1 + 1/64`, and a union bound adds 6 bits.

    Args:
        margins: `y f(x)` for each training row.
        linear_complexity: The Rademacher complexity of the hidden units' inputs, including their
            biases, as for `rj.Linear(radius, norm=1, bias=b)`.
        margin: The positive width of the ramp.
        output_radius: An upper bound on the l1 norm of the output weights.
        activation: `"tanh"` or `"relu"`.
        bias: An upper bound on the absolute value of the output's bias.
        convention: The normalization. Required if `linear_complexity` is a number.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> options = {"output_radius": 2, "activation": "relu", "convention": "bartlett"}
        >>> round(bounds.two_layer_margin([1.0] * 1000, 0.05, margin=1, **options), 3)
        0.221
    """
    return network_margin(
        margins,
        linear_complexity,
        margin=margin,
        radii=[1.0, validate_non_negative("output_radius", output_radius)],
        activation=activation,
        biases=[0.0, validate_non_negative("bias", bias)],
        convention=convention,
        **options,
    )


def path_norm_margin(
    margins: ArrayLike,
    *,
    margin: float,
    path_norm: float,
    depth: int,
    longest_column: float,
    features: int,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Apply the `margin` bound to a ReLU network, with `R <= (2/n) P r sqrt(2 ln(2k) + h ln 2)`.

    Rescaling gives every unit of the `h = depth - 1` hidden layers the l1 norm 1. Contraction then
    leaves the mean of an upper tail of the linear supremum, which is the largest of `2k` sums.
    Biases are the weights of a column of ones, which counts in both `k` and `r`. Where that gains
    5%, which needs at most 6 features, the last ReLU is treated as in `network_margin`.

    Args:
        margins: `y f(x)` for each training row.
        margin: The positive width of the ramp.
        path_norm: An upper bound `P` on the l1 path norm, which is the output on a row of ones with
            absolute weights and biases.
        depth: The number of weight matrices.
        longest_column: The largest Euclidean norm `r` of a column of `x`.
        features: The number of columns, `k`.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> options = {"path_norm": 2, "depth": 3, "longest_column": 100, "features": 8}
        >>> round(bounds.path_norm_margin([1.0] * 10_000, margin=1, **options), 3)
        0.13
    """
    feature_count = checks.validate_count("features", features, 2**53)
    n = _count_rows(margins)
    rate, structure_bits = _choose_last_relu_rate(
        lambda hidden_count: rates.bound_l1_path_class(1, feature_count, hidden_count, n),
        checks.validate_count("depth", depth, MAX_DEPTH) - 1,
    )
    rate *= validate_non_negative("longest_column", longest_column)
    complexity = validate_non_negative("path_norm", path_norm) * rate
    return _build_margin_bound(margins, margin, complexity, options, None, structure_bits)


def frobenius_margin(
    margins: ArrayLike,
    *,
    margin: float,
    norms: ArrayLike,
    trace: float,
    **options: Unpack[ConfidenceOptions],
) -> Bound:
    """Apply the `margin` bound to a ReLU network, with `R <= (2/n) c prod(norms) sqrt(trace)`.

    Contraction leaves the mean of an upper tail of the linear supremum, which Hoelder's inequality
    bounds by 1, 1.118, 1.299 or 1.492 times `sqrt(trace)` for 0 to 3 layers of ReLUs. That is `c`.
    Where it gains 5%, as for up to 7 hidden layers, the last ReLU is instead treated as in
    `network_margin`. Biases are the weights of a constant unit: `x` gains a column of ones, and a
    squared norm gains the squared biases, plus 1 in a hidden layer.

    Args:
        margins: `y f(x)` for each training row.
        margin: The positive width of the ramp.
        norms: An upper bound on the Frobenius norm of each layer.
        trace: The sum of the squares of `x`.
        **options: `delta`, `bits`, `self_bounding` and `expected`, as in `dominating_cost`.

    Returns:
        An upper bound on the error on new rows.

    Examples:
        >>> from radjax import bounds
        >>> margins = [1.0] * 10_000
        >>> round(bounds.frobenius_margin(margins, margin=1, norms=[2, 2], trace=10_000), 3)
        0.119
    """
    norms = _validate_norms("norms", norms)
    n = _count_rows(margins)
    rate, structure_bits = _choose_last_relu_rate(
        lambda hidden_count: rates.bound_l2_path_class(1, hidden_count, n), len(norms) - 1
    )
    rate *= math.sqrt(validate_non_negative("trace", trace))
    complexity = multiply_norms(norms) * rate
    return _build_margin_bound(margins, margin, complexity, options, None, structure_bits)
