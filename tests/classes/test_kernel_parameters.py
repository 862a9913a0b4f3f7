"""Suprema over the parameters of a kernel: `ARD` and `KernelFamily`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from radjax._classes.profile import BoundQuery
from tests.support import oracles
from tests.support.kernel_families import (
    build_box_grams,
    compute_log_rbf,
    compute_roots,
    list_equations,
    search_box,
)

X = np.random.default_rng(0).standard_normal((6, 2))
SIGNS = oracles.enumerate_signs(6)


def compute_deep_rbf(network, a, b):
    return jnp.exp(-jnp.square(network(a) - network(b)).sum())


@pytest.mark.parametrize(
    ("low", "high"), [(0, 100), (1e-3, 0.1), (0.5, 0.6), (0.5, 0.5), ([0, 2], [0, 3]), (5, 50)]
)
def test_ard_bounds_each_exceed_enumerated_complexity(low, high, rng):
    x = rng.normal(size=(10, 2))
    grams = build_box_grams(x, low, np.maximum(high, 1e-30), 20)
    restriction = rj.Kernel(rj.ARD(low, high), 2.0).restrict_to_sample(x)
    children = tuple(
        dependency.restriction.compute_profile(BoundQuery(), ())
        for dependency in restriction.list_dependencies(BoundQuery())
    )
    profile = restriction.compute_profile(BoundQuery(), children)
    for multipliers in oracles.enumerate_signs(10), rng.normal(size=(1024, 10)):
        assert profile.floor <= 2 * compute_roots(grams, multipliers).mean() <= profile.bound
    assert 2 * np.linalg.eigvalsh(grams).max() ** 0.5 <= profile.width


def test_ard_interval_contains_complexity_above_trace_bound():
    estimate = rj.rademacher(rj.Kernel(rj.ARD(0, 100)), X, key=0, draws="all", convention="mohri")
    expected = compute_roots(build_box_grams(X, 0, 100, 60), SIGNS).mean() / 6
    assert estimate.value == pytest.approx(expected, rel=2e-3)
    assert 1.15 * 6**0.5 / 6 < estimate.lower <= estimate.upper < 1


def test_ard_on_narrow_box_is_bounded_by_sampled_kernel():
    estimate = rj.rademacher(rj.Kernel(rj.ARD(0.1, 0.101)), X, key=0, draws="all")
    expected = compute_roots(build_box_grams(X, 0.1, 0.101, 3), SIGNS).mean() / 3
    assert expected <= estimate.upper <= 1.01 * expected


def test_ard_suprema_ignore_offsets_and_feature_scales():
    scales = np.array([1e12, 1e-9])
    expected = compute_roots(build_box_grams(X, 0.1, 3, 60), SIGNS) / 3
    cls = rj.Kernel(rj.ARD(0.1 / scales**2, 3 / scales**2))
    oracles.assert_close(rj.suprema(cls, (X + 1e6) * scales, SIGNS), expected, 1e-3)


def test_ard_with_groups_maximizes_over_group_means():
    groups = np.array([0, 0, 1, 1, 1, 2])
    multipliers = (oracles.enumerate_signs(3) / np.bincount(groups))[:, groups]
    expected = 2 / 3 * compute_roots(build_box_grams(X, 0, 100, 60), multipliers).mean()
    estimate = rj.rademacher(rj.Kernel(rj.ARD(0, 100)), X, key=0, draws="all", groups=groups)
    assert estimate.value == pytest.approx(expected, rel=2e-3)
    assert expected <= estimate.upper


@pytest.mark.slow
def test_ard_reaches_many_start_search(rng):
    x = rng.normal(size=(40, 6))
    signs = oracles.sample_signs(6, 40)
    actual = rj.suprema(rj.Kernel(rj.ARD(0.01, 10)), x, signs)
    assert 20 * actual.mean() >= 0.99 * search_box(x, 0.01, 10, signs).mean()


@pytest.mark.slow
def test_ard_tiled_gradient_matches_dense_matrix(rng):
    x = rng.normal(size=(300, 3))
    signs = oracles.sample_signs(1, 300)[0].astype(np.float32)
    family = rj.ARD(0.01, 10).bind_sample(x, 300)
    point = np.array([0.5, 1.0, 2.0], np.float32)
    form, gradient = eqx.filter_jit(type(family).compute_form_and_grad)(family, point, signs)
    box = jax.device_get(family.constraint)
    squares = np.square((x[:, None] - x) / box.scales)
    terms = np.outer(signs, signs) * np.exp(-squares @ (box.low + box.rates * np.expm1(point)))
    assert form == pytest.approx(terms.sum(), rel=1e-4)
    expected = -np.tensordot(terms, squares) * box.rates * np.exp(point)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3)


@pytest.mark.slow
def test_composite_of_ard_reaches_its_members():
    cls = rj.compose(lambda value: 2 * value, rj.Kernel(rj.ARD(0, 100)), lipschitz=2)
    expected = compute_roots(build_box_grams(X, 0, 100, 99), SIGNS) / 3
    actual = rj.suprema(cls, X, SIGNS, convention="mohri")
    oracles.assert_near_optimum(actual, expected, 0.99, 1e-3)


@pytest.mark.slow
def test_deep_kernel_runs_network_once_per_row_of_tile():
    network = eqx.nn.Conv2d(1, 2, 3, key=jax.random.key(0))
    cls = rj.Kernel(rj.KernelFamily(compute_deep_rbf, network, rj.LayerBalls(1.0)))
    images = jax.ShapeDtypeStruct((1024, 1, 4, 4), np.float32)
    traced = jax.make_jaxpr(lambda x: rj.suprema(cls, x, np.ones((1, 1024))))(images)
    sizes = [
        equation.outvars[0].aval.size
        for equation in list_equations(traced.jaxpr)
        if equation.primitive.name == "conv_general_dilated"
    ]
    assert max(sizes) <= 8 * 256  # the outputs of one image, times the rows of a tile


def test_family_without_max_diagonal_has_no_upper_bound():
    cls = rj.Kernel(rj.KernelFamily(compute_log_rbf, 0.0, rj.Ball(1.0)))
    assert (cls.exact, cls.value_range()) == (False, None)
    assert rj.upper_bound(cls, X) == np.inf


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("function", "max_diagonal", "message"),
    [
        (lambda p, a, b: p * a * b, None, "must return one number"),
        (lambda p, a, b: p * jnp.nan, None, "initial params, its Gram matrix has NaN"),
        (lambda p, a, b: 1 - p * p * a @ b + p * p, None, "search reached.*not positive"),
        (lambda p, a, b: jnp.exp(-jnp.linalg.norm((1 + p) * (a - b))), None, "a zero distance"),
        (lambda p, a, b: p * p, 0.5, "max_diagonal is 0.5, but .* reaches 1"),
    ],
)
def test_family_rejects_invalid_function(function, max_diagonal, message):
    family = rj.KernelFamily(function, 0.0, rj.Ball(1.0), max_diagonal=max_diagonal)
    with pytest.raises(ValueError, match=message):
        rj.suprema(rj.Kernel(family), X, SIGNS)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: rj.ARD(-1, 1), "low must not be negative"),
        (lambda: rj.ARD([1, 3], 2), "3 > 2 for feature 1"),
        (lambda: rj.ARD(0, 0), "high must be positive"),
        (lambda: rj.ARD([0, 0], [1, 1, 1]), "have 2 and 3"),
        (lambda: rj.upper_bound(rj.Kernel(rj.ARD(0, [1] * 3)), X), "3 entries, but x has 2"),
        (lambda: rj.upper_bound(rj.ARD(0, 1), X), r"wrap it, as in rj.Kernel\(ARD"),
        (lambda: rj.KernelFamily(1.0, 1.0, None), "function must be"),
        (lambda: rj.KernelFamily(compute_log_rbf, {}, None), "no floating-point"),
        (lambda: rj.KernelFamily(compute_log_rbf, 1.0, 2.0), "constraint must be"),
    ],
)
def test_families_reject_invalid_arguments(create, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create()
