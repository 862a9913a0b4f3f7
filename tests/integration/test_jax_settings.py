"""Results do not depend on JAX's global settings, or on when its backend started."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import radjax as rj
from radjax._core import race_workaround
from tests.support.marks import mark_slow

START_BACKEND_FIRST = "import jax, numpy as np; jax.numpy.ones(1); import radjax as rj"
# With jaxlib 0.12.2's default fusions, about four in five of these calls are wrong on two cores.
RACE_CHECK = """
rng = np.random.default_rng(0)
x = rng.normal(size=(384, 4)).astype(np.float32)
signs = rng.choice([-1.0, 1.0], (128, 384)).astype(np.float32)
expected = np.linalg.norm(signs.astype(float) @ x, axis=1) / 384

class Quadratic(rj.FunctionClass):
    def signed_suprema(self, x, multipliers):
        columns = jax.lax.optimization_barrier(multipliers.T)
        return ((x @ x.T) @ columns * columns).sum(0) ** 0.5

def check_suprema(suprema):
    for _ in range(100):
        freed = [np.full(size, np.nan) for size in rng.integers(100, 200_000, 8)]
        del freed
        actual = suprema(Quadratic(), x, signs, convention="mohri")
        np.testing.assert_allclose(actual, expected, rtol=1e-3)

jitted = jax.jit(rj.suprema, static_argnames="convention")
"""


def run_python(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    process = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@functools.cache
def compute_results(setting):
    return json.loads(
        run_python(Path(__file__).parents[1] / "support" / "under_jax_settings.py", setting)
    )


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["Explicit", mark_slow("Auto"), "strict"])
def test_estimates_and_monitors_agree_under_a_mesh_and_strict_settings(setting):
    assert compute_results(setting) == pytest.approx(compute_results("default"), rel=1e-4)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("row_count", [45, 601])
@pytest.mark.parametrize("kind", ["rademacher", "gaussian", "discrepancy"])
def test_draws_do_not_depend_on_the_partitionable_flag_or_on_jit(kind, row_count):
    expected = np.asarray(rj.multipliers(7, 5, row_count, kind))
    with jax.threefry_partitionable(False):
        np.testing.assert_array_equal(
            rj.multipliers(jax.random.key(7), 5, row_count, kind), expected
        )
        traced = jax.jit(lambda key: rj.multipliers(key, 5, row_count, kind))(jax.random.key(7))
    np.testing.assert_allclose(traced, expected, rtol=1e-6)


@pytest.mark.parametrize("row_count", [45, 70_001])
def test_odd_split_omits_the_row_of_jax_randint(row_count):
    omitted_rows = np.abs(rj.multipliers(7, 4, row_count, "discrepancy")).argmin(1)
    keys = [jax.random.fold_in(jax.random.key(7), draw) for draw in range(4)]
    assert omitted_rows.tolist() == [jax.random.randint(key, (), 0, row_count) for key in keys]


def test_importing_radjax_first_protects_calls_under_jit():
    calls = "check_suprema(rj.suprema); check_suprema(jitted)"
    run_python("-c", f"import jax, numpy as np, radjax as rj{RACE_CHECK}{calls}")


def test_unprotected_backend_runs_direct_calls_and_rejects_jit():
    calls = """
check_suprema(rj.suprema)
try:
    check_suprema(jitted)
except RuntimeError as error:
    print(error)
"""
    output = run_python("-c", f"{START_BACKEND_FIRST}{RACE_CHECK}{calls}")
    assert (race_workaround.SAFE_FLAG in output) == (os.process_cpu_count() > 1)


def test_unprotected_backend_runs_grad_vmap_and_a_wrapped_optimizer():
    calls = """
import equinox as eqx, optax

x = rng.normal(size=(2100, 4)).astype(np.float32)
y = rng.integers(0, 2, 2100)
signs = rng.choice([-1.0, 1.0], (2, 2100))
radii = np.array([1.0, 3.0], np.float32)
kernel = lambda radius: rj.Kernel(rj.RBF(0.1), radius)
compute_bound = lambda radius: rj.upper_bound(kernel(radius), x[:700], convention="mohri")
gradient = jax.grad(compute_bound)(2.0)
np.testing.assert_allclose(gradient, 700**-0.5, rtol=1e-4)
batched = jax.vmap(lambda radius: rj.suprema(kernel(radius), x, signs))(radii)
np.testing.assert_allclose(batched, np.outer(radii, rj.suprema(kernel(1.0), x, signs)), rtol=1e-4)

model = eqx.nn.MLP(4, 1, 8, 1, key=jax.random.key(0))
params = eqx.filter(model, eqx.is_array)
optimizer = rj.Monitor(x[:100], y[:100]).watch(optax.sgd(0.1), model)
assert optimizer.update(params, optimizer.init(params), params)[1].updates == 1
"""
    run_python("-c", f"{START_BACKEND_FIRST}{RACE_CHECK}{calls}")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", race_workaround.SAFE_FLAG),
        ("--xla_dump_to=a ", f"--xla_dump_to=a {race_workaround.SAFE_FLAG}"),
        (f"--{race_workaround.FUSION_OPTION}=dot", f"--{race_workaround.FUSION_OPTION}=dot"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_add_safe_flag_preserves_user_flags(flags, expected, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", flags)
    race_workaround.add_safe_flag()
    assert os.environ["XLA_FLAGS"] == expected
