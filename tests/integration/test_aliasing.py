"""Writing to a buffer after passing it to radjax changes no later result."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import torch
from jax.tree_util import Partial

import radjax as rj
from radjax._ops import row_chunks
from tests.support import oracles

X = np.random.default_rng(0).normal(size=(16, 4))
SIGNS = oracles.sample_signs(4, len(X))
GRAM = X @ X.T
WEIGHTS = np.array([0.5, 1.0, 1.5, 2.0])
LABELS = np.sign(X[:, 0])


def copy_to_aligned_buffer(values, dtype):
    """JAX on a CPU shares the memory of an array only if it is aligned to 64 bytes."""
    values = np.asarray(values, dtype)
    storage = np.empty(values.nbytes + 64, np.uint8)
    buffer = storage[-storage.ctypes.data % 64 :][: values.nbytes].view(dtype).reshape(values.shape)
    buffer[...] = values
    return buffer


def apply_linear(weights, row):
    return weights @ row


def apply_scaled(scales, weights, row):
    return weights @ (scales * row)


def apply_indexed(model, row):
    return model["weights"] @ row[model["indices"]]


def compute_weighted_product(scales, left, right):
    return left @ (scales * right)


def project_onto_box(limits, weights):
    return jnp.clip(weights, -limits, limits)


def compute_scaled_tanh(scales, value):
    return jnp.tanh(scales[0] * value)


CONVERTERS = {"numpy": lambda buffer: buffer, "jax": jax.device_put, "torch": torch.from_numpy}
# The values of the array, and the class that keeps it.
ARRAY_CASES = {
    "Finite": (X, rj.Finite),
    "Precomputed": (GRAM, lambda gram: rj.Kernel(rj.Precomputed(gram))),
    "shift": (LABELS, lambda h: rj.shift(rj.Linear(), h)),
    "shift of a stack": (X[:, :2], lambda h: rj.shift(rj.stack(rj.Linear(), rj.Linear()), h)),
    "power_loss": (LABELS, lambda h: rj.power_loss(rj.Finite(X), h, 2)),
    "loss_class": (LABELS, lambda y: rj.loss_class(jnp.multiply, rj.Finite(X), y)),
    "gammas": (WEIGHTS, lambda gammas: rj.Kernel(rj.RBF(gammas))),
}
PYTREE_CASES = {
    "radius": (2.0, rj.Linear),
    "factor": (2.0, lambda factor: rj.Linear() * factor),
    "radii": (WEIGHTS[:2], lambda radii: rj.MLP((2,), radii)),
    "value_range": ([-1, 1], lambda limits: rj.compose(jnp.tanh, rj.Finite(X), value_range=limits)),
    "params": (WEIGHTS, lambda weights: rj.Parametric(weights, rj.Ball(1), apply_linear)),
    "center": (
        WEIGHTS,
        lambda center: rj.Parametric(WEIGHTS, rj.Ball(1, center=center), apply_linear),
    ),
    "layer radii": (
        WEIGHTS[:1],
        lambda radii: rj.Parametric(WEIGHTS, rj.LayerBalls(radii), apply_linear),
    ),
    "apply": (
        WEIGHTS,
        lambda scales: rj.Parametric(WEIGHTS, rj.Ball(1), Partial(apply_scaled, scales)),
    ),
    "projection": (
        WEIGHTS,
        lambda limits: rj.Parametric(WEIGHTS, Partial(project_onto_box, limits), apply_linear),
    ),
    "kernel function": (
        WEIGHTS,
        lambda scales: rj.Kernel(Partial(compute_weighted_product, scales)),
    ),
    "phi": (WEIGHTS, lambda scales: rj.compose(Partial(compute_scaled_tanh, scales), rj.Finite(X))),
}
INTEGER_CASES = {
    "labels": (LABELS, ARRAY_CASES["loss_class"][1]),
    "fixed leaves": (
        [3, 2, 1, 0],
        lambda indices: rj.Parametric(
            {"weights": WEIGHTS, "indices": indices}, rj.Ball(1), apply_indexed
        ),
    ),
}


def assert_class_is_unchanged(values, create_class, dtype, converter):
    """A class is a pytree, so its leaves determine every result."""
    buffer = copy_to_aligned_buffer(values, dtype)
    cls = create_class(jax.block_until_ready(CONVERTERS[converter](buffer)))
    expected = [np.array(leaf) for leaf in jax.tree.leaves(cls)]
    buffer[...] = 0
    assert expected
    np.testing.assert_equal([np.array(leaf) for leaf in jax.tree.leaves(cls)], expected)


@pytest.mark.parametrize("name", ARRAY_CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("converter", CONVERTERS)
def test_array_argument_is_copied(name, dtype, converter):
    assert_class_is_unchanged(*ARRAY_CASES[name], dtype, converter)


@pytest.mark.parametrize("name", PYTREE_CASES)
@pytest.mark.parametrize("converter", ["numpy", "jax"])
def test_scalar_or_pytree_argument_is_copied(name, converter):
    assert_class_is_unchanged(*PYTREE_CASES[name], np.float32, converter)


@pytest.mark.parametrize("name", INTEGER_CASES)
@pytest.mark.parametrize("converter", ["numpy", "jax"])
def test_integer_arrays_are_copied(name, converter):
    assert_class_is_unchanged(*INTEGER_CASES[name], np.int32, converter)


@pytest.mark.parametrize("converter", CONVERTERS)
def test_suprema_ignore_a_reused_buffer(converter):
    table, gram = (copy_to_aligned_buffer(values, np.float32) for values in (X, GRAM))
    cls = rj.Finite(CONVERTERS[converter](table)) + rj.Kernel(
        rj.Precomputed(CONVERTERS[converter](gram))
    )
    table[...] = 0
    gram[...] = 0
    oracles.assert_close(
        rj.suprema(cls, X, SIGNS),
        oracles.compute_finite_suprema(X, SIGNS) + oracles.compute_kernel_suprema(GRAM, SIGNS),
    )


@pytest.mark.parametrize("converter", CONVERTERS)
def test_estimate_keeps_no_reference_to_its_sample(converter):
    x = copy_to_aligned_buffer(X + 3, np.float32)
    estimate, reference = (
        rj.rademacher(2 * rj.Finite(), rows, key=0, draws=8, convention="mohri")
        for rows in (CONVERTERS[converter](x), x.copy())
    )
    x[...] = 0
    assert estimate.explain() == reference.explain()
    assert estimate.closed_form == reference.closed_form
    assert estimate.expected((-20, 20)) == reference.expected((-20, 20))
    np.testing.assert_array_equal(estimate.suprema, reference.suprema)


@pytest.fixture
def small_device_budget(monkeypatch):
    monkeypatch.setattr(row_chunks, "get_batch_bytes", lambda: 64)


def test_streamed_table_in_memory_is_copied(small_device_budget):
    table = X.copy()
    cls = rj.Finite(table)
    table[...] = 0
    oracles.assert_close(rj.suprema(cls, X, SIGNS), oracles.compute_finite_suprema(X, SIGNS))


@pytest.mark.parametrize("storage", ["mapped file", "most of the memory"])
def test_finite_rejects_a_modified_table_that_was_not_copied(
    storage, small_device_budget, monkeypatch, tmp_path
):
    if storage == "mapped file":
        np.save(tmp_path / "table.npy", X)
        table = np.load(tmp_path / "table.npy", mmap_mode="r+")
    else:
        table = X.copy()
        monkeypatch.setattr(
            psutil, "virtual_memory", lambda: types.SimpleNamespace(available=table.nbytes)
        )
    cls = rj.Finite(table)
    assert np.shares_memory(cls.values, table)
    oracles.assert_close(rj.suprema(cls, X, SIGNS), oracles.compute_finite_suprema(X, SIGNS))
    table[7, 2] += 1
    for changed in (cls, rj.sign(cls)):
        with pytest.raises(ValueError, match="modified after Finite"):
            rj.suprema(changed, X, SIGNS)
