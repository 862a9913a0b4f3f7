"""Helpers for simulations of the coverage of confidence intervals."""

import math

import numpy as np

# Few enough rows to enumerate every sign vector.
SMALL_SAMPLE = np.random.default_rng(1).normal(size=(12, 3)) + [0, 0, 2]


def compute_max_miss_count(trial_count, delta):
    """Return the binomial mean plus three standard deviations."""
    return trial_count * delta + 3 * math.sqrt(trial_count * delta * (1 - delta))


def count_misses(intervals, expected):
    return sum(not lower <= expected <= upper for lower, upper in intervals)
