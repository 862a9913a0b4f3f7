"""Occam bounds from the length of a model's description."""

import math

import numpy as np

from ... import bounds
from ...bounds._tails import compute_kl_upper_limit
from ..candidate import Candidate
from ..compression.objective import CompressionObjective
from ..compression.quantization_boxes import describe_model
from .inputs import CertificationInputs, ComplexityProvider


def build_compression_objective(
    inputs: CertificationInputs, log_inverse_delta: float
) -> CompressionObjective:
    return CompressionObjective(
        inputs.n, inputs.feature_count, inputs.class_count, log_inverse_delta
    )


def is_compressed(inputs: CertificationInputs) -> bool:
    return inputs.code_length is not None


def bound_by_code_length(
    inputs: CertificationInputs, log_inverse_delta: float, provider: ComplexityProvider
) -> Candidate:
    """Apply the Occam bound to a model that was decoded from `inputs.code_length` bits."""
    assert inputs.code_length is not None
    error_total = inputs.units.compute_total(inputs.sample.is_error)
    return _apply_occam_bound(inputs, inputs.code_length, error_total, log_inverse_delta)


def bound_by_description(
    inputs: CertificationInputs, log_inverse_delta: float, provider: ComplexityProvider
) -> Candidate:
    """Apply the Occam bound to the best quantization box that contains the model."""
    objective = build_compression_objective(inputs, log_inverse_delta)
    bits, possible_error_total = describe_model(
        inputs.sample, inputs.units, objective, np.random.default_rng(inputs.key)
    )
    return _apply_occam_bound(inputs, bits, possible_error_total, log_inverse_delta)


def _apply_occam_bound(
    inputs: CertificationInputs, bits: int, loss_total: float, log_inverse_delta: float
) -> Candidate:
    """Bound a loss that dominates the error, from its sum over the units.

    That sum is binomial only for single rows. Groups have the kl bound.
    """
    n = inputs.n
    delta = math.exp(-log_inverse_delta)
    if inputs.units.weights is None:
        bound = bounds.occam_binomial(int(loss_total), n, bits=bits, delta=delta)
    else:
        bound = bounds.occam_kl(loss_total / n, n, bits=bits, delta=delta)
    error = inputs.units.compute_total(inputs.sample.is_error) / n
    (_, mean_loss), *later_terms = bound.terms.items()
    rounding = max(mean_loss - error, 0)
    terms = {"training error": min(error, mean_loss)}
    if rounding:
        terms["rounding"] = rounding
    terms.update(later_terms)
    nats = math.log(2) * bits + log_inverse_delta

    def extrapolate(multiples: np.ndarray) -> np.ndarray:
        """More rows would justify a finer quantization, and so a smaller rounding term."""
        return compute_kl_upper_limit(error + rounding / np.sqrt(multiples), nats / (n * multiples))

    return Candidate(bounds.Bound(terms), f"{bits:,} bits", extrapolate)
