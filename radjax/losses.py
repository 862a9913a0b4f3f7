"""Bounded losses, each with its range and its Lipschitz constant, for `rj.loss_class`.

A loss is called on one row, as `loss(prediction, label)`. For classification, a vector of scores
goes with a class index, and a single score with a label that is positive for one class and 0 or -1
for the other. For regression, the prediction is clipped to `target_range`, and a vector of
predictions gives the mean of its entries' losses.
"""

from ._losses.base import Loss
from ._losses.classification import CostMatrix, CrossEntropy, Ramp, ZeroOne
from ._losses.regression import Absolute, Huber, Pinball, Squared

__all__ = [
    "Absolute",
    "CostMatrix",
    "CrossEntropy",
    "Huber",
    "Loss",
    "Pinball",
    "Ramp",
    "Squared",
    "ZeroOne",
]
