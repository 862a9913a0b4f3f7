"""Each rule, against a gradient search for weights that violate it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import radjax as rj
from radjax._graph.layouts import find_convolution_layouts
from radjax._graph.model_bounds import bound_model
from radjax._graph.model_graph import build_model_graph
from radjax._graph.nodes import UnsupportedOperationError
from radjax._graph.operations.activation import _build_specs
from radjax._graph.reader import trace_function
from tests.support.graph_search import search_ratios

MASK = np.tri(3, dtype=bool)
TOKENS = np.array([1, 1, 3, 1, 9])


def convolve(x, kernel, stride=1, padding=((1, 1),), **options):
    return lax.conv_general_dilated(x, kernel, (stride,), padding, **options)


def pool(x, initial, combine):
    return lax.reduce_window(x, initial, combine, (1, 3), (1, 2), ((0, 0), (1, 1)))


def attend(query, key, value):
    scores = jnp.where(MASK, query @ key.T, -jnp.inf)
    return jax.nn.softmax(jnp.where(jnp.isneginf(scores).all(1)[:, None], 0, scores)) @ value


def recur(matrix, inputs):
    return lax.scan(lambda h, x: (jnp.tanh(matrix @ h + x),) * 2, inputs[0], inputs, reverse=True)


# Each case has a function of the weights, their shapes, and the least ratio that the search must
# reach for the radius, which shows that the rule is not needlessly loose.
CASES = {
    "dense": (lambda a, b: a @ b, [(2, 3), (3, 4)], 0.9),
    "batched": (lambda a, b: jnp.einsum("bij,jbk->kbi", a, b), [(2, 2, 3), (3, 2, 2)], 0.7),
    "tied": (lambda a: a[:2].T @ a[1:] + 1, [(3, 2)], 0.4),
    "bias": (lambda a, b: a - b, [(4, 3), (3,)], 0.99),
    "scale": (lambda a, b: jnp.broadcast_to(a, (4, 3)) * b * a[0], [(3,), (4, 3)], 0.3),
    "outer": (lambda a, b: jnp.broadcast_to(a, (2, 3, 2)) * b, [(3, 1), (2,)], 0.9),
    "gate": (lambda a, b: jax.nn.sigmoid(a) * b / (2 + jnp.tanh(b)), [(3,), (3,)], 0.2),
    "convolution": (convolve, [(1, 2, 5), (2, 2, 3)], 0.5),
    "strided": (lambda x, k: convolve(x, k, 2, rhs_dilation=(2,)), [(2, 1, 9), (1, 1, 3)], 0.5),
    "transposed": (
        lambda x, k: convolve(x, k, 1, ((2, 2),), lhs_dilation=(2,), feature_group_count=2),
        [(1, 2, 4), (2, 1, 3)],
        0.4,
    ),
    "pools": (lambda a: pool(a, -np.inf, lax.max) + pool(a, 0.0, lax.add), [(2, 7)], 0.5),
    "reductions": (lambda a: a.mean(0) + a.min(0) + jnp.cumsum(a[0]), [(2, 3)], 0.3),
    "movement": (lambda a, b: jnp.concatenate([jnp.tile(a, 2), jnp.pad(b, 1)]), [(2,), (3,)], 0.99),
    "embedding": (lambda table: table[TOKENS], [(4, 2)], 0.99),
    "scatter": (lambda a: jax.ops.segment_sum(a, TOKENS, 4).at[0].set(1.0), [(5,)], 0.99),
    "relu": (lambda a, b: b @ jax.nn.relu(a), [(6,), (2, 6)], 0.5),
    "clip": (lambda a, b: lax.clamp(-1.0, jnp.maximum(a, b), 0.5), [(2, 3), (3,)], 0.3),
    "prelu": (lambda a, b: jnp.where(a > 0, a, b * a), [(4,), (4,)], 0.3),
    "smooth": (lambda a, b: b @ jax.nn.gelu(a) + jax.nn.softplus(b[0]), [(3,), (1, 3)], 0.3),
    "powers": (lambda a: jnp.log(1 + jnp.exp(a)) + lax.rsqrt(a * a + 1), [(2,)], 0.15),
    "layer_norm": (lambda a: jax.nn.standardize(a, epsilon=0.01), [(2, 4)], 0.7),
    "rms_norm": (
        lambda a, b: b * a / jnp.sqrt((a**2).sum(0) + 1e-3),
        [(3, 2), (2,)],
        0.4,
    ),
    "softmax": (lambda a: jax.nn.softmax(a, 0, where=MASK), [(3, 3)], 0.7),
    "log_softmax": (jax.nn.log_softmax, [(3,)], 0.5),
    "logsumexp": (lambda a: jax.nn.logsumexp(a, 0), [(2, 3)], 0.9),
    "attention": (attend, [(3, 2)] * 3, 0.2),
    "scan": (lambda a, b: recur(a, b)[1], [(2, 2), (2, 2)], 0.2),
}


def create_params(shapes):
    generator = np.random.default_rng(1)
    return [generator.normal(size=shape).astype("f") for shape in shapes]


def list_rules(function, *arguments):
    traced = trace_function(lambda params, _: function(*params), arguments, None)
    return [type(rule).__name__ for rule in build_model_graph(traced).operations.values()]


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", CASES)
def test_rule_bounds_every_searched_movement(name):
    function, shapes, min_ratio = CASES[name]
    params = create_params(shapes)
    constraints = [rj.LayerBalls(radius, center=params) for radius in (0.03, 0.5, 4.0)]
    ratios = search_ratios(lambda params, _: function(*params), params, constraints, None)
    assert max(ratios.values()) <= 1.0001
    assert ratios["radius"] >= min_ratio


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["spectral", "l1"])
def test_rules_hold_in_balls_that_are_not_euclidean(norm):
    def apply(params, _):
        first, second, scale = params
        return (second.T @ first) * scale + jnp.vdot(first, second)

    params = create_params([(3, 3), (3, 3), (3,)])
    constraints = [rj.LayerBalls(radius, norm, params) for radius in (0.1, 5.0)]
    assert 0.3 < max(search_ratios(apply, params, constraints, None, 4).values()) <= 1.0001


@pytest.mark.parametrize("parameter", [1.0, pytest.param(-1.5, marks=pytest.mark.slow)])
def test_activation_constants_bound_finite_differences(parameter):
    points, step = np.linspace(-30, 30, 60_001, retstep=True)
    specs = _build_specs(parameter)
    with jax.enable_x64():
        curves = jax.jit(lambda x: [spec.function(x) for spec in specs])(points)
    for spec, values in zip(specs, map(np.asarray, curves), strict=True):
        slopes = np.diff(values) / step
        assert 0.99 * spec.slope <= np.abs(slopes).max() <= spec.slope + 1e-9
        assert spec.value_range[0] <= values.min() and values.max() <= spec.value_range[1]
        assert np.abs(np.diff(slopes)).max() / step <= (spec.curvature or np.inf) + 1e-6
        if spec.kink is not None:
            assert np.ptp(slopes) == pytest.approx(spec.kink, abs=1e-6)


@pytest.mark.parametrize("name", ["gelu", "silu", "mish", "softplus", "elu", "leaky_relu"])
def test_activation_is_one_operation(name):
    assert list_rules(getattr(jax.nn, name), jnp.ones((2, 3))) == ["LipschitzActivation"]


def test_activation_with_another_constant_is_not_recognized():
    assert "ElementwiseProduct" in list_rules(lambda x: x * jax.nn.sigmoid(1.001 * x), jnp.ones(3))


@pytest.mark.parametrize(
    ("create_layer", "shape"),
    [
        (lambda: eqx.nn.LayerNorm(4), (4,)),
        (lambda: eqx.nn.RMSNorm(4), (4,)),
        (lambda: eqx.nn.GroupNorm(2, 4), (4, 3, 3)),
        (lambda: nnx.LayerNorm(4, rngs=nnx.Rngs(0)), (3, 4)),
        (lambda: nnx.RMSNorm(4, rngs=nnx.Rngs(0)), (3, 4)),
        (lambda: nnx.GroupNorm(4, 2, rngs=nnx.Rngs(0)), (1, 3, 4)),
    ],
)
def test_normalization_layers_are_recognized(create_layer, shape):
    rules = list_rules(lambda x: create_layer()(x), np.ones(shape, "f"))
    assert "Normalization" in rules and "Power" not in rules


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(1)) * lax.rsqrt(x.var(1) + 1e-5),
        lambda x: (x - x.mean(0)) * lax.rsqrt(x.var(1, keepdims=True) + 1e-5),
        lambda x: (x - x.sum(0)) * lax.rsqrt(x.var(0) + 1e-5),
        lambda x: x * lax.rsqrt(x.var(0) + 1e-5),
        lambda x: x.T * lax.rsqrt((x**2).mean(0) + 1e-5),
        lambda x: x * lax.rsqrt((x**4).mean(0) + 1e-5),
        lambda x: jnp.exp(x) / jnp.exp(x).sum(1),
        lambda x: jnp.exp(x) / jnp.exp(x).mean(0),
        lambda x: jnp.exp(x) / jnp.exp(2 * x).sum(0),
        lambda x: jnp.exp(x) / jnp.exp(x).sum(0, where=MASK),
    ],
)
def test_pattern_with_other_axes_or_terms_is_not_recognized(function):
    assert not {"Normalization", "Softmax"} & set(list_rules(function, np.ones((3, 3), "f")))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sort, "sort"),
        (jnp.sign, "sign"),
        (lambda x: x + lax.stop_gradient(jnp.round(x) - x), "round"),
        (lambda x: jnp.where(x > 1, x, 0), "select_n on the condition gt"),
        (lambda x: jnp.where(jnp.isnan(x), 9, x), "select_n on the condition ne"),
        (lambda x: x[x.argmax()], "dtype int32"),
        (lambda x: jnp.where(jnp.isneginf(jnp.log(x) @ x), 9, x), "isneginf"),
        (lambda x: jnp.where(jnp.isneginf(y := jnp.log(x) @ x), 9, jnp.tanh(y)), "isneginf"),
        (lambda x: x.at[0].apply(lambda entry: 100 * entry), "scatter"),
        (lambda x: x.astype(jnp.bfloat16).astype(x.dtype), "dtype bfloat16"),
        (lambda x: lax.scan(lambda h, _: (h * h, None), x, length=10**4)[0], "scan"),
    ],
)
def test_operation_without_a_rule_is_named(function, message):
    with pytest.raises(UnsupportedOperationError, match=message):
        list_rules(function, np.ones(3, "f"))


def bound_unit_ball_radius(function, row):
    weights = np.zeros(len(row), "f")
    return bound_model(function, weights, rj.LayerBalls(1.0), row[None], 1).intervals.radii[0]


@pytest.mark.parametrize("row", [np.array([-128, 0], np.int8), np.array([1, 1], jnp.bfloat16)])
def test_dense_radius_is_exact_for_an_operand_of_another_dtype(row):
    expected = np.linalg.norm(row.astype(float))
    assert expected <= bound_unit_ball_radius(jnp.matmul, row) <= 1.001 * expected


def test_mask_from_a_boolean_product_of_weights_is_refused():
    def apply(x):
        scores = jnp.where((x > 0) @ (x > 1), -jnp.inf, 0.0)
        return jnp.where(jnp.isneginf(scores), 100.0, x)

    with pytest.raises(UnsupportedOperationError, match="select_n on the condition eq"):
        list_rules(apply, np.ones(3, "f"))


def test_reader_evaluates_a_shard_map_of_the_row():
    mesh = jax.sharding.Mesh(jax.devices()[:1], "rows")
    double = jax.shard_map(lambda x: 2 * x, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())
    radius = bound_unit_ball_radius(lambda w, x: w @ double(x), np.array([3, 4], "f"))
    assert radius == pytest.approx(10, rel=1e-3)


@pytest.mark.parametrize(
    "function", [lambda w, x: w @ jax.new_ref(x)[...], lambda w, x: (lax.create_token(), w @ x)[1]]
)
def test_mutable_array_or_token_has_no_layouts_and_an_infinite_radius(function):
    row = np.ones(2, "f")
    assert find_convolution_layouts(function, row, row) == [None]
    assert bound_unit_ball_radius(function, row) == np.inf


@pytest.mark.parametrize("axis", [None, 0, (0, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_is_one_operation(axis, keepdims):
    logits = np.ones((2, 3, 4), "f")
    rules = list_rules(lambda x: jax.nn.logsumexp(x, axis, keepdims=keepdims), logits)
    assert rules == ["LogSumExp"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.log(jnp.exp(x - (shift := x.max(1))).sum(1)) + shift,
        lambda x: jnp.log(jnp.exp(x - x.max(0)).sum(0)) + x.min(0),
        lambda x: jnp.log(jnp.exp(x - (shift := x.max())).sum()) + jnp.broadcast_to(shift, (2,)),
        lambda x: jnp.log(jnp.exp(jnp.broadcast_to(x, (2, 3, 3)) - (s := x.max())).sum((1, 2))) + s,
    ],
)
def test_logsumexp_with_another_shift_or_repeated_entries_is_not_recognized(function):
    assert "LogSumExp" not in list_rules(function, np.ones((3, 3), "f"))
