"""Which calls compile, which reuse a program, and the persistent compilation cache."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radjax as rj
from radjax._classes.networks import search as network_search
from radjax._ops import program
from radjax._ops.tiling import Tiles, round_up_to_bucket
from tests.support import oracles
from tests.support.marks import mark_slow

MODEL = eqx.nn.Linear(5, "scalar", key=jax.random.key(0))
CLASSES = {
    "linear": lambda radius: rj.Linear(radius, 1, radius),
    "kernel": lambda radius: rj.Kernel(rj.RBF(radius / 4), radius),
    "stumps": lambda radius: radius * rj.Stumps(),
    "gammas": lambda radius: rj.Kernel(rj.RBF((radius / 8, radius / 4))),
    "trees": lambda radius: radius * rj.Trees(3),
    "two-layer": lambda radius: rj.TwoLayer(radius, "relu", bias=radius),
    "mlp": lambda radius: rj.MLP((3, 3), radius),
    "parametric": lambda radius: rj.Parametric(MODEL, rj.Ball(radius)),
    "composite": lambda radius: rj.union(
        rj.shift(rj.Finite(), radius), -radius * rj.Finite() + rj.Linear()
    ),
}
NAMES = [
    name if name in ("linear", "kernel", "stumps", "two-layer") else mark_slow(name)
    for name in CLASSES
]
X = np.random.default_rng(0).normal(size=(2700, 5)).astype(np.float32)


@pytest.fixture
def empty_caches():
    jax.clear_caches()


@pytest.mark.further_cases_slow
@pytest.mark.xla_optimized
@pytest.mark.parametrize("name", NAMES)
def test_new_radius_gamma_key_or_draw_count_compiles_nothing(name, empty_caches, compilations):
    x = X if name == "kernel" else X[:600]
    rj.rademacher(CLASSES[name](1.0), x, key=0, draws=1)
    assert compilations
    compilations.clear()
    rj.rademacher(CLASSES[name](2), x, key=5, draws=300)
    rj.rademacher(CLASSES[name](np.float32(0.5)), x, key=6, rtol=0.1, delta=0.01)
    assert not compilations


@pytest.mark.further_cases_slow
@pytest.mark.xla_optimized
@pytest.mark.parametrize("kind", ["rademacher", mark_slow("gaussian"), mark_slow("discrepancy")])
@pytest.mark.parametrize("name", NAMES)
def test_row_counts_in_one_bucket_share_their_programs(name, kind, compilations):
    samples = [X[:1101], jax.device_put(X[:1102]), X[:1203].copy(), X[:1280]]
    getattr(rj, kind)(CLASSES[name](1.0), samples[0], key=0, draws=4)
    compilations.clear()
    for x in samples[1:]:
        assert getattr(rj, kind)(CLASSES[name](1.0), x, key=0, draws=4).n == len(x)
    assert not compilations


@pytest.mark.parametrize("estimator", [rj.rademacher, rj.discrepancy])
def test_exact_classes_on_a_small_sample_compile_nothing(
    estimator, empty_caches, compilations, penguins
):
    for cls in (
        rj.Linear(),
        rj.Finite(),
        rj.Stumps(),
        rj.Kernel(rj.RBF((1e-5, 1e-4))),
        rj.Kernel(rj.Polynomial(2)),
    ):
        assert estimator(cls, penguins, key=0, draws=32).upper > 0
    assert not compilations


def test_buckets_are_few_and_add_few_rows():
    row_counts = np.arange(1, 70_000)
    buckets = np.array([round_up_to_bucket(int(count)) for count in row_counts])
    assert (buckets >= row_counts).all() and not (buckets % 64).any()
    assert (buckets[2048:] < 1.125 * row_counts[2048:]).all()
    assert len(set(buckets[:1000])) == 7
    for bucket in map(int, set(buckets)):
        assert round_up_to_bucket(bucket) == bucket
        tiles = Tiles.from_divisors(bucket, 700)
        assert tiles.count * tiles.size == bucket and tiles.size % 32 == 0 and tiles.size <= 700


@pytest.mark.parametrize("row_count", [513, 600])
@pytest.mark.parametrize("name", ["rbf", "stumps", mark_slow("trees"), mark_slow("model")])
def test_padding_rows_change_no_supremum(name, row_count, rng):
    x = rng.normal(5, 1, (row_count, 2)).round(1)
    signs = oracles.sample_signs(8, row_count)
    if name == "trees":
        signs = np.where((x[:, 0] > 5) ^ (x[:, 1] > 5), 1.0, -1.0)[None]
    cls, expected = {
        "rbf": lambda: (
            rj.Kernel(rj.RBF(0.5)),
            oracles.compute_kernel_suprema(oracles.compute_rbf_gram(x, 0.5), signs),
        ),
        "stumps": lambda: (
            rj.Stumps(),
            oracles.compute_finite_suprema(oracles.build_stump_table(x), signs),
        ),
        "trees": lambda: (rj.Trees(2), np.array([2.0])),
        "model": lambda: (
            rj.Parametric(np.ones(2), rj.Ball(1.0), jnp.dot),
            oracles.compute_linear_suprema(x, signs),
        ),
    }[name]()
    oracles.assert_close(rj.suprema(cls, x, signs), expected, 1e-3 if name == "model" else 1e-5)


def test_ascent_steps_only_requested_draws_independently(monkeypatch):
    step_counts = []
    run_ascent = network_search.run_ascent

    def record_step_counts(*arguments, **options):
        result = run_ascent(*arguments, **options)
        step_counts.append(result.step_count)
        return result

    monkeypatch.setattr(network_search, "run_ascent", record_step_counts)
    few, many = (
        rj.rademacher(CLASSES["two-layer"](1.0), X[:600], key=0, draws=draws) for draws in (3, 20)
    )
    assert [np.count_nonzero(counts) for counts in step_counts] == [3, 20]
    oracles.assert_close(few.suprema, many.suprema[:3], 1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's mappings")
def test_jit_clears_caches_near_mapping_limit(monkeypatch):
    calls = []
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(True))
    monkeypatch.setattr(program, "MAX_MAPPING_COUNT", 1)
    rj.rademacher(rj.Linear(), np.ones((600, 41)), key=0, draws=2)
    assert calls


def build_environment(cache_directory):
    inherited = {
        name: value for name, value in os.environ.items() if "JAX_COMPILATION_CACHE" not in name
    }
    return inherited | {"XDG_CACHE_HOME": str(cache_directory)}


def run_command(arguments, cache_directory):
    environment = build_environment(cache_directory) | {"JAX_LOG_COMPILES": "1"}
    command = [sys.executable, "-m", "radjax", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache only on Linux")
def test_command_caches_programs_unless_disabled(tmp_path):
    np.save(tmp_path / "x.npy", X)
    arguments = ["estimate", tmp_path / "x.npy", "--class", "stumps", "--draws", "4", "--json"]
    uncached = run_command([*arguments, "--no-cache"], tmp_path)
    assert not (tmp_path / "radjax").exists()
    first = run_command(arguments, tmp_path)
    second = run_command(arguments, tmp_path)
    assert "cache hit" not in first.stderr and "cache hit" in second.stderr
    assert uncached.stdout == first.stdout == second.stdout
    assert (tmp_path / "radjax").stat().st_mode & 0o077 == 0
    # A cache directory that cannot be created only makes the command slower.
    assert run_command(arguments, tmp_path / "x.npy").stdout == first.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache only on Linux")
def test_sweep_caches_programs_and_restores_jax_settings(tmp_path):
    np.save(tmp_path / "x.npy", X)
    code = (
        "import jax, radjax as rj; before = dict(jax.config.values)\n"
        "rj.sweep({'data': {'path': 'x.npy'}, 'class': 'stumps', 'draws': 4}, 'out')\n"
        "assert before == jax.config.values"
    )
    command = [sys.executable, "-c", code]
    subprocess.run(command, env=build_environment(tmp_path), cwd=tmp_path, check=True)
    assert list((tmp_path / "radjax").glob("*-cache"))
