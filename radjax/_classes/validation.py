"""The check that an argument is a function class."""

import operator
from typing import Any

import jax

from .._core.arrays import remove_sharding
from .base import FunctionClass
from .kernels.functions import AbstractKernel

EXAMPLES = "such as rj.Linear(radius), rj.Kernel(kernel, radius) or rj.MLP(widths, radius)"


def validate_class(cls: object) -> FunctionClass:
    """`cls` with its arrays off any mesh. For anything else, raise TypeError with a remedy."""
    if not isinstance(cls, FunctionClass):
        raise TypeError(f"expected a function class, but got {_describe_argument(cls)}")
    leaves, structure = jax.tree.flatten(cls)
    unsharded = list(map(remove_sharding, leaves))
    # An unchanged class keeps its identity, by which a repeated operand is sampled once.
    is_unchanged = all(map(operator.is_, leaves, unsharded, strict=True))
    return cls if is_unchanged else structure.unflatten(unsharded)


def _is_fitted(estimator: Any) -> bool:
    """By scikit-learn's conventions, which need no import of it."""
    if isinstance(estimator, type):
        return False
    if hasattr(estimator, "__sklearn_is_fitted__"):
        return estimator.__sklearn_is_fitted__()
    names = getattr(estimator, "__dict__", ())
    return any(name.endswith("_") and not name.startswith("__") for name in names)


def _describe_argument(value: object) -> str:
    name = type(value).__name__
    if isinstance(value, type) and issubclass(value, FunctionClass):
        return f"the Python type {value.__name__}; call it, as in {value.__name__}(...)"
    if hasattr(value, "fit") and hasattr(value, "predict") and not _is_fitted(value):
        call = f"{value.__name__}()" if isinstance(value, type) else "estimator"
        return (
            f"an unfitted estimator ({getattr(value, '__name__', name)}); to measure how well it "
            f"fits random labels, pass rj.Learner({call})"
        )
    if isinstance(value, type):
        return f"the Python type {value.__name__}; pass one {EXAMPLES}"
    if isinstance(value, AbstractKernel):
        return f"a kernel; wrap it, as in rj.Kernel({value.describe()})"
    if callable(value) or hasattr(value, "predict"):
        return (
            f"a model ({name}). A fitted model is one function, and its complexity says nothing "
            f"about the class that it was chosen from. Pass that class, {EXAMPLES}, or "
            "rj.Parametric(model, rj.Ball(radius)) to let a network's weights vary. For a learning "
            "algorithm, pass rj.Learner(estimator) or rj.Learner(fit_predict)"
        )
    if hasattr(value, "shape"):
        return f"{name}; the class comes first, and a table of values goes in rj.Finite(values)"
    return f"{name}; pass one {EXAMPLES}"
