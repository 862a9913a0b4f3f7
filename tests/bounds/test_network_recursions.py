"""The activation table, the norms and the layer recursions, against enumeration of all signs."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from radjax.bounds import _rates as rates
from radjax.bounds._activations import ACTIVATIONS
from radjax.bounds._networks import UnitBound, bound_euclidean_norm
from tests.support import oracles

ROW_COUNT = 8
SIGNS = oracles.enumerate_signs(ROW_COUNT)
HOMOGENEOUS_NAMES = [name for name, activation in ACTIVATIONS.items() if activation.is_homogeneous]


def test_activation_order_is_that_of_the_code_format():
    assert list(ACTIVATIONS) == [
        *("relu", "tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "elu", "softplus"),
        *("leaky_relu(0.01)", "leaky_relu(0.1)", "leaky_relu(0.2)", "leaky_relu(0.3)"),
    ]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_constants_match_the_function(name):
    activation = ACTIVATIONS[name]
    t = np.linspace(-30, 30, 601)
    assert activation(np.zeros(1))[0] == activation.value_at_zero
    assert activation.is_odd == np.allclose(activation(-t), -activation(t))
    amplitude = np.abs(activation(t) - activation.value_at_zero).max()
    assert activation.amplitude == pytest.approx(amplitude if amplitude < 29 else math.inf)


def measure_class(table):
    """Return the exact mean and width of the class whose members are the columns, with zero."""
    return UnitBound(np.abs(SIGNS @ table).max(1).mean(), np.linalg.norm(table, axis=0).max())


def generate_tables(rng):
    """Yield classes from a single member, with a small mean, to all sign patterns."""
    yield SIGNS.T
    yield np.eye(ROW_COUNT)
    yield np.tile([[1.0], [-1.0]], (ROW_COUNT // 2, 1))
    for member_count, density in itertools.product((1, 2, 5, 40), (0.2, 0.6, 1)):
        shape = ROW_COUNT, member_count
        yield rng.normal(size=shape) * (rng.random(shape) < density)
        yield rng.choice([-1.0, 1.0], shape)


def sample_absolute_hull(table, rng):
    """Return the vertices of the absolute convex hull, and random points on its edges."""
    vertices = np.column_stack([table, -table])
    first, second = rng.integers(vertices.shape[1], size=(2, 50))
    fractions = rng.random(50)
    edge_points = fractions * vertices[:, first] + (1 - fractions) * vertices[:, second]
    return np.column_stack([vertices, edge_points])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_step_bounds_the_enumerated_class(name, rng):
    activation = ACTIVATIONS[name]
    for table, scale in itertools.product(generate_tables(rng), (0.1, 1, 10)):
        inputs = scale * sample_absolute_hull(table, rng)
        source = measure_class(inputs)
        bound = source.apply_activation(activation)
        actual = measure_class(activation(inputs) - activation.value_at_zero)
        assert actual.mean <= bound.mean + 1e-9
        assert actual.width <= bound.width + 1e-9
        assert bound.mean <= activation.contraction_factor * source.mean + 1e-9
        assert source.width <= math.sqrt(2) * source.mean + 1e-9  # used by `network_margin`


@pytest.mark.parametrize(
    "names", [("relu",) * 3, ("leaky_relu(0.3)", "tanh"), ("elu", "relu"), ("gelu", "silu")]
)
@pytest.mark.parametrize("bias", [0, 0.5])
def test_hidden_unit_recursion_bounds_the_enumerated_class(names, bias, rng):
    scale = 2 / ROW_COUNT
    for table in generate_tables(rng):
        linear = UnitBound(*(scale * value for value in measure_class(table)))
        layers = []
        for name in names:
            inputs = 2 * sample_absolute_hull(table, rng)
            table = ACTIVATIONS[name](inputs + bias * rng.choice([-1, 1], inputs.shape[1]))
            layers.append((2, bias, ACTIVATIONS[name]))
            bound = rates.bound_hidden_unit(linear, layers, ROW_COUNT)
            assert scale * measure_class(table).mean <= bound + 1e-9


@pytest.mark.parametrize("name", HOMOGENEOUS_NAMES)
def test_path_norm_rates_bound_the_enumerated_class(name, rng):
    angles = np.linspace(0, 2 * np.pi, 90)
    circle = np.array([np.cos(angles), np.sin(angles)])
    samples = [rng.normal(size=(ROW_COUNT, 2)), np.tile([[1.0, 0], [-1, 0]], (ROW_COUNT // 2, 1))]
    for x, p in itertools.product(samples, (1, 2)):
        table = x @ (circle / np.linalg.norm(circle, p, axis=0))
        for hidden_count in range(5):
            if p == 1:
                max_column_norm = np.linalg.norm(x, axis=0).max()
                bound = rates.bound_l1_path_class(max_column_norm, 2, hidden_count, ROW_COUNT)
            else:
                bound = rates.bound_l2_path_class(np.square(x).sum(), hidden_count, ROW_COUNT)
            assert 2 / ROW_COUNT * measure_class(table).mean <= bound
            table = ACTIVATIONS[name](sample_absolute_hull(table, rng))


@pytest.mark.xla_optimized
def test_euclidean_norm_bound_covers_the_float32_range():
    compute = jax.jit(jax.value_and_grad(bound_euclidean_norm))
    for scale in (0, 1e-37, 1e-25, 1, 1e25, 2e38):
        norm, gradient = compute(jnp.asarray(scale * np.array([0.6, 0.8]), jnp.float32))
        assert scale * (1 - 1e-6) <= float(norm) <= scale * (1 + 1e-6) + 2e-30
        assert np.isfinite(gradient).all() or scale > 1e30
