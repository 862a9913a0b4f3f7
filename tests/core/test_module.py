"""The methods of radjax's modules behave as those of Equinox's do."""

import inspect
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

from radjax._core.module import Module


class Accumulator(Module):
    scale: jax.Array

    def add_value(self, total, value):
        """Add the scaled value."""
        return total + self.scale * value, None


def test_method_is_a_pytree_of_its_instance():
    method = Accumulator(jnp.array(2.0)).add_value
    gradient = jax.grad(lambda method: method(1.0, 3.0)[0])(method)
    assert gradient.__self__.scale == 3
    assert pickle.loads(pickle.dumps(method))(1.0, 3.0)[0] == 7


def test_method_runs_in_transformations_that_cache_by_weak_reference():
    method = Accumulator(2.0).add_value
    assert jax.jit(method)(1.0, 3.0)[0] == 7
    assert jax.lax.scan(method, 0.0, jnp.arange(4.0))[0] == 12
    assert eqx.filter_jit(method)(1.0, 3.0)[0] == 7


def test_method_has_the_metadata_of_its_function():
    method = Accumulator(2.0).add_value
    assert (method.__name__, method.__doc__) == ("add_value", "Add the scaled value.")
    assert list(inspect.signature(method).parameters) == ["total", "value"]


def test_field_that_holds_an_own_method_is_rejected():
    class Cyclic(Accumulator):
        def __init__(self):
            self.scale = self.add_value

    with pytest.raises(ValueError, match="cyclic"):
        Cyclic()
