"""Extreme arguments of `rj.bounds` give a valid number, or an error that names the argument."""

import functools
import itertools
import math

import jax
import numpy as np
import pytest

import radjax as rj

MARGINS = np.array([0.5, 1, -0.2, 0.9])
CONFIDENCE_OPTIONS = {"delta": 0.05, "bits": 1.0, "self_bounding": True}
NUMBER_OPTIONS = {"n": 100, "convention": "bartlett"}
MARGIN_OPTIONS = {"margins": MARGINS, "margin": 0.5, **CONFIDENCE_OPTIONS}
CLASS_OPTIONS = {"complexity": 0.1, "convention": "bartlett", **MARGIN_OPTIONS}
NETWORK_OPTIONS = {
    "linear_complexity": 0.1,
    "convention": "bartlett",
    "activation": "relu",
    **MARGIN_OPTIONS,
}
VALID_ARGUMENTS = {
    "classification": {
        "training_error": 0.1,
        "complexity": 0.1,
        **NUMBER_OPTIONS,
        **CONFIDENCE_OPTIONS,
    },
    "classification_by_discrepancy": {
        "training_error": 0.1,
        "discrepancy": 0.1,
        "bits": 1,
        **NUMBER_OPTIONS,
    },
    "compute_expected_kernel_bound": {"radius": 1, "mean_diagonal": 1, "n": 10},
    "compute_bousquet_bound": {
        "mean_cost": 0.1,
        "complexity": 0.1,
        "sample_variance": 0.01,
        "delta": 0.05,
        "bits": 1,
        **NUMBER_OPTIONS,
    },
    "discrepancy_from_rademacher": {"rademacher": 0.1, "magnitude": 1, **NUMBER_OPTIONS},
    "dominating_cost": {
        "mean_cost": 0.1,
        "complexity": 0.1,
        **NUMBER_OPTIONS,
        **CONFIDENCE_OPTIONS,
    },
    "empirical_vc_dimension": {"labels": np.eye(3)},
    "empirical_vc_entropy": {"labels": np.eye(3)},
    "frobenius_margin": {"norms": np.ones(2), "trace": 4, **MARGIN_OPTIONS},
    "gaussian_from_rademacher": {"rademacher": 0.1, **NUMBER_OPTIONS},
    "holdout": {"errors": 1, "n": 10, "delta": 0.05},
    "holdout_betting": {"losses": np.full(2, 0.4), "delta": 0.05},
    "kernel_margin": {"radius": 1, "trace": 4, "bias": 1, "classes": 3, **MARGIN_OPTIONS},
    "kl_inverse": {"mean": 0.1, "budget": 0.1},
    "leaf_weighted_tree": {
        "correct_fractions": np.full(2, 0.4),
        "complexity": 0.1,
        "depth": 2,
        **NUMBER_OPTIONS,
        **CONFIDENCE_OPTIONS,
    },
    "margin": CLASS_OPTIONS,
    "massart": {"count": 5, "n": 10, "magnitude": 1},
    "multiclass_margin": CLASS_OPTIONS,
    "network_margin": {"radii": np.ones(2), "biases": 0.1, **NETWORK_OPTIONS},
    "occam": {"weight": 0.5, "delta": 0.05, "n": 10},
    "occam_binomial": {"errors": 1, "n": 10, "bits": 3},
    "occam_kl": {"mean_loss": 0.1, "n": 10, "bits": 3},
    "pac_bayes_margin": {"leads": MARGINS, "norm": 1, "slack": 1, "bits": 1},
    "path_norm_margin": {
        "path_norm": 1,
        "depth": 2,
        "longest_column": 2,
        "features": 3,
        **MARGIN_OPTIONS,
    },
    "rademacher_from_discrepancy": {"discrepancy": 0.1, "magnitude": 1, **NUMBER_OPTIONS},
    "rademacher_from_gaussian": {"gaussian": 0.1, "convention": "bartlett"},
    "regression": {
        "mean_loss": 0,
        "complexity": 0.1,
        "largest_loss": 1,
        "lipschitz": 1,
        **NUMBER_OPTIONS,
        **CONFIDENCE_OPTIONS,
    },
    "sauer": {"dimension": 2, "n": 10},
    "two_layer_margin": {"output_radius": 1, "bias": 0.1, **NETWORK_OPTIONS},
    "vc_dimension": {"dimension": 2, "n": 10},
    "vc_entropy": {"entropy": 2, "n": 10},
    "voting_margin": CLASS_OPTIONS,
}


def list_extreme_values(value):
    if isinstance(value, np.ndarray):
        return [
            value[:1],
            0 * value,
            value > 0,
            value.astype(np.float16),
            1e25 * value,
            1e-25 * value,
        ]
    return [0, 1, 5e-324, 1e308, math.inf]


@pytest.mark.parametrize("name", [name for name in rj.bounds.__all__ if name != "Bound"])
def test_theorem_returns_a_number_or_names_the_invalid_argument(name):
    theorem = functools.partial(getattr(rj.bounds, name), **VALID_ARGUMENTS[name])
    numbers = {
        key: value
        for key, value in VALID_ARGUMENTS[name].items()
        if not isinstance(value, str | bool)
    }

    def is_accepted(**changes):
        try:
            result = theorem(**changes)
        except (TypeError, ValueError) as error:
            assert any(
                word in str(error) for word in (*VALID_ARGUMENTS[name], "radii", "complexity")
            )
            return False
        assert result >= 0 and not np.isnan(list(getattr(result, "terms", {}).values())).any()
        return True

    for key, value in numbers.items():
        assert not is_accepted(**{key: value * np.nan}) and not is_accepted(
            **{key: None if key == "n" else "1"}
        )
        assert isinstance(value, np.ndarray) or not is_accepted(**{key: -1})
    accepted = [
        [(key, extreme) for extreme in list_extreme_values(value) if is_accepted(**{key: extreme})]
        for key, value in numbers.items()
    ]
    for firsts, seconds in itertools.combinations(accepted, 2):
        for pair in itertools.product(firsts, seconds):
            is_accepted(**dict(pair))


def test_norm_products_do_not_underflow():
    for name, key in [("frobenius_margin", "norms"), ("network_margin", "radii")]:
        arguments = VALID_ARGUMENTS[name] | ({"biases": 0} if key == "radii" else {})
        expected, actual = (
            getattr(rj.bounds, name)(**arguments | {key: [1 / scale] * 14 + [scale] * 14})
            for scale in (1, 1e25)
        )
        assert actual >= expected


def test_theorems_reject_traced_arguments():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(rj.bounds.kl_inverse)(0.1, 0.1)
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(rj.bounds.empirical_vc_entropy)(np.arange(200) % 2)
