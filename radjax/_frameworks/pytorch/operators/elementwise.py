"""Arithmetic, comparisons and activations."""

import operator

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
lazy from jax.scipy import special

# These have the same name and meaning in `jax.numpy`.
NUMPY_FUNCTIONS = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    copysign cos cosh exp exp2 expm1 floor floor_divide fmax fmin fmod hypot isfinite isinf isnan
    isneginf isposinf log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
    maximum minimum reciprocal remainder round sign signbit sin sinh sqrt square tan tanh trunc
""".split()  # noqa: SIM905


def scale_operand(x: ArrayLike, factor: float) -> ArrayLike:
    return x if factor == 1 else jnp.multiply(factor, x)


def divide_arrays(x: Array, y: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return jnp.true_divide(x, y)
    if rounding_mode == "floor":
        return jnp.floor_divide(x, y)
    x, y = (jnp.asarray(operand, jnp.result_type(x, y)) for operand in (x, y))
    return jnp.trunc(lax.div(*jnp.broadcast_arrays(x, y)))


def compute_power(x: Array, exponent: Array | float) -> Array:
    is_integer = isinstance(exponent, float) and exponent.is_integer()
    return jnp.power(x * 1.0, int(exponent)) if is_integer else jnp.power(x, exponent)


def clamp_array(x: Array, low: ArrayLike | None = None, high: ArrayLike | None = None) -> Array:
    if high is None and isinstance(low, int | float) and low == 0:
        return jax.nn.relu(x)
    return jnp.clip(x, low, high)


def apply_elu(x: Array, alpha: float, scale: float, input_scale: float) -> ArrayLike:
    if input_scale != 1:
        x = jnp.where(x > 0, x, input_scale * x)
    return scale_operand(jax.nn.elu(x, alpha), scale)


def apply_softplus(x: Array, beta: float, threshold: float) -> Array:
    scaled = scale_operand(x, beta)
    smooth = jnp.asarray(scale_operand(jax.nn.softplus(scaled), 1 / beta))
    # Beyond PyTorch's default threshold of 20, the two branches are equal in float32.
    is_negligible = threshold >= 20 and x.dtype == jnp.float32
    return smooth if is_negligible else jnp.where(jnp.greater(scaled, threshold), x, smooth)


def apply_prelu(x: Array, slopes: Array) -> Array:
    return jnp.where(x > 0, x, slopes * x)


def apply_rrelu(x: Array, lower: float, upper: float, *_: object) -> Array:
    return jax.nn.leaky_relu(x, (lower + upper) / 2)


OPERATORS = {
    **{name: getattr(jnp, name) for name in NUMPY_FUNCTIONS},
    **{
        name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "mul")
    },
    "add": lambda x, y, alpha=1: x + scale_operand(y, alpha),
    "sub": lambda x, y, alpha=1: x - scale_operand(y, alpha),
    "rsub": lambda x, y, alpha=1: y - scale_operand(x, alpha),
    "div": divide_arrays,
    "pow": compute_power,
    "rsqrt": lambda x: lax.rsqrt(x * 1.0 if x.dtype.kind != "f" else x),
    "sgn": jnp.sign,
    "erf": lambda x: special.erf(x),
    "erfc": lambda x: special.erfc(x),
    "erfinv": lambda x: special.erfinv(x),
    "lgamma": lambda x: special.gammaln(x),
    "clamp": clamp_array,
    "clamp_min": clamp_array,
    "clamp_max": lambda x, high: clamp_array(x, None, high),
    "where.self": jnp.where,
    "masked_fill": lambda x, mask, value: jnp.where(mask, value, x),
    "fill": lambda x, value: jnp.broadcast_to(value, x.shape),
    "zero": jnp.zeros_like,
    "detach": lax.stop_gradient,
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "leaky_relu": jax.nn.leaky_relu,
    "hardtanh": clamp_array,
    "sigmoid": jax.nn.sigmoid,
    "log_sigmoid": jax.nn.log_sigmoid,
    "silu": jax.nn.silu,
    "mish": jax.nn.mish,
    "gelu": lambda x, approximate: jax.nn.gelu(x, approximate == "tanh"),
    "elu": apply_elu,
    "celu": jax.nn.celu,
    "glu": jax.nn.glu,
    "softplus": apply_softplus,
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "_prelu_kernel": apply_prelu,
    "rrelu": apply_rrelu,
}
