"""`localize` against primal solvers and tables of its members."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import radjax as rj
from radjax._classes.local import ball_solver, eigenbasis, lanczos
from tests.support import local_oracles, oracles

X = np.random.default_rng(0).normal(size=(8, 3)) * [2, 1, 0.3] + 0.5
SIGNS = oracles.enumerate_signs(8)
ROWS = np.random.default_rng(1).normal(size=(200, 3))
DRAWS = oracles.sample_signs(6, 200)
BALLS = {
    "rbf": (rj.Kernel(rj.RBF(0.5), 3.0), ROWS),
    "low-rank kernel": (rj.Kernel(rj.Polynomial(2)), ROWS),
    "sparse with bias": (rj.Linear(bias=0.3), sparse.random_array((200, 300), density=0.1, rng=0)),
}


def compute_sums(cls, x, multipliers):
    return x.shape[0] * np.asarray(rj.suprema(cls, x, multipliers, convention="mohri"), float)


def compute_table_sums(table, radius):
    return (SIGNS @ local_oracles.scale_columns(table, radius)).max(1)


@pytest.fixture
def force_lanczos(monkeypatch):
    def set_limits(max_decomposed_rows=0):
        monkeypatch.setattr(ball_solver, "MAX_DENSE_DIMENSION", 0)
        monkeypatch.setattr(eigenbasis, "MAX_DENSE_DIMENSION", 0)
        monkeypatch.setattr(lanczos, "MAX_DECOMPOSED_ROWS", max_decomposed_rows)
        monkeypatch.setattr(lanczos, "LANDMARK_COUNT", 32)

    return set_limits


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(9, 3), (4, 7), (5, 5), (1, 1)])
def test_local_ball_matches_primal_solution(shape, convert, rng):
    x = rng.normal(size=shape) * np.geomspace(0.01, 10, shape[1])
    multipliers = rng.normal(size=(5, len(x)))
    for radius in 1e-5, 0.1, 3, 1e5:
        actual = compute_sums(rj.localize(rj.Linear(2.0), radius), convert(x), multipliers)
        oracles.assert_close(actual, local_oracles.solve_ball(2 * x, multipliers, radius))


@pytest.mark.parametrize(
    "x",
    [ROWS * [1e6, 1, 1e-2], ROWS + 1e6, ROWS[:, [0, 1, 1]], ROWS.T * np.geomspace(1, 1e6, 200)],
    ids=["scales", "offset", "duplicate", "wide"],
)
def test_local_ball_resolves_ill_conditioned_rows(x):
    multipliers = DRAWS[:, : len(x)]
    actual = compute_sums(rj.localize(rj.Linear(), 0.5), x, multipliers)
    oracles.assert_close(actual, local_oracles.solve_ball(x, multipliers, 0.5))


@pytest.mark.parametrize("output_count", [1, 2])
def test_local_ball_with_bias_matches_primal_solution(output_count, rng):
    for index in range(8):
        x = rng.normal(size=(6, 1 + index)) + index % 2
        x[:, 0] = x[:, 0] if index % 3 else 1
        radius, bias = np.exp(rng.normal(size=2) - 1)
        draws = rng.choice([-1.0, 1.0], (2, 6, output_count))
        cls = rj.localize(rj.Linear(bias=bias, output_count=output_count), radius)
        expected = [local_oracles.solve_affine(x, draw, radius, bias) for draw in draws]
        oracles.assert_close(compute_sums(cls, x, draws), expected)


@pytest.mark.parametrize("name", BALLS)
def test_lanczos_bounds_decomposed_suprema_from_above(name, force_lanczos):
    ball, x = BALLS[name]
    classes = [rj.localize(ball, radius) for radius in (0.003, 0.1)]
    expected = [(compute_sums(cls, x, DRAWS), rj.upper_bound(cls, x)) for cls in classes]
    force_lanczos()
    for cls, (sums, bound) in zip(classes, expected, strict=True):
        errors = (compute_sums(cls, x, DRAWS) - sums) / sums.mean()
        assert -3e-7 < errors.min() <= errors.max() < 1e-5
        assert bound * (1 - 1e-6) <= rj.upper_bound(cls, x) < 2 * bound


def test_lanczos_at_its_limit_decomposes_or_raises(force_lanczos, monkeypatch):
    cls = rj.localize(BALLS["rbf"][0], 1e-4)
    expected = compute_sums(cls, ROWS, DRAWS)
    monkeypatch.setattr(lanczos, "MAX_DIMENSION", 4)
    force_lanczos(max_decomposed_rows=200)
    oracles.assert_close(compute_sums(cls, ROWS, DRAWS), expected)
    force_lanczos()
    with pytest.raises(ValueError, match="Lanczos steps; use a larger radius"):
        compute_sums(cls, ROWS, DRAWS)


@pytest.mark.parametrize(
    ("cls", "table"),
    [
        (rj.Finite(abs(X)), abs(X)),
        (rj.Finite(sparse.csr_array(X * (X > 0))), X * (X > 0)),
        (-3 * rj.Finite(), -3 * X),
        (rj.Stumps(), oracles.build_stump_table(X)),
        (rj.union(rj.Stumps(), rj.Finite()), np.hstack([oracles.build_stump_table(X), X])),
        (rj.shift(rj.Finite(), 1.0), X + 1),
        (rj.localize(rj.Finite(), 0.5), local_oracles.scale_columns(X, 0.5)),
        pytest.param(rj.sign(rj.Finite()), np.sign(X), marks=pytest.mark.slow),
    ],
    ids=lambda value: repr(value) if isinstance(value, rj.FunctionClass) else "",
)
def test_localized_class_matches_scaled_table(cls, table):
    for radius in 0.2, 2:
        expected = compute_table_sums(table, radius)
        oracles.assert_close(compute_sums(rj.localize(cls, radius), X, SIGNS), expected)


def test_closed_forms_bound_enumerated_complexity(rng):
    """One row and one column are the cases in which the bounds are attained."""
    for index in range(24):
        x = rng.normal(size=(1 + index % 6, 1 + index % 4)) + index % 2
        radius, bias = np.exp(2 * rng.normal(size=2))
        for cls in rj.Linear(), rj.Linear(bias=bias), rj.Kernel(rj.RBF(bias)), rj.Finite():
            local = rj.localize(cls, radius)
            convention = ("mohri", "koltchinskii")[index // 2 % 2]
            signs = oracles.enumerate_signs(len(x))
            mean = np.asarray(rj.suprema(local, x, signs, convention=convention)).mean()
            assert mean <= np.asarray(rj.upper_bound(local, x, convention=convention)) * (1 + 1e-6)


def test_ball_profile_bounds_row_maxima_and_member_norms(rng):
    for bias in 0, 0.3, 5:
        cls = rj.localize(rj.Linear(bias=bias), 0.7)
        profile = cls.profile(X, rj.extend.BoundQuery(), ())
        directions = rng.normal(size=(200, 8))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        assert np.linalg.norm(compute_sums(cls, X, np.eye(8))) <= profile.envelope * (1 + 1e-6)
        assert compute_sums(cls, X, directions).max() <= profile.width * (1 + 1e-6)


@pytest.mark.parametrize("ball", [rj.Linear(bias=1.0), rj.Kernel(rj.RBF(0.5)), rj.Finite()])
def test_large_radius_gives_the_whole_class(ball):
    local = rj.localize(ball, 1e6)
    oracles.assert_close(rj.suprema(local, X, SIGNS), rj.suprema(ball, X, SIGNS))
    assert rj.upper_bound(local, X) <= rj.upper_bound(ball, X) * (1 + 1e-5)


@pytest.mark.parametrize("cls", [rj.Linear(bias=1.0), rj.Stumps(), 0 * rj.Linear()])
def test_zero_radius_leaves_the_zero_function(cls):
    assert rj.rademacher(rj.localize(cls, 0), X, key=0).upper == 0


def test_groups_keep_the_mean_square_over_rows():
    groups = np.array([0, 0, 0, 0, 0, 1, 2, 3])
    weights = (groups == np.arange(4)[:, None]) / np.bincount(groups)[:, None]
    expected = local_oracles.solve_ball(X, oracles.enumerate_signs(4) @ weights, 0.3).mean() / 2
    estimate = rj.rademacher(rj.localize(rj.Linear(), 0.3), X, key=0, draws="all", groups=groups)
    assert estimate.value == pytest.approx(expected, rel=1e-5)
    assert expected <= estimate.closed_form


@pytest.mark.slow
def test_search_reaches_the_exact_suprema_and_compiles_once(compilations):
    """A norm near 2 is searched, and has nearly the suprema of the l2 ball."""
    rj.suprema(rj.localize(rj.Linear(norm=2.00001), 100.0), X, SIGNS[:16])
    compilations.clear()
    cls = rj.localize(rj.Linear(norm=2.00001), 0.3)
    expected = local_oracles.solve_ball(X, SIGNS[:16], 0.3)
    oracles.assert_near_optimum(compute_sums(cls, X, SIGNS[:16]), expected, 0.99, 1e-4)
    assert not compilations
    assert local_oracles.solve_ball(X, SIGNS, 0.3).mean() / 4 <= rj.upper_bound(cls, X)


@pytest.mark.slow
def test_parameterization_reaches_smaller_multiples_within_its_intervals():
    """A function of the members may be largest at a multiple between 0 and the largest one."""
    parameterization = rj.localize(rj.Finite(abs(X[:, :1])), 0.2).build_parameterization(X)

    @eqx.filter_jit
    def evaluate(parameterization, shrinkage):
        outputs = parameterization.compute_outputs((jnp.ones(8), shrinkage), 0.0)
        return outputs.values, parameterization.compute_intervals()

    largest = local_oracles.scale_columns(abs(X[:, :1]), 0.2)[:, 0]
    values, intervals = evaluate(parameterization, -0.5)
    oracles.assert_close(values, largest / 4)
    oracles.assert_close(intervals.high, largest)
    assert not np.any(intervals.low)


def test_local_ball_under_jit_equals_direct_call():
    def compute(radius, x):
        cls = rj.localize(rj.Linear(bias=radius), radius)
        return jnp.append(rj.suprema(cls, x, SIGNS[:4]), rj.upper_bound(cls, x))

    oracles.assert_close(jax.jit(compute)(0.5, X), compute(0.5, X))
    with pytest.raises(TypeError, match="has no derivative"):
        jax.grad(lambda radius: rj.upper_bound(rj.localize(rj.Linear(), radius), X))(0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.localize(rj.Linear(), -1), "radius must not be negative"),
        (lambda: rj.localize(rj.RBF(1.0), 1), "a kernel; wrap it"),
        (lambda: rj.localize(rj.stack(rj.Linear(), rj.Linear()), 1), "takes no stack"),
        (
            lambda: rj.upper_bound(rj.localize(rj.Kernel(rj.Polynomial(3)), 1), 1e3 * ROWS),
            "standardize the columns",
        ),
        (
            lambda: rj.upper_bound(rj.localize(rj.Kernel(rj.RBF(1.0)), 1), np.zeros(2**17 + 1)),
            "at most 131,072 rows",
        ),
    ],
)
def test_localize_rejects_invalid_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("wrap", [lambda cls: cls, lambda cls: rj.hull(0.5 * cls + rj.Finite())])
def test_theorems_reject_localized_estimates(wrap):
    estimate = rj.rademacher(wrap(rj.localize(rj.Finite(), 0.1)), abs(X) / 9, key=0, draws=8)
    for call in (
        estimate.expected,
        lambda: rj.bounds.dominating_cost(0.1, estimate),
        lambda: rj.bounds.gaussian_from_rademacher(estimate),
    ):
        with pytest.raises(ValueError, match=r"depend on the sample through rj\.localize"):
            call()


@pytest.mark.parametrize("min_singular_value", [3e-5, 2e-6, 1e-8])
def test_eigenbasis_of_ill_conditioned_rows_has_their_singular_vectors(min_singular_value, rng):
    """The first two are refined from the Gram matrix, and the last takes an SVD of the rows."""
    left, right = (np.linalg.qr(rng.normal(size=(size, 12)))[0] for size in (500, 12))
    singular_values = np.geomspace(1, min_singular_value, 12)
    basis = eigenbasis.Eigenbasis.from_features(left * singular_values @ right, 1.0, 0.0)
    np.testing.assert_allclose(basis.spectrum.eigenvalues[:-1], singular_values**2, rtol=1e-7)
    np.testing.assert_allclose(abs(basis.vectors.compute_coordinates(left)), np.eye(12), atol=1e-7)
