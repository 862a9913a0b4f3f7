"""One of two processes that save the same estimates.

Usage: python on_several_devices.py DEVICE_COUNT PROCESS_INDEX PORT
"""

import functools
import json
import sys
from pathlib import Path

import jax
import numpy as np

import radjax as rj
from radjax._ops import devices


def compute_estimates(process_index=0):
    x = np.random.default_rng(0).normal(size=(12, 3))
    large_x = np.random.default_rng(0).normal(size=(600, 3))
    estimates = {
        "adaptive draw count": rj.rademacher(rj.Linear(), x, key=1),
        "uneven": rj.rademacher(rj.Linear(), x, key=1, draws=9001),
        "one draw": rj.rademacher(rj.Linear(), x, key=1, draws=1),
        "enumerated": rj.rademacher(rj.Linear(), x, key=1, draws="all"),
        "kernel": rj.rademacher(rj.Kernel(rj.RBF()), x, key=1, draws=300),
        "on the devices": rj.gaussian(rj.Stumps() + rj.Linear(), large_x, key=1, draws=1300),
        "different rows": rj.rademacher(rj.Linear(), x + process_index, key=1, draws=600),
    }
    return {
        name: [estimate.lower, estimate.upper, *estimate.suprema.tolist()]
        for name, estimate in estimates.items()
    }


def initialize_distributed(process_index, port):
    from jaxlib import _jax

    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    address = f"127.0.0.1:{port}"
    options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
    jax.distributed.initialize(address, 2, process_index, **options)


if __name__ == "__main__":
    device_count, process_index, port = map(int, sys.argv[1:])
    jax.config.update("jax_num_cpu_devices", device_count)
    jax.config.update("jax_disable_most_optimizations", True)
    initialize_distributed(process_index, port)
    group_sizes = []
    compute_batches = devices.DeviceGroup.compute_batches

    def record_group_size(group, *arguments):
        group_sizes.append((len(group.local_devices), group.process_count))
        return compute_batches(group, *arguments)

    devices.DeviceGroup.compute_batches = record_group_size
    results = compute_estimates(process_index)
    if process_index == 0:
        x = np.ones((12, 3))
        with rj.this_process_only():
            rj.rademacher(rj.Linear(), x, key=0, draws=5)
        with jax.default_device(jax.local_devices()[1]):
            rj.rademacher(rj.Linear(), x, key=0, draws=5)
    Path(f"{process_index}.json").write_text(
        json.dumps({"results": results, "group_sizes": group_sizes})
    )
