"""Validators return plain values, and their errors name the parameter and the value."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from radjax._core import checks


@pytest.mark.parametrize("value", [2, 2.0, np.float32(2), np.array(2), jnp.asarray(2.0)])
def test_validate_real_returns_a_python_float(value):
    result = checks.validate_real("scale", value)
    assert type(result) is float and result == 2


@pytest.mark.parametrize(
    ("validator", "value", "error", "message"),
    [
        (checks.validate_real, "2", TypeError, "must be a number, not '2'"),
        (checks.validate_real, True, TypeError, "must be a number, not True"),
        (checks.validate_real, 10**400, ValueError, "too large"),
        (checks.validate_radius, np.True_, TypeError, r"not a flag \(True\)"),
        (checks.validate_radius, -0.5, ValueError, "must not be negative, but is -0.5"),
        (checks.validate_radius, math.nan, ValueError, "must be finite, but is nan"),
        (checks.validate_radius, 1e-31, ValueError, "but is 1e-31"),
        (checks.validate_radius, 1e31, ValueError, r"but is 1e\+31"),
        (checks.validate_factor, -math.inf, ValueError, "must be finite"),
        (checks.validate_radii, [1, -2], ValueError, "but is -2"),
        (checks.validate_flag, 1, TypeError, "True or False, not 1"),
        (checks.validate_fraction, 0, ValueError, "strictly between 0 and 1, but is 0"),
        (checks.validate_fraction, 1, ValueError, "strictly between 0 and 1, but is 1"),
        (checks.validate_fraction, math.nan, ValueError, "but is nan"),
        (checks.validate_interval, 3, TypeError, "must be a pair"),
        (checks.validate_interval, (2, 1), ValueError, r"low <= high, but is \(2, 1\)"),
        (checks.validate_interval, (0, math.inf), ValueError, "must be finite"),
        (checks.validate_exponent, 0.5, ValueError, "from 1 to inf, but is 0.5"),
        (checks.validate_exponent, math.nan, ValueError, "but is nan"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:20]),
)
def test_validator_rejects_invalid_value(validator, value, error, message):
    with pytest.raises(error, match=f"scale .*{message}"):
        validator("scale", value)


def test_validators_accept_boundary_values():
    assert checks.validate_radius("radius", 0) == 0
    assert checks.validate_radius("radius", checks.MAX_MAGNITUDE) == checks.MAX_MAGNITUDE
    assert checks.validate_factor("factor", -3) == -3
    assert checks.validate_interval("limits", np.array([1, 1])) == (1.0, 1.0)
    assert checks.validate_exponent("norm", "Inf") == math.inf
    assert checks.validate_flag("flag", np.False_) is False
    assert checks.validate_count("count", np.int8(5), maximum=5) == 5


@pytest.mark.parametrize(
    ("value", "error"), [(0, ValueError), (6, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_validate_count_rejects_invalid_value(value, error):
    with pytest.raises(error, match=f"count must .*{value}"):
        checks.validate_count("count", value, maximum=5)


@pytest.mark.parametrize("value", ["c", ["a"]])
def test_validate_choice_lists_the_options(value):
    with pytest.raises(ValueError, match="mode must be one of 'a', 'b', not"):
        checks.validate_choice("mode", value, {"a": 1, "b": 2})


def test_validate_radius_maps_a_traced_negative_value_to_nan():
    radii = jax.vmap(lambda radius: checks.validate_radius("radius", radius))(jnp.array([2.0, -2]))
    np.testing.assert_array_equal(radii, [2, np.nan])


def test_validate_real_rejects_a_tracer():
    with pytest.raises(TypeError, match="delta is traced"):
        jax.jit(lambda delta: checks.validate_real("delta", delta))(0.1)


def test_broadcast_radii_repeats_a_scalar_and_checks_a_length():
    assert checks.broadcast_radii("radius", 2, 3, "layers") == (2, 2, 2)
    with pytest.raises(ValueError, match="radius has 2 entries, but there are 3 layers"):
        checks.broadcast_radii("radius", (1, 2), 3, "layers")
