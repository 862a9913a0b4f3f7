"""Compressed copies on the features of images, and the lattice on which they are rounded."""

import itertools

import numpy as np
import pytest
from scipy import ndimage
from sklearn import datasets, ensemble, linear_model, tree

import radjax as rj
from radjax._certificates.codes.image_features import ImageLayout
from radjax._certificates.compression.image_search import infer_image_layout, search_image_readout
from radjax._certificates.compression.lattice import FeatureSet, Lattice
from radjax._certificates.compression.objective import CompressionObjective
from radjax._certificates.compression.sparse_regression import SparseFit
from radjax._models.representation import select_classes


def draw_stripes(rng, shape, row_count=300):
    """Smooth images in [0, 1] whose label is the direction of their stripes, in a random phase."""
    y = rng.integers(2, size=row_count)
    phases = rng.uniform(0, 2 * np.pi, (row_count, 1, 1))
    return 0.4 + 0.4 * np.sin(np.indices(shape)[y] + phases) + 0.1 * rng.random(
        (row_count, *shape)
    ), y


def test_infer_image_layout_finds_the_smooth_channel_order(rng):
    images = ndimage.gaussian_filter(rng.random((50, 3, 9, 9)), (0, 0, 1, 1))
    for is_last, x in (False, images), (True, np.moveaxis(images, 1, -1)):
        for row_shape in x.shape[1:], (243,):
            assert infer_image_layout(x.reshape(50, -1), row_shape) == (9, 9, 3, is_last)


def test_infer_image_layout_follows_the_shape_of_a_row(rng):
    x = rng.random((50, 144))
    for row_shape in (9, 16), (1, 9, 16), (9, 16, 1):
        assert infer_image_layout(x, row_shape) == ImageLayout(9, 16)
    assert infer_image_layout(x, (4, 36)) is None


def test_infer_image_layout_rejects_flat_rows_that_are_not_smooth(rng):
    noise = rng.normal(size=(500, 100))
    scaled = noise * np.geomspace(1e6, 1, 100) + np.arange(100)
    for x in noise, scaled, noise + 3 * noise[:, :1], np.ones((5, 100)), noise[:1]:
        assert infer_image_layout(x, (100,)) is None
    assert infer_image_layout(datasets.load_digits().data, (64,)) == ImageLayout(8, 8)


@pytest.mark.parametrize("scale", [0, 1e-300, 1e300])
def test_search_image_readout_claims_nothing_for_pixels_outside_float32(scale, rng):
    x, y = draw_stripes(rng, (8, 8), 40)
    objective = CompressionObjective(40, 64, 2, 3.0)
    with np.errstate(over="ignore", invalid="ignore"):  # as in `certify`
        result = search_image_readout(scale * x.reshape(40, -1), y, (8, 8), objective, rng)
    assert result is None or result.estimated_bound > 0.5


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("linear", (10, 10)),
        pytest.param("forest", (10, 10), marks=pytest.mark.slow),
        pytest.param("weights", (8, 13), marks=pytest.mark.slow),
        pytest.param("function", (8, 13), marks=pytest.mark.slow),
    ],
)
def test_certify_returns_a_copy_on_image_features(kind, shape, rng):
    """No linear function of the pixels separates these classes."""
    (x, y), (x_test, y_test) = (draw_stripes(rng, shape) for _ in range(2))
    if kind == "weights":
        x, x_test = ((255 * images).astype(np.uint8) for images in (x, x_test))
        model = rng.normal(size=x[0].size)
    elif kind == "function":
        model = lambda images: (images[:, 0, 0] > 0.5).astype(int)  # noqa: E731
    else:
        x, x_test = x.reshape(300, -1), x_test.reshape(300, -1)
        model = linear_model.LogisticRegression()
        forest = ensemble.RandomForestClassifier(2, max_depth=1, random_state=0)
        model = (forest if kind == "forest" else model).fit(x, y)
    certificate = rj.certify(model, x, y, compress=True)
    copy = certificate.model
    assert f"edge features of {shape[0]} x {shape[1]} images" in repr(copy)
    assert 1 - copy.score(x_test, y_test) < certificate.bound < 0.15
    assert certificate.training_error == pytest.approx(1 - copy.score(x, y))
    assert (rj.decode(copy.code, x[0].size, 2).predict(x_test) == copy.predict(x_test)).all()


def test_certify_compresses_a_tree_on_images_to_a_tree(rng):
    x, y = draw_stripes(rng, (10, 10))
    x = x.reshape(len(x), -1)
    model = tree.DecisionTreeClassifier(max_depth=3, random_state=0).fit(x, y)
    assert "edge features" not in repr(rj.certify(model, x, y, compress=True).model)


@pytest.mark.slow
def test_certify_keeps_the_constant_copy_of_a_poor_image_classifier(rng):
    x, _ = draw_stripes(rng, (8, 8), 100)
    certificate = rj.certify(np.ones(64), x, np.arange(100) == 0, compress=True)
    assert certificate.model.bits < 10


@pytest.mark.slow
def test_search_image_readout_separates_ten_digits(rng):
    x, y = datasets.load_digits(return_X_y=True)
    objective = CompressionObjective(len(y), 64, 10, 4.0)
    estimated_bound, description = search_image_readout(x, y, (64,), objective, rng)
    error = np.mean(description.build_model(64).compute_scores(x).argmax(1) != y)
    expected = objective.estimate_bound(error, objective.count_bits(description))
    assert estimated_bound == pytest.approx(expected, abs=2e-3)
    assert estimated_bound < 0.28


@pytest.mark.parametrize("class_count", [2, 3])
def test_lattice_errors_break_ties_as_the_model_does(class_count, rng):
    """Small integers give many exact ties, which standardized features do not reproduce."""
    y = np.sort(rng.integers(class_count, size=97))
    x = rng.integers(3, size=(97, 2)) * (y > 0)[:, None].astype(float)
    inputs, outputs = np.array(list(itertools.product(range(3), range(1, class_count)))).T
    fit = SparseFit(inputs, outputs, np.zeros(len(inputs)), np.eye(len(inputs)))
    features = FeatureSet.from_values(x, np.zeros(2), y)
    objective = CompressionObjective(97, 2, class_count, 3.0)
    lattice = Lattice(features, fit, np.zeros(3, int), objective)
    batch = np.array(list(itertools.product((-1, 0, 1), repeat=len(inputs))))
    expected = []
    for point in batch:
        weights, biases = lattice.build_readout(point).dequantize()
        expected.append(np.mean(select_classes(x @ weights + biases) != y))
    np.testing.assert_array_equal(lattice.compute_errors(batch), expected)
