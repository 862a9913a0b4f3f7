"""Tests of a model that import no framework."""

import sys

from jax.extend.core import Jaxpr, subjaxprs

SAMPLERS = {"random_bits", "random_gamma"}  # every function of `jax.random` draws through these


def is_instance(model: object, module_name: str, class_name: str) -> bool:
    """A class has no instances before its module is imported, so this imports nothing."""
    return isinstance(model, getattr(sys.modules.get(module_name), class_name, ()))


def is_torch_module(model: object) -> bool:
    return is_instance(model, "torch.nn", "Module")


def is_nnx_module(model: object) -> bool:
    return is_instance(model, "flax.nnx", "Module")


def has_random_sampling(jaxpr: Jaxpr) -> bool:
    is_sampling = any(equation.primitive.name in SAMPLERS for equation in jaxpr.eqns)
    return is_sampling or any(map(has_random_sampling, subjaxprs(jaxpr)))
