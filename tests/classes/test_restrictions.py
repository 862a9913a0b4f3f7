"""Classes that are written with the types of `rj.extend`, or on top of built-in classes."""

import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from radjax.extend import ClassInfo, Restriction, Suprema
from tests.support import oracles


def compute_max_sums(multipliers, x):
    return (multipliers @ x).max(1)


class ColumnRestriction(Restriction):
    x: jnp.ndarray
    info = ClassInfo("exact", "the best column")

    def compute_suprema(self, batch, options):
        return Suprema(batch.map_draws(compute_max_sums, self.x))


class Columns(rj.FunctionClass):
    def restrict_to_sample(self, x):
        return ColumnRestriction(self, len(x), jnp.asarray(x))


@pytest.mark.parametrize("convention", ["koltchinskii", "mohri"])
def test_signed_restriction_gets_the_absolute_value_from_both_signs(convention, rng):
    x = 3 + rng.normal(size=(8, 3))
    sums = oracles.enumerate_signs(8) @ x
    expected = (sums if convention == "mohri" else abs(sums)).max(1).mean() / 8
    estimate = rj.rademacher(Columns(), x, key=0, draws="all", convention=convention)
    assert estimate.lower <= expected <= estimate.upper <= 1.001 * expected


@pytest.mark.parametrize("name", ["exact", "profile", "signed_suprema"])
def test_override_that_a_built_in_restriction_would_ignore_is_rejected(name):
    with pytest.raises(TypeError, match=f"overrides {name}"):
        type(rj.Linear)("Override", (rj.Linear,), {name: False})


def test_subclass_can_delegate_to_a_built_in_class(rng):
    class Delegating(rj.FunctionClass):
        exact = True

        def signed_suprema(self, x, multipliers):
            return rj.Linear().signed_suprema(x**2, multipliers)

        def profile(self, x, question, parts):
            return rj.Linear().profile(x**2, question, parts)

    x = rng.normal(size=(8, 3))
    expected = np.linalg.norm(oracles.enumerate_signs(8) @ x**2, axis=1).mean() / 4
    estimate = rj.rademacher(Delegating(), x, key=0, draws="all")
    assert estimate.value == pytest.approx(expected, rel=1e-5)
    assert estimate.closed_form == pytest.approx(np.linalg.norm(x**2) / 4, rel=1e-5)
