"""A finite population, over which any model's true risk is a finite sum."""

import functools
from typing import Any, NamedTuple

import numpy as np

POINT_COUNT = 2000
LOW_NOISE, PURE_NOISE = 0.05, 1.0  # the fraction of labels that are replaced at random


class Population(NamedTuple):
    x: np.ndarray
    label_probabilities: np.ndarray  # (points, classes)

    @classmethod
    @functools.cache
    def create(cls, feature_count: int, class_count: int, noise: float) -> Population:
        """Create one Gaussian cluster per class, with a fraction `noise` of random labels."""
        generator = np.random.default_rng(0)
        labels = generator.integers(class_count, size=POINT_COUNT)
        x = generator.standard_normal((POINT_COUNT, feature_count))
        x += 4 * np.eye(class_count, feature_count)[labels]
        x -= 2 * np.eye(1, feature_count)
        return cls(x / 4, noise / class_count + (1 - noise) * np.eye(class_count)[labels])

    def draw_indices(
        self, row_count: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the point indices and the labels of an i.i.d. sample."""
        indices = generator.integers(POINT_COUNT, size=row_count)
        thresholds = self.label_probabilities[indices].cumsum(1)[:, :-1]
        return indices, (generator.random((row_count, 1)) > thresholds).sum(1)

    def draw_sample(
        self, row_count: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the labels of an i.i.d. sample."""
        indices, y = self.draw_indices(row_count, generator)
        return self.x[indices], y

    def compute_risk(self, predictions: np.ndarray) -> Any:
        """The error rate of `predictions` at all points; one per column if they are a matrix."""
        table = np.reshape(predictions, (POINT_COUNT, -1)).astype(int)
        return np.squeeze(1 - np.take_along_axis(self.label_probabilities, table, 1).mean(0))
