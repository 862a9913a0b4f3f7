"""The memory of the device and the host, and the check that an allocation can fit."""

import functools

import jax
lazy import psutil

MIN_BATCH_BYTES = 2**28


@functools.cache
def get_accelerator_bytes() -> int:
    """Return the memory that JAX may allocate on one accelerator, or zero on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def get_batch_bytes() -> int:
    """Return the memory budget of a batch of draws: 1/16 of an accelerator's, at least 256 MiB."""
    return max(get_accelerator_bytes() // 16, MIN_BATCH_BYTES)


def check_fits(byte_count: float, description: str, remedy: str, on_host: bool = False) -> None:
    """Raise ValueError if `byte_count` exceeds the total memory of the device, or of the host.

    This replaces the failure in which the operating system kills the process.
    """
    if byte_count <= MIN_BATCH_BYTES:
        return
    device_bytes = 0 if on_host else get_accelerator_bytes()
    capacity = device_bytes or psutil.virtual_memory().total
    if byte_count > capacity:
        raise ValueError(
            f"{description} would need about {byte_count / 1e9:,.1f} GB of memory, but this "
            f"{'device' if device_bytes else 'machine'} has {capacity / 1e9:,.1f} GB; {remedy}"
        )
