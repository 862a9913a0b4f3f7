"""The restriction of a class that defines `signed_suprema` instead of `restrict_to_sample`."""

from typing import Any, ClassVar, Protocol

import jax.numpy as jnp
from jax import Array

from .._core.module import Module
from .._ops.multipliers import MultiplierBatch
from .._ops.program import jit
from .profile import BoundQuery, Profile, convert_to_pytree
from .restriction import ClassInfo, Restriction
from .suprema import Suprema, SupremumOptions


class SubclassMethods(Protocol):
    def signed_suprema(self, x: Array, multipliers: Array) -> Array: ...

    def best_members(self, x: Array, multipliers: Array) -> Array: ...

    def profile(self, x: Array, question: BoundQuery, parts: tuple[Profile, ...]) -> Profile: ...


class SubclassRestriction(Restriction):
    """It calls the class's methods under `jit`."""

    function_class: Any  # a `FunctionClass`
    x: Array

    supports_absolute: ClassVar[bool] = True

    @property
    def info(self) -> ClassInfo:
        accuracy = "exact" if self.function_class.exact else "lower_bound"
        return ClassInfo(accuracy, "the class's own signed_suprema")

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        arguments = self.function_class, self.x, options.absolute
        return Suprema(batch.map_draws(_call_signed_suprema, *arguments))

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        return _call_profile(self.function_class, self.x, query)


class BestMemberOracle(Module):
    """Maps one draw's multipliers to the values of the best member."""

    function_class: SubclassMethods
    x: Array

    def __call__(self, multipliers: Array) -> Array:
        return self.function_class.best_members(self.x, multipliers[None])[0]


def _call_signed_suprema(
    multipliers: Array, cls: SubclassMethods, x: Array, absolute: bool
) -> Array:
    values = cls.signed_suprema(x, multipliers)
    if values.shape != (len(multipliers),):
        raise ValueError(
            f"{type(cls).__name__}.signed_suprema must return one value per draw, "
            f"shape {(len(multipliers),)}, but returned shape {values.shape}"
        )
    return jnp.maximum(values, cls.signed_suprema(x, -multipliers)) if absolute else values


@jit
def _call_profile(cls: SubclassMethods, x: Array, query: BoundQuery) -> Profile:
    return convert_to_pytree(cls.profile(x, query, ()))
