"""The interface through which solvers and bounds access a class's members on a sample."""

import abc
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._core.module import Module
from ..._core.numerics import guard_divisor
from ..._core.types import Numeric
from ..constraints import Constraint, Params

# A class is enumerated as a table if that has at most this many entries.
MAX_ENUMERATED_ENTRIES = 2**22
OFFSET_ROUNDING = 2.0**-22  # the relative errors of the two fields of `RoundingErrors`
TERM_ROUNDING = 2.0**-20
PROBE_COUNT = 16  # random members that give the attained values of a class with no closed form


class RowIntervals(NamedTuple):
    """The range of the values that the members of a class take on each row.

    Attributes:
        low: An (n,) array of proved lower bounds on the values, possibly minus infinity.
        high: An (n,) array of proved upper bounds, possibly infinity.
        attained_low: For each row, a finite low value that some member attains.
        attained_high: For each row, a finite high value that some member attains.

    Examples:
        >>> import jax.numpy as jnp
        >>> from radjax.extend import RowIntervals
        >>> intervals = RowIntervals.from_limits(jnp.array([-3.0, 0.0]), jnp.array([1.0, 2.0]))
        >>> intervals.magnitude.tolist()
        [3.0, 2.0]
    """

    low: Array
    high: Array
    attained_low: Array
    attained_high: Array

    @classmethod
    def from_limits(cls, low: Array, high: Array) -> RowIntervals:
        """Build intervals whose proved bounds are attained.

        Args:
            low: The minimum over the members, for each row.
            high: The maximum over the members, for each row.

        Returns:
            Intervals whose attained values equal their bounds.
        """
        return cls(low, high, low, high)

    @property
    def magnitude(self) -> Array:
        """For each row, an upper bound on the absolute value of every member."""
        return jnp.maximum(-self.low, self.high)


class RoundingErrors(NamedTuple):
    """For each row, upper bounds on the float32 rounding error of a member's value."""

    offset_error: Array  # from the part that all members share, which can exceed their differences
    total_error: Array  # from every term, which decides the sign where terms cancel

    @classmethod
    def from_intervals(
        cls, intervals: RowIntervals, relative_error: float = TERM_ROUNDING
    ) -> RoundingErrors:
        low, high = lax.stop_gradient((intervals.attained_low, intervals.attained_high))
        offset_error = OFFSET_ROUNDING * jnp.abs(low / 2 + high / 2)
        return cls(offset_error, relative_error * jnp.maximum(-low, high))


class Outputs(NamedTuple):
    """The values of one member of a class on every row.

    Attributes:
        values: The (n,) values.
        surrogate_values: A differentiable approximation of `values`, or None if they are
            differentiable.
        ambiguous_sign_mask: The rows on which rounding may have decided a sign, or None.

    Examples:
        >>> import jax.numpy as jnp
        >>> from radjax.extend import Outputs
        >>> scores = jnp.array([-0.5, 2.0])
        >>> Outputs(jnp.sign(scores), surrogate_values=scores).differentiable_values.tolist()
        [-0.5, 2.0]
    """

    values: Array
    surrogate_values: Array | None = None
    ambiguous_sign_mask: Array | None = None

    @property
    def differentiable_values(self) -> Array:
        """The values whose gradient the ascent follows."""
        return self.values if self.surrogate_values is None else self.surrogate_values

    def fill_defaults(self) -> Outputs:
        """Replace each None by the array that it stands for.

        Returns:
            Equivalent outputs, with the same pytree structure for every class.
        """
        mask = self.ambiguous_sign_mask
        mask = jnp.zeros(self.values.shape, bool) if mask is None else mask
        return Outputs(self.values, self.differentiable_values, mask)


class InitConfig(NamedTuple):
    noise_fraction: Array  # from 0, for the best fit to the weights, to 1, for a random member
    scale: Array  # 1 is the boundary of a ball; smaller scales keep later functions from saturating


class Parameterization(Module):
    """Coordinates for the members of a function class on a sample.

    `compute_outputs` maps every point of `constraint` to the values of a member. A nonlinear
    composite, such as `compose(tanh, cls)`, is maximized by an ascent over these points, so a class
    needs a parameterization only to appear in one. A subclass is an Equinox module. It must define
    `row_count`, `constraint`, `create_zero_params`, `create_start`, `compute_outputs` and
    `compute_intervals`. Every method must be traceable by JAX.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> import radjax as rj
        >>> from radjax.extend import Outputs, Parameterization, RowIntervals
        >>> class Slopes(Parameterization):  # w * x for |w| <= 1
        ...     x: jax.Array
        ...     @property
        ...     def row_count(self):
        ...         return len(self.x)
        ...     @property
        ...     def constraint(self):
        ...         return rj.Ball(1.0)
        ...     def create_zero_params(self):
        ...         return jnp.zeros(())
        ...     def create_start(self, weights, noise, init_config):
        ...         return jnp.sign(weights @ self.x) + init_config.noise_fraction * noise
        ...     def compute_outputs(self, params, temperature):
        ...         return Outputs(params * self.x)
        ...     def compute_intervals(self):
        ...         return RowIntervals.from_limits(-abs(self.x), abs(self.x))
        >>> slopes = Slopes(jnp.array([1.0, -2.0]))
        >>> slopes.compute_outputs(0.5, temperature=0).values.tolist()
        [0.5, -1.0]
    """

    @property
    @abc.abstractmethod
    def row_count(self) -> int:
        """The number n of rows in the sample."""

    @property
    def cost_per_row(self) -> int:
        """The approximate number of multiplications that one member takes for each row."""
        return 1

    @property
    def activation_count(self) -> int:
        """The approximate number of values that the backward pass stores for each row."""
        return 1

    @property
    def product_width(self) -> int:
        """The approximate number of columns of one member's matrix product with the sample."""
        return 1

    @property
    def is_convex(self) -> bool:
        """Whether the members form a convex set, which is then its own hull."""
        return False

    @property
    def is_opaque(self) -> bool:
        """Whether the members come from a user's model, which a long step may saturate."""
        return False

    @property
    def member_count(self) -> float:
        """The number of columns of `enumerate_members`, or infinity if it is not available."""
        return math.inf

    @property
    def stored_column_count(self) -> int:
        """The number of members that are already stored as tables, and so cost no memory."""
        return 0

    @property
    def is_enumerable(self) -> bool:
        """Whether the result of `enumerate_members` is small enough to store."""
        return self.member_count <= max(
            self.stored_column_count, MAX_ENUMERATED_ENTRIES / self.row_count
        )

    def enumerate_members(self, on_host: bool = False) -> Any:
        """Tabulate all members. A subclass with a finite `member_count` must override this.

        Args:
            on_host: Whether to compute in NumPy, where float64 inputs are not rounded.

        Returns:
            The (n, member_count) values.
        """
        raise NotImplementedError

    def list_row_values(self) -> Array | None:
        """List the values that members take on each row, if they are few.

        Returns:
            An (n, k) array whose row i includes every value on row i, or None.
        """
        return None

    @abc.abstractmethod
    def compute_intervals(self) -> RowIntervals:
        """Compute the range of the members' values on each row.

        Returns:
            Proved bounds, on which the upper bounds of composites rely, and attained values.
        """

    def compute_intervals_and_errors(self) -> tuple[RowIntervals, RoundingErrors]:
        """Compute the range of the members' values, and their float32 rounding errors.

        Returns:
            The result of `compute_intervals`, and for each row, bounds on the rounding error.
        """
        intervals = self.compute_intervals()
        return intervals, RoundingErrors.from_intervals(intervals)

    def compute_dimension(self) -> Any:
        """Bound the dimension of the members' affine hull.

        Returns:
            An upper bound on the dimension, possibly infinity.
        """
        return self.member_count - 1

    def materialize(self, scale_free: bool = False) -> Parameterization:
        """Compute the arrays that only a search needs.

        Args:
            scale_free: Whether only signs are used, so that members may be positively rescaled.

        Returns:
            The parameterization that a solver uses.
        """
        return self

    def round_to_bfloat16(self) -> Parameterization:
        """Prepare for steps whose matrix products round their operands.

        Returns:
            A copy that stores any large constant operand in bfloat16.
        """
        return self

    @property
    @abc.abstractmethod
    def constraint(self) -> Constraint:
        """The set of feasible points, such as a `Ball` or `LayerBalls`."""

    @abc.abstractmethod
    def create_zero_params(self) -> Params:
        """Create a template point.

        Returns:
            A pytree with the shapes and dtypes of every point.
        """

    @abc.abstractmethod
    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        """Create an initial point for the ascent, which projects it onto `constraint`.

        Args:
            weights: The (n,) weights with which the member should correlate.
            noise: A point with standard normal entries.
            init_config: Has two scalars. `noise_fraction` runs from 0, for the best fit to
                `weights`, to 1, for a random member. `scale` is 1 for the boundary of a ball.

        Returns:
            A point with the structure of `create_zero_params()`.
        """

    @abc.abstractmethod
    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        """Evaluate the member at a point.

        Args:
            params: A point of `constraint`.
            temperature: The relative width over which a surrogate smooths a discontinuity. It is
                positive during the steps, and 0 in the final evaluation.

        Returns:
            The member's values on every row.
        """


class RowwiseParameterization(Parameterization):
    """Each member is a function of one row of `x`, so the rows may be processed in tiles."""

    x: Array

    @property
    def row_count(self) -> int:
        return len(self.x)

    @abc.abstractmethod
    def predict_rows(self, params: Params, rows: Array) -> Array: ...

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        return Outputs(self.predict_rows(params, self.x))


class LazyParameterization(Parameterization):
    """A parameterization whose coordinates are those of the result of `materialize`."""

    @abc.abstractmethod
    def materialize(self, scale_free: bool = False) -> Parameterization: ...

    @property
    def constraint(self) -> Constraint:
        raise NotImplementedError

    def create_zero_params(self) -> Params:
        raise NotImplementedError

    def create_start(self, weights: Array, noise: Params, init_config: InitConfig) -> Params:
        raise NotImplementedError

    def compute_outputs(self, params: Params, temperature: Numeric) -> Outputs:
        raise NotImplementedError


def mix_with_noise(direction: Array, noise: Array, noise_fraction: Array) -> Array:
    """Return a convex combination of `noise` and the standardized `direction`."""
    max_abs_value = jnp.abs(direction).max()
    scaled = direction / guard_divisor(max_abs_value)
    root_mean_square = jnp.sqrt(jnp.square(scaled).mean())
    return (1 - noise_fraction) * scaled / guard_divisor(root_mean_square) + noise_fraction * noise
