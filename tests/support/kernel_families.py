"""Float64 oracles for suprema over kernels, and the inspection of their traced programs."""

import math

import jax.numpy as jnp
import numpy as np
from jax.extend.core import subjaxprs
from scipy.optimize import minimize


def compute_log_rbf(log_gamma, a, b):
    """The cap keeps the gradient finite on rows whose squared distance overflows."""
    return jnp.exp(-(jnp.exp(log_gamma) * jnp.square(a - b).clip(max=1e30)).sum())


def compute_roots(grams, multipliers):
    """Return each draw's largest sqrt(s'Ks) over `grams`."""
    forms = ((multipliers @ np.asarray(grams, np.float64)) * multipliers).sum(-1)
    return np.sqrt(forms.max(0).clip(0))


def build_box_grams(x, low, high, grid_size):
    """Return the RBF Gram matrices on a grid of per-feature gammas that includes the corners."""
    low, high = (np.broadcast_to(limit, x.shape[1:]) for limit in (low, high))
    axes = [
        [first, *np.geomspace(max(first, 1e-4 * last), last, grid_size)[bool(first) :]]
        for first, last in zip(low, high, strict=True)
    ]
    gammas = np.stack(np.meshgrid(*axes), -1).reshape(-1, x.shape[1])
    return np.exp(-np.square(x[:, None] - x) @ gammas.T).T


def search_box(x, low, high, multipliers, start_count=32):
    """Return each draw's best sqrt(s'Ks) from L-BFGS-B in ln gamma, with random starts."""
    squares = np.square(x[:, None] - x).reshape(-1, x.shape[1])
    limits = np.log([low, high])
    starts = np.random.default_rng(0).uniform(*limits, (start_count, x.shape[1]))

    def compute_loss(point, products):
        terms = products * np.exp(-squares @ np.exp(point))
        return -terms.sum(), np.exp(point) * (terms @ squares)

    def search_draw(draw):
        options = {"args": np.outer(draw, draw).ravel(), "bounds": [limits] * x.shape[1]}
        return max(-minimize(compute_loss, start, jac=True, **options).fun for start in starts)

    return np.sqrt(list(map(search_draw, multipliers)))


def list_equations(jaxpr):
    """List the equations of a jaxpr and of all those nested in it."""
    nested = [equation for inner in subjaxprs(jaxpr) for equation in list_equations(inner)]
    return [*jaxpr.eqns, *nested]


def compute_max_array_size(closed_jaxpr):
    equations = list_equations(closed_jaxpr.jaxpr)
    return max(
        math.prod(output.aval.shape) for equation in equations for output in equation.outvars
    )
