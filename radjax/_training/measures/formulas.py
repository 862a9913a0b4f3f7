"""The measures that need no pass over the rows, from the norms of a model's layers.

The formulas are those of Jiang et al. (2020), without their squares and their division by the row
count. Products are sums of logarithms, so the `log_` measures do not overflow.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..._models.representation import reduce_binary_scores
from ...bounds._networks import get_rounding_factor, get_underflow_allowance
from .array_library import DeviceArray, compute_row_norms, compute_total_norm
from .layers import Layer, LayerList, collect_layers, fold_dense_chain
from .path_norms import compute_log_chain_path_norm, compute_log_path_norm
from .steps import StepGraph

MARGIN_PERCENTILE = 10
# These also have the forms `log_NAME` and `log_NAME_over_margin`.
PRODUCTS = ("frobenius_norm", "spectral_norm", "path_norm", "l2_path_norm", "spectral_complexity")

type Measures = dict[str, Array]


class InitialWeights(NamedTuple):
    """What the distances need from the initial model: its parameters and its layers' weights."""

    parameters: list[DeviceArray]
    layer_weights: list[DeviceArray]


def list_layer_weights(graph: StepGraph) -> list[DeviceArray]:
    if chain := fold_dense_chain(graph):
        return [matrix for matrix, _ in chain]
    return [layer.weight for layer in collect_layers(graph).layers]


def subtract_parameters(
    parameters: list[DeviceArray], initial: InitialWeights
) -> list[DeviceArray]:
    shapes, initial_shapes = map(_list_shapes, (parameters, initial.parameters))
    if shapes != initial_shapes:
        pairs = zip([*shapes, None], [*initial_shapes, None], strict=False)
        shape, initial_shape = next(pair for pair in pairs if pair[0] != pair[1])
        raise ValueError(
            f"initial_model has a parameter of shape {initial_shape} where model has {shape}; "
            "pass a copy of the same model from before training"
        )
    return [array - start for array, start in zip(parameters, initial.parameters, strict=True)]


def _list_shapes(arrays: list[DeviceArray]) -> list[tuple[int, ...]]:
    return [tuple(array.shape) for array in arrays]


def compute_norms(
    graph: StepGraph,
    parameters: list[DeviceArray],
    initial: InitialWeights | None,
    has_spectral_norms: bool,
    is_classifier: bool,
) -> dict[str, DeviceArray]:
    """Return scalars, and vectors with one entry per layer. Only these leave the model's device."""
    xp = graph.library.xp
    norms = {"parameter_norm": compute_total_norm(parameters)}
    if initial is not None:
        norms["distance_from_init"] = compute_total_norm(subtract_parameters(parameters, initial))
    initial_weights = initial.layer_weights if initial else []
    if chain := fold_dense_chain(graph):
        if is_classifier:  # as in a `DenseNetwork`, two scores are replaced by their difference
            matrix, bias = chain.pop()
            chain.append((reduce_binary_scores(matrix.T).T, reduce_binary_scores(bias)))
            last = [reduce_binary_scores(start.T).T for start in initial_weights[-1:]]
            initial_weights = initial_weights[:-1] + last
        factors = LayerList([Layer.from_matrix(matrix) for matrix, _ in chain], [], False)
    else:
        factors = collect_layers(graph)
    for name, p in (("log_path_norm", 1), ("log_l2_path_norm", 2)):
        if chain:
            norms[name] = compute_log_chain_path_norm(chain, p)
        elif not factors.has_repeated_layer:
            norms[name] = compute_log_path_norm(graph, p)
    layers, weights = factors.layers, [layer.weight for layer in factors.layers]

    def add_layer_norms(suffix: str, weights: list[DeviceArray]) -> None:
        row_norms = list(map(compute_row_norms, weights))
        norms[f"frobenius{suffix}"] = xp.stack([compute_total_norm([rows]) for rows in row_norms])
        norms["row_norm_sums"] = xp.stack([rows.sum() for rows in row_norms])
        bounds = [layer.bound_norm for layer in layers if layer.bound_norm]
        if has_spectral_norms and len(bounds) == len(layers):
            pairs = zip(bounds, weights, strict=True)
            norms[f"spectral{suffix}"] = xp.stack([bound(weight) for bound, weight in pairs])

    if layers:
        norms["gains"] = xp.stack([graph.create_full(1, ()), *factors.gains])
        add_layer_norms("", weights)
    if layers and initial is not None:
        if _list_shapes(weights) == _list_shapes(initial_weights):
            pairs = zip(weights, initial_weights, strict=True)
            add_layer_norms("_distances", [weight - start for weight, start in pairs])
        else:  # the control flow of a PyTorch module selected other layers
            del norms["row_norm_sums"]
    return {name: value for name, value in norms.items() if value is not None}


def combine_norms(norms: Measures, parameter_count: int, margins: Array | None) -> Measures:
    """Return the measures, from the result of `compute_norms`."""
    like = norms["parameter_norm"]
    logs = {name: norms[f"log_{name}"] for name in PRODUCTS if f"log_{name}" in norms}
    measures = {
        name: norms[name] for name in ("parameter_norm", "distance_from_init") if name in norms
    }
    if "frobenius" in norms:
        layer_logs, layer_measures = _combine_layer_norms(norms)
        logs, measures = logs | layer_logs, measures | layer_measures
    log_rounding = math.log(get_rounding_factor(like))
    logs = {name: value + log_rounding * name.endswith("norm") for name, value in logs.items()}
    variants = {"": jnp.zeros_like(like)}
    margin = None
    if margins is not None:
        margin = _compute_margin_percentile(jnp.asarray(margins, like.dtype))
        variants["_over_margin"] = -jnp.log(jnp.maximum(margin, 0))
        measures["inverse_margin"] = jnp.where(margin > 0, 1 / margin, jnp.inf)
    for suffix, log_factor in variants.items():
        for name, log_value in logs.items():
            measures[f"log_{name}{suffix}"] = log_value + log_factor
            if name in PRODUCTS:
                measures[f"{name}{suffix}"] = jnp.exp(log_value + log_factor)
            if name in ("frobenius_norm", "spectral_norm"):
                depth = len(norms["frobenius"])
                root = jnp.exp(2 * (log_value + log_factor) / depth)
                measures[f"balanced_{name.removesuffix('_norm')}_sum{suffix}"] = depth * root
    is_finite = jnp.isfinite(like)
    measures = _replace_invalid_measures(measures, is_finite)
    if margin is not None:
        measures["margin_p10"] = margin
    count_dtype = jnp.int32 if parameter_count < 2**31 else like.dtype
    return measures | {"parameter_count": jnp.asarray(parameter_count, count_dtype)}


def _replace_invalid_measures(measures: Measures, is_finite: Array) -> Measures:
    """Every measure is infinite unless `is_finite`."""
    return {
        name: jnp.where(is_finite & ~jnp.isnan(value), value, jnp.inf)
        for name, value in measures.items()
    }


def _combine_layer_norms(norms: Measures) -> tuple[Measures, Measures]:
    """Return the logarithms of the products over the layers, and the sums over them."""
    allowance = get_underflow_allowance(norms["frobenius"])
    log_gain = jnp.log(norms["gains"] + allowance).sum()
    logs = {"frobenius_norm": jnp.log(norms["frobenius"] + allowance).sum() + log_gain}
    names = {
        "frobenius": "squared_frobenius_sum",
        "frobenius_distances": "squared_frobenius_distance_sum",
        "spectral_distances": "squared_spectral_distance_sum",
    }
    sums = {name: jnp.square(norms[key]).sum() for key, name in names.items() if key in norms}
    if "spectral" not in norms:
        return logs, sums
    log_spectral = jnp.log(norms["spectral"] + allowance)
    logs["spectral_norm"] = log_spectral.sum() + log_gain
    sums["stable_rank_sum"] = jnp.square(norms["frobenius"] / (norms["spectral"] + allowance)).sum()
    # Each is the product of the spectral norms, times an lp norm of the layers' ratios to theirs.
    for name, key, p in (
        ("spectral_complexity", "row_norm_sums", 2 / 3),
        ("spectral_frobenius", "frobenius", 2),
        ("spectral_frobenius_distance", "frobenius_distances", 2),
    ):
        if key in norms:
            log_ratios = jnp.log(norms[key]) - log_spectral
            logs[name] = logs["spectral_norm"] + jax.nn.logsumexp(p * log_ratios) / p
    return logs, sums


def _compute_margin_percentile(margins: Array) -> Array:
    """Interpolate linearly, as `np.percentile` does. A NaN margin counts as -inf."""
    position = (len(margins) - 1) * MARGIN_PERCENTILE / 100
    margins = jnp.where(jnp.isnan(margins), -jnp.inf, margins)
    smallest = -jax.lax.top_k(-margins, math.ceil(position) + 1)[0]
    lower, upper = smallest[math.floor(position)], smallest[-1]
    is_exact = jnp.isinf(lower) | (lower == upper)
    return jnp.where(is_exact, lower, lower + (position % 1) * (upper - lower))
