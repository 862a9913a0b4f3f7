"""The public logger, which passes each step's metrics to its sinks."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.arrays import detach_tensor
from .json_lines import MAX_STEP, JsonLinesWriter, Record
from .tensorboard import TensorBoardWriter

MAX_MEMBER_COUNT = 10**5  # of an ensemble

type Sink = str | os.PathLike | Callable[[Record], object]
type LogTarget = Log | Sink


class Log:
    """A logger that writes each record immediately, so that a killed run loses none.

    `log(metrics, step)` writes a dict of numbers to every sink. `step` may instead be an entry of
    `metrics`. The call also works under `jit`, `scan` and `vmap`, as a host callback.

    With an array of steps, as from `scan`, each metric has one entry per step. Any further axes
    index the members of an ensemble, which are logged as `bound/0`, `bound/1` and so on.

    Args:
        *sinks: each is the path of a JSON Lines file, which is appended to, or a function of a
            dict, such as `wandb.log`.
        tensorboard: a directory for TensorBoard's event files.

    Raises:
        ValueError: if a file exists and is not a log.
        ImportError: if `tensorboard` is set and TensorBoard is not installed.

    Examples:
        >>> import radjax as rj
        >>> log = rj.Log(print)
        >>> log({"bound": 0.5}, 10)
        {'step': 10, 'bound': 0.5}
        >>> log({"bound": [0.25, 0.75]}, 20)
        {'step': 20, 'bound/0': 0.25, 'bound/1': 0.75}
    """

    def __init__(self, *sinks: Sink, tensorboard: str | os.PathLike | None = None) -> None:
        if not sinks and tensorboard is None:
            raise TypeError('a Log needs a sink or tensorboard=, as in rj.Log("run.jsonl")')
        for sink in sinks:
            if not (callable(sink) or isinstance(sink, str | os.PathLike)):
                raise TypeError(
                    f"a sink must be a path or a function of a dict, not a {type(sink).__name__}"
                )
        self._sinks = [sink if callable(sink) else JsonLinesWriter(sink) for sink in sinks]
        if tensorboard is not None:
            self._sinks.append(TensorBoardWriter(tensorboard))

    def __call__(self, metrics: Mapping[str, ArrayLike], step: ArrayLike | None = None) -> None:
        if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
            raise TypeError(
                f"metrics must be a dict from names to numbers, not a {type(metrics).__name__}"
            )
        values = {name: detach_tensor(value) for name, value in metrics.items() if name != "step"}
        step = metrics.get("step") if step is None else step
        if step is None:
            raise TypeError('step is None and metrics has no "step"; call log(metrics, step)')
        if checks.is_traced(values, step):
            self._schedule_write(jax.tree.map(jnp.asarray, values), jnp.asarray(step))
        else:
            self._write_records(jax.device_get(values), step)

    def _schedule_write(self, values: dict[str, Array], step: Array) -> None:
        """Add a host callback to the computation that is being traced."""

        @jax.custom_batching.custom_vmap
        def send_values(values: dict[str, Array], steps: Array) -> tuple[()]:
            jax.debug.callback(self._write_records, values, steps)
            return ()

        @send_values.def_vmap
        def send_batch(size: int, in_batched: Any, *arguments: Any) -> tuple[tuple[()], tuple[()]]:
            """JAX's default rule would call back once per member, without the member's index."""

            def add_batch_axis(array: Array, is_batched: bool) -> Array:
                return array if is_batched else jax.lax.broadcast(array, (size,))

            values, steps = jax.tree.map(add_batch_axis, list(arguments), list(in_batched))
            values = jax.tree.map(lambda array: jnp.moveaxis(array, 0, step.ndim), values)
            return send_values(values, steps.max(0)), ()

        send_values(jax.lax.stop_gradient(values), step)

    def _write_records(self, values: Mapping[str, ArrayLike], step: ArrayLike) -> None:
        for record in _build_records(values, np.asarray(detach_tensor(step))):
            for sink in self._sinks:
                sink(dict(record))


def convert_to_log(log: LogTarget | None) -> Log | None:
    return log if log is None or isinstance(log, Log) else Log(log)


def list_sinks(log: LogTarget) -> list[Callable[[Record], object]]:
    """Return the functions that receive each record, for a caller that handles their errors."""
    return list((log if isinstance(log, Log) else Log(log))._sinks)


def _build_records(values: Mapping[str, ArrayLike], steps: np.ndarray) -> list[Record]:
    """Return one record per step, with one entry per metric and ensemble member."""
    if steps.dtype.kind not in "iu":
        raise TypeError(f"step must be an integer or an array of them, not {steps.tolist()!r:.60}")
    if int(steps.max(initial=0)) > MAX_STEP:
        raise ValueError(f"step must be at most {MAX_STEP:,}, but is {steps.max():,}")
    # An axis along which the step is constant indexes ensemble members.
    shape = steps.shape
    axes = [axis for axis, size in enumerate(shape) if size < 2 or np.diff(steps, axis=axis).any()]
    steps = steps[tuple(slice(None) if axis in axes else 0 for axis in range(steps.ndim))]
    records = [{"step": step} for step in steps.ravel().tolist()]
    for name, value in values.items():
        array = np.asarray(value)
        is_numeric = jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool
        if not is_numeric or np.iscomplexobj(array):
            raise TypeError(f"the metric {name!r} must be a real number, not {value!r:.60}")
        if array.shape[: len(shape)] != shape:
            raise ValueError(
                f"the metric {name!r} has shape {array.shape}, but the steps have shape {shape}"
            )
        array = np.moveaxis(array, axes, range(len(axes)))
        member_count = array.size // max(steps.size, 1)
        if member_count > MAX_MEMBER_COUNT:
            raise ValueError(
                f"the metric {name!r} has {member_count:,} values per step, "
                f"but the limit is {MAX_MEMBER_COUNT:,}"
            )
        members = np.ndindex(array.shape[steps.ndim :])
        names = ["/".join([name, *map(str, member)]) for member in members]
        rows = array.astype(float).reshape(len(records), len(names)).tolist()
        for record, row in zip(records, rows, strict=True):
            record.update(zip(names, row, strict=True))
    return records
