"""Computation of one cell's record, in this process or on a Dask worker."""

import copy
import datetime
import functools
import importlib.metadata
import numbers
import platform
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
lazy import optax

from .._io.matrices import densify_for_class, densify_if_fits, densify_matrix
from .._ops.program import clear_caches_near_mapping_limit
from .advice import is_from_user_code, translate_advice
from .classes import create_class, list_references, reshape_rows
from .components import CreationInputs
from .file_reads import record_file_reads
from .plan import SweepCell, SweepContext
from .settings import Settings, exclude_keys, is_composite
from .sparse_data import convert_sparse_rows
from .splits import DataSplit
lazy from .._certificates.certificate import Certificate
lazy from .._classes.base import FunctionClass
lazy from .._estimation.estimate import Estimate
lazy from .._estimation.estimators import estimate_complexity
lazy from .._ops.devices import this_process_only
lazy from .._solvers.ascent import Ascent
lazy from .model_cells import certify_model, create_model, measure_model
lazy from .model_losses import create_loss

MIN_COMPILATION_SECONDS = 0.05  # a faster cell has compiled nothing
_ESTIMATE_FIELDS = (
    "value",
    "stderr",
    "lower",
    "upper",
    "exact",
    "convention",
    "draws",
    "n",
    "d",
    "delta",
    "closed_form",
    "capped",
    "converged",
    "agreement",
)

type CellResult = Estimate | Certificate  # as an alias, it defers the imports of both


class MeasureInput(NamedTuple):
    """The argument of a config's `measure` function."""

    result: CellResult
    subject: object  # the function class or the trained model
    x: np.ndarray
    y: np.ndarray | None
    x_test: np.ndarray | None
    y_test: np.ndarray | None
    settings: Settings  # without `data`, of which the cell's id covers only the arrays


def _build_record(cell: SweepCell, **outcome: object) -> Settings:
    return {
        "id": cell.id,
        "settings": cell.settings,
        "data_sha256": cell.data_digest,
        "code_sha256": cell.code_digests,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **outcome,
    }


def build_failure_record(cell: SweepCell, error: BaseException) -> Settings:
    message = str(error)
    if not is_from_user_code(error):
        message = translate_advice(message, cell.settings)
    is_radjax_error = type(error).__module__.startswith("radjax.")
    if not (is_radjax_error or type(error) in (ValueError, TypeError)):
        message = f"{type(error).__name__}: {message}"
    stack_trace = "".join(traceback.format_exception(error))
    return _build_record(cell, status="failed", error=message, traceback=stack_trace)


def compute_record(cell: SweepCell, context: SweepContext) -> Settings:
    """Run a cell and return its record. An exception gives a record with the status "failed"."""
    start_time = time.perf_counter()
    try:
        with this_process_only():
            outcome = _compute_outcome(cell, context)
        device = _describe_device()
    except (Exception, SystemExit) as error:
        return build_failure_record(cell, error) | {"versions": _get_versions()}
    finally:
        seconds = round(time.perf_counter() - start_time, 3)
        if seconds > MIN_COMPILATION_SECONDS:
            clear_caches_near_mapping_limit()
    return _build_record(
        cell, status="done", **outcome, seconds=seconds, versions=_get_versions(), device=device
    )


def compute_record_on_worker(cell: SweepCell, config_directory: Path, run_id: str) -> Settings:
    return compute_record(cell, _get_worker_context(config_directory, run_id))


@functools.lru_cache(2)
def _get_worker_context(config_directory: Path, run_id: str) -> SweepContext:
    """`run_id` is part of the cache key, so that a new run reads files and modules again."""
    return SweepContext(config_directory)


def _compute_outcome(cell: SweepCell, context: SweepContext) -> Settings:
    """Return the record's `result`, `explanation` and, for users' functions, `inputs`."""
    settings = cell.settings
    split, data_digest, _ = context.loader.load(cell.request)
    if data_digest != cell.data_digest:
        raise ValueError(
            "the data's hash differs from that at the start of the sweep: the data has changed, "
            "or its function is not seeded"
        )
    if context.get_code_digests(settings) != cell.code_digests:
        raise ValueError(
            "the code's hash differs from that at the start of the sweep: the code has changed, "
            "or a worker has an outdated copy"
        )
    hasher = context.input_hasher
    read_paths: set[Path] = set()
    inputs: Settings = {"functions": hasher.hash_functions(settings)}
    if "model" in settings:
        cause = "a model needs dense rows, but the data is sparse"
        split = convert_sparse_rows(split, lambda rows: densify_matrix(rows, cause))
        loss = create_loss(settings, split, context.modules)
        if list_references(settings):
            inputs["loss"] = hasher.hash_value(loss)
        trained = create_model(settings, split, loss, context.modules, read_paths)
        subject = trained.model
        result, fields = certify_model(trained, loss, settings, split)
        if settings["measures"] or settings["include_flatness"]:
            fields |= measure_model(trained, loss, settings, split)
    else:
        subject = create_cell_class(settings, split, context)
        if list_references(settings):
            inputs["class"] = hasher.hash_value(subject)
        result, fields = _run_estimator(subject, cell, split, context)
        if settings["measure"] and (message := context.loader.describe_dependence(cell.request)):
            result = result._mark_dependent(message)
    if settings["measure"]:
        measure = context.modules.load_function(settings["measure"])
        settings_copy = copy.deepcopy(exclude_keys(settings, "data"))
        split = convert_sparse_rows(split, densify_if_fits)
        argument = MeasureInput(result, subject, *split[:4], settings_copy)
        with record_file_reads(read_paths):
            fields |= _convert_measurements(measure(argument, settings={}))
    inputs["files"] = hasher.hash_files(read_paths)
    outcome = {"result": fields, "explanation": translate_advice(result.explain(), settings)}
    if any(inputs.values()):
        outcome["inputs"] = {name: hashes for name, hashes in inputs.items() if hashes}
    return outcome


def create_cell_class(settings: Settings, split: DataSplit, context: SweepContext) -> FunctionClass:
    inputs = CreationInputs(settings["seed"], split.x.shape[1])
    return create_class(settings, inputs, split.y, split.classes, context.modules)


def _run_estimator(
    cls: FunctionClass, cell: SweepCell, split: DataSplit, context: SweepContext
) -> tuple[Estimate, Settings]:
    """Return the estimate, and its fields for the record."""
    settings = cell.settings
    solver_settings = settings["solver"]
    optimizer = _get_optimizer(solver_settings["optimizer"], solver_settings["learning_rate"])
    solver = Ascent(optimizer, steps=solver_settings["steps"], restarts=solver_settings["restarts"])
    options = {name: settings[name] for name in ("draws", "delta", "rtol", "convention")}
    # Only a built-in ball shares draws: a user's class might contain one on other rows.
    if not (list_references(settings) or "loss" in settings or is_composite(settings["class"])):
        options["draw_root"] = context.unit_balls.bind_sample(cell.data_digest)
    estimate = estimate_complexity(
        settings["multipliers"],
        cls,
        densify_for_class(reshape_rows(settings["class"], split.x, context.modules), cls),
        settings["seed"],
        solver=solver,
        groups=split.groups,
        **options,
    )
    fields = {name: getattr(estimate, name) for name in _ESTIMATE_FIELDS}
    return estimate, fields | {"multipliers": estimate.kind, "description": cls.describe()}


@functools.cache
def _get_optimizer(name: str, learning_rate: float | None) -> optax.GradientTransformation | None:
    """The result is cached, since a new optimizer object causes a recompilation."""
    return None if name == "default" else getattr(optax, name)(learning_rate)


def _convert_measurements(measurements: object) -> Settings:
    def is_scalar(value: object) -> bool:
        return isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()

    if not (isinstance(measurements, Mapping) and all(map(is_scalar, measurements.values()))):
        raise TypeError(f"measure must return a dict of numbers, not {measurements!r:.80}")
    return {f"measure.{name}": float(value) for name, value in measurements.items()}


@functools.cache
def _get_versions() -> Settings:
    packages = ("radjax", "jax", "jaxlib", "numpy", "equinox", "optax")
    versions = {name: importlib.metadata.version(name) for name in packages}
    return versions | {"python": platform.python_version()}


def _describe_device() -> Settings:
    devices = jax.local_devices()
    return {
        "kind": devices[0].device_kind,
        "platform": devices[0].platform,
        "count": len(devices),
        "x64": bool(jax.dtypes.canonicalize_dtype(float) == np.float64),
    }
