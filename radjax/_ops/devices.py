"""The distribution of draws over devices and processes, which all run the same programs."""

import contextlib
import contextvars
import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
lazy from jax.experimental import multihost_utils

from .._core.array_api import pad_last_axis
from .._core.arrays import hash_arrays
from .._core.checks import is_traced
from .._core.memory import get_batch_bytes
from .._core.numerics import ceil_divide
from .._core.pytree import ARRAY_TYPES, concatenate_leaves
from .._core.types import PyTree
from .multipliers import BatchShape
from .program import bind_variable, map_in_threads

# From one device's inputs, the first draw and the draw count, to NumPy results.
ComputeRange = Callable[[PyTree, int, int], PyTree]
_is_local_only = contextvars.ContextVar("this_process_only", default=False)


@contextlib.contextmanager
def this_process_only() -> Iterator[None]:
    """Keep estimates on the local devices, so that they wait for no other process.

    Under `jax.distributed`, every process normally makes the same call and computes a part of the
    draws. Use this context for a call that only some processes make.

    Yields:
        None.

    Examples:
        >>> import radjax as rj
        >>> with rj.this_process_only():
        ...     rj.rademacher(rj.Stumps(), [0, 1, 2], key=0, draws=10).draws
        10
    """
    with bind_variable(_is_local_only, True):
        yield


def find_committed_device(inputs: PyTree) -> object:
    """The device that the user committed one of the arrays to, or None."""
    for leaf in jax.tree.leaves(inputs):
        is_concrete = isinstance(leaf, jax.Array) and not is_traced(leaf)
        if is_concrete and leaf.committed and len(leaf.devices()) == 1:
            return next(iter(leaf.devices()))
    return None


def use_committed_device(inputs: PyTree) -> contextlib.AbstractContextManager[object]:
    device = find_committed_device(inputs)
    return contextlib.nullcontext() if device is None else jax.default_device(device)


class DeviceGroup(NamedTuple):
    """The devices that share an estimate, in each of `process_count` processes."""

    local_devices: tuple[object, ...] = (None,)  # None is JAX's default device
    process_count: int = 1

    @classmethod
    def from_available_devices(
        cls, inputs: PyTree, describe_problem: Callable[[], str]
    ) -> DeviceGroup:
        """Every local device, unless the user chose one; and every process with this problem."""
        if jax.config.jax_default_device is not None:  # pyright: ignore[reportAttributeAccessIssue]
            return cls()
        uses_all = jax.local_device_count() > 1 and find_committed_device(inputs) is None
        local = cls(tuple(jax.local_devices())) if uses_all else cls()
        if jax.process_count() == 1 or _is_local_only.get():
            return local
        arrays = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, ARRAY_TYPES)]
        problem = hash_arrays(*arrays), describe_problem(), len(local.local_devices)
        digest = hashlib.sha256(repr((problem, get_batch_bytes())).encode()).digest()
        digests = multihost_utils.process_allgather(np.frombuffer(digest, np.uint32))
        return (
            local._replace(process_count=jax.process_count())
            if (digests == digests[0]).all()
            else local
        )

    def replicate(self, inputs: PyTree) -> list[PyTree]:
        """`inputs` for each local device, with its JAX arrays on that device."""

        def copy_to(device: object) -> PyTree:
            return jax.tree.map(
                lambda leaf: jax.device_put(leaf, device) if isinstance(leaf, jax.Array) else leaf,
                inputs,
            )

        return [inputs] if len(self.local_devices) == 1 else list(map(copy_to, self.local_devices))

    def compute_batches(
        self,
        compute: ComputeRange,
        replicas: list[PyTree],
        first_draw: int,
        draw_count: int,
        batch_shape: BatchShape,
    ) -> PyTree:
        """Run one batch per device. Each process gets the results for up to `draw_count` draws."""
        device_count, width = len(self.local_devices), batch_shape.group_width
        groups_per_device = ceil_divide(draw_count, width * device_count * self.process_count)
        batch_size = min(groups_per_device, batch_shape.group_count) * width
        process_size = batch_size * device_count
        process_start = process_size * jax.process_index() if self.process_count > 1 else 0
        # A process with no draws computes one anyway, to get the structure of the results.
        starts = range(
            process_start, min(process_start + process_size, draw_count), batch_size
        ) or [draw_count - 1]
        ranges = [(first_draw + start, min(batch_size, draw_count - start)) for start in starts]
        results = concatenate_leaves(self._run_ranges(compute, replicas, ranges))
        if self.process_count == 1:
            return results
        # As bytes, since JAX would round float64 to float32.
        padded = jax.tree.map(
            lambda leaf: pad_last_axis(leaf, process_size).view(np.uint8), results
        )
        gathered = multihost_utils.process_allgather(padded)
        return jax.tree.map(
            lambda data, leaf: data.ravel().view(leaf.dtype)[:draw_count], gathered, results
        )

    def _run_ranges(
        self, compute: ComputeRange, replicas: list[PyTree], ranges: list[tuple[int, int]]
    ) -> list[PyTree]:
        if len(self.local_devices) == 1:
            return [compute(replicas[0], *ranges[0])]

        def run_on_device(device: object, inputs: PyTree, draw_range: tuple[int, int]) -> PyTree:
            with jax.default_device(device):
                return compute(inputs, *draw_range)

        return map_in_threads(
            run_on_device, self.local_devices, replicas, ranges, thread_count=len(ranges)
        )
