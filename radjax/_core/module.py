"""The base class of radjax's Equinox modules."""

import dataclasses
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax


# A pytree, so that a jitted function traces the arrays of the instance. JAX's caches hold weak
# references to functions.
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, slots=True, weakref_slot=True)
class BoundMethod:
    __func__: Callable[..., Any] = dataclasses.field(metadata={"static": True})
    __self__: Any

    __doc__ = property(lambda self: self.__func__.__doc__)  # pyright: ignore[reportAssignmentType]

    def __call__(self, /, *arguments: Any, **keyword_arguments: Any) -> Any:
        return self.__func__(self.__self__, *arguments, **keyword_arguments)

    @property
    def __wrapped__(self) -> MethodType:
        return MethodType(self.__func__, self.__self__)

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        return getattr(self.__func__, name)


class Module(eqx.Module):
    """An Equinox module whose methods are cheap to look up.

    Equinox constructs and validates another module at each lookup, which takes about 60 µs.
    """

    if not TYPE_CHECKING:  # pyright would otherwise accept every attribute name

        def __getattribute__(self, name: str, /) -> Any:
            value = object.__getattribute__(self, name)
            if type(value) is MethodType and value.__self__ is self and not name.endswith("__"):
                return BoundMethod(value.__func__, self)
            return value

        def __setattr__(self, name: str, value: Any) -> None:
            if type(value) is BoundMethod and value.__self__ is self:
                raise ValueError(
                    f"{type(self).__name__}.{name} cannot hold a method of the same object, which "
                    "would make the pytree cyclic; define it as a method or a property"
                )
            super().__setattr__(name, value)
