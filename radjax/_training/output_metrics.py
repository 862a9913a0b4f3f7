"""The metrics that follow from a model's outputs and the complexity of a class that contains it."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._certificates.loss_inputs.outputs import PROBABILITY_ATOL
from .._certificates.theorems.margins import ComplexityTerms, optimize_margin_bound
from .._certificates.theorems.priors import count_signed_bits
from .._dependence.units import Units
from .graph_bound import GraphClass
from .margin_metrics import Metrics, compute_typical_margin, convert_to_metrics

# The fraction of delta for the margin bound of the model graph.
GRAPH_DELTA_WEIGHT = 0.05


class OutputKind(NamedTuple):
    """What a classifier's outputs may be. If both are possible, a row gets its worse result."""

    may_be_scores: Array
    may_be_probabilities: Array

    @classmethod
    def from_outputs(cls, outputs: Array, has_final_sigmoid: bool) -> OutputKind:
        """Use the training rows' outputs. A single logit can also be in [0, 1] on all of them."""
        is_in_range = ((outputs >= 0) & (outputs <= 1)).all()
        if outputs.shape[1] == 1:
            return cls(jnp.array(not has_final_sigmoid), is_in_range | has_final_sigmoid)
        is_probability = is_in_range & (abs(outputs.sum(1) - 1).max() <= PROBABILITY_ATOL)
        return cls(~is_probability, is_probability)


def compute_output_margins(outputs: Array, class_indices: Array, kind: OutputKind) -> Array:
    """Return each row's output for its label minus its largest other one, or -inf if undefined."""
    if outputs.shape[1] == 1:
        above = jnp.where(kind.may_be_probabilities, outputs - 0.5, outputs)
        below = jnp.where(kind.may_be_scores, -outputs, 0.5 - outputs)
        margins = jnp.where(class_indices == 1, above[:, 0], below[:, 0])
    else:
        is_label = class_indices[:, None] == jnp.arange(outputs.shape[1])[None]
        others = jnp.where(is_label, -jnp.inf, outputs).max(1)
        margins = jnp.where(is_label, outputs, 0).sum(1) - others
    is_defined = (class_indices >= 0) & ~jnp.isnan(outputs).any(1) & ~jnp.isnan(margins)
    return jnp.where(is_defined, margins, -jnp.inf)


def compute_graph_metrics(
    margins: Array, units: Units, graph_class: GraphClass, log_inverse_delta: Any
) -> Metrics:
    """Apply the margin bound to `graph_class`.

    The class is not closed under scaling, so its prior is separate from that of the margin. The
    margin's grid is scaled by a power of two near the complexity, whose exponent is coded too. Two
    more bits code the `OutputKind` of a single output.
    """
    margins = units.select_rows(margins)
    complexity = graph_class.margin_complexity.astype(margins.dtype)
    exponent = jnp.clip(jnp.floor(jnp.log2(complexity)), -100, 100)
    bits = graph_class.bits.astype(margins.dtype) + count_signed_bits(exponent) + 2
    scale = jnp.exp2(exponent)
    result = optimize_margin_bound(
        margins,
        units,
        ComplexityTerms(scale, complexity / scale, bits),
        log_inverse_delta - math.log(GRAPH_DELTA_WEIGHT),
        compute_typical_margin(margins),
    )
    return convert_to_metrics(result, margins.dtype)
