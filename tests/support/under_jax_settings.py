"""Print results as JSON under one JAX setting.

Usage: python under_jax_settings.py default|strict|Auto|Explicit
"""

import contextlib
import json
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import radjax as rj


def compute_results(shard):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4)).astype(np.float32)
    signs = rng.choice([-1.0, 1.0], (4, 600)).astype(np.float32)
    rows = shard(x)
    y = (x[:, 0] > 0).astype(int)
    model = eqx.nn.MLP(4, 2, 8, 1, key=jax.random.key(0))
    model = jax.tree.map(
        lambda leaf: shard(rng.normal(size=leaf.shape) / 3) if eqx.is_array(leaf) else leaf, model
    )
    monitor = rj.Monitor(rows, y, estimate=True)
    results = {
        "linear on every device": rj.rademacher(
            rj.Linear(), rows, key=jax.random.key(0), draws=2000
        ).value,
        "odd splits": rj.discrepancy(rj.Kernel(rj.RBF()), x[:599], key=0, draws=8).value,
        "search": rj.gaussian(
            rj.Parametric(shard(np.ones(4)), rj.Ball(1.0), jnp.dot), rows, key=0, draws=8
        ).value,
        "suprema under jit": jax.jit(rj.suprema)(rj.Linear(), rows, signs).mean(),
        "bound under jit": jax.jit(rj.upper_bound)(rj.MLP((4,)), rows),
        "monitor's bound": monitor(model)["bound"],
        "monitor's search": monitor(model)["complexity_from_below"],
        "monitor under jit": eqx.filter_jit(rj.Monitor(rows, y))(model)["bound"],
        "penalty": rj.penalty(model, rows),
    }
    return {name: float(value) for name, value in results.items()}


if __name__ == "__main__":
    setting = sys.argv[1]
    context = contextlib.nullcontext()
    sharding = None
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_disable_most_optimizations", True)
    if setting == "strict":
        jax.config.update("jax_numpy_rank_promotion", "raise")
        jax.config.update("jax_threefry_partitionable", False)
    elif setting != "default":
        mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType[setting],))
        context = jax.set_mesh(mesh)
        sharding = jax.NamedSharding(mesh, jax.P("rows"))
    with context:
        print(json.dumps(compute_results(lambda array: jax.device_put(array, sharding))))
