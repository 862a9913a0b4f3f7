"""Conversion of the text arguments of `radjax estimate` to Python values."""

import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path

lazy import numpy as np

from .._sweeps.config import parse_assignment
from .._sweeps.registry import construct_object
from .._sweeps.settings import (
    Settings,
    get_nested,
    normalize_key,
    normalize_settings,
    remove_nested,
    set_nested,
)
lazy from .._classes.base import FunctionClass
lazy from .._io.matrices import densify_matrix
lazy from .._io.sample import FileSample
lazy from .._solvers.ascent import Ascent
lazy from .._sweeps import classes
lazy from .._sweeps.components import CreationInputs
lazy from .._sweeps.sources import compute_moments
lazy from .._sweeps.user_code import UserModules

ESTIMATE_OPTIONS = ("draws", "rtol", "delta", "convention", "seed", "estimator")


def parse_scalar(text: str) -> float | str:
    """Return `text` as an int or a float if possible, and otherwise in lower case."""
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(text)
    return text.lower()


def split_commas(arguments: Iterable[str] | None) -> list[str]:
    """Return the items of a repeatable option whose values are comma-separated lists."""
    return [item for argument in arguments or () for item in argument.split(",")]


def parse_numbers(option: str, arguments: Iterable[str] | None) -> list[float]:
    """Return the finite numbers of a repeatable option."""
    numbers = []
    for text in split_commas(arguments):
        number = parse_scalar(text.replace("−", "-"))
        if isinstance(number, str) or not abs(number) <= sys.float_info.max:
            raise ValueError(
                f"{option} takes finite numbers, as in {option}=-99.99,-999, not {text!r}"
            )
        numbers.append(float(number))
    return numbers


def parse_class_settings(assignments: Iterable[str]) -> Settings:
    """Convert `["kernel.gamma=0.1"]` to `{"kernel": {"gamma": 0.1}}`. A tuple is a list."""
    settings: Settings = {}
    for text in assignments:
        key, value = parse_assignment(text.replace("(", "[").replace(")", "]"))
        if isinstance(value, str) and not isinstance(number := parse_scalar(value), str):
            value = number  # "inf" is a string in YAML
        if normalize_key(key) == "constraint" and isinstance(value, str):
            key = "constraint.name"
        settings = set_nested(settings, key, value, overwrite=False, prefix="class.")
    return settings


def standardize_sample(sample: FileSample) -> FileSample:
    cause = "--standardise subtracts the column means, which makes sparse data dense"
    x = densify_matrix(sample.values, cause)
    mean, deviation = compute_moments(x)
    return sample._replace(values=(x - mean) / deviation)


def build_problem(
    class_name: str, loss_name: str | None, settings: Settings, sample: FileSample, seed: int
) -> tuple[FunctionClass, np.ndarray, Ascent]:
    """Return the class, its rows and the solver. Modules are found in the working directory."""
    modules = UserModules(Path.cwd())
    class_group = settings | {"name": class_name}
    groups = {}
    for key in ("solver", "loss"):
        value = get_nested(class_group, key)
        # `solver=liblinear` and `loss=hinge` may be the parameters of a user's estimator.
        is_group = isinstance(value, dict)
        if value is not None and (
            is_group or not classes.has_setting("class", class_group, key, modules)
        ):
            groups[key] = value
            class_group = remove_nested(class_group, key)
    solver_settings = groups.pop("solver", {})
    if not isinstance(solver_settings, dict):
        raise ValueError(
            f"solver must be a group of settings, not {solver_settings!r}; "
            "write --set solver.KEY=VALUE"
        )
    if get_nested(settings, "name") is not None:
        raise ValueError(f"--set name repeats --class {class_name}; omit it")
    for key in ESTIMATE_OPTIONS:
        value = get_nested(class_group, key)
        if value is not None and not classes.has_setting("class", class_group, key, modules):
            raise ValueError(f"--set takes the settings of the class; write --{key} {value}")
    cell = {"class": classes.resolve_class(class_group, modules).settings}
    solver, _ = construct_object(Ascent, "the solver", normalize_settings(solver_settings))
    if loss_name is not None:
        loss_settings = set_nested({}, "loss", groups.get("loss", {}))
        groups = set_nested(loss_settings, "loss", loss_name, overwrite=False)
    labels = None
    if "loss" in groups:
        cell["loss"] = _resolve_loss(groups["loss"], modules)
        if sample.labels is None:
            raise ValueError("a loss needs labels; pass --label COLUMN")
        labels = np.unique(sample.labels)
    inputs = CreationInputs(seed, sample.values.shape[1])
    function_class = classes.create_class(cell, inputs, sample.labels, labels, modules)
    return function_class, classes.reshape_rows(cell["class"], sample.values, modules), solver


def _resolve_loss(group: object, modules: UserModules) -> Settings:
    if isinstance(group, dict) and get_nested(group, "name") is None:
        raise ValueError(f"--set loss.{next(iter(group), 'KEY')} requires --loss NAME")
    return classes.resolve_loss(group, modules).settings
