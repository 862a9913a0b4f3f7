"""The classes that contain a model, and the Rademacher complexity of their losses.

A class is a ball of models with a radius and a limit on the intercept, which is measured from the
center of the labels' range. The rest of the class has a code length. Each `ComplexityTerms` here
has the rates of the losses, for a loss with the Lipschitz constant L = 1:

* For one output, they are those of the models, by contraction without an absolute value.
* For K outputs in a Hilbert ball, comparing signs with Gaussians and the Sudakov-Fernique
  inequality give the factor sqrt(pi K / 2).
* For K outputs that are each in one class, Maurer's (2016) vector contraction gives sqrt(2) K times
  that class's rate. A regression loss is a mean of K losses with the constant sqrt(K) L, so
  contraction for each output gives sqrt(K).
"""

import math

import numpy as np

from ..._core.types import AnyArray, Numeric
from ..._losses.base import AbstractLoss
from ..._losses.classification import ClassificationLoss
from ..._losses.regression import RegressionLoss
from ..._models.dense_network import DenseNetwork
from ..._models.forest import Forest
from ..._models.kernel_machine import KernelMachine
from ...bounds import _rates as rates
from ...bounds._networks import bound_euclidean_norm, get_rounding_factor
from ..theorems.counting import bound_tree_class
from ..theorems.input_norms import InputNorms
from ..theorems.margins import ComplexityTerms
from ..theorems.networks import CenteredNetwork, has_homogeneous_activations
from ..theorems.priors import count_natural_bits
from . import weights
from .inputs import (
    LINEAR_KERNEL_BITS,
    LossInputs,
    count_output_bits,
    get_output_center,
)


def _bound_hilbert_ball(
    norm: Numeric, biases: AnyArray, rms_row_norm: Numeric, bits: float, n: int
) -> ComplexityTerms:
    rate, bias_rate = rates.bound_l2_ball(n, n), rates.bound_bias(n)
    if len(biases) > 1:
        rate = bias_rate = rate * math.sqrt(math.pi * len(biases) / 2)
    return ComplexityTerms(norm, rate * rms_row_norm, bits, bound_euclidean_norm(biases), bias_rate)


def bound_linear_class(
    model: DenseNetwork, loss: AbstractLoss, rms_row_norm: Numeric, n: int
) -> ComplexityTerms:
    """One more bit separates this class from that of `_bound_free_intercept_class`."""
    bits = LINEAR_KERNEL_BITS + 1 + count_output_bits(model)
    biases = model.biases[0] - get_output_center(loss)
    return _bound_hilbert_ball(
        bound_euclidean_norm(model.weights[0]), biases, rms_row_norm, bits, n
    )


def _bound_free_intercept_class(inputs: LossInputs, model: DenseNetwork) -> ComplexityTerms:
    """Bound the linear models with weights of norm B and any intercepts, clipped to a length D.

    The complexity is that on the sample, so the models may be written around any point c. Let r be
    the largest |x - c|. An output whose value at c is more than D / 2 + r |w| from the center of
    the range is clipped to one end on all rows, so larger values add no function.
    """
    assert isinstance(inputs.loss, RegressionLoss)
    squares = inputs.centered_rows.squared_norms
    rms_row_norm = np.sqrt(inputs.units.compute_mean(squares))
    terms = bound_linear_class(model, inputs.loss, rms_row_norm, inputs.units.count)
    return terms._replace(
        rate=terms.rate + np.sqrt(squares.max()) * terms.bias_rate,
        bias=math.sqrt(model.output_count) * np.ptp(inputs.loss.target_range) / 2,
    )


def _scale_rates(terms: ComplexityTerms, loss: AbstractLoss, count: int) -> ComplexityTerms:
    """From the rates of each of `count` outputs to those of the losses."""
    if count == 1:
        return terms
    factor = math.sqrt(count) if isinstance(loss, RegressionLoss) else math.sqrt(2) * count
    return terms._replace(rate=terms.rate * factor, bias_rate=terms.bias_rate * factor)


def bound_network_classes(
    model: DenseNetwork, loss: AbstractLoss, input_norms: InputNorms
) -> dict[str, ComplexityTerms]:
    """Return the classes of `theorems.networks`, without the factor of a multiclass margin."""
    biases = *model.biases[:-1], model.biases[-1] - get_output_center(loss)
    network = CenteredNetwork.from_model(
        DenseNetwork(model.weights, biases, model.activations),
        input_norms,
        raw_outputs=not isinstance(loss, ClassificationLoss),
    )._replace(bounds_margins=False)
    if has_homogeneous_activations(model):
        classes = {
            weights.L1_PATH_NORM: network.bound_l1_path_class(),
            weights.L2_PATH_NORM: network.bound_l2_class(),
        }
    else:
        classes = {weights.UNIT_NORM: network.bound_unit_norm_class(round_to_grids=True)}
    count = model.output_count
    return {
        name: _scale_rates(terms, loss, count)._replace(bits=terms.bits + count_output_bits(model))
        for name, terms in classes.items()
    }


def _bound_forest_class(inputs: LossInputs, forest: Forest) -> ComplexityTerms:
    """A tree minus its midrange is half its range times a mixture of trees with leaves of +-1."""
    midranges, half_ranges = forest.compute_tree_ranges()
    split_count = max(forest.max_leaf_count - 1, 1)
    n = inputs.units.count
    terms = ComplexityTerms(
        half_ranges.sum(0).max(),
        bound_tree_class(split_count, inputs.x.shape[1], 2, n),
        count_natural_bits(split_count - 1) + count_output_bits(forest),
        abs(midranges.sum(0) - get_output_center(inputs.loss)).max(),
        rates.bound_bias(n),
    )
    return _scale_rates(terms, inputs.loss, forest.output_count)


def list_classes(inputs: LossInputs) -> list[tuple[str, ComplexityTerms]]:
    """Return the classes that contain the model, each with the name of its theorem."""
    model, loss, units = inputs.representation, inputs.loss, inputs.units
    if isinstance(model, Forest):
        if model.branches.categorical is not None:  # only threshold splits are counted
            return []
        return [(weights.TREE_COMPLEXITY, _bound_forest_class(inputs, model))]
    if isinstance(model, KernelMachine):
        norm, diagonal, bits = inputs.kernel
        biases = model.biases - get_output_center(loss)
        rms_row_norm = np.sqrt(units.compute_mean(diagonal))
        bits += count_output_bits(model)
        balls = [_bound_hilbert_ball(norm, biases, rms_row_norm, bits, units.count)]
    elif isinstance(model, DenseNetwork) and model.is_linear:
        center, squares, mean_offset = inputs.centered_rows
        mean_square = units.compute_mean(squares) + center @ center
        mean_square = get_rounding_factor(center) * mean_square + 2 * center @ mean_offset
        balls = [bound_linear_class(model, loss, np.sqrt(mean_square), units.count)]
        if isinstance(loss, RegressionLoss):
            balls.append(_bound_free_intercept_class(inputs, model))
    else:
        assert isinstance(model, DenseNetwork)
        return list(
            bound_network_classes(model, loss, InputNorms.from_units(inputs.x, units)).items()
        )
    return [(weights.HILBERT_COMPLEXITY, ball) for ball in balls]
