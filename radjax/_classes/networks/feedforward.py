"""Feed-forward networks with a norm ball for each layer."""

import abc
from collections.abc import Callable, Sequence, Sized
from typing import Any, ClassVar, cast

import equinox as eqx
from jax import Array

from ..._core import checks
from ..._core.arrays import Rows, check_sample_fits, convert_to_device_array, get_float_dtype
from ..._core.types import Numeric
from ..._ops.multipliers import BatchShape, MultiplierBatch
from ..._ops.program import copy_to_device
from ..._ops.random import validate_output_count
from ..._ops.tiling import pad_rows, round_up_to_bucket
from ..._solvers.ascent import Ascent
from ..._solvers.constraints import LAYER_NORMS
from ..._solvers.parameterizations.base import Parameterization
from ...bounds._tail_means import TailMean
from ..base import GroupAwareClass
from ..linear import Linear
from ..profile import BoundQuery, Profile
from ..restriction import ClassInfo, Dependency, Restriction, ValueRange
from ..suprema import Suprema, SupremumOptions
from ..upper_tail import UpperTail
from .architecture import ACTIVATIONS, Architecture, get_activation_name
from .parameterization import NetworkParameterization
from .profile import compute_network_profile
from .search import NetworkSearch
from .unit_annealing import has_saturated_units
lazy from ..._solvers.parameterizations.outputs import FlattenedOutputs
lazy from .output_starts import MultiOutputNetwork
lazy from .outputs import MultiOutputRestriction
lazy from .unit_cover import restrict_hidden_units

MAX_WIDTH = 2**16
MAX_HIDDEN_LAYER_COUNT = 64
MAX_COMPOSITE_WIDTH = 8  # of the subnetwork that a search over a composite varies
MAX_COVERED_FEATURES = 3


class NetworkClass(GroupAwareClass):
    symmetric: ClassVar[bool] = True
    _has_any_width: ClassVar[bool] = False

    @abc.abstractmethod
    def _build_architecture(self, feature_count: int) -> Architecture: ...

    def restrict_to_sample(self, x: Rows) -> Restriction:
        check_sample_fits(x)
        padded_x = copy_to_device(pad_rows(x, round_up_to_bucket(len(x)), get_float_dtype(x)))
        return NetworkRestriction(self, len(x), x, padded_x)

    def build_parameterization(self, x: Rows) -> Parameterization:
        architecture = self._build_architecture(x.shape[1])
        max_width = max(MAX_COMPOSITE_WIDTH, 2 * (output_count := self.output_count))
        widths = [
            max_width if self._has_any_width else min(width, max_width)
            for width in architecture.sizes[1:-1]
        ]
        rows = convert_to_device_array(x)
        sizes = x.shape[1], *widths, output_count
        if output_count > 1:
            network = MultiOutputNetwork(architecture, rows, sizes, with_output_bias=True)
            return FlattenedOutputs((network,), output_count)
        return NetworkParameterization(
            architecture, rows, sizes, with_output_bias=True, has_any_width=self._has_any_width
        )

    def value_range(self) -> ValueRange | None:
        architecture = self._build_architecture(1)
        activation = architecture.activation
        if activation.is_homogeneous:
            return None
        output_norm = architecture.bound_unit_l1_norm(len(architecture.radii) - 1)
        max_abs_value = self.output_count * (
            output_norm * (activation.value_at_zero + activation.amplitude) + architecture.bias
        )
        return -float(max_abs_value), float(max_abs_value)


class NetworkRestriction(Restriction):
    function_class: NetworkClass
    x: Rows
    padded_x: Array  # on the device

    @property
    def info(self) -> ClassInfo:
        if self.function_class._has_any_width:
            return ClassInfo("lower_bound", "ascent over one hidden unit, enough at any width")
        return ClassInfo("lower_bound", "ascent over the layers, started from single units")

    @property
    def architecture(self) -> Architecture:
        return self.function_class._build_architecture(self.x.shape[1])

    def choose_batch_shape(self, solver: Ascent) -> BatchShape:
        return NetworkSearch(self.architecture, self.padded_x, self.row_count, solver).batch_shape

    def compute_suprema(self, batch: MultiplierBatch, options: SupremumOptions) -> Suprema:
        net = self.architecture
        is_saturated = has_saturated_units(net, self.x)
        search = NetworkSearch(net, self.padded_x, self.row_count, options.solver, is_saturated)
        return batch.map_groups(lambda group: search.search_group(group, options.key))

    def list_dependencies(self, query: BoundQuery) -> tuple[Dependency, ...]:
        """The unit linear class; for ReLU, its upper tail; on a few features, the hidden units."""
        architecture = self.architecture
        restrictions = [Linear(norm=architecture.p).restrict_to_sample(self.x)]
        if architecture.activation.is_homogeneous:
            tail_mean = TailMean(len(architecture.radii) - 1)
            restrictions.append(UpperTail.from_source(restrictions[0], tail_mean))
        can_cover = architecture.p == 1 and self.x.shape[1] <= MAX_COVERED_FEATURES
        if query.sampled_kind and can_cover:
            units = restrict_hidden_units(architecture, self.x, query.is_for_signs)
            restrictions += [units] if units else []
        absolute_query = BoundQuery(sampled_kind=query.sampled_kind)
        return tuple(Dependency(restriction, absolute_query) for restriction in restrictions)

    def compute_profile(self, query: BoundQuery, children: tuple[Profile, ...]) -> Profile:
        return compute_network_profile(self.architecture, self.row_count, children)


class TwoLayer(NetworkClass):
    """The networks `sum_j w_j activation(v_j.x + b_j) + b` of any width, with l1 norm bounds.

    The suprema come from gradient ascent over one hidden unit, so they are lower bounds. The upper
    bound comes from contraction onto the linear class.

    Args:
        radius: the bound on each `|v_j|_1`.
        activation: `"tanh"`, `"relu"` or `"sigmoid"`.
        output_radius: the bound on `|w|_1`.
        bias: the bound on the absolute value of every bias.

    Examples:
        >>> import radjax as rj
        >>> rj.TwoLayer(radius=5.0, output_radius=2.0).value_range()
        (-2.0, 2.0)
    """

    radius: Array
    activation: str = eqx.field(static=True)
    output_radius: Array
    bias: Array

    _has_any_width: ClassVar[bool] = True

    def __init__(
        self,
        radius: Numeric = 1.0,
        activation: str | Callable[[Array], Array] = "tanh",
        output_radius: Numeric = 1.0,
        bias: Numeric = 0.0,
    ) -> None:
        self.radius = checks.validate_radius("radius", radius)
        self.activation = get_activation_name(activation)
        self.output_radius = checks.validate_radius("output_radius", output_radius)
        self.bias = checks.validate_radius("bias", bias)

    def _build_architecture(self, feature_count: int) -> Architecture:
        sizes = feature_count, 1, 1
        radii = self.radius, self.output_radius
        return Architecture(sizes, radii, "l1", ACTIVATIONS[self.activation], self.bias)

    def describe(self) -> str:
        return (
            f"TwoLayer(radius={self.radius:g}, activation={self.activation!r}, "
            f"output_radius={self.output_radius:g}, bias={self.bias:g})"
        )


class MLP(NetworkClass):
    """The multilayer perceptrons whose layers have bounded norms.

    The suprema come from gradient ascent, so they are lower bounds. The upper bound is the least of
    several layer-by-layer bounds.

    Args:
        widths: the number of units in each hidden layer.
        radius: the bound on each layer's weights: one number, or one per layer, the output
            layer included.
        norm: `"frobenius"`, `"spectral"`, or `"l1"`, which bounds each unit's weights.
        activation: `"relu"`, `"tanh"` or `"sigmoid"`.
        bias: the bound on each layer's bias: on each entry under `"l1"`, and on the Euclidean norm
            otherwise.
        output_count: the number of outputs, which share the hidden layers.

    Examples:
        >>> import radjax as rj
        >>> rj.MLP((64, 64), radius=(1, 1, 2))
        MLP((64, 64), radius=(1, 1, 2), norm='frobenius', activation='relu', bias=0)
    """

    widths: tuple[int, ...] = eqx.field(static=True)
    radius: tuple[Array, ...]
    norm: str = eqx.field(static=True)
    activation: str = eqx.field(static=True)
    bias: Array
    output_count: int = eqx.field(static=True, default=1)

    def __init__(
        self,
        widths: int | Sequence[int],
        radius: Numeric | Sequence[Numeric] = 1.0,
        norm: str = "frobenius",
        activation: str | Callable[[Array], Array] = "relu",
        bias: Numeric = 0.0,
        output_count: int = 1,
    ) -> None:
        self.output_count = validate_output_count(output_count)
        is_sequence = isinstance(widths, Sized) and not isinstance(widths, str)
        entries: Any = widths if is_sequence else [widths]
        if not 1 <= len(entries) <= MAX_HIDDEN_LAYER_COUNT:
            raise ValueError(
                f"widths must list 1 to {MAX_HIDDEN_LAYER_COUNT} hidden layers, but lists "
                f"{len(entries)}; with none, use Linear"
            )
        self.widths = tuple(
            checks.validate_count("each of widths", width, MAX_WIDTH) for width in entries
        )
        radii = checks.validate_radii("radius", radius)
        self.radius = checks.broadcast_radii(
            "radius", radii, len(entries) + 1, "layers, the output included"
        )
        self.norm = checks.validate_choice("norm", norm, LAYER_NORMS)
        self.activation = get_activation_name(activation)
        self.bias = checks.validate_radius("bias", bias)

    def restrict_to_sample(self, x: Rows) -> Restriction:
        if self.output_count == 1:
            return super().restrict_to_sample(x)
        one_output = MLP(self.widths, self.radius, self.norm, self.activation, self.bias)
        scalar = cast(NetworkRestriction, one_output.restrict_to_sample(x))
        return MultiOutputRestriction(self, len(x), scalar, scalar.architecture, scalar.padded_x)

    def _build_architecture(self, feature_count: int) -> Architecture:
        sizes = feature_count, *self.widths, self.output_count
        return Architecture(sizes, self.radius, self.norm, ACTIVATIONS[self.activation], self.bias)

    def describe(self) -> str:
        return (
            f"MLP({self.widths}, radius={checks.format_radii(self.radius)}, norm={self.norm!r}, "
            f"activation={self.activation!r}, bias={self.bias:g}{self._describe_outputs()})"
        )
