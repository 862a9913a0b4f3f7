"""Contracts that every function class meets, through the public API.

The default run checks the suprema of each public class and operator, and every other contract on a
few cases that are cheap. `--slow` adds the rest of the matrix.
"""

import annotationlib
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from radjax._classes.kernels.functions import AbstractKernel
from tests.support import oracles
from tests.support.class_cases import CASES, compute_suprema

CONVENTIONS = ("bartlett", "koltchinskii", "mohri")
ARITHMETIC_METHODS = {
    "__add__",
    "__radd__",
    "__sub__",
    "__mul__",
    "__rmul__",
    "__truediv__",
    "__neg__",
}

X = np.random.default_rng(0).standard_normal((6, 2))
SIGNS = oracles.sample_signs(16, 6)
MULTIPLIERS = np.vstack([SIGNS, np.random.default_rng(1).normal(size=(16, 6))])
TRACED_X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
TRACED_SIGNS = oracles.sample_signs(5, 40).astype(np.float32)
DEGENERATE_SAMPLES = {
    "float64": X,
    "float32": X.astype(np.float32),
    "float16": X.astype(np.float16),
    "float16 at its limit": np.sign(X).astype(np.float16) * np.float16(65504),
    "bfloat16": jnp.asarray(X, jnp.bfloat16),
    "int64": (100 * X).astype(np.int64),
    "int8 at its limits": np.where(X > 0, 127, -128).astype(np.int8),
    "uint8": np.where(X > 0, 255, 1).astype(np.uint8),
    "bool": X > 0,
    "zeros": 0 * X,
    "constant": 0 * X + 3,
    "constant column": X * [1, 0] + [0, 3],
    "duplicate columns": X[:, [0, 0]],
    "duplicate rows": X[[0, 0, 0, 1, 1, 1]],
    "1e25": X * 1e25,
    "1e-25": X * 1e-25,
    "1e25 in float32": (X * 1e25).astype(np.float32),
    "1e-25 in float32": (X * 1e-25).astype(np.float32),
    "1e25 and 1e-25": X * [1e25, 1e-25],
    "one row": X[:1],
    "one column": X[:, :1],
}


def parametrize_cases(predicate=lambda case: True, *, default=()):
    """Parametrize `case` over those that satisfy `predicate`. Only the `default` are not slow."""
    assert set(default) <= set(CASES)
    parameters = [
        pytest.param(case, id=name, marks=() if name in default else pytest.mark.slow)
        for name, case in CASES.items()
        if predicate(case)
    ]
    return pytest.mark.parametrize("case", parameters)


def is_searched(case):
    return case.is_searched


def is_not_searched(case):
    return not case.is_searched


def has_radius(case):
    return case.has_radius


def create_class(case, x, radius=1.0):
    return case.create_class(np.asarray(x, np.float64), radius)


def enumerate_complexity(oracle, x, convention="bartlett"):
    return compute_suprema(oracle, x, oracles.enumerate_signs(len(x)), convention).mean()


def enumerate_discrepancy(oracle, x, convention="bartlett"):
    """A discrepancy has no absolute value in any convention."""
    suprema = compute_suprema(oracle, x, oracles.enumerate_splits(len(x)), "mohri")
    return suprema.mean() * (2 if convention == "bartlett" else 1)


def select_degenerate_samples(all_shapes):
    """Each further shape compiles again."""
    return {name: x for name, x in DEGENERATE_SAMPLES.items() if all_shapes or x.shape == X.shape}


def is_class_or_operator(value):
    if inspect.isclass(value):
        # The base class of the kernels is not exported.
        return issubclass(value, (rj.FunctionClass, AbstractKernel))
    annotations = annotationlib.get_annotations(value, format=annotationlib.Format.STRING)
    return inspect.isfunction(value) and annotations.get("return") == "FunctionClass"


def test_cases_cover_every_public_class_and_operator():
    exported = {name for name in rj.__all__ if is_class_or_operator(getattr(rj, name))}
    covered = {name for case in CASES.values() for name in case.public_names}
    assert covered == exported | ARITHMETIC_METHODS


@parametrize_cases(default=[name for name, case in CASES.items() if case.public_names])
def test_suprema_match_oracle(case):
    for convention in CONVENTIONS:
        expected = compute_suprema(case.oracle, X, MULTIPLIERS, convention)
        actual = rj.suprema(create_class(case, X), X, MULTIPLIERS, convention=convention)
        if case.is_searched:
            oracles.assert_near_optimum(
                actual, expected, 1 - case.search_rtol, case.oracle_rtol + 1e-5
            )
        else:
            oracles.assert_close(actual, expected, case.search_rtol + 1e-5)


@pytest.mark.parametrize("row_count", [8, 9])
@parametrize_cases(
    lambda case: case.is_exact,
    default=["finite", "finite with values", "l1", "linf with bias", "stumps"],
)
def test_exact_estimate_equals_enumerated_complexity(case, row_count, rng):
    x = rng.integers(-2, 4, (row_count, 3)).astype(float)
    cls = create_class(case, x)
    for convention in CONVENTIONS:
        expected = enumerate_complexity(case.oracle, x, convention)
        estimate = rj.rademacher(cls, x, key=0, draws="all", convention=convention)
        assert estimate.exact
        assert estimate.value == pytest.approx(expected, rel=1e-6)
        assert expected * (1 - 1e-5) <= estimate.lower <= expected
        assert expected <= estimate.upper <= expected * (1 + 1e-5)
        assert estimate.stderr == 0
        assert estimate.draws == 2**row_count
        assert estimate.convention == convention
        assert float(rj.upper_bound(cls, x, convention=convention)) >= expected

        discrepancy = rj.discrepancy(cls, x, key=0, draws="all", convention=convention)
        expected = enumerate_discrepancy(case.oracle, x, convention)
        assert discrepancy.value == pytest.approx(expected, rel=1e-6)


@parametrize_cases(lambda case: not case.is_exact, default=["gamma interval"])
def test_inexact_estimate_contains_enumerated_complexity(case):
    cls = create_class(case, X)
    for convention in CONVENTIONS:
        expected = enumerate_complexity(case.oracle, X, convention)
        estimate = rj.rademacher(cls, X, key=0, draws="all", convention=convention)
        assert not estimate.exact
        assert estimate.lower <= estimate.value <= expected * (1 + case.oracle_rtol + 1e-5)
        assert expected * (1 - case.search_rtol - 1e-5) <= estimate.value
        assert expected <= estimate.upper
        assert expected <= float(rj.upper_bound(cls, X, convention=convention))


@parametrize_cases(
    lambda case: case.has_fixed_exactness,
    default=["l2", "trees of depth 1", "gamma interval", "sum"],
)
def test_class_exact_equals_estimate_exact(case):
    cls = create_class(case, X)
    assert cls.exact == rj.rademacher(cls, X, key=0, draws="all").exact == case.is_exact


@parametrize_cases(default=["finite", "l2", "stumps", "rbf", "sum", "user subclass"])
def test_signed_suprema_equal_unnormalized_mohri_suprema(case):
    cls = create_class(case, X)
    expected = len(X) * np.asarray(rj.suprema(cls, X, MULTIPLIERS, convention="mohri"))
    actual = cls.signed_suprema(X, MULTIPLIERS)
    oracles.assert_close(actual, expected, 1e-3 if case.is_searched else 1e-5)


@parametrize_cases(lambda case: case.is_exact, default=["l2", "rbf"])
def test_suprema_have_float64_accuracy_in_x64_mode(case):
    # A user's `signed_suprema` receives float32 multipliers, which represent only signs exactly.
    multipliers = SIGNS if case is CASES["user subclass"] else MULTIPLIERS
    with jax.enable_x64(True):
        actual = rj.suprema(create_class(case, X), X, multipliers)
    assert actual.dtype == np.float64
    oracles.assert_close(actual, compute_suprema(case.oracle, X, multipliers), 1e-10)


@parametrize_cases(default=["l1 with bias", "rbf"])
def test_suprema_under_jit_and_vmap_equal_direct_calls(case):
    def compute(radius, x):
        return rj.suprema(create_class(case, TRACED_X, radius), x, TRACED_SIGNS)

    radii = np.array([0.5, 2.0], np.float32)
    samples = np.stack([TRACED_X, TRACED_X[::-1]])
    actual = jax.jit(jax.vmap(compute))(radii, samples)
    oracles.assert_close(actual, list(map(compute, radii, samples, strict=True)), 1e-3)


@parametrize_cases(is_not_searched, default=["l2", "rbf", "stumps", "finite"])
def test_jit_with_no_traced_argument_equals_direct_call(case):
    cls = create_class(case, TRACED_X)

    def compute():
        return rj.suprema(cls, TRACED_X, TRACED_SIGNS), rj.upper_bound(cls, TRACED_X)

    suprema, bound = jax.jit(compute)()
    expected_suprema, expected_bound = compute()
    oracles.assert_close(suprema, expected_suprema)
    assert float(bound) == pytest.approx(float(expected_bound))


@pytest.mark.further_cases_slow
@parametrize_cases(
    lambda case: case.has_radius and case.has_upper_bound,
    default=["l2", "quadratic kernel", "two-layer tanh"],
)
def test_upper_bound_gradient_matches_finite_differences(case):
    def compute_bound(radius, scale):
        return rj.upper_bound(create_class(case, TRACED_X, radius), jnp.asarray(TRACED_X) * scale)

    expected = (
        (float(compute_bound(0.505, 1.0)) - float(compute_bound(0.495, 1.0))) / 0.01,
        (float(compute_bound(0.5, 1.01)) - float(compute_bound(0.5, 0.99))) / 0.02,
    )
    actual = jax.jit(jax.grad(compute_bound, (0, 1)))(0.5, 1.0)
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.slow)])
@parametrize_cases(is_not_searched, default=["l2", "stumps", "rbf"])
def test_estimate_matches_oracle_on_degenerate_samples(case, x64, request):
    actual = {}
    expected = {}
    for name, x in select_degenerate_samples(request.config.getoption("--slow")).items():
        with jax.enable_x64(x64):
            cls = create_class(case, x)
            is_float32 = not x64 or x.dtype == np.float32
            if is_float32 and np.abs(np.asarray(x, np.float64)).max() > case.max_input:
                with pytest.raises(ValueError, match="overflow"):
                    rj.rademacher(cls, x, key=0, draws="all")
                continue
            estimate = rj.rademacher(cls, x, key=0, draws="all")
            bound = float(rj.upper_bound(cls, x))
        value = enumerate_complexity(case.oracle, x)
        upper = value if case.is_exact else np.clip(estimate.upper, value, 1.01 * value)
        actual[name] = estimate.lower, estimate.value, estimate.upper, bound >= value * (1 - 1e-9)
        rtol = case.search_rtol + 1e-5
        expected[name] = pytest.approx((value, value, upper, True), rel=rtol, abs=0)
    assert actual == expected


@pytest.mark.xla_optimized
@pytest.mark.parametrize("x64", [False, True])
@parametrize_cases(is_searched)
def test_search_reaches_known_members_on_degenerate_samples(case, x64):
    failures = {}
    for name, x in select_degenerate_samples(all_shapes=not x64).items():
        with jax.enable_x64(x64):
            cls = create_class(case, x)
            estimate = rj.rademacher(cls, x, key=0, draws="all")
            bound = float(rj.upper_bound(cls, x))
        min_value = 0.98 * enumerate_complexity(case.subset_oracle, x)
        max_value = min(estimate.upper, bound) * (1 + 1e-5)
        if not (min_value <= estimate.value <= max_value and estimate.lower >= 0):
            failures[name] = min_value, estimate, bound
    assert not failures


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rademacher", "gaussian", "discrepancy"])
@pytest.mark.parametrize("case_name", ["l2", "finite", "stumps", "rbf"])
def test_sampled_interval_contains_oracle_on_degenerate_samples(case_name, kind):
    case = CASES[case_name]
    failures = {}
    for name, x in DEGENERATE_SAMPLES.items():
        if kind == "discrepancy" and len(x) == 1:
            continue
        if kind == "gaussian":
            multipliers = np.random.default_rng(1).standard_normal((10**5, len(x)))
            expected = compute_suprema(case.oracle, x, multipliers).mean()
        elif kind == "discrepancy":
            expected = enumerate_discrepancy(case.oracle, x)
        else:
            expected = enumerate_complexity(case.oracle, x)
        tolerance = 0.01 * expected if kind == "gaussian" else 0
        if expected < 1e-7:
            tolerance += 1e-7 * max(np.abs(np.asarray(x, np.float64)).max(), 1)
        estimate = getattr(rj, kind)(create_class(case, x), x, key=0, rtol=0.008, delta=1e-4)
        is_covered = estimate.lower - tolerance <= expected <= estimate.upper + tolerance
        if not (is_covered and np.isfinite(estimate.stderr)):
            failures[name] = expected, estimate
    assert not failures


@parametrize_cases(has_radius, default=["l2"])
def test_zero_radius_gives_zero_complexity(case):
    estimate = rj.rademacher(create_class(case, X, 0.0), X, key=0)
    assert estimate.lower == estimate.value == 0
    assert estimate.upper == (0 if case.has_upper_bound else np.inf)


@parametrize_cases(default=CASES)
def test_nan_and_empty_samples_are_rejected(case):
    cls = create_class(case, X)
    for x, message in (np.where(X > 1, np.nan, X), "NaN"), (X[:0], "empty"):
        with pytest.raises(ValueError, match=message):
            rj.rademacher(cls, x, key=0)
        with pytest.raises(ValueError, match=message):
            rj.suprema(cls, x, MULTIPLIERS)
        with pytest.raises(ValueError, match=message):
            rj.upper_bound(cls, x)


@parametrize_cases(is_not_searched, default=["l1", "stumps"])
def test_nan_under_jit_propagates_to_every_supremum(case):
    x = np.where(TRACED_X > 1.5, np.nan, TRACED_X)
    assert np.isnan(jax.jit(rj.suprema)(create_class(case, TRACED_X), x, TRACED_SIGNS)).all()
