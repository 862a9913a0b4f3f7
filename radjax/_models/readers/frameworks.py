"""The dispatch from a model to the adapter of its framework.

To support a new framework, subclass `FrameworkAdapter` in a new file and add it to `ADAPTERS`.
"""

from collections.abc import Callable

from ..._frameworks.detection import is_instance
from ..output_map import OutputMap
from ..representation import ModelRepresentation
from .adapter import FrameworkAdapter, ModelInputs
from .jax_modules import JaxModuleAdapter
from .weight_arrays import WeightArrayAdapter, is_weights
lazy from .nnx_modules import NnxAdapter
lazy from .sklearn_estimators import SklearnAdapter
lazy from .torch_modules import TorchAdapter

# The keys name each framework's base class. The lambdas defer the lazy imports, so no framework is
# imported for the model of another.
ADAPTERS: dict[tuple[str, str], Callable[[], FrameworkAdapter]] = {
    ("torch.nn", "Module"): lambda: TorchAdapter(),
    ("equinox", "Module"): JaxModuleAdapter,
    ("flax.nnx", "Module"): lambda: NnxAdapter(),
    ("sklearn.base", "BaseEstimator"): lambda: SklearnAdapter(),
}


def find_adapter(model: object, activation: str | None = None) -> FrameworkAdapter:
    """Return the adapter for `model`. Only a list of weights may come with an `activation`."""
    if is_weights(model):
        return WeightArrayAdapter()
    if activation is not None:
        raise ValueError(
            f"activation={activation!r} is for a list of weights; any other model has its own"
        )
    for base_class, create_adapter in ADAPTERS.items():
        if is_instance(model, *base_class):
            return create_adapter()
    return FrameworkAdapter()


def read_model(model: object, inputs: ModelInputs) -> tuple[ModelRepresentation, OutputMap | None]:
    """Return the representation of `model`, and for a module, the map from scores to its outputs.

    The weights of a JAX module or of a list may be traced.

    Raises:
        UnsupportedModelError: if the model has no representation.
    """
    return find_adapter(model).build_representation(model, inputs)
