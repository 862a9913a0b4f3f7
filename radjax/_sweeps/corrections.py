"""The results that each release corrected. A stored cell that may be affected is recomputed."""

import re
from collections.abc import Callable
from typing import NamedTuple

from .settings import Settings, get_nested, is_function_reference


class Correction(NamedTuple):
    release: str
    description: str  # completes "radjax RELEASE corrected ..."
    # Takes the record of a finished cell from an earlier release. It must be true if in doubt.
    is_affected: Callable[[Settings], bool]


def _is_model(record: Settings) -> bool:
    return get_nested(record, "settings.model") is not None


def _has_penalty(record: Settings) -> bool:
    return bool(get_nested(record, "settings.model.penalty"))


def _has_measure(record: Settings) -> bool:
    return bool(get_nested(record, "settings.measure"))


def _has_class_function(record: Settings) -> bool:
    return is_function_reference(get_nested(record, "settings.class.name"))


def _has_model_function(record: Settings) -> bool:
    return is_function_reference(get_nested(record, "settings.model.name"))


def _is_parametric(record: Settings) -> bool:
    return "Parametric" in str(get_nested(record, "result.description"))


def _has_agreement(record: Settings) -> bool:
    return get_nested(record, "result.agreement") is not None


def _is_enumerated(record: Settings) -> bool:
    return get_nested(record, "settings.draws") == "all"


def _is_signed_table(record: Settings) -> bool:
    is_signed = (
        get_nested(record, "settings.convention") == "mohri"
        or get_nested(record, "settings.multipliers") == "discrepancy"
    )
    return is_signed and get_nested(record, "settings.class.name") == "finite"


def _has_polynomial_underflow(record: Settings) -> bool:
    is_polynomial = "Polynomial" in str(get_nested(record, "result.description"))
    return is_polynomial and (get_nested(record, "result.value") or 0) < 1e-30


# A change in file parsing needs no entry: a cell's id includes the hash of the parsed values.
CORRECTIONS = (
    Correction("0.6.0", "the agreement between restarts of a network's search", _has_agreement),
    Correction(
        "0.7.0", "underflow in rj.bounds and in monitors, which a measure may call", _has_measure
    ),
    Correction("0.7.0", "underflow in penalties", _has_penalty),
    Correction("0.8.0", "certificates on repeated or dependent rows", _is_model),
    Correction(
        "0.8.0", "comparisons, monitors and expected(), which a measure may call", _has_measure
    ),
    Correction(
        "0.8.0",
        "arrays of gammas, offsets and shared buffers in a function's class",
        _has_class_function,
    ),
    Correction("0.8.0", "the rounding of enumerated intervals", _is_enumerated),
    Correction("0.8.0", "finite classes with a common offset", _is_signed_table),
    Correction("0.8.0", "underflow in polynomial kernels", _has_polynomial_underflow),
    Correction(
        "0.9.0", "the predictions of models with several sigmoid outputs", _has_model_function
    ),
    Correction(
        "0.9.0", "certificates for sigmoid outputs, which a measure may compute", _has_measure
    ),
    Correction(
        "0.11.0", "the upper bound of a model whose normalization overflows", _is_parametric
    ),
    Correction("0.12.0", "the constant factors in penalties", _has_penalty),
)


def find_correction(record: Settings) -> str | None:
    """Describe the first correction that affects a finished cell, or return None."""
    stored_release = _parse_release(get_nested(record, "versions.radjax"))
    for release, description, is_affected in CORRECTIONS:
        if stored_release < _parse_release(release) and is_affected(record):
            return f"radjax {release} corrected {description}"
    return None


def _parse_release(version: object) -> tuple[int, ...]:
    """A version that is missing or malformed precedes every release."""
    match = re.match(r"(\d+)\.(\d+)\.(\d+)", str(version))
    return tuple(map(int, match.groups())) if match else ()
