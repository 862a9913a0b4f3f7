"""Searches over the members of composites, against grids and enumeration on real rows."""

import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from tests.support import oracles
from tests.support.marks import mark_slow
from tests.support.random_classes import compute_ramp_loss, compute_signs, deduplicate_columns

DRAWS = oracles.sample_signs(32, 342)


@pytest.fixture
def x(standardized):
    return standardized[:, :2]


def assert_search_near_optimum(cls, x, expected, min_fraction, max_excess=1e-5):
    suprema = rj.suprema(cls, x, DRAWS, convention="mohri")
    oracles.assert_near_optimum(suprema, expected, min_fraction, max_excess)


def compute_table_suprema(table):
    return oracles.compute_finite_suprema(table, DRAWS, "mohri")


@pytest.mark.slow
def test_loss_of_linear_class_matches_grid_search(x):
    y = compute_signs(x[:, :1] + 0.3)
    disk = np.hstack([norm * oracles.build_circle_grid(1000) for norm in np.linspace(0, 1, 41)])
    for radius in (0.1, 5.0):
        cls = rj.loss_class(compute_ramp_loss, rj.Linear(radius), y[:, 0], lipschitz=1)
        expected = compute_table_suprema(compute_ramp_loss(radius * x @ disk, y, np))
        assert_search_near_optimum(cls, x, expected, 0.99, max_excess=0.02)


def test_sign_search_reports_true_signs_not_surrogate_values(x, penguins):
    """Each halfplane can be rotated about one row until its boundary meets another."""
    expected = np.zeros(len(DRAWS))
    for pivot in np.unique(x, axis=0):
        angles = np.arctan2(*(x - pivot).T[::-1]) + 1e-7
        offsets = (x - pivot) @ np.stack([-np.sin(angles), np.cos(angles)])
        labelings = np.concatenate([offsets >= 0, offsets > 0], 1) * 2.0 - 1
        expected = np.maximum(
            expected, oracles.compute_finite_suprema(labelings, DRAWS, "koltchinskii")
        )
    for rows in (x, penguins[:, :2] * [1e3, 1e-3] + 1e4):
        assert_search_near_optimum(rj.sign(rj.Linear(bias=1e-3)), rows, expected, 0.94)


def test_rounding_does_not_separate_inseparable_rows(rng):
    """Rows on three lines through the origin have only a few labelings."""
    x = rng.normal(size=(3, 2))[np.arange(342) % 3] * rng.uniform(0.1, 9, (342, 1))
    table = np.c_[compute_signs(x @ oracles.build_circle_grid(5000)), np.ones(342)]
    assert_search_near_optimum(rj.sign(rj.Linear()), x, compute_table_suprema(table), 0.9)


@pytest.mark.slow
def test_coordinate_search_over_stumps_is_near_optimum(x, monkeypatch):
    monkeypatch.setattr("radjax._classes.trees.stump_pairs.MAX_LEAF_COUNT", 0)
    stumps = deduplicate_columns(oracles.build_stump_table(x))
    for gate in (np.minimum, np.multiply):
        expected = np.max(
            [compute_table_suprema(gate(first[:, None], stumps)) for first in stumps.T], 0
        )
        assert_search_near_optimum(rj.boolean(gate, rj.Stumps(), rj.Stumps()), x, expected, 0.99)


class Columns(rj.FunctionClass):
    """A user's class that defines only `signed_suprema`."""

    exact = True

    def signed_suprema(self, x, multipliers):
        return jnp.matmul(multipliers, x, precision="highest").max(1)


def test_user_class_members_are_recovered_from_gradients(x):
    assert_search_near_optimum(
        rj.compose(jnp.cos, Columns(), lipschitz=1), x, compute_table_suprema(np.cos(x)), 1 - 1e-5
    )


def apply_identity(value):
    return value


@pytest.mark.parametrize(
    ("cls", "reference", "min_fraction"),
    [
        mark_slow(rj.TwoLayer(2.0, bias=0.5), None, 0.98),
        mark_slow(rj.hull(rj.Stumps()) + rj.Kernel(rj.RBF(0.5)), None, 0.98),
        (rj.Parametric(np.ones(2), rj.Ball(1.0, norm=1), jnp.dot), rj.Linear(norm=1), 0.999),
    ],
    ids=["network", "hull and kernel", "model"],
)
def test_identity_composite_matches_operand_suprema(cls, reference, min_fraction, x):
    if isinstance(cls, rj.TwoLayer):
        table = oracles.build_unit_table(x, 2.0, "tanh", 0.5, steps=41)
        expected = (
            oracles.compute_finite_suprema(table, DRAWS, "koltchinskii")
            + oracles.compute_linear_suprema(x, DRAWS, 0.0, bias=0.5) / 2
        )
    else:
        expected = np.asarray(rj.suprema(reference or cls, x, DRAWS, convention="mohri"))
    assert_search_near_optimum(
        rj.compose(apply_identity, cls, lipschitz=1), x, expected, min_fraction, max_excess=0.01
    )
