"""A serial loop over the draws. It takes (draws, n) signs, and returns values scaled by 2/n."""

import numpy as np
from sklearn.base import clone


def compute_learner(estimator, x, signs):
    return np.array([2 * abs(np.mean(s * clone(estimator).fit(x, s).predict(x))) for s in signs])
