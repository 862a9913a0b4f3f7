"""Identification of a model's activation function from its values."""

import numpy as np

from ..bounds._activations import ACTIVATIONS

UNKNOWN_ACTIVATION_MESSAGE = f"an activation is not one of {', '.join(ACTIVATIONS)}"

_POSITIVE_POINTS = np.concatenate(
    [np.geomspace(1e-6, 0.04, 20), np.linspace(0.05, 20, 400), np.geomspace(21, 1e30, 80)]
)
PROBE_POINTS = np.concatenate([-_POSITIVE_POINTS[::-1], [0], _POSITIVE_POINTS])


def is_same_curve(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two functions' values agree, up to constants rounded to float32."""
    return np.allclose(first, second, rtol=1e-6, atol=1e-6)


def identify_activation(values: np.ndarray, points: np.ndarray = PROBE_POINTS) -> str | None:
    """Return the name of the activation that takes `values` at `points`, if there is one."""
    for name, activation in ACTIVATIONS.items():
        if is_same_curve(values, activation(points)):
            return name
    return None
