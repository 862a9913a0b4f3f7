"""Gradients of kernel classes' suprema, against float64 finite differences of dense matrices."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.kernel_families import compute_max_array_size, compute_roots

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2)).astype(np.float32)
X[1] = X[0]  # a zero distance off the diagonal
MULTIPLIERS = RNG.normal(size=(3, 12)).astype(np.float32)
DRAW_WEIGHTS = np.array([1.0, -2.0, 0.5])
FEATURE_SCALES = np.array([1.0, 0.3])


class ScaledRBF(eqx.Module):
    gamma: jax.Array

    def __call__(self, a, b):
        return jnp.exp(-self.gamma * jnp.square(a - b).sum())


def list_rbf_grams(x, gammas):
    return [oracles.compute_rbf_gram(x * np.sqrt(gamma), 1) for gamma in gammas]


def list_box_grams(x, gamma):
    grid = np.geomspace(gamma, 3 * gamma, 25)
    return list_rbf_grams(x, [np.array([first, second]) for first in grid for second in grid])


def create_family(gamma):
    """The gammas from gamma^2 to 1, through a closure and the constraint's radius."""
    return rj.KernelFamily(
        lambda p, a, b: ScaledRBF(gamma * jnp.exp(p))(a, b), 0.0, rj.Ball(-jnp.log(gamma))
    )


# From a parameter to the kernel, and from rows and that parameter to the Gram matrices.
KERNELS = {
    "rbf": (rj.RBF, lambda x, g: list_rbf_grams(x, [g])),
    "feature gammas": (
        lambda g: rj.RBF(g * FEATURE_SCALES),
        lambda x, g: list_rbf_grams(x, [g * FEATURE_SCALES]),
    ),
    "laplacian": (rj.Laplacian, lambda x, g: [oracles.compute_laplacian_gram(x, g)]),
    "matern 1/2": (
        lambda g: rj.Matern(g, 0.5),
        lambda x, g: [oracles.compute_matern_gram(x, g, 0.5)],
    ),
    "polynomial": (lambda g: rj.Polynomial(2, g, 2 * g), lambda x, g: [(g * (x @ x.T + 2)) ** 2]),
    "module": (ScaledRBF, lambda x, g: list_rbf_grams(x, [g])),
    "closure": (lambda g: lambda a, b: ScaledRBF(g)(a, b), lambda x, g: list_rbf_grams(x, [g])),
    "interval": (
        lambda g: rj.RBF((g, 20 * g)),
        lambda x, g: list_rbf_grams(x, np.geomspace(g, 20 * g, 500)),
    ),
    "ard": (lambda g: rj.ARD(g, 3 * g), list_box_grams),
    "family": (create_family, lambda x, g: list_rbf_grams(x, np.geomspace(g * g, 1, 500))),
}


def compute_differences(function, arguments, directions, step=1e-6):
    """Return the central difference of `function` along each argument's direction."""

    def evaluate(index, offset):
        moved = [np.asarray(argument, np.float64) for argument in arguments]
        moved[index] = moved[index] + offset * directions[index]
        return function(*moved)

    return [
        (evaluate(index, step) - evaluate(index, -step)) / (2 * step)
        for index in range(len(arguments))
    ]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", KERNELS)
def test_suprema_gradient_matches_finite_differences(name, rng):
    create_kernel, list_grams = KERNELS[name]

    def compute_actual(x, gamma, radius, multipliers):
        return DRAW_WEIGHTS @ rj.suprema(rj.Kernel(create_kernel(gamma), radius), x, multipliers)

    def compute_expected(x, gamma, radius, multipliers):
        roots = compute_roots(list_grams(x, gamma), multipliers)
        return DRAW_WEIGHTS @ roots * radius * 2 / len(x)

    arguments = X, 0.4, 1.5, MULTIPLIERS
    directions = [rng.normal(size=np.shape(argument)) for argument in arguments]
    gradients = jax.jit(jax.grad(compute_actual, (0, 1, 2, 3)))(*arguments)
    actual = list(map(np.vdot, gradients, directions, strict=True))
    expected = compute_differences(compute_expected, arguments, directions)
    is_maximized = name in ("interval", "ard", "family")
    np.testing.assert_allclose(actual, expected, atol=5e-3 if is_maximized else 2e-6)


@pytest.mark.slow
def test_suprema_gradient_sums_tiles_of_offset_rows(rng):
    x = (rng.normal(size=(600, 2)) + 1e4).astype(np.float32)
    signs = oracles.sample_signs(2, 600)
    direction = rng.normal(size=x.shape)
    gradient = jax.jit(jax.grad(lambda x: rj.suprema(rj.Kernel(rj.RBF(0.5)), x, signs).sum()))(x)
    expected = compute_differences(
        lambda x: compute_roots(list_rbf_grams(x, [0.5]), signs).sum() / 300,
        [x.astype(np.float64) - 1e4],
        [direction],
    )
    assert np.vdot(gradient, direction) == pytest.approx(expected[0], rel=1e-4)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", ["rbf", "family"])
def test_suprema_gradient_holds_no_gram_matrix(name):
    def compute_total(x, gamma):
        return rj.suprema(rj.Kernel(KERNELS[name][0](gamma)), x, jnp.ones((2, len(x)))).sum()

    x = jax.ShapeDtypeStruct((2**14, 2), np.float32)
    assert compute_max_array_size(jax.make_jaxpr(jax.grad(compute_total, (0, 1)))(x, 0.5)) <= 2**22
