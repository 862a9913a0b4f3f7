"""The class of each margin theorem contains the model, and its complexity bound is valid."""

import itertools
import math

import numpy as np
import pytest
from sklearn import preprocessing, svm, tree
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import radjax as rj
from radjax._certificates.theorems import hilbert, priors
from radjax._certificates.theorems.input_norms import InputNorms
from radjax._certificates.theorems.inputs import CertificationInputs
from radjax._certificates.theorems.margins import compute_mean_ramp_losses
from radjax._certificates.theorems.networks import CenteredNetwork
from radjax._dependence.units import Units
from radjax._models.dense_network import DenseNetwork
from radjax._models.read import parse_model
from radjax.bounds import _rates as rates


def test_priors_add_up_to_at_most_one():
    assert 0.99 < np.exp2(-priors.count_natural_bits(np.arange(10**5))).sum() <= 1
    assert np.exp2(-priors.GeometricGrid(4).count_bits(np.arange(-(10**5), 10**5))).sum() <= 1


def test_grid_rounds_every_value_up(rng):
    values = np.append(10 ** rng.uniform(-300, 300, 1000), np.exp2(np.arange(-40, 40) / 8))
    points, bits = priors.GeometricGrid(8).round_up(values)
    assert ((values <= points) & (points < 1.1 * values) & np.isfinite(bits)).all()


def test_mean_ramp_losses_match_the_definition(rng):
    margins = np.append(rng.standard_normal(99), 0)
    widths = np.geomspace(0.01, 100, 9)
    assert compute_mean_ramp_losses(margins, widths) == pytest.approx(
        np.clip(1 - margins / widths[:, None], 0, 1).mean(1)
    )


@pytest.mark.parametrize("output_count", [1, 3])
def test_network_norms_bound_the_outputs_and_are_invariant_to_rescaling(output_count, rng):
    sizes = (3, 5, 4, 4, output_count)
    names = ("relu",) * 3
    constants = np.array([0.1, 1, 30])
    weights = [rng.standard_normal(shape) for shape in itertools.pairwise(sizes)]
    biases = [3 * rng.standard_normal(size) for size in sizes[1:]]
    x = rng.standard_normal((4000, 3)) * 10 ** rng.uniform(-3, 2, (4000, 1))
    input_norms = InputNorms.from_array(x)
    network = CenteredNetwork.from_model(
        DenseNetwork(tuple(weights), tuple(biases), names), input_norms
    )
    unbiased = DenseNetwork(
        tuple(network.weights), (*network.biases[:-1], np.zeros(output_count)), names
    )
    magnitudes = np.abs(unbiased.compute_scores(x)).max(1, keepdims=True)
    l1_paths = network.compute_path_norms(1, constants)
    products = network.compute_frobenius_products(constants)
    assert (magnitudes <= l1_paths * np.maximum(np.abs(x).max(1, keepdims=True), constants)).all()
    row_norms = np.hypot(np.linalg.norm(x, axis=1, keepdims=True), constants)
    l2_paths = network.compute_path_norms(2, constants)
    assert (magnitudes <= np.minimum(l2_paths, products) * row_norms).all()
    weights[0], biases[0], weights[1] = 1e3 * weights[0], 1e3 * biases[0], weights[1] / 1e3
    rescaled = CenteredNetwork.from_model(
        DenseNetwork(tuple(weights), tuple(biases), names), input_norms
    )
    assert rescaled.compute_path_norms(1, constants) == pytest.approx(l1_paths)
    assert rescaled.compute_frobenius_products(constants) == pytest.approx(products)


@pytest.mark.parametrize("positive_fraction", [0.0, 0.3, 0.5])
def test_last_relu_adds_no_factor_for_a_fixed_sign_fraction(positive_fraction, rng):
    """Enumerate all signs, and a fine grid of units on the circle."""
    x = np.array([[1.0, 0], [-1, 0]] * 4) + rng.normal(0, 0.05, (8, 2))
    signs = np.array(list(itertools.product([-1, 1], repeat=8)))
    angles = np.linspace(0, 2 * np.pi, 720)
    sums = 2 / 8 * signs @ np.maximum(x @ [np.cos(angles), np.sin(angles)], 0)
    rate = rates.bound_l2_path_class(np.square(x).sum(), 0, 8)
    assert np.mean(positive_fraction * sums.max(1) - (1 - positive_fraction) * sums.min(1)) <= rate
    assert np.abs(sums).max(1).mean() <= rates.bound_l2_path_class(np.square(x).sum(), 1, 8)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_ball_contains_the_model_in_the_rounded_kernel(is_scaled, rng):
    """The minimum-norm interpolant of the model on many points has at most the model's norm."""
    x = rng.standard_normal((60, 2)) * [1, 3]
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    model = make_pipeline(*[preprocessing.StandardScaler()] * is_scaled, svm.SVC(gamma=0.83)).fit(
        x, y
    )
    sample = parse_model(model, x, y).sample
    ball = hilbert.build_hilbert_ball(CertificationInputs(sample, Units(len(y)), None, None, 0.1))
    grid = priors.GeometricGrid(2 * (4 if is_scaled else 16))
    points = np.vstack([x, rng.standard_normal((200, 2)) * [1, 3]])
    values = model.decision_function(points) - model[-1].intercept_
    gram = rbf_kernel(
        points * np.sqrt(grid.get_value(grid.find_index_above(sample.representation.scale**2))),
        gamma=1,
    )
    minimum = math.sqrt(values @ np.linalg.solve(gram + 1e-9 * np.eye(260), values))
    assert minimum <= ball.norm < 1.15 * minimum


def test_optimized_margin_bound_exceeds_the_bound_without_priors(rng):
    x = rng.standard_normal((5000, 3)) + 2 * np.eye(1, 3) * (y := rng.choice([-1, 1], (5000, 1)))
    weights = np.array([2.0, 0.1, 0])
    margins = y[:, 0] * (x @ [2.0, 0.1, 0] + 0.5)
    ball = {
        "radius": np.linalg.norm(weights),
        "bias": 0.5,
        "trace": np.square(x).sum(),
        "self_bounding": True,
    }
    without_priors = min(
        rj.bounds.kernel_margin(margins, margin=margin, **ball)
        for margin in np.geomspace(0.1, 20, 100)
    )
    assert (
        without_priors + 0.01
        < rj.certify((weights, 0.5), x, y).candidates["margin"]
        < without_priors + 0.08
    )


def test_sampled_complexity_is_between_the_true_value_and_the_closed_form(penguins):
    y = rj.datasets.penguins()[1] == "Gentoo"
    stump = tree.DecisionTreeClassifier(max_depth=1).fit(penguins, y)
    closed_form, sampled = (rj.certify(stump, penguins, y, draws=draws) for draws in (None, 256))
    value = rj.rademacher(rj.Stumps(), penguins, key=1).value
    minimum = rj.bounds.classification(
        closed_form.training_error, value, n=342, convention="bartlett", self_bounding=True
    )
    assert (
        minimum
        < sampled.candidates["Rademacher classification"]
        < closed_form.candidates["Rademacher classification"]
    )
    assert value / 2 < sampled.candidates["discrepancy"] < closed_form.candidates["discrepancy"]
