"""Expansion of a config into cells. All config errors are reported before any cell runs."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from .._io.selection import escape_control_characters
from . import axes
from .advice import translate_advice
from .classes import list_references
from .data import DataLoader
from .display_names import validate_display_names
from .errors import ErrorList, collect_errors
from .inputs import InputHasher, list_model_and_measure_references
from .schema import DataSettings, PresentationSettings, validate_settings
from .settings import (
    PRESENTATION_KEYS,
    SWEEP_SECTIONS,
    Settings,
    exclude_keys,
    get_nested,
    is_function_reference,
    is_within,
    list_operands,
)
from .sinks import SinkFactory, resolve_sinks
from .splits import DataRequest
from .user_code import UserModules
from .validation import CellValidator
lazy from .unit_balls import UnitBallCache

MAX_LISTED_ERRORS = 40
# Earlier releases had no such settings, so they are hashed only if they are true.
_OPTIONAL_FLAGS = ("unlabeled", "measures", "include_flatness")


class SweepCell(NamedTuple):
    """One estimate, or one model to train and certify.

    `id` is a hash of the settings, the sample and the user's source code. `outdated.py` checks
    the other inputs.
    """

    id: str
    settings: Settings
    request: DataRequest
    data_digest: str
    code_digests: dict[str, str]
    swept: Settings  # the cell's value of each swept key
    ablated_key: str | None


class SweepPlan(NamedTuple):
    manifest: Settings  # the contents of sweep.json
    cells: list[SweepCell]
    notes: list[str]
    sink_factories: list[SinkFactory]


class SweepContext:
    """The loaders and caches that the cells of one run share within one process."""

    def __init__(self, config_directory: Path) -> None:
        self.modules = UserModules(config_directory)
        self.loader = DataLoader(self.modules)
        self.input_hasher = InputHasher(self.modules)
        self.unit_balls = UnitBallCache()

    def get_code_digests(self, settings: Settings) -> dict[str, str]:
        """Return the source code hash of each function that a cell's settings name."""
        references = list_references(settings) + list_model_and_measure_references(settings)
        return {name: self.modules.load_function(name).digest for name in references}


def build_plan(config: Settings, context: SweepContext) -> SweepPlan:
    """Validate `config`, load its data and return its cells.

    Raises:
        ValueError: with one line for each error in the config.
    """
    errors: ErrorList = []
    presentation = PresentationSettings()
    with collect_errors(errors):
        raw_presentation = {key: config[key] for key in ("title", "plots") if key in config}
        presentation = validate_settings(PresentationSettings, raw_presentation)
    grid, ablations = axes.expand_axes(config, errors)
    swept_axes = grid | ablations
    display_names = {}
    with collect_errors(errors, "labels"):
        display_names = validate_display_names(config.get("labels", {}), swept_axes)
    sink_factories = []
    with collect_errors(errors, "log"):
        sink_factories = resolve_sinks(config.get("log"), context.modules)
    base = exclude_keys(config, *SWEEP_SECTIONS, *PRESENTATION_KEYS)
    variants = list(axes.iterate_changes(grid, ablations))

    validator = CellValidator(context.modules)
    raw_cells = [
        axes.apply_changes(base, changes, validator.has_setting, validator.errors)
        for changes, _ in variants
    ]
    validated_cells = list(filter(None, map(validator.validate_cell, raw_cells)))
    data_digests, notes = validator.load_samples(context.loader)
    errors += axes.find_unused_settings(base, grid, raw_cells)
    errors += [_annotate_error(*error, config, swept_axes) for error in validator.errors]
    if errors:
        raise ValueError(_format_errors(errors))

    cells = []
    base_cell_id = None
    for (changes, ablated_key), (settings, request) in zip(variants, validated_cells, strict=True):
        digests = data_digests[request], context.get_code_digests(settings)
        cell_id = _compute_cell_id(settings, *digests)
        # Each grid point is followed by its ablations. One that changes nothing is dropped.
        if ablated_key is None:
            base_cell_id = cell_id
        elif cell_id == base_cell_id:
            continue
        swept = {key: axes.get_swept_value(key, changes, base, settings) for key in swept_axes}
        cells.append(SweepCell(cell_id, settings, request, *digests, swept, ablated_key))
    stored_config = {key: value for key, value in config.items() if value != {}}
    entries = [{"id": cell.id, "swept": cell.swept, "ablated": cell.ablated_key} for cell in cells]
    manifest = {"config": stored_config, **presentation.model_dump(), "cells": entries}
    if display_names:  # optional, so that the manifest of a config without them does not change
        manifest["labels"] = display_names
    return SweepPlan(manifest, cells, notes, sink_factories)


def _compute_cell_id(settings: Settings, data_digest: str, code_digests: dict[str, str]) -> str:
    """Stored cells are found by this hash, so its input must stay the same between releases."""
    kind = "class" if "class" in settings else "model"
    subject = _get_hashed_subject(settings[kind])
    # A user's function may distinguish 1 from 1.0, as scikit-learn does.
    is_user_code = is_function_reference(subject["name"]) or list_references(settings)
    exact_subject = json.dumps(subject, sort_keys=True) if is_user_code else None
    unset_flags = [flag for flag in _OPTIONAL_FLAGS if not settings.get(flag)]
    hashed_settings = exclude_keys(settings, "data", *unset_flags) | {kind: subject}
    contents = [hashed_settings, exact_subject, data_digest, code_digests]
    return hashlib.sha256(axes.serialize_canonically(contents).encode()).hexdigest()[:24]


def _get_hashed_subject(subject: Settings) -> Settings:
    if operands := list_operands(subject):
        # The order of the operands matters, and their names do not.
        hashed_operands = list(map(_get_hashed_subject, operands.values()))
        return exclude_keys(subject, "operand") | {"operands": hashed_operands}
    if subject["name"] == "learner":
        return exclude_keys(subject, "n_jobs")  # it changes no value
    if subject["name"] in ("linear", "mlp") and subject.get("output_count") == 1:
        return exclude_keys(subject, "output_count")  # earlier releases had no such setting
    return subject


def _annotate_error(
    key: str, message: str, config: Settings, swept_axes: axes.Axes
) -> tuple[str, str]:
    """Prefix a swept key with its section, and add any hint that the config suggests."""
    group, _, setting = key.rpartition(".")
    if is_within(key, "class"):  # no other message comes from the library's Python API
        message = translate_advice(message, {})
    is_unknown_data_key = group == "data" and setting not in DataSettings.model_fields
    has_data_hint = is_unknown_data_key and is_function_reference(get_nested(config, "data.name"))
    if has_data_hint:
        message += ". Your function's arguments go under data.arguments"
    for section in SWEEP_SECTIONS:
        if any(is_within(key, axis) for axis in config[section]):
            return f"{section}.{key}", message
    if f"{group}.name" in swept_axes and setting != "name" and group != "data":
        message += f". If the settings differ, sweep {group} as a whole, not {group}.name"
    elif isinstance(get_nested(config, key), list) and not has_data_hint:
        message += f". To sweep it, write it under grid, as {key}"
    return key, message


def _format_errors(errors: ErrorList) -> str:
    errors = list(dict.fromkeys(errors))
    count = len(errors)
    text = f"the config has {count:,} {'errors' if count > 1 else 'error'}:"
    for key, message in errors[:MAX_LISTED_ERRORS]:
        text += f"\n  {key}: {message}" if key else f"\n  {message}"
    if count > MAX_LISTED_ERRORS:
        text += f"\n  and {count - MAX_LISTED_ERRORS:,} more"
    return "\n".join(map(escape_control_characters, text.split("\n")))
