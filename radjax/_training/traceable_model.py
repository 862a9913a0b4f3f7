"""A model in training, as a pytree whose arrays can be traced."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .._core.checks import validate_choice
from .._core.module import Module
from .._core.types import AnyArray, PyTree
from .._frameworks.batch_convention import check_score_shape
from .._frameworks.detection import is_torch_module
from .._frameworks.packed_rows import RowPacking, UnpackingApply
from .._frameworks.pytree_models import is_stateful_pair
from .._models.activations import ACTIVATIONS
from .._models.agreement import find_disagreements
from .._models.dense_network import DenseNetwork
from .._models.labels import decode_scores
from .._models.output_map import OutputMap
from .._models.readers.adapter import FrameworkAdapter, ModelInputs, ModelSnapshot, get_model_name
from .._models.readers.frameworks import find_adapter, read_model
from .._models.readers.jax_modules import JaxModuleAdapter
from .._models.readers.weight_arrays import WeightArrayAdapter
from .._models.representation import UnsupportedModelError
from .margin_metrics import NEAR_TIE_RTOL
lazy from .._frameworks.pytorch.inference import UnpackingModule

APPLY_ADVICE = (
    "For other pytrees, such as Flax Linen's parameters, give the monitor apply(params, row)"
)

type ApplyFunction = Callable[[PyTree, Array], Array]  # from parameters and one row to its scores


class CallOptions(NamedTuple):
    """The user's arguments that specify how a model is called."""

    apply: ApplyFunction | None
    activation: str | None

    @classmethod
    def from_arguments(cls, apply: ApplyFunction | None, activation: str | None) -> CallOptions:
        if not (apply is None or callable(apply)):
            raise TypeError(f"apply must be a function apply(params, row), not {apply!r}")
        if activation is not None:
            if apply is not None:
                raise ValueError(f"activation={activation!r} is for a list of weights, not apply=")
            validate_choice("activation", activation, ACTIVATIONS)
        return cls(apply, activation)

    def bind_packing(self, model: Any, packing: RowPacking | None) -> tuple[Any, CallOptions]:
        """Return the model and the options with which it takes rows that `packing` has packed."""
        if is_torch_module(model):
            if self != (None, None):
                name = "apply" if self.apply else "activation"
                raise ValueError(f"{name}= is for JAX models, but `model` is a PyTorch module")
            return UnpackingModule(model, packing) if packing else model, self
        return model, self._replace(apply=UnpackingApply(packing, self.apply)) if packing else self

    def capture_model(
        self, model: object, probes: AnyArray, class_count: int, has_raw_outputs: bool = False
    ) -> TraceableModel:
        """This runs uncompiled on every call of a monitor, so it must be cheap."""
        if self.apply is None and is_stateful_pair(model):
            options = self._replace(apply=_call_stateful_pair)
            return options.capture_model(model, probes, class_count, has_raw_outputs)
        adapter = find_adapter(model, self.activation)
        if self.apply is None:
            if not adapter.supports_monitor(model):
                raise TypeError(
                    "`model` must be an Equinox, Flax NNX or PyTorch module or a list of weights, "
                    f"not a {get_model_name(model)}. {APPLY_ADVICE}"
                )
        elif isinstance(adapter, WeightArrayAdapter):
            adapter = FrameworkAdapter()  # with `apply`, a list is a pytree like any other
        if not isinstance(adapter, WeightArrayAdapter):
            class_count = 0  # unused, so it must not cause a recompilation
        snapshot = adapter.take_snapshot(model, probes)
        return TraceableModel(
            snapshot, adapter, self, probes.shape[1:], class_count, has_raw_outputs
        )


def _call_stateful_pair(pair: tuple[Any, eqx.nn.State], row: Array) -> Array:
    module, state = pair
    return module(row, state)[0]


def _is_state(node: object) -> bool:
    return isinstance(node, eqx.nn.State)


class TraceableModel(Module):
    snapshot: ModelSnapshot
    adapter: FrameworkAdapter = eqx.field(static=True)
    options: CallOptions = eqx.field(static=True)
    row_shape: tuple[int, ...] = eqx.field(static=True)
    class_count: int = eqx.field(static=True)
    has_raw_outputs: bool = eqx.field(static=True)  # as `raw_outputs` in `ModelInputs`

    @property
    def is_snapshot(self) -> bool:
        """Whether this is the dense network of a module that JAX cannot trace."""
        return isinstance(self.snapshot.params, DenseNetwork)

    def _restore_model(self, params: PyTree) -> Any:
        model = self.adapter.restore_model(params, self.snapshot.state)
        return model if self.options.apply is None else eqx.Partial(self.options.apply, model)

    def read_network(
        self, dtype: DTypeLike, row_dtype: DTypeLike | None = None
    ) -> tuple[DenseNetwork, OutputMap | None]:
        """Return the network in `dtype`, and its output map, which a list of weights lacks.

        A JAX module's map has its precision only if `row_dtype` is passed.

        Raises:
            UnsupportedModelError: if the model is not a chain of layers.
        """
        params = self.snapshot.params
        if isinstance(params, DenseNetwork):
            result = params, self.snapshot.output_map
        else:
            x = np.empty((0, *self.row_shape))
            inputs = ModelInputs(
                x, self.class_count, self.options.activation, row_dtype, self.has_raw_outputs
            )
            result = read_model(self._restore_model(params), inputs)
        return jax.tree.map(functools.partial(jnp.asarray, dtype=dtype), result)

    def is_consistent_with(
        self, network: DenseNetwork, output_map: OutputMap | None, probes: Any
    ) -> bool | np.bool_ | Array:
        """Return whether the model itself classifies `probes` as `network` does, up to rounding."""
        if output_map is None:
            return True
        dtype = network.weights[0].dtype
        predictions = self.snapshot.probe_predictions
        if predictions is None:
            weights, predict = self.build_predictor(dtype, probes.dtype)
            outputs = jax.vmap(predict, (None, 0))(weights, probes)
            predictions = decode_scores(outputs, output_map.threshold)
        module = self._restore_model(self.snapshot.params)
        is_repeatable = find_adapter(module).is_repeatable(module, probes[0].astype(dtype))
        scores = network(probes.reshape(len(probes), -1).astype(dtype))
        disagrees = find_disagreements(
            network, scores, predictions, lambda margins: NEAR_TIE_RTOL * abs(margins).mean()
        )
        return is_repeatable & ~disagrees.any()

    def build_predictor(
        self, dtype: DTypeLike, row_dtype: DTypeLike, is_classifier: bool = False
    ) -> tuple[PyTree, ApplyFunction]:
        """Return the trainable weights in `dtype`, and predict(weights, row), giving a vector."""
        params = self.snapshot.params
        adapter = find_adapter(self._restore_model(params))
        if isinstance(params, DenseNetwork) or not isinstance(adapter, JaxModuleAdapter):
            network, _ = self.read_network(dtype)
            return network, lambda network, row: network(row.ravel().astype(dtype))
        weights, frozen = eqx.partition(params, eqx.is_inexact_array, is_leaf=_is_state)
        weights = jax.tree.map(lambda leaf: leaf.astype(dtype), weights)

        def build_module(weights: PyTree) -> object:
            return self._restore_model(eqx.combine(weights, frozen, is_leaf=_is_state))

        # As in `Parametric`, integer rows stay integers only for a model that rejects floats.
        input_dtype = dtype
        try:
            call = adapter.build_row_function(build_module(weights), self.row_shape, dtype)
        except UnsupportedModelError:
            input_dtype = row_dtype
            call = adapter.build_row_function(build_module(weights), self.row_shape, row_dtype)

        def predict(weights: PyTree, row: Array) -> Array:
            outputs = call(build_module(weights), row.astype(input_dtype))
            if is_classifier:
                check_score_shape(outputs.shape)
            return outputs.ravel().astype(dtype)

        return weights, predict

    def choose_dtype(self, row_dtype: DTypeLike) -> np.dtype:
        """Return float64 if JAX's x64 mode is on and the weights have it, or else `row_dtype`."""
        arrays = filter(eqx.is_inexact_array, jax.tree.leaves(self.snapshot.params))
        has_float64 = any(array.dtype.itemsize > 4 for array in arrays)
        return jax.dtypes.canonicalize_dtype(jnp.float64 if has_float64 else row_dtype)
