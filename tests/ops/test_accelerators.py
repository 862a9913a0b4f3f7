"""Accelerator-only branches lower for CUDA and TPU, and give the same values on a CPU."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from radjax._classes.dependency_tree import compute_closed_form_profile
from radjax._classes.restriction import evaluate_batch
from radjax._ops import quadratic_forms
from radjax._ops.random import draw_batch, get_key_words
from radjax.extend import BoundQuery, SupremumOptions
from tests.support import oracles
from tests.support.marks import mark_slow

ROW_COUNT = 8352  # enough for the low-precision passes
FEATURE_COUNT = 3
MODEL = eqx.nn.MLP(FEATURE_COUNT, 1, 4, 1, key=jax.random.key(0))
X = np.random.default_rng(0).normal(size=(ROW_COUNT, FEATURE_COUNT)).astype(np.float32)
Y = np.sign(X[:, 0])


@pytest.fixture
def platform(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)
    return request.param


on_gpu = pytest.mark.parametrize("platform", ["gpu"], indirect=True)
on_tpu = pytest.mark.parametrize("platform", ["tpu"], indirect=True)


def trace_batch_and_bound(cls, kind):
    options = SupremumOptions(
        True, rj.Ascent(), get_key_words(0), 1e-4, np.asarray(1e-3, np.float32)
    )

    def compute_suprema_and_bound(x, key):
        restriction = cls.restrict_to_sample(x)
        batch = draw_batch(key, kind, ROW_COUNT, 0, 128, 128)
        suprema = evaluate_batch(restriction, batch, options).value
        return suprema, compute_closed_form_profile(restriction, BoundQuery()).bound

    return jax.jit(compute_suprema_and_bound).trace(X, get_key_words(0))


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("platform", ["gpu", "tpu"], indirect=True)
@pytest.mark.parametrize(
    ("cls", "kind"),
    [
        (rj.Linear(), "discrepancy"),
        (rj.Finite(), "gaussian"),
        (rj.Kernel(rj.RBF()), "rademacher"),
        (
            rj.union(rj.Linear(norm=1) + rj.Stumps(), rj.Kernel(rj.Laplacian((0.1, 1)))),
            "rademacher",
        ),
        (rj.TwoLayer(), "rademacher"),
        mark_slow(rj.Kernel([rj.Polynomial(), rj.Matern(), lambda a, b: a @ b]), "gaussian"),
        mark_slow(rj.union(rj.sign(rj.Linear() + rj.Stumps()), rj.Trees(3)), "rademacher"),
        mark_slow(rj.sign(rj.Linear(bias=1)), "rademacher"),
        mark_slow(rj.MLP((4, 4), norm="spectral"), "gaussian"),
        mark_slow(rj.Parametric(MODEL, rj.Ball(1, 3)), "rademacher"),
        mark_slow(rj.power_loss(rj.shift(2 * rj.hull(rj.Linear()), Y), Y, 2), "rademacher"),
        mark_slow(rj.boolean(jnp.minimum, rj.Stumps(), rj.Stumps()), "rademacher"),
        mark_slow(rj.compose(jnp.max, rj.stack(rj.Linear(), rj.Kernel(rj.RBF())), 1), "rademacher"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_programs_lower_and_use_no_float64_on_a_tpu(cls, kind, platform):
    traced = trace_batch_and_bound(cls, kind)
    if platform == "tpu":
        assert "f64[" not in str(traced.jaxpr)
    # Lowering a host callback needs the device itself.
    if "pure_callback" not in str(traced.jaxpr):
        assert traced.lower(lowering_platforms=("cuda" if platform == "gpu" else "tpu",)).out_info


@on_gpu
@pytest.mark.slow
def test_monitor_and_penalty_lower_for_cuda_and_tpu(platform):
    monitor = rj.Monitor(X, Y, spectral=True, estimate=True)
    weights, static = eqx.partition(MODEL, eqx.is_array)
    leaves, structure = jax.tree.flatten(weights)

    def compute_hooks(leaves):
        model = eqx.combine(structure.unflatten(leaves), static)
        return monitor(model), jax.tree.leaves(eqx.filter_grad(monitor.penalty)(model))

    assert jax.export.export(jax.jit(compute_hooks), platforms=["cuda", "tpu"])(leaves).out_avals


@on_gpu
@pytest.mark.xla_optimized
# The larger sample stays on the device.
@pytest.mark.parametrize("row_count", [ROW_COUNT, mark_slow(22_001)])
@pytest.mark.parametrize("name", [mark_slow("linear"), "stumps"])
@pytest.mark.parametrize("kind", ["rademacher", mark_slow("discrepancy")])
def test_exact_classes_match_oracles_on_gpu(name, kind, row_count, platform, rng):
    x = rng.normal(size=(row_count, FEATURE_COUNT)).round(1).astype(np.float32)
    multipliers = np.asarray(rj.multipliers(0, 20, row_count, kind), float)
    if name == "stumps":
        is_below = np.concatenate([column[:, None] <= np.unique(column) for column in x.T], 1)
        cls = rj.Stumps()
        expected = oracles.compute_finite_suprema(2.0 * is_below - 1, multipliers)
    else:
        cls = rj.Linear(norm=1)
        expected = oracles.compute_linear_suprema(x, multipliers, norm=1)
    oracles.assert_close(
        getattr(rj, kind)(cls, jnp.asarray(x), key=0, draws=20).suprema, expected, 1e-3
    )


@on_gpu
@pytest.mark.xla_optimized
@pytest.mark.slow
def test_kernel_in_float16_matches_oracle(platform, rng):
    x = rng.normal(size=(ROW_COUNT, 40)).astype(np.float32)
    expected = oracles.compute_kernel_suprema(
        oracles.compute_rbf_gram(x, 0.03), rj.multipliers(0, 20, ROW_COUNT)
    )
    suprema = rj.rademacher(rj.Kernel(rj.RBF(0.03)), jnp.asarray(x), key=0, draws=20).suprema
    assert 1e-6 < np.abs(suprema - expected).max() / expected.mean() < 1e-3


@on_gpu
def test_trees_with_static_loops_match_cpu(platform, monkeypatch):
    x = X[:100]
    signs = oracles.sample_signs(8, 100)
    on_accelerator = jax.jit(rj.suprema)(rj.Trees(3), x, signs)
    monkeypatch.undo()
    oracles.assert_close(on_accelerator, rj.suprema(rj.Trees(3), x, signs))


@pytest.mark.slow
@on_gpu
@pytest.mark.xla_optimized
@pytest.mark.parametrize("activation", ["tanh", mark_slow("relu")])
def test_steps_in_bfloat16_reach_the_float32_value(activation, platform, monkeypatch, rng):
    x = rng.normal(size=(2048, 520)) / 3
    signs = oracles.sample_signs(8, 2048)
    cls = rj.TwoLayer(5, activation)
    in_bfloat16 = jax.jit(rj.suprema)(cls, x, signs)
    monkeypatch.undo()
    assert float(in_bfloat16.mean()) == pytest.approx(
        float(rj.suprema(cls, x, signs).mean()), rel=0.005
    )


@on_tpu
@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("name", ["rbf", mark_slow("polynomial")])
def test_kernel_on_tpu_runs_float64_on_host(name, is_traced, platform, monkeypatch):
    x = X[:700]
    signs = oracles.sample_signs(8, 700)
    row_types = []
    kernel = rj.RBF(1e-6) if name == "rbf" else rj.Polynomial(2)
    gram = oracles.compute_rbf_gram(x, 1e-6) if name == "rbf" else (x.astype(float) @ x.T + 1) ** 2
    add_block_forms = quadratic_forms._add_block_forms

    def record_row_types(sums, problem, left, *arguments):
        row_types.extend(map(type, jax.tree.leaves(left.embedded)))
        return add_block_forms(sums, problem, left, *arguments)

    monkeypatch.setattr(quadratic_forms, "_add_block_forms", record_row_types)
    suprema = (jax.jit(rj.suprema) if is_traced else rj.suprema)(rj.Kernel(kernel), x, signs)
    oracles.assert_close(suprema, oracles.compute_kernel_suprema(gram, signs))
    assert set(row_types) == {np.ndarray}


@on_tpu
@pytest.mark.slow
def test_composite_search_on_tpu_matches_cpu(platform, monkeypatch):
    x = X[:60]
    signs = oracles.sample_signs(8, 60)
    classes = rj.sign(rj.Linear(bias=1)), rj.compose(jnp.tanh, rj.Kernel(rj.RBF()), 1)
    tpu_means = [float(rj.suprema(cls, x, signs).mean()) for cls in classes]
    monkeypatch.undo()
    assert tpu_means == pytest.approx(
        [float(rj.suprema(cls, x, signs).mean()) for cls in classes], rel=0.03
    )
